#pragma once

#include <vector>

#include "core/backends/ethos_u/feature_map.h"
#include "core/support/interval_map.h"
#include "core/support/step_limit.h"

namespace ptescope::backends::ethos_u {

/// Recovers the data flow of one region from the addresses of its accesses, which are added in execution order.
///
/// Vela gives each tensor a contiguous range, which no other live tensor overlaps. So writes belong to one
/// tensor if they are interleaved, or if one read spans them. Writes are identified by their index, in order from 0.
class WriteTracker {
 public:
  /// If one tile of a read intersects more written tiles than this, later reads of its range return only the last of
  /// those writes. That keeps the number of dependencies linear in the number of operations.
  static constexpr std::size_t kMaxRepeatedDependencies = 32;

  /// Returns the index of the new write.
  int add_write(const std::vector<StridedRange>& tiles);
  /// Returns the writes whose bytes the read may observe, in ascending order, and merges their tensors.
  std::vector<int> add_read(const std::vector<StridedRange>& tiles);

  /// Records that the two writes, and all other writes of their tensors, belong to one tensor.
  void merge_tensors(int write_index, int other_write_index);
  /// Returns the index of the first write of the tensor that `write_index` belongs to.
  int find_first_write(int write_index);

 private:
  struct WrittenTile {
    int write_index = 0;
    StridedRange range;
  };

  /// Writes whose bounding ranges overlap and that are taken to form one tensor, such as the channel slices of a layer.
  struct InterleavedWrites {
    std::vector<WrittenTile> tiles;
    std::uint64_t begin = 0;  ///< [`begin`, `end`) is the bounding range of `tiles`.
    std::uint64_t end = 0;
    std::uint64_t written_bytes = 0;  ///< The sum of the tiles' `accessed_bytes`.
    bool is_read = false;             ///< Whether a read has observed the group since its last write.

    /// A heuristic for whether a write to `range`, which overlaps the bounding range, belongs to this group's tensor.
    /// True if the group has gaps, and either it is unread or `range` has gaps and the period of the last tile.
    bool is_continued_by(const StridedRange& range) const;
  };

  void add_tile(const WrittenTile& tile);
  /// Returns the indices of the groups that own bytes of `range`, without duplicates.
  std::vector<std::size_t> find_groups(const StridedRange& range);
  void consume_steps(std::size_t step_count);

  std::vector<InterleavedWrites> groups_;
  IntervalMap<std::size_t> group_by_address_;  ///< For each byte, the index in `groups_` of the group that owns it.
  std::vector<int> parents_;                   ///< The union-find forest of the writes.
  StepLimit step_limit_{50'000'000};
};

}  // namespace ptescope::backends::ethos_u
