#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

#include "core/analysis/dataflow.h"

/// Live ranges and live bytes over any linear order of instructions: a method, a buffer graph or a partitioning.
namespace ptescope::analysis {

/// The identity element of `get_hull`.
inline constexpr Interval kEmptyInterval{std::numeric_limits<int>::max(), std::numeric_limits<int>::min()};

/// Returns the smallest interval that contains `lhs` and `rhs`.
constexpr Interval get_hull(Interval lhs, Interval rhs) {
  return {std::min(lhs.first, rhs.first), std::max(lhs.last, rhs.last)};
}

/// Returns the live range of a variable whose accesses span `accessed`, which may be `kEmptyInterval`. `bounds` holds
/// the indices of the entry and the exit. For a variable that is never live, returns `{bounds.last, bounds.first}`.
constexpr Interval make_live_range(Interval accessed, Interval bounds, bool is_live_in, bool is_live_out) {
  return {is_live_in ? bounds.first : std::min(accessed.first, bounds.last),
          is_live_out ? bounds.last : std::max(accessed.last, bounds.first)};
}

/// Sums the sizes of live ranges at each index in [0, `index_count`), in linear time.
class LiveBytesSweep {
 public:
  explicit LiveBytesSweep(std::size_t index_count) : deltas_(index_count + 1) {}

  /// Adds `bytes` to the live bytes at each index in `range`, which may be empty and is clipped to the sweep's indices.
  void add_range(Interval range, std::uint64_t bytes) {
    const int first = std::max(range.first, 0);
    const int last = std::min<int>(range.last, std::ssize(deltas_) - 2);
    if (first > last) return;
    deltas_[first] += bytes;
    deltas_[last + 1] -= bytes;
  }

  std::vector<std::uint64_t> compute_live_bytes() && {
    deltas_.pop_back();
    std::partial_sum(deltas_.begin(), deltas_.end(), deltas_.begin());
    return std::move(deltas_);
  }

  std::uint64_t compute_peak_bytes() && {
    const std::vector<std::uint64_t> live_bytes = std::move(*this).compute_live_bytes();
    return live_bytes.empty() ? 0 : std::ranges::max(live_bytes);
  }

 private:
  std::vector<std::uint64_t> deltas_;  ///< The difference array of the live bytes, modulo 2^64.
};

}  // namespace ptescope::analysis
