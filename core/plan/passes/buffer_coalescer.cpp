#include "core/plan/passes/buffer_coalescer.h"

#include <algorithm>
#include <limits>

namespace ptescope::plan {

analysis::Interval BufferCoalescer::get_live_range(BufferId id) const {
  const GraphBuffer& buffer = graph_.buffers[id];
  return analysis::make_live_range(uses_[id].get_accessed_range(), {-1, int(graph_.operations.size())},
                                   buffer.is_input || buffer.is_state, buffer.is_live_out());
}

bool BufferCoalescer::is_defined_at(ValueId value, int operation_index) const {
  if (!graph_.method.get_tensor(value) || !graph_.fills_buffer(value)) return false;
  const BufferId buffer = graph_.get_buffer(value);
  // `find_next_read(-1)` is the buffer's first read.
  return graph_.buffers[buffer].is_movable() && get_live_range(buffer).first == operation_index &&
         uses_[buffer].find_next_read(-1) > operation_index;
}

bool BufferCoalescer::is_interference_free(BufferId lhs, BufferId rhs, int operation_index) const {
  const auto is_preserved = [&](BufferId preserved, BufferId written) {
    const bool is_read_only = graph_.buffers[preserved].memory == MemoryKind::Constant;
    return uses_[written].find_next_write(operation_index) >
           (is_read_only ? std::ssize(graph_.operations) : get_live_range(preserved).last);
  };
  return is_preserved(lhs, rhs) && is_preserved(rhs, lhs);
}

bool BufferCoalescer::can_coalesce(BufferId target, BufferId moved) const {
  const GraphBuffer& target_buffer = graph_.buffers[target];
  const GraphBuffer& moved_buffer = graph_.buffers[moved];
  if (target == moved || target_buffer.is_opaque || !moved_buffer.is_movable()) return false;
  // An output must stay in an arena, and must not share memory with state, which a later call may overwrite.
  if (moved_buffer.is_output &&
      (target_buffer.memory != MemoryKind::Planned || target_buffer.is_state || target_buffer.is_live_across_blocks))
    return false;
  if (target_buffer.memory == MemoryKind::Planned &&
      target_buffer.original_placement.arena == moved_buffer.original_placement.arena)
    return true;
  const auto is_on_cpu = [&](const GraphBuffer& buffer) {
    return buffer.memory != MemoryKind::Planned ||
           graph_.method.arenas[buffer.original_placement.arena - 1].device == Device{};
  };
  if (moved_buffer.is_delegated || moved_buffer.is_input || !is_on_cpu(moved_buffer) || !is_on_cpu(target_buffer))
    return false;
  // Only a buffer in the default arena, ID 1, may leave it. One in a custom memory pool stays there.
  return moved_buffer.original_placement.arena == 1 &&
         (target_buffer.memory != MemoryKind::Planned || target_buffer.is_state);
}

void BufferCoalescer::coalesce(BufferId moved, BufferId target, std::uint64_t offset) {
  const analysis::DefUseList moved_uses = std::exchange(uses_[moved], {});
  for (const int operation_index : moved_uses.get_reads()) {
    uses_[target].add_read(operation_index);
    std::ranges::replace(graph_.operations[operation_index].reads, moved, target);
  }
  for (const int operation_index : moved_uses.get_writes()) {
    uses_[target].add_write(operation_index);
    std::ranges::replace(graph_.operations[operation_index].writes, moved, target);
  }

  const GraphBuffer& target_buffer = graph_.buffers[target];
  const std::size_t old_value_count = target_buffer.values.size();
  graph_.move_values(moved, target, offset);
  if (target_buffer.memory == MemoryKind::Planned) return;
  const Blob data = graph_.get_tensor(target_buffer.values[0]).data;
  for (const ValueId value : std::span(target_buffer.values).subspan(old_value_count))
    rebind_to_unplanned_buffer(graph_, value, target_buffer, data);
}

void BufferCoalescer::remove_operation(int operation_index) {
  Operation& operation = graph_.operations[operation_index];
  for (const BufferId buffer : operation.reads) uses_[buffer].remove_read(operation_index);
  for (const BufferId buffer : operation.writes) uses_[buffer].remove_write(operation_index);
  operation.is_removed = true;
}

void rebind_to_unplanned_buffer(BufferGraph& graph, ValueId value, const GraphBuffer& target, const Blob& data) {
  auto& tensor = std::get<Tensor>(graph.method.values[value]);
  tensor.placement.reset();
  if (target.memory != MemoryKind::Constant || tensor.dynamism != ShapeDynamism::Static) return;
  tensor.source = DataSource::Embedded;
  tensor.data = data.slice(graph.value_locations[value].offset, tensor.get_size_bytes());
}

bool can_become_views(const BufferGraph& graph, BufferId buffer, ValueId base) {
  return std::ranges::all_of(graph.buffers[buffer].values, [&](ValueId value) {
    const ValueId current_base = graph.value_locations[value].base;
    return graph.can_view(current_base == kNoValue ? base : current_base, value);
  });
}

PeakGuard::PeakGuard(const BufferGraph& graph)
    : graph_(graph),
      full_range_{0, int(graph.operations.size())},
      added_bytes_(4 * graph.operations.size() + 4),
      max_bytes_(added_bytes_.size()) {
  for (int operation_index = 0; const std::uint64_t bytes : compute_footprints(graph)) {
    add_range({operation_index, operation_index}, bytes, /*node_index=*/1, full_range_);
    ++operation_index;
  }
}

bool PeakGuard::try_coalesce(const BufferCoalescer& coalescer, BufferId container, std::span<const BufferId> members) {
  analysis::Interval merged_range = coalescer.get_live_range(container);
  for (const BufferId member : members)
    merged_range = analysis::get_hull(merged_range, coalescer.get_live_range(member));
  // A `sign` of 1 applies the coalescing to the segment tree, and -1 reverts it. The literal 1 that is passed to
  // `add_range` and `query_max` is the index of the root node.
  const auto apply_delta = [&](std::int64_t sign) {
    for (const BufferId member : members)
      add_range(coalescer.get_live_range(member), -sign * graph_.get_working_bytes(member), 1, full_range_);
    add_range(coalescer.get_live_range(container), -sign * graph_.get_working_bytes(container), 1, full_range_);
    add_range(merged_range, sign * graph_.get_working_bytes(container), 1, full_range_);
  };
  const std::int64_t old_peak = query_max(merged_range, 1, full_range_);
  apply_delta(1);
  if (query_max(merged_range, 1, full_range_) <= old_peak) return true;
  apply_delta(-1);
  return false;
}

void PeakGuard::add_range(analysis::Interval range, std::int64_t bytes, std::size_t node_index,
                          analysis::Interval node_range) {
  if (range.last < node_range.first || node_range.last < range.first) return;
  if (range.contains(node_range.first) && range.contains(node_range.last)) {
    added_bytes_[node_index] += bytes;
    max_bytes_[node_index] += bytes;
    return;
  }
  const int middle = (node_range.first + node_range.last) / 2;
  add_range(range, bytes, 2 * node_index, {node_range.first, middle});
  add_range(range, bytes, 2 * node_index + 1, {middle + 1, node_range.last});
  max_bytes_[node_index] =
      added_bytes_[node_index] + std::max(max_bytes_[2 * node_index], max_bytes_[2 * node_index + 1]);
}

std::int64_t PeakGuard::query_max(analysis::Interval range, std::size_t node_index,
                                  analysis::Interval node_range) const {
  if (range.last < node_range.first || node_range.last < range.first)
    return std::numeric_limits<std::int64_t>::min() / 2;
  if (range.contains(node_range.first) && range.contains(node_range.last)) return max_bytes_[node_index];
  const int middle = (node_range.first + node_range.last) / 2;
  return added_bytes_[node_index] + std::max(query_max(range, 2 * node_index, {node_range.first, middle}),
                                             query_max(range, 2 * node_index + 1, {middle + 1, node_range.last}));
}

}  // namespace ptescope::plan
