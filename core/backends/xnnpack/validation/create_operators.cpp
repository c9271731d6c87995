#include <algorithm>
#include <cmath>

#include "core/backends/xnnpack/validation/subgraph.h"

namespace ptescope::backends::xnnpack::validation {
namespace {

/// Returns the node that writes each value, or null. Reports a node that writes a value which already has a source.
std::vector<const SubgraphNode*> find_producers(Subgraph& subgraph) {
  std::vector<const SubgraphNode*> producers(subgraph.values.size());
  for (const SubgraphNode& node : subgraph.nodes) {
    for (const SubgraphValue* output : node.outputs) {
      const SubgraphNode*& producer = producers[subgraph.get_index(output)];
      if (producer || output->is_constant || output->is_input) {
        const std::string source = producer ? "the result of " + describe_node(*producer) : "a constant or an input";
        subgraph.report(describe_node(node), {Problem::Dataflow, WrongValues,
                                              fmt::format("writes value {}, which is {}", output->id, source)});
      }
      producer = &node;
    }
  }
  return producers;
}

/// Returns the number of output channels of a node for which `has_filter` is true. Fails if the filter does not have
/// the shape in which XNNPACK reads it.
std::uint64_t check_filter_shape(const SubgraphNode& node) {
  const SubgraphValue& filter = *node.inputs[1];
  if (node.get_type() == xnn::XNodeUnion::XNNFullyConnected || is_lowered_to_fully_connected(node)) {
    const bool is_transposed =
        node.get_type() == xnn::XNodeUnion::XNNFullyConnected && (node.flags & kTransposeWeights);
    // The shape of a computed filter is checked when it is known.
    if (!filter.is_constant) return 0;
    if (filter.dims.size() < 2) fail(Problem::Shape, WrongValues, "has a filter of shape {}", format_dims(filter.dims));
    const Dims matrix{filter.dims[0], is_transposed ? filter.dims[1] : filter.dims.back()};
    if (count_elements(matrix) == 0 || count_elements(matrix) != count_elements(filter.dims)) {
      fail(Problem::Shape, count_elements(matrix) == 0 ? FailsToLoad : WrongValues,
           "has a filter of shape {}, which is not a nonempty matrix", format_dims(filter.dims));
    }
    return matrix[is_transposed ? 1 : 0];
  }
  const auto& table = node.get_table<xnn::_XNNNodeConv>();
  const bool is_depthwise = node.get_type() == xnn::XNodeUnion::XNNDepthwiseConv2d;
  const std::uint64_t channel_count =
      std::uint64_t{table.groups()} *
      (table.group_output_channels() / (is_depthwise ? table.group_input_channels() : 1));
  const Dims expected{is_depthwise ? 1 : channel_count, table.kernel_height(), table.kernel_width(),
                      is_depthwise ? channel_count : table.group_input_channels()};
  if (filter.dims != expected) {
    fail(Problem::Shape, WrongValues, "reads its filter as {}, but the filter is {}", format_dims(expected),
         format_dims(filter.dims));
  }
  return channel_count;
}

/// Fails if the factor that converts an accumulator to the output's scale is beyond the range of the kernels.
void check_requantization_scales(const SubgraphNode& node, std::uint64_t channel_count) {
  const SubgraphValue &input = *node.inputs[0], &filter = *node.inputs[1], &output = *node.outputs[0];
  for (std::uint64_t channel = 0; channel < (filter.scale == 0 ? channel_count : 1); ++channel) {
    const std::optional<float> filter_scale = filter.get_scale(channel);
    if (!filter_scale) return;
    const float factor = input.scale * *filter_scale / output.scale;
    if (factor < 256) continue;
    fail(Problem::ScaleRange, FailsToLoad,
         "has input scale × filter scale / output scale = {:.3g} × {:.3g} / {:.3g} = {:.0f}, which must be below 256",
         input.scale, *filter_scale, output.scale, factor);
  }
}

/// XNNPACK adds an int32 bias to the accumulator, and ignores the scale that the bias declares. Fails if that changes
/// an output by half of its scale or more.
void check_bias_scales(const SubgraphNode& node, std::uint64_t channel_count) {
  const SubgraphValue &input = *node.inputs[0], &filter = *node.inputs[1], &bias = *node.inputs[2];
  if (!bias.data.has_range(0, channel_count * sizeof(std::int32_t))) return;
  for (std::uint64_t channel = 0; channel < channel_count; ++channel) {
    const std::optional<float> filter_scale = filter.get_scale(channel), bias_scale = bias.get_scale(channel);
    if (!filter_scale || !bias_scale) return;
    const double expected = double{input.scale} * *filter_scale, difference = std::abs(expected - *bias_scale);
    const double stored_bias = bias.data.read<std::int32_t>(channel * sizeof(std::int32_t));
    // The exporter rounds the product of the scales to float32.
    if (difference <= 1e-6 * expected || difference * std::abs(stored_bias) < node.outputs[0]->scale / 2) continue;
    fail(Problem::BiasScale, WrongValues,
         "has an int32 bias of scale {:.3g}, but XNNPACK reads it with input scale × filter scale = {:.3g}",
         *bias_scale, expected);
  }
}

void create_operator(Subgraph& subgraph, const SubgraphNode& node, const SubgraphNode* input_producer) {
  const SubgraphValue &input = *node.inputs[0], &output = *node.outputs[0];
  const bool is_batch_matmul = node.get_type() == xnn::XNodeUnion::XNNBatchMatrixMultiply;
  if (input.has_datatype(kQdint8) && (has_filter(node) || is_batch_matmul)) {
    const bool is_matrix_product = !has_filter(node) || node.get_type() == xnn::XNodeUnion::XNNFullyConnected ||
                                   is_lowered_to_fully_connected(node);
    if (input_producer->get_type() != xnn::XNodeUnion::XNNConvert) {
      fail(Problem::Quantization, is_matrix_product ? FailsToLoad : WrongValues,
           "has a dynamically quantized input that is not the result of a convert node");
    }
  }
  if (node.get_type() == xnn::XNodeUnion::XNNConvert && output.has_datatype(kQdint8) &&
      !input.has_datatype(kFp32 | kFp16 | kBf16))
    fail(Problem::Datatype, WrongValues, "dynamically quantizes {}", get_datatype_name(input.datatype));
  if (is_batch_matmul && node.inputs[1]->is_constant && node.inputs[1]->dims.size() < 2)
    fail(Problem::Shape, FailsToLoad, "has a constant second input of shape {}", format_dims(node.inputs[1]->dims));
  if (is_batch_matmul && input.has_datatype(kQint8)) {
    if (node.inputs[1]->zero_point != 0)
      fail(Problem::Quantization, FailsToLoad, "has a second input whose zero point is {} and not 0",
           node.inputs[1]->zero_point);
    check_requantization_scales(node, /*channel_count=*/1);
  }
  if (!has_filter(node)) return;
  const std::uint64_t channel_count = check_filter_shape(node);
  if (!input.has_datatype(kQint8 | kQuint8)) return;
  const std::uint64_t checked_count = subgraph.reserve_scale_reads(channel_count);
  check_requantization_scales(node, checked_count);
  if (node.inputs.size() == 3) check_bias_scales(node, checked_count);
}

}  // namespace

void schedule_nodes(Subgraph& subgraph) {
  const std::vector<const SubgraphNode*> producers = find_producers(subgraph);
  // A depth-first search from the outputs. Each entry of `stack` is a node and the number of its visited inputs.
  enum class State : std::uint8_t { Unvisited, OnStack, Scheduled };
  std::vector<State> states(subgraph.nodes.size());
  std::vector<std::pair<const SubgraphNode*, std::size_t>> stack;
  const auto visit_value = [&](const SubgraphValue* value, const SubgraphNode* reader) {
    const SubgraphNode* producer = producers[subgraph.get_index(value)];
    if (producer && states[producer->index] == State::Unvisited) {
      states[producer->index] = State::OnStack;
      stack.emplace_back(producer, 0);
    } else if (producer && states[producer->index] == State::OnStack) {
      subgraph.report(describe_node(*producer), {Problem::Dataflow, WrongValues, "depends on its own result"});
    } else if (!producer && !reader) {
      subgraph.report("no node",
                      {Problem::Dataflow, WrongValues, fmt::format("writes argument {}", value->external_id)});
    } else if (!producer && !value->is_constant && !value->is_input) {
      subgraph.report(describe_node(*reader),
                      {Problem::Dataflow, WrongValues, fmt::format("reads value {}, which no node writes", value->id)});
    }
  };
  for (const SubgraphValue& value : subgraph.values) {
    if (value.is_output && !value.is_input) visit_value(&value, /*reader=*/nullptr);
    while (!stack.empty()) {
      const auto [node, input_index] = stack.back();
      if (input_index < node->inputs.size()) {
        ++stack.back().second;
        visit_value(node->inputs[input_index], node);
        continue;
      }
      states[node->index] = State::Scheduled;
      subgraph.schedule.push_back(node);
      stack.pop_back();
    }
  }
}

void create_operators(Subgraph& subgraph) {
  const std::vector<const SubgraphNode*> producers = find_producers(subgraph);
  for (const SubgraphNode* node : subgraph.schedule) {
    try {
      create_operator(subgraph, *node, producers[subgraph.get_index(node->inputs[0])]);
    } catch (const Violation& violation) {
      subgraph.report(describe_node(*node), violation);
    }
  }
}

}  // namespace ptescope::backends::xnnpack::validation
