#include "core/backends/xnnpack/repartition/calls.h"

#include <algorithm>
#include <limits>
#include <map>

namespace ptescope::backends::xnnpack::repartition {
namespace {

/// A longer sequence of nodes is cut even if that saves nothing, which bounds the time of the search.
constexpr int kMaxCallNodeCount = 128;
/// The memory of a delegate and of its arguments, besides that of its nodes.
constexpr double kDelegateBytes = 2000;
/// Packed weights that are smaller than this are not worth a call of their own.
constexpr std::uint64_t kMinSharedWeightBytes = 8192;
/// The ratio between two consecutive workspace limits that are tried.
constexpr double kWorkspaceStep = 0.85;
/// The arena limits that are tried, as multiples of the smallest arena that a workspace limit allows.
constexpr double kArenaFactors[] = {1, 1.15, 1.4, 2};
/// A tensor that a cut moves to the arena is not aligned for vector accesses, and is not overwritten in place.
constexpr double kCutTimePerByte = 0.05;
constexpr std::uint64_t kUnreachableBytes = std::numeric_limits<std::uint64_t>::max();

/// A way to execute a range of nodes: as one delegate call, or as one node that is not assigned to a call here.
struct Segment {
  int first_index = 0;
  std::uint64_t arena_bytes = 0;  ///< The live bytes of the method's arena.
  std::uint64_t workspace_bytes = 0;
  bool is_new_call = false;
  double slowdown = 0;  ///< From making the call, in every tile.
};

/// Segments that cover all nodes, in reverse order.
struct SegmentPath {
  std::vector<const Segment*> segments = {};
  std::uint64_t arena_bytes = 0;
  std::uint64_t workspace_bytes = 0;
  double slowdown = 0;
  double cost = std::numeric_limits<double>::infinity();  ///< Its slowdown and its delegates' metadata, in bytes.
};

/// Gives a call of its own to each node with at least `kMinSharedWeightBytes` of packed weights whose signature and
/// input shapes another node has too. Such calls share a delegate. Returns the packed bytes that this saves.
std::uint64_t isolate_shared_weights(FlatGraph& graph) {
  std::map<Hash64, std::vector<int>> indices_by_hash;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const FlatNode& node = graph.nodes[index];
    if (node.cost.packed_bytes < kMinSharedWeightBytes || node.representative_index >= 0) continue;
    Hash64 hash = node.signature;
    for (const FlatOperand& input : node.inputs) hash = std::ranges::fold_left(input.shape.sizes, hash, mix_hash);
    indices_by_hash[hash].push_back(index);
  }
  std::uint64_t saved_bytes = 0;
  for (const auto& [hash, indices] : indices_by_hash) {
    if (indices.size() < 2) continue;
    saved_bytes += (indices.size() - 1) * graph.nodes[indices[0]].cost.packed_bytes;
    for (const int index : indices) {
      graph.nodes[index].begins_call = true;
      if (index + 1 < std::ssize(graph.nodes)) graph.nodes[index + 1].begins_call = true;
    }
  }
  return saved_bytes;
}

/// Chooses a path of segments through the nodes, by dynamic programming.
class CallSearch {
 public:
  CallSearch(const FlatGraph& graph, const TimeBudget& budget)
      : graph_(graph),
        budget_(budget),
        liveness_(graph),
        node_count_(std::ssize(graph.nodes)),
        bytes_per_slowdown_(budget.min_saving_per_slowdown *
                            double(std::ranges::max(liveness_.footprints) + budget.fixed_bytes)),
        segments_(node_count_ + 1) {
    // Index N is inside a fused group if a fused buffer is live before node N.
    is_inside_fused_group_.resize(node_count_ + 1);
    for (const FlatBufferId id : graph.buffers.get_ids()) {
      if (!graph.buffers[id].is_fused || liveness_.producer_indices[id] < 0) continue;
      std::fill(is_inside_fused_group_.begin() + liveness_.producer_indices[id] + 1,
                is_inside_fused_group_.begin() + liveness_.last_use_indices[id] + 1, true);
    }
    first_view_indices_.assign(graph.buffers.size(), node_count_);
    for (int index = node_count_ - 1; index >= 0; --index) {
      for (const FlatOperand& input : graph.nodes[index].inputs) {
        if (input.shape != graph.buffers[input.buffer].shape) first_view_indices_[input.buffer] = index;
      }
    }
    for (int index = 0; index < node_count_; ++index) {
      const FlatNode& node = graph.nodes[index];
      if (is_assigned(index)) {
        if (can_cut_before(index + 1)) add_calls(index + 1);
      } else if (node.kind == NodeKind::Delegated) {
        // The segments of the representative tile account for the memory and the time of this node.
        segments_[index + 1].push_back({index});
      } else {
        segments_[index + 1].push_back(
            {index, liveness_.footprints[index] - node.cost.scratch_bytes, node.cost.scratch_bytes});
      }
    }
  }

  /// Returns the path with the smallest sum of arena, workspace and cost whose slowdown is within the budget, or else
  /// the path with the smallest cost.
  SegmentPath find_best_path() const {
    const auto get_total_bytes = [&](const SegmentPath& path) {
      return path.slowdown > budget_.max_slowdown ? std::numeric_limits<double>::infinity()
                                                  : double(path.arena_bytes + path.workspace_bytes) + path.cost;
    };
    SegmentPath best_path = find_cheapest_path(kUnreachableBytes, kUnreachableBytes);
    for (std::uint64_t workspace_limit = kUnreachableBytes; workspace_limit >= kDelegateBytes;) {
      const std::uint64_t min_arena_bytes = find_min_arena_bytes(workspace_limit);
      if (min_arena_bytes == kUnreachableBytes) break;
      std::uint64_t workspace_bytes = 0;
      for (const double factor : kArenaFactors) {
        SegmentPath path = find_cheapest_path(std::uint64_t(factor * min_arena_bytes), workspace_limit);
        workspace_bytes = std::max(workspace_bytes, path.workspace_bytes);
        if (get_total_bytes(path) < get_total_bytes(best_path)) best_path = std::move(path);
      }
      workspace_limit = std::uint64_t(kWorkspaceStep * workspace_bytes);
    }
    return best_path;
  }

 private:
  /// Whether the search chooses the call of node `index`. It does so for each delegated node except those that copy
  /// `begins_call` from their `representative_index`.
  bool is_assigned(int index) const {
    return graph_.nodes[index].kind == NodeKind::Delegated && graph_.nodes[index].representative_index < 0;
  }
  bool must_cut_before(int index) const {
    return index == 0 || index == node_count_ || !is_assigned(index - 1) || !is_assigned(index) ||
           graph_.nodes[index].begins_call;
  }
  bool can_cut_before(int index) const { return must_cut_before(index) || !is_inside_fused_group_[index]; }

  /// Whether XNNPACK overwrites the internal buffer `id` with the result of its last reader, in a call that ends before
  /// node `end_index`.
  bool is_overwritten(FlatBufferId id, int end_index) const {
    const FlatNode& reader = graph_.nodes[liveness_.last_use_indices[id]];
    const FlatBufferId result = reader.results[0].buffer;
    const auto is_candidate = [&](FlatBufferId input) {
      return liveness_.use_counts[input] == 1 && graph_.buffers[input].bytes == graph_.buffers[result].bytes;
    };
    const std::vector<FlatBufferId>& inputs = liveness_.distinct_inputs[liveness_.last_use_indices[id]];
    const auto overwritten = std::ranges::find_if(inputs, is_candidate);
    return reader.can_run_in_place && liveness_.use_counts[result] == 1 &&
           liveness_.last_use_indices[result] < end_index && overwritten != inputs.end() && *overwritten == id;
  }

  /// Adds a segment for each call that ends before node `end_index`.
  void add_calls(int end_index) {
    // The workspace bytes while each node runs, from the call's last node backwards.
    std::vector<std::uint64_t> node_workspace_bytes;
    std::uint64_t workspace_bytes = 0, output_bytes = 0;
    const bool is_cut = end_index < node_count_ && graph_.nodes[end_index].kind == NodeKind::Delegated;
    for (int index = end_index - 1;; --index) {
      const FlatNode& node = graph_.nodes[index];
      workspace_bytes = std::max(workspace_bytes, node_workspace_bytes.emplace_back(node.cost.scratch_bytes));
      const auto add_live_range = [&](int first_index, int last_index, std::uint64_t bytes) {
        for (int live_index = first_index; live_index <= last_index; ++live_index)
          workspace_bytes = std::max(workspace_bytes, node_workspace_bytes[end_index - 1 - live_index] += bytes);
      };
      const FlatBufferId result = node.results[0].buffer;
      const int last_use_index = liveness_.last_use_indices[result];
      const bool is_output = last_use_index >= end_index;
      if (is_output) {
        output_bytes += graph_.buffers[result].bytes;
      } else {
        add_live_range(index, last_use_index - (is_overwritten(result, end_index) ? 1 : 0),
                       graph_.buffers[result].bytes);
      }
      // A view inside a payload is a copy, unless it can overwrite its base.
      if (const int view_index = first_view_indices_[result];
          view_index < end_index && (is_output || liveness_.use_counts[result] > 1))
        add_live_range(view_index, view_index, graph_.get_operand_bytes(node.results[0]));
      if (!can_cut_before(index)) continue;
      // A cut is repeated in every tile. A call that does not end at a cut counts once, because `Tiling::slowdown`
      // already includes its repetitions in the added tiles.
      const double slowdown = is_cut ? node.tile_count * (kDelegateCallTime / budget_.total.min_shape_time +
                                                          kCutTimePerByte * output_bytes / budget_.total.time)
                                     : kDelegateCallTime / budget_.total.min_shape_time;
      segments_[end_index].push_back({index, liveness_.entry_bytes[index] + output_bytes + node.cost.pinned_bytes,
                                      workspace_bytes, /*is_new_call=*/true, slowdown});
      if (must_cut_before(index) || end_index - index >= kMaxCallNodeCount) return;
    }
  }

  /// Returns the smallest arena with which no workspace exceeds `workspace_limit`, or `kUnreachableBytes`.
  std::uint64_t find_min_arena_bytes(std::uint64_t workspace_limit) const {
    std::vector<std::uint64_t> arena_bytes(node_count_ + 1, kUnreachableBytes);
    arena_bytes[0] = 0;
    for (int end_index = 1; end_index <= node_count_; ++end_index) {
      for (const Segment& segment : segments_[end_index]) {
        if (segment.workspace_bytes > workspace_limit) break;
        arena_bytes[end_index] =
            std::min(arena_bytes[end_index], std::max(arena_bytes[segment.first_index], segment.arena_bytes));
      }
    }
    return arena_bytes.back();
  }

  /// Returns the path with the smallest cost within both limits. Such a path must exist.
  SegmentPath find_cheapest_path(std::uint64_t arena_limit, std::uint64_t workspace_limit) const {
    // Item N describes the first N nodes: their cost, and their last segment.
    std::vector<double> costs(node_count_ + 1, std::numeric_limits<double>::infinity());
    std::vector<const Segment*> last_segments(node_count_ + 1);
    costs[0] = 0;
    for (int end_index = 1; end_index <= node_count_; ++end_index) {
      for (const Segment& segment : segments_[end_index]) {
        if (segment.workspace_bytes > workspace_limit) break;
        const double cost = costs[segment.first_index] +
                            (segment.is_new_call ? kDelegateBytes + bytes_per_slowdown_ * segment.slowdown : 0);
        if (segment.arena_bytes > arena_limit || cost >= costs[end_index]) continue;
        costs[end_index] = cost;
        last_segments[end_index] = &segment;
      }
    }
    SegmentPath path{.cost = costs.back()};
    for (int end_index = node_count_; end_index > 0; end_index = last_segments[end_index]->first_index) {
      const Segment* segment = path.segments.emplace_back(last_segments[end_index]);
      path.arena_bytes = std::max(path.arena_bytes, segment->arena_bytes);
      path.workspace_bytes = std::max(path.workspace_bytes, segment->workspace_bytes);
      path.slowdown += segment->slowdown;
    }
    return path;
  }

  const FlatGraph& graph_;
  const TimeBudget& budget_;
  FlatLiveness liveness_;
  int node_count_;
  double bytes_per_slowdown_;  ///< The memory that must be saved to justify a slowdown of 1.
  std::vector<bool> is_inside_fused_group_;
  /// Per buffer: the first node that reads it with another shape than it is written with, or `node_count_`.
  IdVector<FlatBufferId, int> first_view_indices_;
  /// By the index after their last node. The workspace does not decrease within each list.
  std::vector<std::vector<Segment>> segments_;
};

}  // namespace

double assign_calls(FlatGraph& graph, TimeBudget budget) {
  // The new calls replace the inlined ones. A shared weight is read from the cache more often, which saves part of the
  // time of streaming it.
  const double speedup =
      (kDelegateCallTime * graph.inlined_call_count + kStreamTimePerByte / 2 * isolate_shared_weights(graph)) /
      budget.total.min_shape_time;
  budget.max_slowdown += speedup;
  const CallSearch search(graph, budget);
  const SegmentPath path = search.find_best_path();
  for (const Segment* segment : path.segments) graph.nodes[segment->first_index].begins_call |= segment->is_new_call;
  for (FlatNode& node : graph.nodes) {
    if (node.representative_index >= 0) node.begins_call = graph.nodes[node.representative_index].begins_call;
  }
  return path.slowdown - speedup;
}

}  // namespace ptescope::backends::xnnpack::repartition
