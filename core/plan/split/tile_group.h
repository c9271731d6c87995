#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/ops/axes.h"
#include "core/plan/buffer_graph/buffer_graph.h"

/// Splitting (tiling) runs a group of operations once per tile of an axis that they all share.
namespace ptescope::plan::splitting {

/// An axis of at least this length is split at multiples of `kLongAxisTileMultiple`, which is a multiple of the block
/// size of every vectorized CPU kernel of ExecuTorch.
inline constexpr std::int64_t kLongAxisLength = 8192;
inline constexpr std::int64_t kLongAxisTileMultiple = 384;

/// An axis of a buffer, identified independently of the view through which the buffer is accessed.
struct SplitAxis {
  ops::SymbolicDim outer_size;  ///< The product of the axes before it.
  ops::SymbolicDim length;      ///< The size of the entire axis that is tiled, not that of one tile.
  std::int64_t max_length = 0;  ///< The upper bound of `length`.
};

/// Returns the index of the axis of `value` that corresponds to `split_axis`, or nullopt if there is none. If
/// `split_axis` is static, the size of the returned axis may be a multiple or a divisor of `split_axis.length`.
std::optional<int> find_tensor_axis(const BufferGraph& graph, ValueId value, const SplitAxis& split_axis);

/// The analyses that all tile groups share. `graph` must have no control flow.
struct SplitContext {
  explicit SplitContext(const BufferGraph& graph);

  const BufferGraph& graph;
  analysis::DefUseIndex<BufferId> uses;
  IdVector<BufferId, std::optional<analysis::Interval>> live_ranges;
  /// For each buffer that can be computed in tiles, the index of the only operation that writes it; otherwise -1.
  IdVector<BufferId, int> tileable_writer_index;
};

/// An operation that can run in tiles.
struct TiledOp {
  std::vector<ops::Operand> operands;
  std::vector<int> axes;  ///< Per operand: the axis that is split, or `kReplicatedAxis` if each tile uses all of it.
  /// Per operand: whether it can read its tiles directly from its producer, if that is tiled too.
  std::vector<bool> is_fused_input;
  int axis = 0;                  ///< The split axis of the first result.
  std::int64_t granularity = 0;  ///< The number of equal units in the split axis; a tile is a whole number of units.
  bool is_dynamic = false;       ///< Whether the size of the split axis is known only at run time.
};

/// The operation indices of a window, partitioned into those before, inside and after the tile loop.
struct TileRegion {
  std::vector<int> before;
  std::vector<int> inside;
  std::vector<int> after;
  std::vector<BufferId> results;  ///< Computed inside and needed untiled afterward.
  std::int64_t granularity = 0;   ///< The number of units in the split axis: the GCD of each `TiledOp::granularity`.
};

/// The operations that can be tiled together along one axis of a seed operation.
class TileGroup {
 public:
  /// Propagates `axis` of operation `seed_index`, the seed, to producers and consumers within `search_window`.
  TileGroup(const SplitContext& context, int seed_index, int axis, analysis::Interval search_window);

  /// Returns null if the operation is not in the group.
  const TiledOp* find_tiled_op(int operation_index) const;
  const SplitAxis& get_split_axis(BufferId buffer) const { return split_axes_.at(buffer); }
  /// Partitions the operations of `window`. An operation that cannot run in the tile loop goes into `before` if it
  /// depends on no operation in `inside` or `after`, and otherwise into `after`.
  TileRegion make_region(analysis::Interval window) const;

 private:
  bool try_add_operation(int operation_index, int axis);
  void propagate_axis(BufferId buffer);
  void mark_fused_inputs(TiledOp& tiled_op) const;

  const SplitContext& context_;
  const BufferGraph& graph_;
  analysis::Interval search_window_;
  std::vector<std::optional<TiledOp>> tiled_ops_;  ///< Per operation in `search_window_`.
  std::unordered_map<BufferId, SplitAxis> split_axes_;
  std::vector<BufferId> worklist_;  ///< The buffers to pass to `propagate_axis`, in order.
  /// A slot is a dense index for a buffer that is accessed in `search_window_`. Per operation in that window: the slots
  /// that it reads (item 0) and the slots that it writes (item 1).
  std::vector<std::array<std::vector<int>, 2>> slots_;
  std::unordered_map<BufferId, int> slot_by_buffer_;
};

/// Returns the operations that replace `region`: those before, each tile of those inside, the concatenations, and those
/// after. The split axis has `region.granularity` units, and each tile except the last has `tile_length` of them.
std::vector<Operation> tile_region(BufferGraph& graph, const TileGroup& group, const TileRegion& region,
                                   std::int64_t tile_length);

}  // namespace ptescope::plan::splitting
