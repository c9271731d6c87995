#include <algorithm>
#include <cmath>
#include <limits>

#include "core/backends/xnnpack/repartition/tiling.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

constexpr int kTileCounts[] = {2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48};
constexpr int kMaxRegionNodeCount = 64;
/// The search for regions stops once their node counts add up to this, which bounds its time on a huge graph.
constexpr std::int64_t kMaxEstimatedNodeCount = 4'000'000;
/// The ratio between two consecutive peaks that are tried.
constexpr double kPeakStep = 0.96;

/// A region with one tile size.
struct TilingOption {
  TiledRegion region;
  std::uint64_t peak_bytes = 0;
  double slowdown = 0;
  double persistent_bytes = 0;  ///< The metadata that it adds, minus the indirection buffers that it saves.
};

class TilingSearch {
 public:
  TilingSearch(const FlatGraph& graph, const TimeBudget& budget)
      : graph_(graph), budget_(budget), liveness_(graph), builder_(graph, liveness_), options_(graph.nodes.size()) {}

  Tiling choose_tiling() {
    min_peak_bytes_ = std::max(liveness_.entry_bytes.front(), liveness_.entry_bytes.back());
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (std::ranges::none_of(builder_.get_rules(index), [](const auto& rule) { return rule.has_value(); }))
        min_peak_bytes_ = std::max(min_peak_bytes_, liveness_.footprints[index]);
    }
    for (int index = 0; index < std::ssize(graph_.nodes) && estimated_node_count_ < kMaxEstimatedNodeCount; ++index) {
      // Only the first axis with a sliding window is tried. A later one, such as the width after the height, usually
      // saves as much memory, but its slices are not contiguous.
      bool has_window = false;
      for (int axis = 0; axis < std::ssize(builder_.get_rules(index)); ++axis) {
        const std::optional<AxisRule>& rule = builder_.get_rules(index)[axis];
        if (rule && !(rule->window && std::exchange(has_window, true))) add_regions(index, axis);
      }
    }
    Tiling best;
    double best_score = std::numeric_limits<double>::infinity();
    for (std::uint64_t peak_bytes = std::ranges::max(liveness_.footprints);;
         peak_bytes = std::max(min_peak_bytes_, std::uint64_t(kPeakStep * peak_bytes))) {
      const auto options = find_cheapest_cover(peak_bytes);
      if (!options) break;
      Tiling tiling;
      double working_bytes = peak_bytes + budget_.fixed_bytes;
      for (const TilingOption* option : *options) {
        tiling.regions.push_back(option->region);
        tiling.slowdown += option->slowdown;
        working_bytes += option->persistent_bytes;
      }
      const double score = std::log(std::max(working_bytes, 1.0)) + budget_.min_saving_per_slowdown * tiling.slowdown;
      if (score < best_score && tiling.slowdown <= budget_.max_slowdown) {
        best_score = score;
        best = std::move(tiling);
      }
      if (peak_bytes <= min_peak_bytes_) break;
    }
    return best;
  }

 private:
  /// Adds the options of each region that ends at node `last_index` and tiles its `axis`.
  void add_regions(int last_index, int axis) {
    if (graph_.buffers[graph_.nodes[last_index].results[0].buffer].is_fused) return;
    builder_.start_region(last_index, axis);
    std::uint64_t untiled_peak_bytes = 0;
    for (int index = last_index; index >= 0 && index > last_index - kMaxRegionNodeCount; --index) {
      if (graph_.nodes[index].kind == NodeKind::Barrier) break;
      untiled_peak_bytes = std::max(untiled_peak_bytes, liveness_.footprints[index]);
      if ((index < last_index && builder_.add_previous_node() != Phase::Tiled) || untiled_peak_bytes <= min_peak_bytes_)
        continue;
      estimated_node_count_ += last_index - index + 1;
      const auto estimate = builder_.estimate_region();
      if (estimate) add_options({index, last_index, axis}, *estimate, untiled_peak_bytes);
      if (estimate && estimate->transient_bytes > 0)
        add_options({index, last_index, axis, /*shift=*/0, /*tile_count=*/0, /*keeps_indirection=*/true}, *estimate,
                    untiled_peak_bytes);
    }
  }

  /// Adds an option for each tile count whose slowdown is within the budget and whose peak is at most `sqrt(kPeakStep)`
  /// times that of the previous option. The first option is compared with `max_peak_bytes`.
  void add_options(TiledRegion region, const RegionEstimate& estimate, std::uint64_t max_peak_bytes) {
    for (const int tile_count : kTileCounts) {
      if (tile_count > estimate.valid_row_count) return;
      const std::int64_t step = (estimate.valid_row_count + tile_count - 1) / tile_count;
      region.shift = estimate.valid_row_count - step;
      region.tile_count = int((region.shift + step - 1) / step + 1);
      const double tile_fraction = 1 - region.shift * estimate.min_shrink_rate;
      const std::uint64_t temporary_bytes = region.keeps_indirection ? estimate.tensor_bytes : estimate.temporary_bytes;
      const std::uint64_t peak_bytes =
          std::max(estimate.untiled_peak_bytes, estimate.base_bytes + std::uint64_t(tile_fraction * temporary_bytes));
      const double kept_bytes = region.keeps_indirection ? tile_fraction * estimate.transient_bytes : 0;
      const double slowdown = estimate_slowdown(region, estimate) -
                              kIndirectionTimePerByte * region.tile_count * kept_bytes / budget_.total.time;
      if (peak_bytes > std::sqrt(kPeakStep) * max_peak_bytes || slowdown > std::max(budget_.max_slowdown, 0.0))
        continue;
      max_peak_bytes = peak_bytes;
      options_[region.last_index].push_back({region, peak_bytes, slowdown,
                                             double(region.tile_count * estimate.metadata_bytes) + kept_bytes -
                                                 (1 - tile_fraction) * estimate.indirection_bytes});
      if (peak_bytes <= min_peak_bytes_) return;
    }
  }

  /// Returns the larger of the slowdowns at the largest and at the smallest shapes.
  double estimate_slowdown(const TiledRegion& region, const RegionEstimate& estimate) const {
    const int added_count = region.tile_count - 1;
    // The time for the rows that several tiles compute: that of all tiles, minus that of the untiled nodes.
    const double halo_time = std::max(
        added_count * estimate.node_time - double(region.tile_count * region.shift) * estimate.time_per_shift, 0.0);
    const double added_time = added_count * (estimate.dispatch_time + estimate.reload_time);
    // At the smallest shapes, the later tiles of a dynamic axis are empty. XNNPACK then reshapes each node twice, since
    // the first tile has another shape.
    const double min_shape_time = estimate.is_dynamic ? (added_count + 2) * estimate.dispatch_time : added_time;
    return std::max((halo_time + added_time + estimate.copy_time) / budget_.total.time,
                    min_shape_time / budget_.total.min_shape_time);
  }

  /// Returns the cheapest disjoint options with which no footprint exceeds `peak_bytes`, or nullopt if there are none.
  std::optional<std::vector<const TilingOption*>> find_cheapest_cover(std::uint64_t peak_bytes) const {
    // Item N describes the first N nodes: their cost, and the option that ends them, if any.
    std::vector<double> costs(graph_.nodes.size() + 1, std::numeric_limits<double>::infinity());
    std::vector<const TilingOption*> last_options(costs.size());
    costs[0] = 0;
    const double cost_per_byte =
        1 / (std::max(budget_.min_saving_per_slowdown, 1.0) * (1.0 + peak_bytes + budget_.fixed_bytes));
    for (std::size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (liveness_.footprints[index] <= peak_bytes) costs[index + 1] = costs[index];
      for (const TilingOption& option : options_[index]) {
        if (option.peak_bytes > peak_bytes) continue;
        const double cost =
            costs[option.region.first_index] + option.slowdown + cost_per_byte * option.persistent_bytes;
        if (cost >= costs[index + 1]) continue;
        costs[index + 1] = cost;
        last_options[index + 1] = &option;
      }
    }
    if (std::isinf(costs.back())) return std::nullopt;
    std::vector<const TilingOption*> cover;
    for (int end = std::ssize(graph_.nodes); end > 0;) {
      if (last_options[end]) cover.push_back(last_options[end]);
      end = last_options[end] ? last_options[end]->region.first_index : end - 1;
    }
    std::ranges::reverse(cover);
    return cover;
  }

  const FlatGraph& graph_;
  const TimeBudget& budget_;
  FlatLiveness liveness_;
  RegionBuilder builder_;
  std::uint64_t min_peak_bytes_ = 0;  ///< The largest footprint that tiling cannot reduce.
  std::int64_t estimated_node_count_ = 0;
  std::vector<std::vector<TilingOption>> options_;  ///< By the index of the region's last node.
};

}  // namespace

Tiling choose_tiling(const FlatGraph& graph, const TimeBudget& budget) {
  return TilingSearch(graph, budget).choose_tiling();
}

}  // namespace ptescope::backends::xnnpack::repartition
