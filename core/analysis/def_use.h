#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "core/analysis/live_range.h"

namespace ptescope::analysis {

/// The indices of the instructions that read and write one variable. An instruction appears once per access.
class DefUseList {
 public:
  /// The result of `find_next_read` and `find_next_write` if no access follows. It is greater than every index.
  static constexpr int kNever = std::numeric_limits<int>::max();

  /// These take amortized constant time if they are called in instruction order.
  void add_read(int index) { insert_sorted(reads_, index); }
  void add_write(int index) { insert_sorted(writes_, index); }
  /// These remove one access, which must exist.
  void remove_read(int index) { reads_.erase(std::ranges::lower_bound(reads_, index)); }
  void remove_write(int index) { writes_.erase(std::ranges::lower_bound(writes_, index)); }

  /// These return sorted indices: all of them, or those in `range`.
  std::span<const int> get_reads() const { return reads_; }
  std::span<const int> get_writes() const { return writes_; }
  std::span<const int> get_reads(Interval range) const { return get_subrange(reads_, range); }
  std::span<const int> get_writes(Interval range) const { return get_subrange(writes_, range); }

  /// These return the first access after `index`, or `kNever`.
  int find_next_read(int index) const { return find_next(reads_, index); }
  int find_next_write(int index) const { return find_next(writes_, index); }
  /// Returns the last write before `index`, or -1.
  int find_previous_write(int index) const {
    const auto next = std::ranges::lower_bound(writes_, index);
    return next == writes_.begin() ? -1 : *std::prev(next);
  }
  /// Returns the reads between the last write before `index` and `index`, both exclusive. An instruction at `index`
  /// that writes the variable has a write-after-read dependency on each of them.
  std::span<const int> get_reads_since_write(int index) const {
    return get_reads({find_previous_write(index) + 1, index - 1});
  }

  /// Returns the range from the first to the last access, or `kEmptyInterval`.
  Interval get_accessed_range() const { return get_hull(get_extent(reads_), get_extent(writes_)); }

 private:
  static void insert_sorted(std::vector<int>& indices, int index) {
    const bool is_last = indices.empty() || indices.back() <= index;
    indices.insert(is_last ? indices.end() : std::ranges::upper_bound(indices, index), index);
  }
  static int find_next(std::span<const int> indices, int index) {
    const auto next = std::ranges::upper_bound(indices, index);
    return next == indices.end() ? kNever : *next;
  }
  static std::span<const int> get_subrange(std::span<const int> indices, Interval range) {
    const auto first = std::ranges::lower_bound(indices, range.first);
    return {first, std::upper_bound(first, indices.end(), range.last)};
  }
  /// Returns the range from the first to the last of the sorted `indices`, or `kEmptyInterval`.
  static Interval get_extent(std::span<const int> indices) {
    return indices.empty() ? kEmptyInterval : Interval{indices.front(), indices.back()};
  }

  std::vector<int> reads_;
  std::vector<int> writes_;
};

/// The accesses of each variable. Transformations that change the variables or the instruction order use this, because
/// `Dataflow` is immutable and describes only the original method.
template <class Id>
using DefUseIndex = IdVector<Id, DefUseList>;

}  // namespace ptescope::analysis
