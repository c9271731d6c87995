#include "render/layout/layout.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>
#include <tuple>

#include "render/layout/layered_graph.h"

namespace ptescope::render {
namespace {

using Pin = LayoutNode::Pin;

/// Returns the rank of each node. An unpinned node is placed directly above its topmost successor, or below its
/// predecessors if it is a sink (it has no successor). Pinned nodes get the first or the last rank.
std::vector<int> assign_ranks(const LayoutGraph& graph) {
  const std::size_t node_count = graph.nodes.size();
  const IndexBuckets outgoing_edges(node_count, graph.edges.size(),
                                    [&](int edge_index) { return graph.edges[edge_index].from; });
  std::vector<int> in_degrees(node_count);
  for (const LayoutEdge& edge : graph.edges) ++in_degrees[edge.to];
  const bool has_top_pin = std::ranges::contains(graph.nodes, Pin::Top, &LayoutNode::pin);
  std::vector<int> topological_order;
  std::vector<int> ranks(node_count);
  for (int node_index = 0; node_index < node_count; ++node_index) {
    // If any node is pinned to the top, all other nodes start at rank 1.
    ranks[node_index] = has_top_pin && graph.nodes[node_index].pin != Pin::Top;
    if (in_degrees[node_index] == 0) topological_order.push_back(node_index);
  }
  for (std::size_t order_index = 0; order_index < topological_order.size(); ++order_index) {
    for (const int edge_index : outgoing_edges[topological_order[order_index]]) {
      const int successor_index = graph.edges[edge_index].to;
      ranks[successor_index] = std::max(ranks[successor_index], ranks[topological_order[order_index]] + 1);
      if (--in_degrees[successor_index] == 0) topological_order.push_back(successor_index);
    }
  }
  int bottom_rank = 0;
  for (int node_index = 0; node_index < node_count; ++node_index)
    bottom_rank = std::max(bottom_rank, ranks[node_index] + (graph.nodes[node_index].pin != Pin::Bottom));
  for (const int node_index : topological_order | std::views::reverse) {
    if (graph.nodes[node_index].pin == Pin::Bottom) ranks[node_index] = bottom_rank;
    if (graph.nodes[node_index].pin != Pin::None || outgoing_edges[node_index].empty()) continue;
    // An unpinned sink, such as a write-back, limits this node's rank only if this node has no other kind of successor.
    // The next loop moves each sink below its predecessors again.
    int max_rank = INT_MAX;
    for (const int edge_index : outgoing_edges[node_index]) {
      const int successor_index = graph.edges[edge_index].to;
      if (!outgoing_edges[successor_index].empty() || graph.nodes[successor_index].pin == Pin::Bottom)
        max_rank = std::min(max_rank, ranks[successor_index] - 1);
    }
    if (max_rank == INT_MAX) {
      for (const int edge_index : outgoing_edges[node_index])
        max_rank = std::min(max_rank, ranks[graph.edges[edge_index].to] - 1);
    }
    ranks[node_index] = max_rank;
  }
  for (const LayoutEdge& edge : graph.edges) {
    if (outgoing_edges[edge.to].empty()) ranks[edge.to] = std::max(ranks[edge.to], ranks[edge.from] + 1);
  }
  for (int node_index = 0; node_index < node_count; ++node_index) {
    if (graph.nodes[node_index].pin != Pin::Bottom) bottom_rank = std::max(bottom_rank, ranks[node_index] + 1);
  }
  for (int node_index = 0; node_index < node_count; ++node_index) {
    if (graph.nodes[node_index].pin == Pin::Bottom) ranks[node_index] = bottom_rank;
  }
  return ranks;
}

class GraphLayoutBuilder {
 public:
  explicit GraphLayoutBuilder(const LayoutGraph& graph)
      : graph_(graph), ranks_(assign_ranks(graph)), segment_ranges_(graph.edges.size()) {}

  GraphLayout run() {
    build_layered_graph();
    minimize_crossings(layered_graph_);
    x_ = assign_coordinates(layered_graph_);
    remove_horizontal_drift();
    for (int node_index = 0; node_index < graph_.nodes.size(); ++node_index) distribute_incoming_edges(node_index);
    assign_rank_positions();
    for (int node_index = 0; node_index < graph_.nodes.size(); ++node_index)
      layout_.nodes.emplace_back(x_[node_index], get_node_top(node_index));
    for (int edge_index = 0; edge_index < graph_.edges.size(); ++edge_index)
      layout_.routes.push_back(route_edge(edge_index));
    return std::move(layout_);
  }

 private:
  /// The segments in `layered_graph_.segments` that one edge adds: those that extend its dummy chain, and the last one.
  struct SegmentRange {
    int first = 0;
    int count = 0;
  };

  int get_rank_span(int edge_index) const {
    return ranks_[graph_.edges[edge_index].to] - ranks_[graph_.edges[edge_index].from];
  }
  bool have_same_source(int lhs_edge_index, int rhs_edge_index) const {
    return graph_.edges[lhs_edge_index].from == graph_.edges[rhs_edge_index].from &&
           graph_.edges[lhs_edge_index].from_offset == graph_.edges[rhs_edge_index].from_offset;
  }

  /// Returns the largest power of two that, as a limit on the ranks that an edge spans, keeps the number of dummy
  /// vertices within a budget. `edge_indices` must be sorted by source and then by span.
  int compute_max_span(const std::vector<int>& edge_indices) const {
    std::vector<int> chain_spans;
    for (std::size_t index = 0; index < edge_indices.size(); ++index) {
      if (index + 1 == edge_indices.size() || !have_same_source(edge_indices[index], edge_indices[index + 1]))
        chain_spans.push_back(get_rank_span(edge_indices[index]));
    }
    const std::int64_t max_dummy_vertex_count = 50'000 + 4 * std::ssize(graph_.nodes);
    const auto count_dummy_vertices = [&](int span_limit) {
      return std::ranges::fold_left(chain_spans, std::int64_t{0}, [&](std::int64_t sum, int chain_span) {
        return sum + std::min(chain_span, span_limit) - 1;
      });
    };
    int span_limit = 1 << 30;
    while (span_limit > 1 && count_dummy_vertices(span_limit) > max_dummy_vertex_count) span_limit /= 2;
    return span_limit;
  }

  void build_layered_graph() {
    for (int node_index = 0; node_index < graph_.nodes.size(); ++node_index) {
      layered_graph_.vertices.push_back(
          {ranks_[node_index], 0, graph_.nodes[node_index].left, graph_.nodes[node_index].right});
    }
    std::vector<int> edge_indices(graph_.edges.size());
    std::ranges::iota(edge_indices, 0);
    std::ranges::sort(edge_indices, {}, [&](int edge_index) {
      return std::tuple(graph_.edges[edge_index].from, graph_.edges[edge_index].from_offset, get_rank_span(edge_index),
                        edge_index);
    });
    const int max_span = compute_max_span(edge_indices);
    int chain_end = 0;  // The last vertex of the dummy chain that the edges from the current source share.
    for (std::size_t index = 0; index < edge_indices.size(); ++index) {
      const LayoutEdge& edge = graph_.edges[edge_indices[index]];
      if (index == 0 || !have_same_source(edge_indices[index - 1], edge_indices[index])) chain_end = edge.from;
      if (get_rank_span(edge_indices[index]) < 1 || get_rank_span(edge_indices[index]) > max_span) continue;
      const int first_segment_index = static_cast<int>(layered_graph_.segments.size());
      const auto add_segment = [&](int vertex, double offset) {
        layered_graph_.segments.push_back(
            {{chain_end, vertex}, {chain_end == edge.from ? edge.from_offset : 0, offset}});
      };
      while (layered_graph_.vertices[chain_end].rank + 1 < ranks_[edge.to]) {
        layered_graph_.vertices.push_back({.rank = layered_graph_.vertices[chain_end].rank + 1, .is_dummy = true});
        add_segment(static_cast<int>(layered_graph_.vertices.size()) - 1, 0);
        chain_end = layered_graph_.segments.back().vertex[1];
      }
      add_segment(edge.to, edge.to_offset);
      segment_ranges_[edge_indices[index]] = {first_segment_index,
                                              static_cast<int>(layered_graph_.segments.size()) - first_segment_index};
    }
    const std::size_t vertex_count = layered_graph_.vertices.size();
    layered_graph_.ranks = IndexBuckets(std::ranges::max(ranks_) + 1, vertex_count,
                                        [&](int vertex) { return layered_graph_.vertices[vertex].rank; });
    for (const int side : {0, 1}) {
      layered_graph_.adjacent_segments[side] =
          IndexBuckets(vertex_count, layered_graph_.segments.size(),
                       [&](int segment) { return layered_graph_.segments[segment].vertex[1 - side]; });
    }
  }

  /// In this class, `side` is 0 for the upper end of a segment or vertex and 1 for the lower end.
  double get_endpoint_x(const LayeredGraph::Segment& segment, int side) const {
    return x_[segment.vertex[side]] + segment.offset[side];
  }

  bool has_vertical_segment(int vertex, int side) const {
    return std::ranges::any_of(layered_graph_.adjacent_segments[side][vertex], [&](int index) {
      return std::abs(get_endpoint_x(layered_graph_.segments[index], 0) -
                      get_endpoint_x(layered_graph_.segments[index], 1)) < 0.01;
    });
  }

  /// Aligns each pair of consecutive vertices that are alone in their ranks, typically a fork and its join, on one
  /// center line, unless that would bend a vertical segment. Without this step, each instance of a repeated block would
  /// be offset horizontally from the previous one.
  void remove_horizontal_drift() {
    std::vector<double> shifts(layered_graph_.ranks.size());  // Each shift applies to its rank and all ranks below.
    std::optional<int> fork_index;
    for (int rank = 0; rank < layered_graph_.ranks.size(); ++rank) {
      if (layered_graph_.ranks[rank].size() != 1) continue;
      const int join_index = layered_graph_.ranks[rank].front();
      if (fork_index && !has_vertical_segment(*fork_index, /*side=*/1)) {
        shifts[layered_graph_.vertices[*fork_index].rank + 1] += x_[*fork_index] - x_[join_index];
      } else if (fork_index && !has_vertical_segment(join_index, /*side=*/0)) {
        shifts[rank] += x_[*fork_index] - x_[join_index];
      }
      fork_index = join_index;
    }
    std::partial_sum(shifts.begin(), shifts.end(), shifts.begin());
    for (std::size_t vertex = 0; vertex < x_.size(); ++vertex)
      x_[vertex] += shifts[layered_graph_.vertices[vertex].rank];
  }

  /// Returns the y coordinate of a node's top. An unpinned node with no incoming edge is at the bottom of its rank.
  double get_node_top(int node_index) const {
    const LayoutNode& node = graph_.nodes[node_index];
    const bool is_bottom_aligned = node.pin == Pin::None && layered_graph_.adjacent_segments[0][node_index].empty();
    return is_bottom_aligned ? bottoms_[ranks_[node_index]] - node.height - node.caption_height
                             : tops_[ranks_[node_index]];
  }

  /// Spaces the incoming edges along the top of a node, ordered by source x. A vertical edge stays vertical.
  void distribute_incoming_edges(int node_index) {
    const std::span<int> incoming_segments = layered_graph_.adjacent_segments[0][node_index];
    if (incoming_segments.size() < 2 || graph_.nodes[node_index].max_fan_in_offset == 0) return;
    const auto get_source_offset = [&](int segment_index) {
      return get_endpoint_x(layered_graph_.segments[segment_index], 0) - x_[node_index];
    };
    std::ranges::sort(incoming_segments, {}, get_source_offset);
    const auto first_not_left = std::ranges::find_if(
        incoming_segments, [&](int segment_index) { return get_source_offset(segment_index) > -0.01; });
    const bool has_vertical = first_not_left != incoming_segments.end() && get_source_offset(*first_not_left) < 0.01;
    const double center_index =
        has_vertical ? first_not_left - incoming_segments.begin() : (incoming_segments.size() - 1) / 2.0;
    const double step = std::min(14.0, graph_.nodes[node_index].max_fan_in_offset /
                                           std::max(center_index, incoming_segments.size() - 1 - center_index));
    for (std::size_t index = 0; index < incoming_segments.size(); ++index) {
      layered_graph_.segments[incoming_segments[index]].offset[1] = (index - center_index) * step;
    }
  }

  /// Sets `tops_`, `bottoms_` and `layout_.size`, and shifts `x_` so that the layout starts at x = 0. The gap below a
  /// rank grows with the longest horizontal distance that a segment covers in that gap.
  void assign_rank_positions() {
    double left = qInf();
    for (std::size_t vertex = 0; vertex < x_.size(); ++vertex)
      left = std::min(left, x_[vertex] - layered_graph_.vertices[vertex].left);
    double y = 0;
    double width = 0;
    for (int rank = 0; rank < layered_graph_.ranks.size(); ++rank) {
      double height = 0;
      double max_horizontal_distance = 0;
      for (const int vertex : layered_graph_.ranks[rank]) {
        if (vertex < graph_.nodes.size())
          height = std::max(height, graph_.nodes[vertex].height + graph_.nodes[vertex].caption_height);
        for (const int index : layered_graph_.adjacent_segments[1][vertex]) {
          max_horizontal_distance =
              std::max(max_horizontal_distance, std::abs(get_endpoint_x(layered_graph_.segments[index], 0) -
                                                         get_endpoint_x(layered_graph_.segments[index], 1)));
        }
        width = std::max(width, x_[vertex] + layered_graph_.vertices[vertex].right - left);
      }
      tops_.push_back(y);
      bottoms_.push_back(y + height);
      if (!layered_graph_.ranks[rank].empty())
        y += height + std::round(14 + std::min(2 * std::sqrt(max_horizontal_distance), 64.0));
    }
    for (double& x : x_) x -= left;
    layout_.size = {width, bottoms_.back()};
  }

  QPolygonF route_edge(int edge_index) const {
    constexpr double kArrowLength = 6;
    const LayoutEdge& endpoints = graph_.edges[edge_index];
    QPolygonF points;
    // Appends a point, merging consecutive vertical pieces into one.
    const auto add_point = [&](double x, double y) {
      const qsizetype count = points.size();
      if (count > 0 && std::abs(points.back().x() - x) < 0.01) x = points.back().x();
      if (count > 1 && points[count - 2].x() == x && points.back().x() == x) points.removeLast();
      points << QPointF(x, y);
    };
    for (const LayeredGraph::Segment& segment :
         std::span(layered_graph_.segments)
             .subspan(segment_ranges_[edge_index].first, segment_ranges_[edge_index].count)) {
      const int rank = layered_graph_.vertices[segment.vertex[0]].rank;
      const double upper_x = get_endpoint_x(segment, 0);
      const double lower_x = get_endpoint_x(segment, 1);
      if (segment.vertex[0] == endpoints.from)
        add_point(upper_x, get_node_top(endpoints.from) + graph_.nodes[endpoints.from].height);
      add_point(upper_x, bottoms_[rank]);
      if (segment.vertex[1] != endpoints.to) {
        add_point(lower_x, tops_[rank + 1]);
        continue;
      }
      add_point(lower_x, tops_[rank + 1] - kArrowLength);
      add_point(lower_x, tops_[rank + 1]);
    }
    return points;
  }

  const LayoutGraph& graph_;
  std::vector<int> ranks_;                    ///< Per node, its rank.
  std::vector<SegmentRange> segment_ranges_;  ///< Per edge.
  LayeredGraph layered_graph_;
  std::vector<double> x_;        ///< Per vertex, the x coordinate of its center line.
  std::vector<double> tops_;     ///< Per rank, the y coordinate of its top.
  std::vector<double> bottoms_;  ///< Per rank, the y coordinate of its bottom.
  GraphLayout layout_;
};

}  // namespace

GraphLayout compute_graph_layout(const LayoutGraph& graph) {
  return graph.nodes.empty() ? GraphLayout{{}, {}, {0, 0}} : GraphLayoutBuilder(graph).run();
}

}  // namespace ptescope::render
