#include <algorithm>
#include <cstdint>
#include <ranges>

#include "render/layout/layered_graph.h"

namespace ptescope::render {
namespace {

/// Reorders the vertices of each rank with barycenter sweeps. A `side` is 0 for the rank above and 1 for that below.
class CrossingMinimizer {
 public:
  explicit CrossingMinimizer(LayeredGraph& layered_graph)
      : layered_graph_(layered_graph), sort_keys_(layered_graph.vertices.size()) {}

  void run() {
    // A very large graph gets one sweep, to limit the layout time. Only a small part of it is visible at once.
    const int sweep_count = layered_graph_.vertices.size() < 20'000 ? 8 : 1;
    std::uint64_t min_crossings = UINT64_MAX;
    IndexBuckets best_order;
    for (const int first_side : {1, 0}) {
      order_depth_first(first_side);
      for (int sweep = 0; sweep <= sweep_count && min_crossings > 0; ++sweep) {
        if (sweep > 0) sort_by_barycenter((sweep + first_side) % 2);
        transpose_adjacent();
        if (const std::uint64_t count = count_crossings(); count < min_crossings) {
          min_crossings = count;
          best_order = layered_graph_.ranks;
        }
      }
      if (min_crossings == 0 || sweep_count == 1) break;
    }
    layered_graph_.ranks = std::move(best_order);
    for (int rank = 0; rank < layered_graph_.ranks.size(); ++rank) update_positions(rank);
  }

 private:
  /// Returns the position within its rank of the `side` endpoint of a segment. The endpoint's x offset adds a fraction
  /// below 0.5, which orders the segments that end at the same vertex.
  double get_endpoint_position(int segment_index, int side) const {
    const LayeredGraph::Segment& endpoints = layered_graph_.segments[segment_index];
    const LayeredGraph::Vertex& vertex = layered_graph_.vertices[endpoints.vertex[side]];
    return vertex.position + endpoints.offset[side] / (2 * (vertex.left + vertex.right) + 1);
  }

  void update_positions(int rank) {
    int position = 0;
    for (const int vertex_index : layered_graph_.ranks[rank])
      layered_graph_.vertices[vertex_index].position = position++;
  }

  void sort_rank(int rank) {
    std::ranges::sort(layered_graph_.ranks[rank], {}, [&](int vertex_index) {
      return std::pair(sort_keys_[vertex_index], layered_graph_.vertices[vertex_index].position);
    });
    update_positions(rank);
  }

  /// Orders each rank by a depth-first search toward `side`. If the graph is a tree, this order has no crossings.
  void order_depth_first(int side) {
    std::ranges::fill(sort_keys_, -1);  // -1 marks an unvisited vertex.
    double visit_count = 0;
    std::vector<int> pending_vertices;
    const int rank_count = layered_graph_.ranks.size();
    for (int step = 0; step < rank_count; ++step) {
      for (const int start_vertex_index : layered_graph_.ranks[side == 1 ? step : rank_count - 1 - step]) {
        for (pending_vertices = {start_vertex_index}; !pending_vertices.empty();) {
          const int vertex_index = pending_vertices.back();
          pending_vertices.pop_back();
          if (sort_keys_[vertex_index] >= 0) continue;
          sort_keys_[vertex_index] = visit_count++;
          for (const int segment_index : layered_graph_.adjacent_segments[side][vertex_index] | std::views::reverse) {
            pending_vertices.push_back(layered_graph_.segments[segment_index].vertex[side]);
          }
        }
      }
    }
    for (int rank = 0; rank < rank_count; ++rank) sort_rank(rank);
  }

  /// Sorts each rank by the mean position of each vertex's neighbors on `side`. A vertex with no such neighbor gets the
  /// sort key of the vertex to its left, so it stays next to that vertex.
  void sort_by_barycenter(int side) {
    const int rank_count = layered_graph_.ranks.size();
    for (int step = 1; step < rank_count; ++step) {
      const int rank = side == 0 ? step : rank_count - 1 - step;
      double key = -1;
      for (const int vertex_index : layered_graph_.ranks[rank]) {
        const std::span<const int> segments = layered_graph_.adjacent_segments[side][vertex_index];
        if (!segments.empty()) key = 0;
        for (const int segment_index : segments) key += get_endpoint_position(segment_index, side) / segments.size();
        sort_keys_[vertex_index] = key;
      }
      sort_rank(rank);
    }
  }

  /// Returns the number of crossings that swapping two adjacent vertices removes, which is negative if it adds some.
  /// Returns 0 if the vertices have more than `kMaxPairs` pairs of segments on one side.
  int compute_swap_gain(int left_vertex_index, int right_vertex_index) const {
    constexpr std::size_t kMaxPairs = 256;
    int gain = 0;
    for (const int side : {0, 1}) {
      const IndexBuckets& adjacency = layered_graph_.adjacent_segments[side];
      if (adjacency[left_vertex_index].size() * adjacency[right_vertex_index].size() > kMaxPairs) return 0;
      for (const int left_segment : adjacency[left_vertex_index]) {
        for (const int right_segment : adjacency[right_vertex_index]) {
          const double position_difference =
              get_endpoint_position(left_segment, side) - get_endpoint_position(right_segment, side);
          gain += (position_difference > 0) - (position_difference < 0);
        }
      }
    }
    return gain;
  }

  /// Swaps adjacent vertices of a rank wherever that removes crossings.
  void transpose_adjacent() {
    for (int rank = 0; rank < layered_graph_.ranks.size(); ++rank) {
      const std::span<int> row = layered_graph_.ranks[rank];
      for (std::size_t index = 1; index < row.size(); ++index) {
        if (compute_swap_gain(row[index - 1], row[index]) <= 0) continue;
        std::swap(layered_graph_.vertices[row[index - 1]].position, layered_graph_.vertices[row[index]].position);
        std::swap(row[index - 1], row[index]);
      }
    }
  }

  /// Returns the number of inversions in `positions`, counted by divide and conquer. Sorts `positions`.
  static std::uint64_t count_inversions(std::span<double> positions) {
    if (positions.size() < 2 || std::ranges::is_sorted(positions)) return 0;
    const std::span<double> left = positions.first(positions.size() / 2);
    const std::span<double> right = positions.subspan(left.size());
    std::uint64_t count = count_inversions(left) + count_inversions(right);
    for (const double right_position : right) count += left.end() - std::ranges::upper_bound(left, right_position);
    std::ranges::sort(positions);
    return count;
  }

  std::uint64_t count_crossings() const {
    std::uint64_t count = 0;
    std::vector<std::pair<double, double>> endpoint_positions;
    std::vector<double> lower_positions;
    for (int rank = 0; rank < layered_graph_.ranks.size(); ++rank) {
      endpoint_positions.clear();
      lower_positions.clear();
      for (const int vertex_index : layered_graph_.ranks[rank]) {
        for (const int segment_index : layered_graph_.adjacent_segments[1][vertex_index]) {
          endpoint_positions.emplace_back(get_endpoint_position(segment_index, 0),
                                          get_endpoint_position(segment_index, 1));
        }
      }
      std::ranges::sort(endpoint_positions);
      for (const auto& pair : endpoint_positions) lower_positions.push_back(pair.second);
      count += count_inversions(lower_positions);
    }
    return count;
  }

  LayeredGraph& layered_graph_;
  std::vector<double> sort_keys_;  ///< Per vertex, the key by which `sort_rank` orders it.
};

}  // namespace

void minimize_crossings(LayeredGraph& layered_graph) { CrossingMinimizer(layered_graph).run(); }

}  // namespace ptescope::render
