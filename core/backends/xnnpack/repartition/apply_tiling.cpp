#include <algorithm>
#include <map>
#include <tuple>

#include "core/backends/xnnpack/repartition/tiling.h"
#include "core/ops/copy_rules.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

/// Appends the nodes that replace one region to a list of nodes.
class RegionExpander {
 public:
  /// `builder` must hold `region`, with its invalid rows computed. `step` is the distance between two tiles, in rows of
  /// the region's last node.
  RegionExpander(FlatGraph& graph, RegionBuilder& builder, const TiledRegion& region, std::int64_t step,
                 std::vector<FlatNode>& nodes)
      : graph_(graph), builder_(builder), region_(region), step_(step), nodes_(nodes) {}

  void expand_region() {
    append_untiled_nodes(Phase::Before);
    for (int index = region_.first_index; index <= region_.last_index; ++index) {
      if (builder_.get_node(index).phase == Phase::Tiled) add_tiled_node(index);
    }
    // Per tile: the range of `nodes_` that holds its copies of the tiled nodes.
    std::vector<analysis::Interval> bodies;
    for (int tile_index = 0; tile_index < region_.tile_count; ++tile_index) bodies.push_back(append_tile(tile_index));
    // The second-to-last tile is the representative because its live bytes are close to the peak: the region's inputs
    // are still live, and so are most pieces of the results.
    const int representative_start = bodies[region_.tile_count - 2].first;
    for (const analysis::Interval& body : bodies) {
      for (int index = body.first; body.first != representative_start && index <= body.last; ++index)
        nodes_[index].representative_index = representative_start + index - body.first;
    }
    for (Concatenation& concatenation : concatenations_) nodes_.push_back(std::move(concatenation.node));
    append_untiled_nodes(Phase::After);
  }

 private:
  /// A tiled result that is read after the tiles. A piece is the range of it that one tile supplies.
  struct Concatenation {
    FlatNode node;
    std::int64_t scale = 1;
    std::int64_t joined_row_count = 0;  ///< The rows of the pieces so far.
  };

  void append_untiled_nodes(Phase phase) {
    for (int index = region_.first_index; index <= region_.last_index; ++index) {
      if (builder_.get_node(index).phase == phase) nodes_.push_back(graph_.nodes[index]);
    }
  }

  void add_tiled_node(int node_index) {
    tiled_indices_.push_back(node_index);
    const FlatNode& node = graph_.nodes[node_index];
    const RegionNode& region_node = builder_.get_node(node_index);
    for (std::size_t index = 0; index < node.results.size(); ++index) {
      if (!builder_.is_live_after_tiles(node.results[index].buffer)) continue;
      concatenations_.push_back({{.kind = NodeKind::Concat,
                                  .origin_index = node.origin_index,
                                  .results = {node.results[index]},
                                  .slice = {region_node.rule->result_axes[index]}},
                                 region_node.scale});
    }
  }

  FlatShape get_tile_shape(const FlatShape& shape, int axis, std::int64_t scale) const {
    return shape.resize_axis(axis, shape.sizes[axis] - scale * region_.shift);
  }

  /// Returns an operand of `shape` in a new buffer that has the dtype of `source`.
  FlatOperand add_buffer(const FlatOperand& source, const FlatShape& shape) {
    FlatBuffer buffer{BufferKind::Viewable, graph_.buffers[source.buffer].dtype, shape};
    buffer.is_fused = graph_.buffers[source.buffer].is_fused;
    // A fused buffer of 0 bytes is one that XNNPACK never stores, so its tiles need no memory either.
    if (!buffer.is_fused || graph_.buffers[source.buffer].bytes > 0)
      buffer.bytes = get_element_count(shape.sizes) * get_element_bytes(buffer.dtype);
    return {graph_.buffers.add(std::move(buffer)), shape, source.value};
  }

  /// Records that `part`, a range of `axis` of `whole`, needs no memory of its own, if that range is contiguous.
  void try_place_inside(FlatBufferId part, const FlatOperand& whole, int axis) {
    if (!whole.shape.has_contiguous_slices(axis) || graph_.buffers[whole.buffer].bytes == 0) return;
    graph_.buffers[part].container = whole.buffer;
    graph_.buffers[part].bytes = 0;
  }

  FlatOperand append_slice(const FlatOperand& source, plan::AxisSlice slice, std::int64_t row_count, int origin_index) {
    const FlatOperand result = add_buffer(source, source.shape.resize_axis(slice.axis, row_count));
    nodes_.push_back({.kind = NodeKind::Slice,
                      .origin_index = origin_index,
                      .inputs = {source},
                      .results = {result},
                      .slice = slice});
    return result;
  }

  /// Appends the slices, the tiled nodes and the crops of one tile. Returns the indices of the tiled nodes in `nodes_`.
  analysis::Interval append_tile(int tile_index) {
    const bool is_last = tile_index + 1 == region_.tile_count;
    const bool is_dynamic = graph_.nodes[region_.last_index].results[0].shape.is_dynamic(region_.axis);
    // The last tile of a static axis overlaps the previous one if necessary. That of a dynamic axis is shorter instead,
    // and has no end index, so that an axis that exceeds its bound is not truncated.
    const std::int64_t start = is_dynamic ? tile_index * step_ : std::min(tile_index * step_, region_.shift);
    std::map<std::tuple<FlatBufferId, AxisKey, std::int64_t>, FlatBufferId> slices;
    std::map<FlatBufferId, FlatBufferId> tiles;
    std::vector<FlatNode> body;
    for (const int node_index : tiled_indices_) {
      FlatNode node = graph_.nodes[node_index];
      const RegionNode& region_node = builder_.get_node(node_index);
      for (std::size_t index = 0; index < node.inputs.size(); ++index) {
        const int axis = region_node.rule->input_axes[index];
        if (axis == ops::kReplicatedAxis) continue;
        FlatOperand& input = node.inputs[index];
        const std::int64_t scale = region_node.get_input_scale();
        const FlatShape shape = get_tile_shape(input.shape, axis, scale);
        if (!tiles.contains(input.buffer)) {
          const auto [entry, is_new] = slices.try_emplace({input.buffer, input.shape.get_axis_key(axis), scale});
          if (is_new) {
            const std::int64_t end = is_dynamic && is_last ? ops::kOpenSliceEnd : scale * start + shape.sizes[axis];
            entry->second =
                append_slice(input, {axis, scale * start, end}, shape.sizes[axis], node.origin_index).buffer;
            try_place_inside(entry->second, input, axis);
          }
          input = {entry->second, shape, input.value};
        } else {
          input = {tiles[input.buffer], shape, input.value};
        }
      }
      if (node.is_identity) {
        tiles[node.results[0].buffer] = node.inputs[0].buffer;
        continue;
      }
      const double untiled_bytes = graph_.get_operand_bytes(node.results[0]);
      for (std::size_t index = 0; index < node.results.size(); ++index) {
        FlatOperand& result = node.results[index];
        const FlatOperand tile =
            add_buffer(result, get_tile_shape(result.shape, region_node.rule->result_axes[index], region_node.scale));
        tiles[result.buffer] = tile.buffer;
        result = tile;
      }
      if (region_.keeps_indirection) node.cost.scratch_bytes -= std::exchange(node.cost.transient_bytes, 0);
      // The scratch of a node with a replicated input may hold a packed copy of that input, which does not shrink.
      if (!std::ranges::contains(region_node.rule->input_axes, ops::kReplicatedAxis))
        node.cost.scratch_bytes *= graph_.get_operand_bytes(node.results[0]) / untiled_bytes;
      node.tile_count = region_.tile_count;
      body.push_back(std::move(node));
    }
    const analysis::Interval body_range{int(nodes_.size()), int(nodes_.size() + body.size()) - 1};
    nodes_.append_range(body);
    for (Concatenation& concatenation : concatenations_)
      append_piece(concatenation, tiles.at(concatenation.node.results[0].buffer), start, is_last);
    return body_range;
  }

  /// Adds the valid rows of `tile` that no earlier tile supplied to the inputs of `concatenation`. The tile begins at
  /// row `start` of the region's last node.
  void append_piece(Concatenation& concatenation, FlatBufferId tile, std::int64_t start, bool is_last) {
    const FlatOperand whole = concatenation.node.results[0];
    const int axis = concatenation.node.slice.axis;
    FlatOperand piece{tile, get_tile_shape(whole.shape, axis, concatenation.scale)};
    const std::int64_t row_count = piece.shape.sizes[axis];
    const std::int64_t begin = concatenation.joined_row_count - concatenation.scale * start;
    const std::int64_t end = row_count - (is_last ? 0 : builder_.get_buffer(whole.buffer).invalid_trailing_rows);
    if (end - begin < row_count)
      piece = append_slice(piece, {axis, begin, end}, end - begin, concatenation.node.origin_index);
    concatenation.joined_row_count += end - begin;
    try_place_inside(piece.buffer, whole, axis);
    concatenation.node.inputs.push_back(std::move(piece));
  }

  FlatGraph& graph_;
  RegionBuilder& builder_;
  const TiledRegion& region_;
  std::int64_t step_;
  std::vector<FlatNode>& nodes_;
  std::vector<int> tiled_indices_;  ///< Into `graph_.nodes`.
  std::vector<Concatenation> concatenations_;
};

}  // namespace

void apply_tiling(FlatGraph& graph, std::span<const TiledRegion> regions) {
  if (regions.empty()) return;
  const FlatLiveness liveness(graph);
  RegionBuilder builder(graph, liveness);
  std::vector<FlatNode> nodes;
  int next_index = 0;
  for (const TiledRegion& region : regions) {
    nodes.insert(nodes.end(), graph.nodes.begin() + next_index, graph.nodes.begin() + region.first_index);
    builder.start_region(region.last_index, region.axis);
    for (int index = region.last_index; index > region.first_index; --index) builder.add_previous_node();
    const std::int64_t step = builder.estimate_region().value().valid_row_count - region.shift;
    RegionExpander(graph, builder, region, step, nodes).expand_region();
    next_index = region.last_index + 1;
  }
  nodes.insert(nodes.end(), graph.nodes.begin() + next_index, graph.nodes.end());
  graph.nodes = std::move(nodes);
}

}  // namespace ptescope::backends::xnnpack::repartition
