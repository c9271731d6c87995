#include "core/backends/xnnpack/repartition/flat_graph.h"

#include <algorithm>

#include "core/analysis/live_range.h"
#include "core/backends/xnnpack/memory.h"
#include "core/backends/xnnpack/node_types.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

/// Whether `slice_copy` can read `operand`, and `cat` write it, along the axes of `operand.shape`.
bool is_sliceable(const FlatGraph& graph, const FlatOperand& operand) {
  const FlatBuffer& buffer = graph.buffers[operand.buffer];
  if (buffer.kind == BufferKind::Viewable) return true;
  const Tensor* tensor = graph.get_method().get_tensor(buffer.value);
  return tensor && std::ranges::is_sorted(tensor->dim_order) && tensor->dynamism != ShapeDynamism::Unbounded &&
         buffer.shape == operand.shape;
}

/// Whether the sizes that `tensor` declares, which the operator rules read, describe `shape`.
bool declares_shape(const Tensor& tensor, const FlatShape& shape) {
  if (tensor.sizes.size() != shape.sizes.size()) return false;
  for (int axis = 0; axis < std::ssize(shape.sizes); ++axis) {
    if (shape.is_dynamic(axis) ? tensor.sizes[axis] < shape.sizes[axis] : tensor.sizes[axis] != shape.sizes[axis])
      return false;
  }
  return true;
}

std::optional<AxisRule> find_identity_rule(const FlatNode& node, int axis) {
  const FlatShape& input_shape = node.inputs[0].shape;
  for (int input_axis = 0; input_axis < std::ssize(input_shape.sizes); ++input_axis) {
    if (input_shape.get_axis_key(input_axis) != node.results[0].shape.get_axis_key(axis)) continue;
    AxisRule rule{std::vector(node.inputs.size(), ops::kReplicatedAxis), {axis}};
    rule.input_axes[0] = input_axis;
    return rule;
  }
  return std::nullopt;
}

/// Returns the axis of each of `operands` that corresponds to `axis` of the result, and sets `window` if the operator
/// has a sliding window along it. Returns nullopt unless a tile can be computed with the arguments of the whole call.
std::optional<std::vector<int>> find_operand_axes(const FlatNode& node, const std::vector<ops::Operand>& operands,
                                                  int axis, std::optional<ops::Window>& window) {
  const ops::OperatorDef& def = node.get_def();
  const FlatShape& result_shape = node.results[0].shape;
  if (node.kind == NodeKind::Kernel) {
    // A tile would need other values for the arguments `size` and `groups`, which depend on the operands' sizes. Tiling
    // the last axis of a matrix multiplication could change its rounding, because ExecuTorch's kernel chooses the
    // summation order of an element by its column index.
    if (!ops::is_stock_library(def.library) || def.find_parameter_index("size") || def.find_parameter_index("groups") ||
        (def.kind == OperatorKind::MatMul && axis + 1 == std::ssize(result_shape.sizes)))
      return std::nullopt;
  } else if ((node.get_call().backend_flags & ~(kKeepDimsFlag | kTransientIndirectionFlag)) != 0) {
    return std::nullopt;
  }
  // The later tiles of a dynamic axis are empty for a short input.
  if (result_shape.is_dynamic(axis) && !def.has(ops::Trait::AcceptsEmptyOperands)) return std::nullopt;
  if (auto axes = ops::find_parallel_axes(*node.shapes, node.get_call(), operands, axis)) return axes;
  window = ops::find_window(*node.shapes, node.get_call(), operands, axis);
  if (!window || window->alignment != 1 || window->min_input_length != 1 || node.results.size() != 1)
    return std::nullopt;
  return window->operand_axes;
}

/// Returns the value from which the attached nodes of `node` compute `value`, or `value` itself if none computes it.
/// Returns kNoValue if an attached node cannot be tiled along `axis`.
ValueId find_attached_source(const FlatNode& node, ValueId value, int axis) {
  const Method& graph = node.get_method();
  for (const int index : node.attached_indices) {
    const KernelCall& call = *graph.instructions[index].get_kernel_call();
    if (call.args.back() != value) continue;
    const auto axes = ops::find_parallel_axes(*node.shapes, call, ops::get_tensor_operands(graph, call), axis);
    return axis == ops::kReplicatedAxis || (axes && axes->front() == axis) ? call.args.front() : kNoValue;
  }
  return value;
}

std::optional<AxisRule> find_operator_rule(const FlatNode& node, int axis) {
  const std::vector<ops::Operand> operands = ops::get_tensor_operands(node.get_method(), node.get_call());
  AxisRule rule{std::vector(node.inputs.size(), ops::kReplicatedAxis),
                std::vector(node.results.size(), ops::kReplicatedAxis)};
  const auto operand_axes = find_operand_axes(node, operands, axis, rule.window);
  if (!operand_axes) return std::nullopt;
  const ops::SymbolicDim result_length = node.shapes->get_shape(node.results[0].value)[axis];
  std::vector<ValueId> replicated_values;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const int operand_axis = (*operand_axes)[index];
    const bool is_result = operands[index].access_kind == AccessKind::Write;
    const std::vector<FlatOperand>& flat_operands = is_result ? node.results : node.inputs;
    const ValueId value = find_attached_source(node, operands[index].value, operand_axis);
    bool is_found = false;
    for (std::size_t flat_index = 0; flat_index < flat_operands.size(); ++flat_index) {
      if (flat_operands[flat_index].value != value) continue;
      int& flat_axis = (is_result ? rule.result_axes : rule.input_axes)[flat_index];
      if (!declares_shape(*node.get_method().get_tensor(operands[index].value), flat_operands[flat_index].shape) ||
          (flat_axis != ops::kReplicatedAxis && flat_axis != operand_axis))
        return std::nullopt;
      flat_axis = operand_axis;
      is_found = true;
    }
    if (operand_axis == ops::kReplicatedAxis) {
      if (is_result) return std::nullopt;
      replicated_values.push_back(value);
    } else if (!is_found || std::ranges::contains(replicated_values, value) ||
               (!rule.window && node.shapes->get_shape(value)[operand_axis] != result_length)) {
      return std::nullopt;
    }
  }
  return rule;
}

}  // namespace

AxisKey FlatShape::get_axis_key(int axis) const {
  AxisKey key{1, sizes[axis], (dynamic_axes & ((1U << axis) - 1)) != 0, is_dynamic(axis)};
  for (int outer_axis = 0; outer_axis < axis; ++outer_axis) key.outer_size *= sizes[outer_axis];
  return key;
}

FlatShape FlatShape::resize_axis(int axis, std::int64_t length) const {
  FlatShape shape = *this;
  shape.sizes[axis] = length;
  return shape;
}

std::uint64_t FlatGraph::get_operand_bytes(const FlatOperand& operand) const {
  return get_element_count(operand.shape.sizes) * get_element_bytes(buffers[operand.buffer].dtype);
}

FlatLiveness::FlatLiveness(const FlatGraph& graph)
    : producer_indices(graph.buffers.size(), -1),
      last_use_indices(graph.buffers.size(), -1),
      use_counts(graph.buffers.size()),
      distinct_inputs(graph.nodes.size()) {
  const int node_count = std::ssize(graph.nodes);
  for (int index = 0; index < node_count; ++index) {
    for (const FlatOperand& input : graph.nodes[index].inputs) {
      if (std::exchange(last_use_indices[input.buffer], index) == index) continue;
      distinct_inputs[index].push_back(input.buffer);
      ++use_counts[input.buffer];
    }
    for (const FlatOperand& result : graph.nodes[index].results)
      producer_indices[result.buffer] = last_use_indices[result.buffer] = index;
  }
  for (const FlatOperand& output : graph.outputs) {
    last_use_indices[output.buffer] = node_count;
    ++use_counts[output.buffer];
  }
  // Per buffer: the nodes before which it is live. A container is live whenever one of its byte ranges is.
  IdVector<FlatBufferId, analysis::Interval> ranges;
  for (const FlatBufferId id : graph.buffers.get_ids()) ranges.add({producer_indices[id] + 1, last_use_indices[id]});
  for (const FlatBufferId id : graph.buffers.get_ids()) {
    if (const FlatBufferId container = graph.buffers[id].container; container != kNoFlatBuffer)
      ranges[container] = analysis::get_hull(ranges[container], {producer_indices[id], last_use_indices[id]});
  }
  analysis::LiveBytesSweep sweep(node_count + 1);
  for (const FlatBufferId id : graph.buffers.get_ids()) sweep.add_range(ranges[id], graph.buffers[id].bytes);
  entry_bytes = std::move(sweep).compute_live_bytes();

  for (int index = 0; index < node_count; ++index) {
    const FlatNode& node = graph.nodes[index];
    std::uint64_t bytes = entry_bytes[index] + node.cost.scratch_bytes + node.cost.pinned_bytes;
    for (const FlatOperand& result : node.results) {
      if (ranges[result.buffer].first > index) bytes += graph.buffers[result.buffer].bytes;
    }
    const auto can_be_overwritten = [&](FlatBufferId input) {
      return ranges[input].last == index && graph.buffers[input].bytes == graph.buffers[node.results[0].buffer].bytes;
    };
    if (node.can_run_in_place && std::ranges::any_of(distinct_inputs[index], can_be_overwritten))
      bytes -= graph.buffers[node.results[0].buffer].bytes;
    footprints.push_back(bytes);
  }
}

std::optional<AxisRule> find_axis_rule(const FlatGraph& graph, const FlatNode& node, int axis) {
  if ((node.kind != NodeKind::Kernel && node.kind != NodeKind::Delegated) || node.results.empty() ||
      axis >= std::ssize(node.results[0].shape.sizes) || node.results[0].shape.sizes[axis] <= 1)
    return std::nullopt;
  std::optional<AxisRule> rule = node.is_identity ? find_identity_rule(node, axis) : find_operator_rule(node, axis);
  if (!rule) return std::nullopt;
  const AxisKey result_key = node.results[0].shape.get_axis_key(axis);
  bool has_tiled_input = false;
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    if (rule->input_axes[index] == ops::kReplicatedAxis) continue;
    has_tiled_input = true;
    const AxisKey key = node.inputs[index].shape.get_axis_key(rule->input_axes[index]);
    if (!is_sliceable(graph, node.inputs[index]) || key.is_dynamic != result_key.is_dynamic ||
        key.length != (rule->window ? rule->window->input_size : result_key.length))
      return std::nullopt;
  }
  const auto is_sliceable_result = [&](const FlatOperand& result) { return is_sliceable(graph, result); };
  return has_tiled_input && std::ranges::all_of(node.results, is_sliceable_result) ? rule : std::nullopt;
}

}  // namespace ptescope::backends::xnnpack::repartition
