#include "core/plan/tradeoffs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace ptescope::plan {
namespace {

/// Sorts `tradeoffs` by run time, and removes each one that needs no less RAM than an earlier one.
std::vector<Tradeoff> select_pareto_front(std::vector<Tradeoff> tradeoffs) {
  std::ranges::stable_sort(tradeoffs, [](const Tradeoff& a, const Tradeoff& b) {
    return std::pair(a.estimated_slowdown, a.ram_bytes) < std::pair(b.estimated_slowdown, b.ram_bytes);
  });
  std::vector<Tradeoff> front;
  for (const Tradeoff& tradeoff : tradeoffs) {
    if (front.empty() || tradeoff.ram_bytes < front.back().ram_bytes) front.push_back(tradeoff);
  }
  return front;
}

}  // namespace

Tradeoff find_fastest_within_ram(const TradeoffEvaluator& evaluate, std::uint64_t max_ram_bytes) {
  constexpr int kBisectionStepCount = 5;
  constexpr double kSlowdownResolution = 0.005;
  std::vector<Tradeoff> tradeoffs;
  const auto get_best = [&] {
    const std::vector<Tradeoff> front = select_pareto_front(tradeoffs);
    for (const Tradeoff& tradeoff : front) {
      if (tradeoff.ram_bytes <= max_ram_bytes) return tradeoff;
    }
    return front.back();
  };
  const auto try_limit = [&](std::optional<double> max_slowdown) {
    return tradeoffs.emplace_back(evaluate(max_slowdown)).ram_bytes <= max_ram_bytes;
  };

  if (try_limit(0)) return get_best();
  double too_low_limit = 0;  // The largest limit whose plan is known not to fit.
  if (!try_limit(std::nullopt)) {
    too_low_limit = tradeoffs.back().estimated_slowdown;
    if (!try_limit(kLargestSlowdown)) return get_best();
  }
  for (int step = 0; step < kBisectionStepCount; ++step) {
    const double fitting_slowdown = get_best().estimated_slowdown;
    if (fitting_slowdown - too_low_limit < kSlowdownResolution) break;
    // The geometric mean suits limits that span orders of magnitude. Rounding keeps them readable in a recipe.
    const double limit =
        std::round(1000 * std::sqrt(std::max(too_low_limit, kSlowdownResolution / 2) * fitting_slowdown)) / 1000;
    if (!try_limit(limit)) too_low_limit = limit;
  }
  return get_best();
}

std::vector<Tradeoff> list_pareto_tradeoffs(const TradeoffEvaluator& evaluate) {
  std::vector<Tradeoff> tradeoffs{evaluate(std::nullopt)};
  double last_slowdown = std::numeric_limits<double>::infinity();
  for (const double limit : {kLargestSlowdown, 1.0, 0.5, 0.25, 0.12, 0.06, 0.03, 0.01, 0.0}) {
    // The last plan is also the best one for every lower limit that it meets.
    if (last_slowdown > limit) last_slowdown = tradeoffs.emplace_back(evaluate(limit)).estimated_slowdown;
  }
  return select_pareto_front(std::move(tradeoffs));
}

}  // namespace ptescope::plan
