#include "core/runtime/differential_test.h"

#include <algorithm>
#include <ranges>

#include "core/analysis/describe.h"
#include "core/runtime/compare.h"
#include "core/runtime/inputs.h"
#include "core/support/error.h"

namespace ptescope::runtime {
namespace {

/// A method with dynamic inputs whose FLOP count at its upper bounds exceeds this is run only with shortened dynamic
/// axes. A method with static inputs is always run.
constexpr double kMaxFlopCount = 2e10;
constexpr std::int64_t kShortAxisLength = 13;  ///< The maximum length of a shortened dynamic axis.

/// Returns a method that has only the inputs of `method`, with dynamic axes shortened, or nullopt if all inputs are
/// static. A .pte does not record which axes are dynamic, so an axis is assumed to be dynamic if its size equals the
/// largest size of the first dynamic input.
std::optional<Method> make_short_input_signature(const Method& method) {
  Method signature;
  std::optional<std::int64_t> max_size;
  for (const ValueId input : method.inputs) {
    signature.inputs.push_back(signature.values.add(method.values[input]));
    auto* tensor = std::get_if<Tensor>(&signature.values.back());
    if (!tensor || tensor->dynamism == ShapeDynamism::Static || tensor->sizes.empty()) continue;
    max_size = max_size.value_or(std::ranges::max(tensor->sizes));
    std::ranges::replace(tensor->sizes, *max_size, std::min(*max_size / 2 + 1, kShortAxisLength));
  }
  return max_size ? std::optional(std::move(signature)) : std::nullopt;
}

/// A `Runtime` whose uninitialized state is zero, as in an application that clears its arenas. All other arena bytes
/// start as NaN.
class PoisonedRuntime {
 public:
  explicit PoisonedRuntime(std::shared_ptr<const analysis::Analysis> analysis)
      : analysis_(std::move(analysis)), runtime_(analysis_, {ArenaSharing::Separate, /*poison_arenas=*/true}) {}

  /// Resets the state and calls the method twice, so that the second call reads the state that the first one wrote.
  /// Returns the outputs of the first call followed by those of the second.
  std::vector<HostValue> run(int method_index, const std::vector<HostValue>& inputs) {
    runtime_.reset_state();
    for (int state_index = 0; const analysis::StateBuffer& state : analysis_->methods[method_index].state) {
      if (state.initial == analysis::InitialValue::None && !state.delegate) {
        runtime_.write_state({method_index, state_index}, /*offset=*/0,
                             std::vector<std::byte>(state.tensor.get_size_bytes()));
      }
      ++state_index;
    }
    std::vector<HostValue> outputs = runtime_.run(method_index, inputs);
    outputs.append_range(std::views::as_rvalue(runtime_.run(method_index, inputs)));
    return outputs;
  }

 private:
  std::shared_ptr<const analysis::Analysis> analysis_;
  Runtime runtime_;
};

/// Returns the tolerance for `value`, which is looser for elements of at most 16 bits. After a rewrite, the Vulkan
/// runtime fuses different instructions and sums in a different order, so rounding differs.
Tolerance get_rounding_tolerance(const HostValue& value) {
  const auto* array = std::get_if<Array>(&value);
  return array && get_element_bytes(array->dtype) <= 2 ? Tolerance{3e-2, 3e-2} : Tolerance{};
}

}  // namespace

std::vector<DifferentialTestResult> compare_outputs(const std::shared_ptr<const analysis::Analysis>& original,
                                                    const Program& replanned) {
  const auto replanned_analysis = analysis::make_shared_analysis(replanned);
  PoisonedRuntime original_runtime(original);
  PoisonedRuntime replanned_runtime(replanned_analysis);
  std::vector<DifferentialTestResult> results;
  const auto compare_method = [&](int method_index, const Method& signature) {
    const Method& method = replanned.methods[method_index];
    const std::vector<HostValue> inputs = generate_seeded_inputs(signature, /*seed=*/1);
    DifferentialTestResult& result = results.emplace_back(
        DifferentialTestResult{method.name, analysis::describe_values(signature, signature.inputs)});
    std::vector<HostValue> expected;
    try {
      expected = original_runtime.run(method_index, inputs);
    } catch (const Error& error) {
      result.skip_reason = error.what();
      return;
    }
    for (std::size_t i = 0; const HostValue& actual : replanned_runtime.run(method_index, inputs)) {
      if (const auto mismatch = find_value_difference(actual, expected[i], get_rounding_tolerance(actual))) {
        throw_rejected("with inputs {}, output {} of {} differs from the original: {}", result.input_types,
                       i % method.outputs.size(), method.name, *mismatch);
      }
      result.is_exact &= !find_value_difference(actual, expected[i++], /*tolerance=*/{0, 0});
    }
  };
  for (int method_index = 0; method_index < std::ssize(replanned_analysis->methods); ++method_index) {
    const analysis::MethodAnalysis& analysis = replanned_analysis->methods[method_index];
    if (analysis.method->is_constant()) continue;
    const auto short_signature = make_short_input_signature(*analysis.method);
    if (!short_signature || analysis.flops.delegated + analysis.flops.undelegated <= kMaxFlopCount)
      compare_method(method_index, *analysis.method);
    if (short_signature) compare_method(method_index, *short_signature);
  }
  if (!results.empty() &&
      std::ranges::none_of(results, [](const DifferentialTestResult& result) { return !result.skip_reason; })) {
    throw_error("no outputs were compared, since the original program does not run: {}", *results[0].skip_reason);
  }
  return results;
}

}  // namespace ptescope::runtime
