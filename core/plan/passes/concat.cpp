#include <algorithm>
#include <set>

#include "core/ops/axes.h"
#include "core/ops/operator_def.h"
#include "core/plan/passes/buffer_coalescer.h"
#include "core/plan/passes/rewrites.h"

namespace ptescope::plan {
namespace {

/// If operation `operation_index` is a concatenation whose inputs can be contiguous slices of its output, returns the
/// buffers of those inputs.
std::optional<std::vector<BufferId>> find_concat_inputs(const BufferGraph& graph, const BufferCoalescer& coalescer,
                                                        int operation_index) {
  const KernelCall* call = graph.get_known_kernel_call(graph.operations[operation_index]);
  if (!call || graph.operations[operation_index].origin.slice || graph.is_assertion(graph.operations[operation_index]))
    return std::nullopt;
  const ops::CopyKind kind = ops::get_def(graph.method, *call).copy_kind;
  const ValueId result = call->args.back();
  if ((kind != ops::CopyKind::Concat && kind != ops::CopyKind::Stack) ||
      !coalescer.is_defined_at(result, operation_index))
    return std::nullopt;
  const Tensor& output = graph.get_tensor(result);
  const auto axis = graph.shapes.get_axis(*call, "dim", output.sizes.size());
  if (!axis || !graph.shapes.has_fixed_shape(result) || !output.is_contiguous()) return std::nullopt;
  if (get_element_count({output.sizes.begin(), output.sizes.begin() + *axis}) != 1) return std::nullopt;

  std::vector<BufferId> input_buffers;
  std::uint64_t offset = 0;
  for (const ValueId item : graph.method.get_list_items(call->args[0])) {
    const Tensor* input = graph.method.get_tensor(item);
    if (!input || input->dtype != output.dtype || !input->is_contiguous() || !graph.shapes.has_fixed_shape(item) ||
        !graph.fills_buffer(item) || offset % graph.alignment != 0) {
      return std::nullopt;
    }
    const BufferId buffer = input_buffers.emplace_back(graph.get_buffer(item));
    if (!coalescer.can_coalesce(graph.get_buffer(result), buffer) ||
        !coalescer.is_interference_free(graph.get_buffer(result), buffer, operation_index)) {
      return std::nullopt;
    }
    offset += input->get_size_bytes();
  }
  const bool are_distinct = std::set(input_buffers.begin(), input_buffers.end()).size() == input_buffers.size();
  return are_distinct && offset == output.get_size_bytes() && offset > 0 ? std::optional(input_buffers) : std::nullopt;
}

}  // namespace

int concatenate_in_place(BufferGraph& graph, CopyScope scope) {
  BufferCoalescer coalescer(graph);
  PeakGuard peak_guard(graph);
  int eliminated_count = 0;
  for (int operation_index = 0; operation_index < std::ssize(graph.operations); ++operation_index) {
    if (scope == CopyScope::InsertedBySplit && !graph.operations[operation_index].origin.is_inserted) continue;
    const auto input_buffers = find_concat_inputs(graph, coalescer, operation_index);
    if (!input_buffers) continue;
    const BufferId output = graph.operations[operation_index].writes[0];
    if (!peak_guard.try_coalesce(coalescer, output, *input_buffers)) continue;
    coalescer.remove_operation(operation_index);
    std::uint64_t offset = 0;
    for (const BufferId input : *input_buffers)
      coalescer.coalesce(input, output, std::exchange(offset, offset + graph.buffers[input].bytes));
    ++eliminated_count;
  }
  graph.erase_removed_operations();
  return eliminated_count;
}

}  // namespace ptescope::plan
