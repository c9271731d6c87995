#include "core/plan/passes/check_hoister.h"

#include <algorithm>
#include <ranges>

#include "core/ops/operator_def.h"

namespace ptescope::plan {
namespace {

/// A guard's constant has one element per valid index, so this limit bounds the bytes that a guard adds to the file.
constexpr std::int64_t kMaxGuardElementCount = 1 << 20;

}  // namespace

CheckHoister::CheckHoister(BufferGraph& graph, const BufferCoalescer& coalescer)
    : graph_(graph), coalescer_(coalescer) {
  for (const auto& [operation_index, operation] : std::views::zip(std::views::iota(0), graph.operations)) {
    if (!operation.may_reject()) continue;
    rejecting_operation_indices_.push_back(operation_index);
    for (const ops::IndexCheck& check : list_index_checks(operation_index))
      first_index_after_check_.try_emplace(check, operation_index + 1);
  }
}

std::vector<ops::IndexCheck> CheckHoister::list_index_checks(int operation_index) const {
  const KernelCall* call = graph_.get_known_kernel_call(graph_.operations[operation_index]);
  return (call ? ops::get_index_checks(graph_.shapes, *call) : std::nullopt).value_or(std::vector<ops::IndexCheck>());
}

bool CheckHoister::try_hoist(int update_index, int write_back_index) {
  if (update_indices_by_moved_operation_.contains(update_index)) return false;
  Plan plan;
  const auto first_rejecting = std::ranges::lower_bound(rejecting_operation_indices_, update_index);
  for (const int operation_index : std::ranges::subrange(
           first_rejecting, std::ranges::lower_bound(rejecting_operation_indices_, write_back_index))) {
    const Operation& operation = graph_.operations[operation_index];
    const KernelCall* call = graph_.get_known_kernel_call(operation);
    if (operation.is_removed || plan.moved_operations.contains(operation_index)) continue;
    // The update itself needs no guard if it performs all its checks before it writes. Shape checks always run first.
    if (operation_index == update_index &&
        (!operation.may_reject_data || (call && ops::rejects_before_writing(graph_.shapes, *call))))
      continue;
    const auto checks = call ? ops::get_index_checks(graph_.shapes, *call) : std::nullopt;
    const bool can_use_guard = checks && (operation_index == update_index || !operation.may_reject_shapes);
    if (!(can_use_guard ? try_plan_guards(*checks, operation_index, update_index, plan)
                        : try_plan_move(operation_index, update_index, plan)))
      return false;
  }
  for (const int operation_index : plan.moved_operations) {
    int& destination_index =
        update_indices_by_moved_operation_.try_emplace(operation_index, update_index).first->second;
    destination_index = std::min(destination_index, update_index);
  }
  for (const Guard& guard : plan.guards) {
    const int next_write_index =
        coalescer_.get_uses(graph_.get_buffer(guard.check.indices)).find_next_write(guard.checked_operation_index);
    Guard& earliest_guard = guards_.try_emplace({guard.check, next_write_index}, guard).first->second;
    if (update_index < earliest_guard.update_index) earliest_guard = guard;
    first_index_after_check_[guard.check] = update_index;
  }
  return true;
}

bool CheckHoister::try_plan_guards(const std::vector<ops::IndexCheck>& checks, int operation_index, int update_index,
                                   Plan& plan) const {
  const std::vector<ops::IndexCheck> update_checks =
      operation_index == update_index ? std::vector<ops::IndexCheck>() : list_index_checks(update_index);
  for (const ops::IndexCheck& check : checks) {
    const BufferId indices_buffer = graph_.get_buffer(check.indices);
    // No guard is needed if the update performs the same check, and the indices do not change after it.
    if (std::ranges::contains(update_checks, check) &&
        coalescer_.get_uses(indices_buffer).find_next_write(update_index - 1) >= operation_index)
      continue;
    // No guard is needed if the check already ran earlier in the update's basic block, on the same indices.
    const int checked_before_index = first_index_after_check_.at(check);
    if (checked_before_index <= update_index &&
        graph_.operations[checked_before_index].block_index == graph_.operations[update_index].block_index &&
        coalescer_.get_uses(indices_buffer).find_next_write(checked_before_index - 1) >= operation_index) {
      continue;
    }
    if (check.axis_size > kMaxGuardElementCount ||
        !try_plan_producer_moves(indices_buffer, operation_index, update_index, plan))
      return false;
    plan.guards.push_back({check, operation_index, update_index});
  }
  return true;
}

/// An operation can move only if its sole effect is to define new buffers.
bool CheckHoister::try_plan_move(int operation_index, int update_index, Plan& plan) const {
  // This limit also bounds the depth of the recursion through `try_plan_producer_moves`.
  constexpr std::size_t kMaxMovedOperationCount = 2000;
  const Operation& operation = graph_.operations[operation_index];
  if (operation_index == update_index || !graph_.get_known_kernel_call(operation) ||
      plan.moved_operations.size() > kMaxMovedOperationCount)
    return false;
  if (!plan.moved_operations.insert(operation_index).second) return true;
  const auto is_new_buffer = [&](BufferId buffer) {
    const GraphBuffer& written_buffer = graph_.buffers[buffer];
    return !written_buffer.holds_state() && !written_buffer.is_live_across_blocks &&
           coalescer_.get_live_range(buffer).first == operation_index;
  };
  return std::ranges::all_of(operation.writes, is_new_buffer) &&
         std::ranges::all_of(operation.reads, [&](BufferId buffer) {
           return try_plan_producer_moves(buffer, operation_index, update_index, plan);
         });
}

bool CheckHoister::try_plan_producer_moves(BufferId buffer, int reader_index, int update_index, Plan& plan) const {
  for (int writer_index = coalescer_.get_uses(buffer).find_next_write(update_index - 1); writer_index < reader_index;
       writer_index = coalescer_.get_uses(buffer).find_next_write(writer_index)) {
    if (!try_plan_move(writer_index, update_index, plan)) return false;
  }
  return true;
}

/// Builds a call that fails on the same indices as the checked operation, but operates on a 1-D constant of zeros.
Operation CheckHoister::make_guard(const Guard& guard) {
  const KernelCall call = *graph_.operations[guard.checked_operation_index].instruction.get_kernel_call();
  const DType dtype = graph_.get_tensor(call.args[0]).dtype;
  const auto add_zeros = [&](const Shape& sizes) {
    Tensor zeros = Tensor::make_contiguous(dtype, sizes);
    zeros.source = DataSource::Embedded;
    zeros.data = Blob::from_vector(std::vector<std::byte>(zeros.get_size_bytes()));
    return graph_.add_constant(std::move(zeros));
  };
  const auto add_result = [&](const Shape& sizes, ShapeDynamism dynamism, ops::SymbolicDims dims) {
    Tensor result = Tensor::make_contiguous(dtype, sizes);
    result.dynamism = dynamism;
    // The result goes into the arena of the checked operation's result or, if that is not planned, into arena 1.
    const std::uint32_t arena_id =
        graph_.original.method->get_tensor(call.args.back())->placement.value_or(Placement{1}).arena;
    return graph_.add_tensor(std::move(result), std::move(dims), arena_id);
  };
  const ValueId indices = guard.check.indices;
  const ops::IndexCheckKind kind = ops::get_def(graph_.method, call).constraints.index_checks;
  std::vector<ValueId> args{add_zeros({guard.check.axis_size})};
  if (kind == ops::IndexCheckKind::IndexSelect) {
    args.insert(args.end(), {graph_.intern_int(0), indices});  // The parameters dim and index.
  } else {
    args.push_back(graph_.add_value(TensorList{{indices}, /*has_optional_items=*/true}));
  }
  if (kind == ops::IndexCheckKind::IndexPut) {
    // The parameters values, accumulate and out.
    args.insert(args.end(),
                {add_zeros({}), call.args[3], add_result({guard.check.axis_size}, ShapeDynamism::Static, {})});
  } else {
    const Tensor index_tensor = graph_.get_tensor(indices);
    const bool is_scalar_select = kind == ops::IndexCheckKind::IndexSelect && index_tensor.sizes.empty();
    args.push_back(is_scalar_select
                       ? add_result({1}, ShapeDynamism::Static, {})
                       : add_result(index_tensor.sizes, index_tensor.dynamism, graph_.shapes.get_shape(indices)));
  }
  Operation operation = graph_.make_operation(
      call.op, std::move(args),
      {graph_.operations[guard.checked_operation_index].origin.instruction_index, /*is_inserted=*/true});
  operation.block_index = graph_.operations[guard.update_index].block_index;
  operation.may_reject_data = true;
  return operation;
}

void CheckHoister::apply() {
  if (update_indices_by_moved_operation_.empty() && guards_.empty()) return;
  std::multimap<int, int> moved_by_destination;
  for (const auto [operation_index, destination_index] : update_indices_by_moved_operation_)
    moved_by_destination.emplace(destination_index, operation_index);
  std::multimap<int, Guard> guards_by_update;
  for (const Guard& guard : guards_ | std::views::values) guards_by_update.emplace(guard.update_index, guard);
  std::vector<Operation> operations;
  for (int operation_index = 0; operation_index < std::ssize(graph_.operations); ++operation_index) {
    for (auto [moved, end] = moved_by_destination.equal_range(operation_index); moved != end; ++moved)
      operations.push_back(graph_.operations[moved->second]);
    for (auto [guard, end] = guards_by_update.equal_range(operation_index); guard != end; ++guard)
      operations.push_back(make_guard(guard->second));
    if (!update_indices_by_moved_operation_.contains(operation_index))
      operations.push_back(graph_.operations[operation_index]);
  }
  graph_.operations = std::move(operations);
}

void order_state_writes(BufferGraph& graph) {
  // A dummy buffer that each check reads and each write to state writes, so that reordering sees a dependency.
  const BufferId order_token = graph.buffers.add({});
  const auto is_state_buffer = [&](BufferId id) { return graph.buffers[id].holds_data_between_calls(); };
  if (std::ranges::none_of(graph.buffers.get_ids(), is_state_buffer)) return;
  for (Operation& operation : graph.operations) {
    if (operation.may_reject()) operation.reads.push_back(order_token);
    if (std::ranges::any_of(operation.writes, is_state_buffer)) operation.writes.push_back(order_token);
  }
}

}  // namespace ptescope::plan
