#pragma once

#include <cstdint>

#include "core/analysis/analysis.h"

namespace ptescope::report {

/// How to chart an arena, with the byte offset on one axis and the instruction index on the other.
struct TimelineOptions {
  std::uint32_t arena = 1;  ///< The arena ID, which starts at 1.
  /// Compresses each state range into a thin band, so that a large cache does not make other tensors too thin to see.
  bool collapse_state = false;
  /// The minimum number of bytes that the offset axis spans, for showing two memory plans at the same scale.
  std::uint64_t min_height_bytes = 0;
};

/// Returns true if state occupies over a quarter of `arena`, and other tensors are live at the peak.
inline bool should_collapse_state(const analysis::ArenaUsage& arena) {
  return arena.state_bytes > arena.bytes / 4 && arena.state_bytes < arena.peak_live_bytes;
}

}  // namespace ptescope::report
