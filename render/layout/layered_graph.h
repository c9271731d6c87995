#pragma once

#include <span>
#include <vector>

namespace ptescope::render {

/// Lists of indices grouped by key, stored contiguously in compressed sparse row (CSR) form.
class IndexBuckets {
 public:
  IndexBuckets() = default;
  /// Puts each index in [0, `index_count`) into the bucket `get_key(index)`, which must be less than `key_count`.
  template <class KeyFunction>
  IndexBuckets(std::size_t key_count, std::size_t index_count, KeyFunction get_key)
      : starts_(key_count + 2), members_(index_count) {
    // Counting sort. The size of bucket `key` is counted in `starts_[key + 2]`. After the prefix sum,
    // `starts_[key + 1]` is the bucket's insertion position, which the last loop advances to the next bucket's start.
    for (int member = 0; member < index_count; ++member) ++starts_[get_key(member) + 2];
    for (std::size_t key = 2; key < starts_.size(); ++key) starts_[key] += starts_[key - 1];
    for (int member = 0; member < index_count; ++member) members_[starts_[get_key(member) + 1]++] = member;
  }

  /// Returns the number of buckets.
  int size() const { return static_cast<int>(starts_.size()) - 2; }
  std::span<int> operator[](int key) { return {members_.data() + starts_[key], members_.data() + starts_[key + 1]}; }
  std::span<const int> operator[](int key) const {
    return {members_.data() + starts_[key], members_.data() + starts_[key + 1]};
  }

 private:
  std::vector<int> starts_;  ///< Bucket `key` is the range of `members_` from `starts_[key]` to `starts_[key + 1]`.
  std::vector<int> members_;
};

/// A proper layered graph: every segment joins adjacent ranks. A longer edge has a dummy vertex per crossed rank.
struct LayeredGraph {
  struct Vertex {
    int rank = 0;      ///< The index of the vertex's horizontal layer, from 0 at the top.
    int position = 0;  ///< The index of the vertex within its rank, from the left.
    double left = 0;   ///< The extent to the left of the vertex's center line.
    double right = 0;  ///< The extent to the right of it.
    bool is_dummy = false;
  };
  /// The part of an edge between two adjacent ranks. In both arrays, index 0 is the upper end and 1 is the lower end.
  struct Segment {
    int vertex[2];     ///< Indices into `vertices`.
    double offset[2];  ///< The x offset of each end from the center line of its vertex.
  };

  std::vector<Vertex> vertices;
  std::vector<Segment> segments;
  IndexBuckets ranks;  ///< Per rank: the indices of its vertices, from left to right.
  /// Per vertex: the indices of the segments that go up from it (element 0) and down from it (element 1).
  IndexBuckets adjacent_segments[2];
};

/// Orders the vertices of each rank to reduce the number of segment crossings.
void minimize_crossings(LayeredGraph& layered_graph);

/// Returns the x coordinate of each vertex, keeping operator chains and dummy vertex chains vertical.
std::vector<double> assign_coordinates(const LayeredGraph& layered_graph);

}  // namespace ptescope::render
