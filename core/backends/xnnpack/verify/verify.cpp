#include "core/backends/xnnpack/verify/verify.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>

#include "core/backends/xnnpack/element_types.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/backends/xnnpack/verify/evaluators.h"

namespace ptescope::backends::xnnpack::verify {

std::optional<std::string> find_difference(const partition::PartitionContext& context,
                                           const partition::Partition& partition, const Method& graph,
                                           const std::vector<bool>& is_channels_last) {
  try {
    const auto has_element_type = [&](ValueId value, ValueId graph_value) {
      const auto type = find_element_type(context, value);
      return type && have_same_element_type(*type, *graph.get_tensor(graph_value));
    };
    TermBuilder terms;
    std::vector<Term> inputs, memory_order_inputs;
    for (const ValueId input : partition.inputs) {
      inputs.push_back(terms.apply("input", {}, {double(inputs.size())}));
      memory_order_inputs.push_back(convert_to_memory_order(inputs.back(), *context.method.get_tensor(input)));
    }
    const std::vector<Term> expected = evaluate_partition(terms, context, partition, inputs);
    const std::vector<Term> actual = evaluate_xnnpack_graph(terms, graph, memory_order_inputs, is_channels_last);
    if (actual.size() != expected.size())
      return fmt::format("expected {} outputs, got {}", expected.size(), actual.size());
    if (!std::ranges::equal(partition.inputs, graph.inputs, has_element_type) ||
        !std::ranges::equal(partition.outputs, graph.outputs, has_element_type))
      return "an input or output has another dtype or quantization than the original";
    for (std::size_t index = 0; index < actual.size(); ++index) {
      if (terms.compute_hash(expected[index]) != terms.compute_hash(actual[index]))
        return fmt::format("output {} computes a different function of the inputs than the original", index);
    }
  } catch (const PayloadMismatch& mismatch) {
    return mismatch.message;
  } catch (const std::out_of_range&) {
    return "an operand has fewer dimensions than its operator needs";
  }
  return std::nullopt;
}

}  // namespace ptescope::backends::xnnpack::verify
