#include "core/plan/split/tile_group.h"

#include <algorithm>
#include <numeric>

#include "core/ops/operator_def.h"

namespace ptescope::plan::splitting {

std::optional<int> find_tensor_axis(const BufferGraph& graph, ValueId value, const SplitAxis& split_axis) {
  const Tensor& tensor = graph.get_tensor(value);
  if (!tensor.is_contiguous()) return std::nullopt;
  const ops::SymbolicDims dims = graph.shapes.get_shape(value);
  ops::SymbolicDim outer_size;  // Initially 1.
  for (std::size_t axis = 0; axis < dims.size(); outer_size = outer_size * dims[axis++]) {
    if (outer_size != split_axis.outer_size || tensor.sizes[axis] == 1) continue;
    if (split_axis.length.is_fixed())
      return dims[axis] == ops::SymbolicDim{tensor.sizes[axis]} ? std::optional(axis) : std::nullopt;
    return dims[axis] == split_axis.length && tensor.sizes[axis] == split_axis.max_length ? std::optional(axis)
                                                                                          : std::nullopt;
  }
  return std::nullopt;
}

SplitContext::SplitContext(const BufferGraph& graph)
    : graph(graph),
      uses(build_def_use_index(graph)),
      live_ranges(compute_live_ranges(graph)),
      tileable_writer_index(graph.buffers.size(), -1) {
  for (const BufferId id : graph.buffers.get_ids()) {
    const GraphBuffer& buffer = graph.buffers[id];
    const bool is_tileable =
        uses[id].get_writes().size() == 1 && buffer.is_movable() && !buffer.is_input &&
        std::ranges::all_of(buffer.values, [&](ValueId value) { return graph.fills_buffer(value); });
    if (is_tileable) tileable_writer_index[id] = uses[id].get_writes().front();
  }
}

TileGroup::TileGroup(const SplitContext& context, int seed_index, int axis, analysis::Interval search_window)
    : context_(context),
      graph_(context.graph),
      search_window_(search_window),
      tiled_ops_(search_window.last - search_window.first + 1) {
  if (!try_add_operation(seed_index, axis)) return;
  for (std::size_t worklist_index = 0; worklist_index < worklist_.size(); ++worklist_index)
    propagate_axis(worklist_[worklist_index]);
  for (std::optional<TiledOp>& tiled_op : tiled_ops_) {
    if (tiled_op) mark_fused_inputs(*tiled_op);
  }
  const auto assign_slots = [&](const std::vector<BufferId>& buffers) {
    std::vector<int> slot_indices;
    slot_indices.reserve(buffers.size());
    for (const BufferId buffer : buffers)
      slot_indices.push_back(slot_by_buffer_.try_emplace(buffer, slot_by_buffer_.size()).first->second);
    return slot_indices;
  };
  for (int operation_index = search_window.first; operation_index <= search_window.last; ++operation_index)
    slots_.push_back({assign_slots(graph_.operations[operation_index].reads),
                      assign_slots(graph_.operations[operation_index].writes)});
}

const TiledOp* TileGroup::find_tiled_op(int operation_index) const {
  return search_window_.contains(operation_index) && tiled_ops_[operation_index - search_window_.first]
             ? &*tiled_ops_[operation_index - search_window_.first]
             : nullptr;
}

/// Adds the operation to the group, split along `axis` of its first result. Returns false if it is outside the search
/// window, is already in the group, or cannot be tiled along that axis.
bool TileGroup::try_add_operation(int operation_index, int axis) {
  const KernelCall* call = search_window_.contains(operation_index) && !find_tiled_op(operation_index)
                               ? graph_.get_known_kernel_call(graph_.operations[operation_index])
                               : nullptr;
  if (!call || graph_.operations[operation_index].origin.is_inserted) return false;
  TiledOp tiled_op{ops::get_tensor_operands(graph_.method, *call)};
  auto axes = ops::find_parallel_axes(graph_.shapes, *call, tiled_op.operands, axis);
  if (!axes) return false;
  const ValueId result = std::ranges::find(tiled_op.operands, AccessKind::Write, &ops::Operand::access_kind)->value;
  // The summation order of ExecuTorch's matmul depends on the column block that an element falls in. Its last axis is
  // therefore split only if it has at least `kLongAxisLength` elements, since the tiles then start at block boundaries.
  const Shape& sizes = graph_.get_tensor(result).sizes;
  const bool is_matmul = graph_.method.operators[call->op].get_kind() == OperatorKind::MatMul;
  if (is_matmul && axis + 1 == std::ssize(sizes) && sizes[axis] < kLongAxisLength) return false;
  const ops::SymbolicDim length = graph_.shapes.get_shape(result)[axis];
  tiled_op.axes = std::move(*axes);
  tiled_op.axis = axis;
  tiled_op.granularity = sizes[axis];
  tiled_op.is_dynamic = !length.is_fixed();
  if (!tiled_op.is_dynamic && length.factor != tiled_op.granularity) return false;
  // If a dynamic axis is shorter than its upper bound at run time, its last tiles may be empty.
  const Operator& op = graph_.method.operators[call->op];
  if (tiled_op.is_dynamic && !ops::get_def(op).has(ops::Trait::AcceptsEmptyOperands)) return false;
  // Tiling must not weaken a size check. Matmuls and norms compare sizes only on axes that are never split.
  if (graph_.is_assertion(graph_.operations[operation_index]) && !is_matmul && op.get_kind() != OperatorKind::Norm)
    return false;

  std::vector<std::pair<BufferId, SplitAxis>> split_axes;
  bool has_tiled_input = false;
  for (std::size_t i = 0; i < tiled_op.operands.size(); ++i) {
    const auto [value, access, name, position] = tiled_op.operands[i];
    const BufferId buffer = graph_.get_buffer(value);
    if (buffer == kNoBuffer || !graph_.get_tensor(value).is_contiguous()) return false;
    if (access == AccessKind::Write && context_.tileable_writer_index[buffer] != operation_index) return false;
    if (tiled_op.axes[i] == ops::kReplicatedAxis) continue;
    const ops::SymbolicDims dims = graph_.shapes.get_shape(value);
    if (dims[tiled_op.axes[i]] != length || graph_.get_tensor(value).get_size_bytes() == 0) return false;
    const GraphBuffer& operand_buffer = graph_.buffers[buffer];
    if (operand_buffer.memory == MemoryKind::Planned &&
        graph_.method.arenas[operand_buffer.original_placement.arena - 1].device != Device{})
      return false;
    has_tiled_input |= access != AccessKind::Write;
    if (context_.tileable_writer_index[buffer] >= 0)
      split_axes.emplace_back(buffer,
                              SplitAxis{ops::multiply_dims(dims, tiled_op.axes[i]), length, tiled_op.granularity});
  }
  // Without a tiled input, the length of a tile of an expanded dynamic axis is unknown at run time.
  if (tiled_op.is_dynamic && !has_tiled_input) return false;
  for (auto& [buffer, split_axis] : split_axes) {
    if (context_.tileable_writer_index[buffer] == operation_index) split_axes_.insert_or_assign(buffer, split_axis);
    if (split_axes_.try_emplace(buffer, split_axis).second || context_.tileable_writer_index[buffer] == operation_index)
      worklist_.push_back(buffer);
  }
  tiled_ops_[operation_index - search_window_.first] = std::move(tiled_op);
  return true;
}

/// Tries to add the writer and the readers of `buffer` to the group, each tiled along the split axis of `buffer`.
void TileGroup::propagate_axis(BufferId buffer) {
  const SplitAxis split_axis = split_axes_.at(buffer);
  const auto try_add_user = [&](int operation_index) {
    const KernelCall* call = search_window_.contains(operation_index) && !find_tiled_op(operation_index)
                                 ? graph_.get_known_kernel_call(graph_.operations[operation_index])
                                 : nullptr;
    if (!call) return;
    const std::vector<ops::Operand> operands = ops::get_tensor_operands(graph_.method, *call);
    const auto buffer_operand = std::ranges::find(
        operands, buffer, [&](const ops::Operand& operand) { return graph_.get_buffer(operand.value); });
    const auto result = std::ranges::find(operands, AccessKind::Write, &ops::Operand::access_kind);
    const auto expected_axis =
        buffer_operand == operands.end() ? std::nullopt : find_tensor_axis(graph_, buffer_operand->value, split_axis);
    if (!expected_axis || result == operands.end()) return;
    for (int axis = 0; axis < std::ssize(graph_.get_tensor(result->value).sizes); ++axis) {
      const auto axes = ops::find_parallel_axes(graph_.shapes, *call, operands, axis);
      if (axes && (*axes)[buffer_operand - operands.begin()] == expected_axis &&
          try_add_operation(operation_index, axis))
        return;
    }
  };
  try_add_user(context_.tileable_writer_index[buffer]);
  std::ranges::for_each(context_.uses[buffer].get_reads(search_window_), try_add_user);
}

/// Fills `tiled_op.is_fused_input`. Reduces `tiled_op.granularity` so that it divides the split axis of each tensor in
/// the chain of view bases from a fused input to the tensor that its producer writes.
void TileGroup::mark_fused_inputs(TiledOp& tiled_op) const {
  for (std::size_t i = 0; i < tiled_op.operands.size(); ++i) {
    const BufferId buffer = graph_.get_buffer(tiled_op.operands[i].value);
    bool is_fused_input = tiled_op.axes[i] != ops::kReplicatedAxis &&
                          tiled_op.operands[i].access_kind != AccessKind::Write &&
                          this->find_tiled_op(context_.tileable_writer_index[buffer]);
    is_fused_input = is_fused_input &&
                     find_tensor_axis(graph_, tiled_op.operands[i].value, get_split_axis(buffer)) == tiled_op.axes[i];
    // Each view between the operand and the written tensor must be tiled too.
    for (ValueId view = tiled_op.operands[i].value; is_fused_input && graph_.value_locations[view].base != kNoValue;) {
      view = graph_.value_locations[view].base;
      const auto axis = find_tensor_axis(graph_, view, get_split_axis(buffer));
      is_fused_input = is_fused_input && axis;
      if (is_fused_input) tiled_op.granularity = std::gcd(tiled_op.granularity, graph_.get_tensor(view).sizes[*axis]);
    }
    tiled_op.is_fused_input.push_back(is_fused_input);
  }
}

TileRegion TileGroup::make_region(analysis::Interval window) const {
  enum AccessFlag { ReadInside = 1, WrittenInside = 2, ReadAfter = 4, WrittenAfter = 8 };
  std::vector<std::uint8_t> access_flags(slot_by_buffer_.size());
  const auto has_any_flag = [&](const std::vector<int>& slots, int mask) {
    return std::ranges::any_of(slots, [&](int slot) { return (access_flags[slot] & mask) != 0; });
  };
  const auto are_inputs_available = [&](const TiledOp& tiled_op) {
    for (std::size_t i = 0; i < tiled_op.operands.size(); ++i) {
      if (tiled_op.is_fused_input[i] || tiled_op.operands[i].access_kind == AccessKind::Write) continue;
      // The return value of an in-place call may be in another arena. No operation accesses it then, so it has no slot.
      const auto slot = slot_by_buffer_.find(graph_.get_buffer(tiled_op.operands[i].value));
      if (slot != slot_by_buffer_.end() && (access_flags[slot->second] & WrittenInside) != 0) return false;
    }
    return true;
  };

  TileRegion region;
  for (int index = window.first; index <= window.last; ++index) {
    const auto& [reads, writes] = slots_[index - search_window_.first];
    const TiledOp* tiled_op = this->find_tiled_op(index);
    const bool depends_on_after = has_any_flag(reads, WrittenAfter) || has_any_flag(writes, ReadAfter | WrittenAfter);
    const bool is_inside = tiled_op && !depends_on_after && are_inputs_available(*tiled_op);
    if (!is_inside && !depends_on_after && !has_any_flag(reads, WrittenInside) &&
        !has_any_flag(writes, ReadInside | WrittenInside)) {
      region.before.push_back(index);
      continue;
    }
    (is_inside ? region.inside : region.after).push_back(index);
    if (is_inside) region.granularity = std::gcd(region.granularity, tiled_op->granularity);
    for (const int slot : reads) access_flags[slot] |= is_inside ? ReadInside : ReadAfter;
    for (const int slot : writes) access_flags[slot] |= is_inside ? WrittenInside : WrittenAfter;
  }
  for (const int index : region.inside) {
    for (std::size_t i = 0; const BufferId buffer : graph_.operations[index].writes) {
      const bool is_read_after = (access_flags[slots_[index - search_window_.first][1][i++]] & ReadAfter) != 0;
      const bool is_needed = is_read_after || context_.live_ranges[buffer]->last > window.last;
      if (is_needed && graph_.buffers[buffer].bytes > 0) region.results.push_back(buffer);
    }
  }
  return region;
}

}  // namespace ptescope::plan::splitting
