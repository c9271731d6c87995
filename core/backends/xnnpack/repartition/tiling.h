#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/backends/xnnpack/repartition/flat_graph.h"

/// A region is a range of nodes, some of which run once per tile of one axis. A row is one index of that axis.
///
/// All tiles have the same shapes and the original padding, so that one payload, with one copy of the packed weights,
/// serves them all. The shift is the number of rows by which a tile of the region's last node is shorter than the
/// untiled result, so a shift of 0 means no tiling. A tile's rows next to an end that is not the tensor's border are
/// computed from padding instead of the adjacent rows. They are called invalid, and are cropped.
namespace ptescope::backends::xnnpack::repartition {

/// When a node of a region runs, relative to the tiles. A node is `After` if no `Before` or `Tiled` node reads its
/// results, and `Before` if one does but the node cannot compute them in the tiles that are read.
enum class Phase { Before, Tiled, After };

struct RegionNode {
  Phase phase = Phase::Before;
  const AxisRule* rule = nullptr;  ///< Set for a tiled node.
  std::int64_t scale = 1;          ///< The rows of a tiled node's results per row of the region's last node.

  std::int64_t get_input_scale() const { return rule->window ? scale * rule->window->stride : scale; }
};

/// How the nodes of a region use one buffer.
struct RegionBuffer {
  enum class Demand { None, Tiles, Whole };
  Demand demand = Demand::None;  ///< What the nodes of the phases `Before` and `Tiled` read of it.
  AxisKey axis_key = {};         ///< With `Demand::Tiles`: the axis, and the rows per row of the region's last node.
  std::int64_t scale = 1;
  int last_use_indices[3] = {-1, -1, -1};  ///< Per `Phase`: the index of the last node that reads it, or -1.
  bool is_tiled = false;                   ///< Whether a tiled node writes it.
  /// The number of rows at each end of an inner tile that differ from the untiled tensor.
  std::int64_t invalid_leading_rows = 0;
  std::int64_t invalid_trailing_rows = 0;
  int region_id = -1;  ///< The other members are stale unless this is the ID of the current region.
};

/// The costs of a region, as functions of the tile size.
struct RegionEstimate {
  /// The rows of the last node that remain at a shift of 0 if both ends lose their invalid rows. The step from one tile
  /// to the next is `valid_row_count - shift`.
  std::int64_t valid_row_count = 0;
  bool is_dynamic = false;  ///< Whether the tiled axis is dynamic.
  /// The fraction of its rows that a tiled buffer loses per row of shift, at least.
  double min_shrink_rate = 1;
  std::uint64_t untiled_peak_bytes = 0;  ///< The largest footprint before and after the tiles.
  std::uint64_t base_bytes = 0;          ///< The bytes that stay live during all tiles.
  std::uint64_t temporary_bytes = 0;     ///< The peak of the buffers that shrink with the tile, at a shift of 0.
  std::uint64_t tensor_bytes = 0;        ///< Like `temporary_bytes`, but without transient indirection buffers.
  std::uint64_t transient_bytes = 0;     ///< The sum of the transient indirection buffers, at a shift of 0.
  std::uint64_t indirection_bytes = 0;   ///< The persistent indirection buffers, at a shift of 0.
  std::uint64_t metadata_bytes = 0;      ///< The instructions and values of one tile.
  double node_time = 0;                  ///< The time of the tiled nodes at a shift of 0.
  double time_per_shift = 0;             ///< What each row of shift subtracts from `node_time`.
  double copy_time = 0;                  ///< Slicing, cropping and concatenating, for all rows once.
  double dispatch_time = 0;              ///< The fixed costs of the calls and nodes of one tile.
  double reload_time = 0;                ///< Reading the weights and replicated inputs for one more tile.
};

/// Grows a region backwards from its last node. A node is tiled if the tiled nodes after it read only tiles of its
/// results, along an axis that it can tile.
class RegionBuilder {
 public:
  /// Keeps references to both arguments. Buffers may be appended to `graph` afterwards.
  RegionBuilder(const FlatGraph& graph, const FlatLiveness& liveness);

  /// Returns the rules of a node, indexed by the axis of its first result.
  const std::vector<std::optional<AxisRule>>& get_rules(int node_index) const { return rules_[node_index]; }
  /// Starts a region that has only the node `last_index`, tiled along `axis`, for which it must have a rule.
  void start_region(int last_index, int axis);
  /// Adds the node before the first one, which must exist and not be a barrier, and returns its phase.
  Phase add_previous_node();
  /// Also computes the invalid rows of the buffers. Returns nullopt if a fused buffer would leave its call.
  std::optional<RegionEstimate> estimate_region();

  const RegionNode& get_node(int node_index) const { return nodes_[last_index_ - node_index]; }
  RegionBuffer& get_buffer(FlatBufferId id);
  /// Whether `id` is read after the tiles, so that a tiled buffer must be concatenated.
  bool is_live_after_tiles(FlatBufferId id);

 private:
  int get_first_index() const { return last_index_ + 1 - int(nodes_.size()); }
  RegionNode choose_phase(int node_index);
  void append_node(RegionNode region_node);
  bool separates_fused_buffer();
  std::uint64_t run_untiled_phase(Phase phase, std::uint64_t& live_bytes);
  struct TileTotals;
  void add_tiled_inputs(int node_index, RegionEstimate& estimate, TileTotals& totals);
  void add_tiled_node(int node_index, RegionEstimate& estimate, TileTotals& totals);

  const FlatGraph& graph_;
  const FlatLiveness& liveness_;
  std::vector<std::vector<std::optional<AxisRule>>> rules_;
  IdVector<FlatBufferId, RegionBuffer> buffers_;
  std::vector<RegionNode> nodes_;  ///< From the last node backwards.
  int last_index_ = 0;
  int region_id_ = 0;
};

struct TiledRegion {
  int first_index = 0;
  int last_index = 0;
  int axis = 0;  ///< Of the first result of the last node.
  std::int64_t shift = 0;
  int tile_count = 0;
  /// Whether the tiled nodes' transient indirection buffers become persistent again. A tile's buffers are smaller than
  /// the untiled ones, and persistent buffers are not rebuilt on each call.
  bool keeps_indirection = false;
};

/// How much time may be traded for memory.
struct TimeBudget {
  NodeCost total;           ///< The original method's `time` and `min_shape_time`.
  double max_slowdown = 0;  ///< As a fraction of the method's time.
  /// A slowdown of 1% is accepted only if it saves this many percent of the working memory.
  double min_saving_per_slowdown = 0;
  std::uint64_t fixed_bytes = 0;  ///< The working memory that neither tiling nor cutting changes.
};

struct Tiling {
  std::vector<TiledRegion> regions;  ///< Disjoint, in execution order.
  double slowdown = 0;
};

/// Returns the regions that minimize `log(working memory) + budget.min_saving_per_slowdown * slowdown`, with a slowdown
/// of at most `budget.max_slowdown`. Regions with `keeps_indirection` can have a negative slowdown, and so meet a
/// negative limit. Returns no regions if none meet the limit.
Tiling choose_tiling(const FlatGraph& graph, const TimeBudget& budget);

/// Replaces each region of `graph` with the nodes before its tiles, the tiles, the concatenations, and the nodes after.
void apply_tiling(FlatGraph& graph, std::span<const TiledRegion> regions);

}  // namespace ptescope::backends::xnnpack::repartition
