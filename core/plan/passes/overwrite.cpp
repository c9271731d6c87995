#include <algorithm>

#include "core/ops/copy_rules.h"
#include "core/ops/in_place.h"
#include "core/plan/passes/buffer_coalescer.h"
#include "core/plan/passes/check_hoister.h"
#include "core/plan/passes/rewrites.h"

namespace ptescope::plan {
namespace {

/// Whether the first result of `call` may occupy all of `buffer`, given the operands that it reads from `buffer`.
bool can_overwrite_buffer(const BufferGraph& graph, const KernelCall& call, const std::vector<ops::Operand>& operands,
                          BufferId buffer) {
  return std::ranges::all_of(operands, [&](const ops::Operand& operand) {
    return graph.get_buffer(operand.value) != buffer ||
           (graph.allows_operand_overlap && graph.fills_buffer(operand.value) &&
            ops::may_overwrite(graph.shapes, call, operands, operand));
  });
}

ValueId get_first_result(const std::vector<ops::Operand>& operands) {
  const auto output_operand = std::ranges::find(operands, AccessKind::Write, &ops::Operand::access_kind);
  return output_operand == operands.end() ? kNoValue : output_operand->value;
}

std::vector<BufferId> find_in_place_candidates(const BufferGraph& graph, const Operation& operation) {
  const KernelCall* call = graph.get_known_kernel_call(operation);
  if (!call || ops::get_def(graph.method, *call).in_place == ops::InPlaceSafety::Unsafe) return {};
  const std::vector<ops::Operand> operands = ops::get_tensor_operands(graph.method, *call);
  const ValueId result = get_first_result(operands);
  if (result == kNoValue || !graph.fills_buffer(result)) return {};
  const GraphBuffer& result_buffer = graph.buffers[graph.get_buffer(result)];
  if (!result_buffer.is_movable() || result_buffer.bytes == 0) return {};
  std::vector<BufferId> candidates;
  for (const BufferId id : operation.reads) {
    const GraphBuffer& buffer = graph.buffers[id];
    const auto uses_buffer = [&](const ops::Operand& operand) { return graph.get_buffer(operand.value) == id; };
    if (buffer.is_movable() && !buffer.is_output &&
        buffer.original_placement.arena == result_buffer.original_placement.arena &&
        std::ranges::any_of(operands, uses_buffer) && can_overwrite_buffer(graph, *call, operands, id)) {
      candidates.push_back(id);
    }
  }
  return candidates;
}

/// Computes each new value of a state buffer directly in that buffer.
class StateUpdater {
 public:
  explicit StateUpdater(BufferGraph& graph) : graph_(graph), coalescer_(graph), hoister_(graph, coalescer_) {}

  /// Eliminates the write-back (a `copy_` into state) at operation `write_back_index`, then coalesces the chain of
  /// updates that leads to it into the state's buffer. Returns false if the operation is not a removable write-back.
  bool try_eliminate_write_back(int write_back_index) {
    const KernelCall* call = graph_.get_known_kernel_call(graph_.operations[write_back_index]);
    if (!call || !ops::is_write_back(ops::get_def(graph_.method, *call))) return false;
    const ValueId target = call->args[0];
    const ValueId source = call->args[1];
    if (!graph_.method.get_tensor(target) || !graph_.method.get_tensor(source) || !graph_.fills_buffer(target))
      return false;
    if (!graph_.shapes.have_equal_shapes(target, source) || !graph_.can_view(target, source)) return false;
    const BufferId state_buffer = graph_.get_buffer(target);
    const BufferId new_value_buffer = graph_.get_buffer(source);
    if (!graph_.buffers[state_buffer].holds_state() || graph_.is_assertion(graph_.operations[write_back_index]))
      return false;
    if (!graph_.fills_buffer(source) ||
        !coalescer_.is_interference_free(state_buffer, new_value_buffer, write_back_index) ||
        !can_coalesce_into_state(target, new_value_buffer, write_back_index))
      return false;
    if (!hoister_.try_hoist(coalescer_.get_live_range(new_value_buffer).first, write_back_index)) {
      ++graph_.retained_write_back_count;
      return false;
    }

    coalescer_.remove_operation(write_back_index);
    for (std::optional next_buffer = new_value_buffer; next_buffer;) {
      const int definition_index = coalescer_.get_live_range(*next_buffer).first;
      coalesce_into_state(target, *next_buffer);
      next_buffer = find_updated_operand(target, definition_index);
      if (next_buffer && !hoister_.try_hoist(coalescer_.get_live_range(*next_buffer).first, write_back_index)) break;
    }
    return true;
  }

  /// Applies the moves and guards that `try_eliminate_write_back` recorded, so that each operation that can reject an
  /// input runs before the state is written. See `CheckHoister`.
  void hoist_checks() { hoister_.apply(); }

 private:
  /// Whether `new_value_buffer` can share the memory of the state `target`. The old value of the state must be dead
  /// from the definition of `new_value_buffer` until operation `write_back_index` overwrites it.
  bool can_coalesce_into_state(ValueId target, BufferId new_value_buffer, int write_back_index) const {
    const BufferId state_buffer = graph_.get_buffer(target);
    if (!coalescer_.can_coalesce(state_buffer, new_value_buffer) || graph_.buffers[new_value_buffer].is_input)
      return false;
    const int definition_index = coalescer_.get_live_range(new_value_buffer).first;
    if (coalescer_.get_uses(state_buffer).find_next_read(definition_index) <= write_back_index ||
        coalescer_.get_uses(state_buffer).find_next_write(definition_index - 1) < write_back_index)
      return false;
    if (!can_become_views(graph_, new_value_buffer, target)) return false;
    const KernelCall* call = graph_.get_known_kernel_call(graph_.operations[definition_index]);
    if (coalescer_.get_uses(state_buffer).find_next_read(definition_index - 1) != definition_index)
      return call || graph_.buffers[state_buffer].memory == MemoryKind::Planned;
    if (!call) return false;
    const std::vector<ops::Operand> operands = ops::get_tensor_operands(graph_.method, *call);
    const ValueId result = get_first_result(operands);
    return result != kNoValue && graph_.get_buffer(result) == new_value_buffer &&
           can_overwrite_buffer(graph_, *call, operands, state_buffer);
  }

  void coalesce_into_state(ValueId target, BufferId new_value_buffer) {
    const BufferId state_buffer = graph_.get_buffer(target);
    if (graph_.buffers[state_buffer].memory == MemoryKind::External) {
      for (const ValueId value : graph_.buffers[new_value_buffer].values) {
        if (graph_.value_locations[value].base == kNoValue) graph_.set_base(value, target);
      }
    }
    coalescer_.coalesce(new_value_buffer, state_buffer, /*offset=*/0);
  }

  /// Operation `operation_index` now writes its result into the buffer of the state `target`. Returns the buffer of an
  /// operand that has its last use at that operation and can also be coalesced into the state, or nullopt if none can.
  std::optional<BufferId> find_updated_operand(ValueId target, int operation_index) const {
    const KernelCall* call = graph_.get_known_kernel_call(graph_.operations[operation_index]);
    if (!call) return std::nullopt;
    const std::vector<ops::Operand> operands = ops::get_tensor_operands(graph_.method, *call);
    const ValueId result = get_first_result(operands);
    if (result == kNoValue || graph_.get_buffer(result) != graph_.get_buffer(target)) return std::nullopt;
    for (const ops::Operand& operand : operands) {
      const BufferId buffer = graph_.get_buffer(operand.value);
      if (operand.access_kind == AccessKind::Read && buffer != kNoBuffer &&
          coalescer_.get_live_range(buffer).last == operation_index &&
          can_overwrite_buffer(graph_, *call, operands, buffer) &&
          can_coalesce_into_state(target, buffer, operation_index)) {
        return buffer;
      }
    }
    return std::nullopt;
  }

  BufferGraph& graph_;
  BufferCoalescer coalescer_;
  CheckHoister hoister_;
};

}  // namespace

int update_state_in_place(BufferGraph& graph) {
  StateUpdater updater(graph);
  int eliminated_count = 0;
  for (int operation_index = 0; operation_index < std::ssize(graph.operations); ++operation_index)
    eliminated_count += updater.try_eliminate_write_back(operation_index) ? 1 : 0;
  updater.hoist_checks();
  graph.erase_removed_operations();
  return eliminated_count;
}

void mark_in_place_candidates(BufferGraph& graph) {
  for (Operation& operation : graph.operations)
    operation.in_place_candidates = find_in_place_candidates(graph, operation);
}

int compute_in_place(BufferGraph& graph) {
  BufferCoalescer coalescer(graph);
  int in_place_count = 0;
  for (int operation_index = 0; Operation& operation : graph.operations) {
    operation.in_place_candidates.clear();
    const std::vector<BufferId> candidates = find_in_place_candidates(graph, operation);
    const auto reused = std::ranges::find(candidates, operation_index,
                                          [&](BufferId buffer) { return coalescer.get_live_range(buffer).last; });
    if (reused != candidates.end()) {
      const ValueId result =
          get_first_result(ops::get_tensor_operands(graph.method, *operation.instruction.get_kernel_call()));
      if (coalescer.is_defined_at(result, operation_index)) {
        coalescer.coalesce(graph.get_buffer(result), *reused, /*offset=*/0);
        ++in_place_count;
      }
    }
    ++operation_index;
  }
  return in_place_count;
}

}  // namespace ptescope::plan
