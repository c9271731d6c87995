#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <ranges>

#include "render/layout/layered_graph.h"

// Brandes-Köpf coordinate assignment: align vertices into vertical blocks and compact them, once for each combination
// of top or bottom and left or right, then take the median of the four results.
namespace ptescope::render {
namespace {

constexpr double kUnboundedPosition = std::numeric_limits<double>::infinity();

/// Returns the minimum horizontal space between two adjacent vertices of a rank, in scene units.
double get_vertex_gap(const LayeredGraph::Vertex& lhs, const LayeredGraph::Vertex& rhs) {
  if (lhs.is_dummy && rhs.is_dummy) return 12;
  return lhs.is_dummy || rhs.is_dummy ? 16 : 22;
}

/// Returns, for each segment, whether it may be made vertical. That requires that no segment of higher priority leaves
/// its upper vertex or enters its lower vertex. Segments within a chain of nodes have a higher priority than the first
/// and last segments of a long edge, so that skip connections bend around the chain.
std::vector<bool> find_alignment_candidates(const LayeredGraph& layered_graph) {
  // The priority is 0 with one dummy endpoint, and 4 with two. With no dummy endpoint it is 1, plus 1 if the upper
  // vertex has a predecessor, plus 1 if the lower vertex has a successor.
  const auto get_priority = [&](int segment_index) {
    const auto [upper, lower] = layered_graph.segments[segment_index].vertex;
    const int dummy_count = layered_graph.vertices[upper].is_dummy + layered_graph.vertices[lower].is_dummy;
    if (dummy_count > 0) return dummy_count == 2 ? 4 : 0;
    return 1 + !layered_graph.adjacent_segments[0][upper].empty() + !layered_graph.adjacent_segments[1][lower].empty();
  };
  std::vector<bool> is_candidate(layered_graph.segments.size(), true);
  for (const IndexBuckets& adjacency : layered_graph.adjacent_segments) {
    for (int vertex_index = 0; vertex_index < adjacency.size(); ++vertex_index) {
      int max_priority = 0;
      for (const int segment_index : adjacency[vertex_index])
        max_priority = std::max(max_priority, get_priority(segment_index));
      for (const int segment_index : adjacency[vertex_index])
        is_candidate[segment_index] = is_candidate[segment_index] && get_priority(segment_index) == max_priority;
    }
  }
  return is_candidate;
}

/// One of the four passes. A block is a chain of vertically aligned vertices, which move together.
class AlignmentPass {
 public:
  /// Aligns each vertex with a neighbor on `side` (0 is above, 1 is below). `is_mirrored` swaps left and right.
  AlignmentPass(const LayeredGraph& layered_graph, int side, bool is_mirrored)
      : layered_graph_(layered_graph),
        side_(side),
        sign_(is_mirrored ? -1 : 1),
        block_roots_(layered_graph.vertices.size()),
        shifts_(layered_graph.vertices.size()) {
    std::ranges::iota(block_roots_, 0);
  }

  /// Returns the x coordinate of each vertex. `is_candidate` is the result of `find_alignment_candidates`.
  std::vector<double> run(const std::vector<bool>& is_candidate) {
    const int rank_count = layered_graph_.ranks.size();
    for (int step = 1; step < rank_count; ++step) align_rank(side_ == 0 ? step : rank_count - 1 - step, is_candidate);
    std::vector<double> block_x = compact_blocks();
    std::vector<double> vertex_x(block_x.size());
    for (std::size_t vertex_index = 0; vertex_index < block_x.size(); ++vertex_index)
      vertex_x[vertex_index] = sign_ * (block_x[block_roots_[vertex_index]] + shifts_[vertex_index]);
    return vertex_x;
  }

 private:
  /// Returns the vertex at `index` in `row`, the vertices of one rank. A mirrored pass counts from the right.
  int get_vertex_at(std::span<const int> row, std::size_t index) const {
    return row[sign_ > 0 ? index : row.size() - 1 - index];
  }
  /// Returns the position within its rank of the segment's endpoint on `side_`, negated if the pass is mirrored.
  int get_neighbor_position(int segment_index) const {
    return sign_ * layered_graph_.vertices[layered_graph_.segments[segment_index].vertex[side_]].position;
  }

  void align_rank(int rank, const std::vector<bool>& is_candidate) {
    const std::span<const int> row = layered_graph_.ranks[rank];
    int last_aligned_position = std::numeric_limits<int>::min();
    for (std::size_t index = 0; index < row.size(); ++index) {
      const int vertex = get_vertex_at(row, index);
      candidate_segments_.clear();
      for (const int segment_index : layered_graph_.adjacent_segments[side_][vertex]) {
        if (is_candidate[segment_index]) candidate_segments_.push_back(segment_index);
      }
      if (candidate_segments_.empty()) continue;
      std::ranges::sort(candidate_segments_, {}, [&](int segment_index) {
        return std::pair(get_neighbor_position(segment_index), segment_index);
      });
      for (const int median_segment_index : {candidate_segments_[(candidate_segments_.size() - 1) / 2],
                                             candidate_segments_[candidate_segments_.size() / 2]}) {
        if (get_neighbor_position(median_segment_index) <= last_aligned_position) continue;
        const LayeredGraph::Segment& segment = layered_graph_.segments[median_segment_index];
        block_roots_[vertex] = block_roots_[segment.vertex[side_]];
        // If both ends have a nonzero offset, as at the ports of two expanded groups, the vertices are aligned by their
        // center lines. Aligning the ends instead would make a sequence of groups drift sideways.
        const bool has_offsets_at_both_ends = segment.offset[0] != 0 && segment.offset[1] != 0;
        shifts_[vertex] = shifts_[segment.vertex[side_]] +
                          (has_offsets_at_both_ends ? 0 : sign_ * (segment.offset[side_] - segment.offset[1 - side_]));
        last_aligned_position = get_neighbor_position(median_segment_index);
        break;
      }
    }
  }

  /// Positions each block as far left as possible, then moves each block as close as possible to its right neighbors.
  /// Returns the x coordinate of each block, indexed by its root vertex.
  std::vector<double> compact_blocks() const {
    /// The block rooted at `after` must be at least `distance` to the right of the block rooted at `before`.
    struct Spacing {
      int before;
      int after;
      double distance;
    };
    std::vector<Spacing> spacings;
    std::vector<int> in_degrees(block_roots_.size());
    for (int rank = 0; rank < layered_graph_.ranks.size(); ++rank) {
      const std::span<const int> row = layered_graph_.ranks[rank];
      for (std::size_t index = 1; index < row.size(); ++index) {
        const int before = get_vertex_at(row, index - 1);
        const int after = get_vertex_at(row, index);
        const LayeredGraph::Vertex& lhs = layered_graph_.vertices[before];
        const LayeredGraph::Vertex& rhs = layered_graph_.vertices[after];
        const double min_distance =
            (sign_ > 0 ? lhs.right + rhs.left : lhs.left + rhs.right) + get_vertex_gap(lhs, rhs);
        spacings.push_back(
            {block_roots_[before], block_roots_[after], min_distance + shifts_[before] - shifts_[after]});
        ++in_degrees[block_roots_[after]];
      }
    }
    const IndexBuckets outgoing_spacings(block_roots_.size(), spacings.size(),
                                         [&](int index) { return spacings[index].before; });
    std::vector<int> topological_order;
    for (int vertex = 0; vertex < block_roots_.size(); ++vertex) {
      if (block_roots_[vertex] == vertex && in_degrees[vertex] == 0) topological_order.push_back(vertex);
    }
    std::vector<double> x(block_roots_.size());
    for (std::size_t order_index = 0; order_index < topological_order.size(); ++order_index) {
      for (const int index : outgoing_spacings[topological_order[order_index]]) {
        const Spacing& spacing = spacings[index];
        x[spacing.after] = std::max(x[spacing.after], x[spacing.before] + spacing.distance);
        if (--in_degrees[spacing.after] == 0) topological_order.push_back(spacing.after);
      }
    }
    for (const int block : topological_order | std::views::reverse) {
      double max_x = kUnboundedPosition;
      for (const int index : outgoing_spacings[block])
        max_x = std::min(max_x, x[spacings[index].after] - spacings[index].distance);
      if (max_x < kUnboundedPosition) x[block] = max_x;
    }
    return x;
  }

  const LayeredGraph& layered_graph_;
  int side_;
  int sign_;                      ///< -1 if the pass is mirrored, otherwise 1.
  std::vector<int> block_roots_;  ///< Per vertex, the first vertex of its block.
  std::vector<double> shifts_;    ///< Per vertex, the x offset from its block's center line.
  std::vector<int> candidate_segments_;
};

}  // namespace

std::vector<double> assign_coordinates(const LayeredGraph& layered_graph) {
  const std::vector<bool> is_candidate = find_alignment_candidates(layered_graph);
  std::array<std::vector<double>, 4> x_by_pass;
  for (int index = 0; index < x_by_pass.size(); ++index) {
    std::vector<double>& x = x_by_pass[index] =
        AlignmentPass(layered_graph, /*side=*/index / 2, /*is_mirrored=*/index % 2 == 1).run(is_candidate);
    const double mean = std::reduce(x.begin(), x.end()) / x.size();
    for (double& value : x) value -= mean;
  }
  // Each pass keeps neighbors at least their minimum distance apart, so the per-vertex median of the passes does too.
  std::vector<double> medians(layered_graph.vertices.size());
  for (std::size_t vertex = 0; vertex < medians.size(); ++vertex) {
    std::array coordinates{x_by_pass[0][vertex], x_by_pass[1][vertex], x_by_pass[2][vertex], x_by_pass[3][vertex]};
    std::ranges::sort(coordinates);
    medians[vertex] = (coordinates[1] + coordinates[2]) / 2;
  }
  return medians;
}

}  // namespace ptescope::render
