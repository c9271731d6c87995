// Usage: replan_bench FILE...
// Times `replan` on each .pte file, and counts the methods in which the size of every arena equals its lower bound, the
// peak of the live bytes.

#include <algorithm>
#include <chrono>

#include "core/format/load.h"
#include "core/plan/recipe.h"
#include "core/plan/replan.h"
#include "core/support/error.h"

int main(int argc, char** argv) {
  using namespace ptescope;
  int method_count = 0;
  int at_lower_bound_method_count = 0;
  for (const char* path : std::span(argv + 1, argc - 1)) {
    try {
      const auto start_time = std::chrono::steady_clock::now();
      const plan::Replan result =
          plan::replan(analysis::analyse(std::make_shared<const Program>(format::load_program(path))));
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time;
      for (const plan::MethodReplan& method : result.methods) {
        if (method.packing_statuses.empty()) continue;
        ++method_count;
        at_lower_bound_method_count +=
            std::ranges::count(method.packing_statuses, plan::PackingStatus::Kind::AtBound,
                               &plan::PackingStatus::kind) == std::ssize(method.packing_statuses)
                ? 1
                : 0;
        fmt::print("{} {}: {} to {} bytes, {}\n", path, method.name, method.working_before, method.working_after,
                   plan::format_packing_status(method));
      }
      fmt::print("{}: {:.3f} s\n", path, elapsed.count());
    } catch (const Error& error) {
      fmt::print("{}: {}\n", path, error.what());
    }
  }
  fmt::print("{} of {} methods at the bound\n", at_lower_bound_method_count, method_count);
}
