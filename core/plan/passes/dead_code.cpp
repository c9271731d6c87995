#include <algorithm>
#include <ranges>

#include "core/plan/passes/rewrites.h"

namespace ptescope::plan {

int remove_dead_code(BufferGraph& graph) {
  IdVector<BufferId, bool> is_needed(graph.buffers.size());
  const auto is_live = [&](BufferId buffer) { return is_needed[buffer] || graph.buffers[buffer].is_live_out(); };
  const bool has_state = std::ranges::any_of(graph.buffers, &GraphBuffer::holds_data_between_calls);
  int removed_count = 0;
  for (Operation& operation : graph.operations | std::views::reverse) {
    // A check is an operation that can reject its operands. It is retained even if its results are unused: other
    // rewrites rely on shape checks, and a data check that fails prevents later operations from changing state.
    const bool is_check = operation.may_reject_shapes || (has_state && operation.may_reject_data);
    const KernelCall* call = graph.get_known_kernel_call(operation);
    const bool is_view = call && graph.method.operators[call->op].get_kind() == OperatorKind::View;
    operation.is_removed =
        call && !is_view && !is_check && !operation.writes.empty() && std::ranges::none_of(operation.writes, is_live);
    if (operation.is_removed) ++removed_count;
    if (!operation.is_removed) operation.for_each_buffer([&](BufferId buffer) { is_needed[buffer] = true; });
  }
  graph.erase_removed_operations();
  return removed_count;
}

}  // namespace ptescope::plan
