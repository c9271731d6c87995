// A transformation may reject its input with an Error. It is a bug if the verifier finds a difference in the result of
// transforming a valid program, or if the result cannot be loaded.

#include <optional>

#include "core/check/remaining_errors.h"
#include "core/diff/diff.h"
#include "core/partition/partition.h"
#include "core/plan/recipe.h"
#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

namespace {

analysis::Analysis analyze_bytes(const Blob& file) {
  return analysis::analyse(std::make_shared<const Program>(format::read_program({{}, file})));
}

void abort_on_verifier_failure(std::string_view message) {
  if (!message.contains("verifier found") && !message.contains("verification failed")) return;
  fmt::print(stderr, "{}\n", message);
  std::abort();
}

/// Runs `transform`, which returns a Program, then serializes and reloads the result and compares it with `input`.
/// `is_input_valid` means that `check` finds no error in `input`. Only then is a verifier or reload failure fatal.
template <class Transform>
void fuzz_transform(const analysis::Analysis& input, bool is_input_valid, Transform transform) {
  Blob output;
  try {
    output = format::serialize_to_blob(transform());
  } catch (const Error& error) {
    if (is_input_valid) abort_on_verifier_failure(error.what());
    return;
  }
  try {
    diff::compare_programs(input, analyze_bytes(output));
  } catch (const Error&) {
    if (is_input_valid) throw;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::optional<analysis::Analysis> input;
  bool is_input_valid = false;
  try {
    input.emplace(analyze_bytes(copy_fuzz_input(data, size)));
    is_input_valid = !check::find_remaining_error(*input);
  } catch (const Error&) {
    return 0;
  }
  // The last input byte also selects the options. A value of 128 or more runs `replan`, and one of 224 or more makes
  // it share state. Every input is also partitioned, with the built-in profile that the byte selects.
  const std::uint8_t option_byte = data[size - 1];
  if (option_byte >= 128) {
    fuzz_transform(*input, is_input_valid, [&] {
      const plan::Recipe recipe{
          .settings = {.effort = 10'000}, .share_state = option_byte >= 224, .accept_matches = true};
      Replan result = plan::apply_recipe(*input, recipe).replan;
      // If the verifier rejects a method's rewrites, `replan` skips them and reports that in a note.
      for (const MethodReplan& method : result.methods) {
        if (is_input_valid) std::ranges::for_each(method.notes, abort_on_verifier_failure);
      }
      return std::move(result.program);
    });
  }
  fuzz_transform(*input, is_input_valid, [&] {
    const auto& profiles = partition::get_builtin_profiles();
    const partition::PartitionSettings settings{profiles[option_byte % profiles.size()]};
    return partition::apply_partitions(*input, settings, partition::partition_program(*input, settings));
  });
  return 0;
}
