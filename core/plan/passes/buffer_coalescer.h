#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/plan/buffer_graph/buffer_graph.h"

namespace ptescope::plan {

/// Coalesces buffers and maintains their def-use lists. It never erases an operation, so operation indices stay valid.
class BufferCoalescer {
 public:
  explicit BufferCoalescer(BufferGraph& graph) : graph_(graph), uses_(build_def_use_index(graph)) {}

  /// Returns the interval of operation indices over which `buffer` is live. It starts at -1 for an input or state, and
  /// ends at the operation count for a live-out buffer.
  analysis::Interval get_live_range(BufferId buffer) const;
  const analysis::DefUseList& get_uses(BufferId buffer) const { return uses_[buffer]; }

  /// Whether `value` covers a movable buffer that operation `operation_index` defines: the buffer's live range starts
  /// there, and its first read is later.
  bool is_defined_at(ValueId value, int operation_index) const;
  /// Whether two buffers that are equal after `operation_index` stay equal while live, so they can share memory.
  bool is_interference_free(BufferId lhs, BufferId rhs, int operation_index) const;
  /// Whether the memory kinds allow coalescing `moved` into `target`. A planned `target` in a different arena must be
  /// state.
  bool can_coalesce(BufferId target, BufferId moved) const;

  /// Merges `moved` into `target` at byte `offset`, and updates the operations that access it.
  void coalesce(BufferId moved, BufferId target, std::uint64_t offset);
  /// Marks the operation as removed. The pass must call `BufferGraph::erase_removed_operations` when it is done.
  void remove_operation(int operation_index);

 private:
  BufferGraph& graph_;
  analysis::DefUseIndex<BufferId> uses_;
};

/// Clears the placement of `value`. If `target` is a constant buffer and `value` is static, also sets the data of
/// `value` to its slice of `data`, the bytes of `target`.
void rebind_to_unplanned_buffer(BufferGraph& graph, ValueId value, const GraphBuffer& target, const Blob& data);

/// Whether the shape of every value of `buffer` can be derived at run time from its current base or, if it has none,
/// from `base`. Values that are coalesced into state or external memory may need such view instructions.
bool can_become_views(const BufferGraph& graph, BufferId buffer, ValueId base);

/// Tracks the working memory at each operation, to reject coalescing that would raise the peak.
class PeakGuard {
 public:
  explicit PeakGuard(const BufferGraph& graph);

  /// Returns whether `container` can hold `members` without raising the peak over their combined live range. If so,
  /// updates the tracked memory; the caller then coalesces the buffers.
  bool try_coalesce(const BufferCoalescer& coalescer, BufferId container, std::span<const BufferId> members);

 private:
  void add_range(analysis::Interval range, std::int64_t bytes, std::size_t node_index, analysis::Interval node_range);
  std::int64_t query_max(analysis::Interval range, std::size_t node_index, analysis::Interval node_range) const;

  const BufferGraph& graph_;
  analysis::Interval full_range_;  ///< The operation indices that the root of the segment tree covers.
  /// A segment tree over operation indices, with its root at index 1. Per node: the bytes added to its entire range,
  /// and the maximum within its subtree.
  std::vector<std::int64_t> added_bytes_;
  std::vector<std::int64_t> max_bytes_;
};

}  // namespace ptescope::plan
