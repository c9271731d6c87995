#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/plan/split/tile_group.h"

namespace ptescope::plan::splitting {

/// The default limit on the run time that splitting adds, as a fraction of the method's original time.
inline constexpr double kDefaultMaxSlowdown = 0.05;
// Times are rough nanoseconds on ExecuTorch's stock CPU kernels, as in `SplitCost`.
inline constexpr double kTimePerCall = 150;
inline constexpr double kTimePerFlop = 0.05;
/// The approximate serialized sizes of one kernel call and of one tensor's metadata in a .pte file.
inline constexpr int kCallFileBytes = 64, kTensorFileBytes = 96;

/// The overhead of splitting. Times are rough nanoseconds on ExecuTorch's CPU kernels, and only their ratios are used.
struct SplitCost {
  double max_shape_time = 0;  ///< The run time when every shape is at its upper bound.
  double min_shape_time = 0;  ///< The run time when every dynamic size is 1, as in single-token decoding.
  double file_bytes = 0;      ///< The bytes that the added instructions and tensors occupy in the .pte file.

  SplitCost operator+(const SplitCost& other) const {
    return {max_shape_time + other.max_shape_time, min_shape_time + other.min_shape_time,
            file_bytes + other.file_bytes};
  }
  SplitCost operator*(double factor) const {
    return {max_shape_time * factor, min_shape_time * factor, file_bytes * factor};
  }
};

/// Returns the run times of the method that `graph` was built from.
SplitCost estimate_original_cost(const BufferGraph& graph);

/// Returns the cost that splitting may add to `graph`: `max_slowdown` times the original run time, and
/// `max_growth_bytes`. If `max_slowdown` is unset, the method may become `kDefaultMaxSlowdown` slower than the
/// original, so the time that earlier rewrites saved is available too.
SplitCost compute_cost_budget(const BufferGraph& graph, std::optional<double> max_slowdown,
                              std::int64_t max_growth_bytes);

/// Returns, per operation, the working bytes that are live before it starts.
std::vector<std::uint64_t> compute_live_bytes_before(const SplitContext& context);

/// The predicted memory and cost of splitting a region.
struct SplitEstimate {
  /// The peak live bytes outside the tiles: during `TileRegion::before`, the concatenations and `TileRegion::after`.
  std::int64_t outside_peak_bytes = 0;
  std::int64_t resident_bytes = 0;    ///< The bytes that are live throughout all tiles.
  std::int64_t inner_peak_bytes = 0;  ///< The peak above `resident_bytes` if a single tile covered the whole axis.
  std::int64_t granularity = 0;  ///< The number of equal units in the split axis. A `tile_length` counts these units.
  SplitCost fixed_cost;          ///< The cost that does not depend on the number of tiles.
  SplitCost cost_per_tile;       ///< The cost of each tile after the first.

  std::int64_t get_peak_bytes(std::int64_t tile_length) const {
    return std::max(outside_peak_bytes, resident_bytes + inner_peak_bytes / granularity * tile_length);
  }
  SplitCost get_cost(std::int64_t tile_length) const {
    const std::int64_t extra_tile_count = (granularity - 1) / tile_length;
    return fixed_cost + cost_per_tile * extra_tile_count;
  }
};

class SplitEstimator {
 public:
  explicit SplitEstimator(const SplitContext& context);

  SplitEstimate estimate_region(const TileGroup& group, const TileRegion& region, analysis::Interval window);

 private:
  std::int64_t simulate_operations(std::span<const int> operation_indices, std::int64_t& live_bytes);
  void simulate_tile(const TileGroup& group, const TileRegion& region, SplitEstimate& estimate);
  bool has_contiguous_tiles(ValueId value, int axis, std::int64_t granularity) const;
  bool is_last_use(BufferId buffer, int operation_index) const;

  const SplitContext& context_;
  const BufferGraph& graph_;

  std::vector<std::uint64_t> live_bytes_before_;  ///< Per operation: the bytes that are live before it starts.
  analysis::Interval window_;                     ///< The operation indices of the region that is being estimated.
  /// Per buffer, the last operation that accesses it in the region's order, or -1 once the simulation has freed it.
  IdVector<BufferId, int> last_user_index_;
  /// Per buffer, the last operation of `TileRegion::inside` that accesses it.
  IdVector<BufferId, int> last_inside_user_index_;
  IdVector<BufferId, std::int64_t>
      untiled_bytes_;  ///< The untiled size of each buffer that is live in a simulated tile.
};

}  // namespace ptescope::plan::splitting
