#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "core/plan/passes/rewrites.h"

namespace ptescope::plan {
namespace {

/// An operation moves fewer than `kWindowSize` positions earlier, so that a set of scheduled operations fits in a
/// 64-bit mask.
constexpr int kWindowSize = 64;

/// The dependencies and memory effects of each operation of a graph.
struct ScheduleGraph {
  explicit ScheduleGraph(const BufferGraph& graph) : nodes(graph.operations.size()) {
    const analysis::DefUseIndex<BufferId> uses = build_def_use_index(graph);
    for (int operation_index = 0; operation_index < std::ssize(nodes); ++operation_index)
      add_dependencies(graph.operations[operation_index], operation_index, uses);
    const auto live_ranges = compute_live_ranges(graph);
    const analysis::Interval all_operations{0, int(nodes.size()) - 1};
    for (const BufferId buffer : graph.buffers.get_ids()) {
      const std::int64_t bytes = graph.buffers[buffer].is_live_across_blocks ? 0 : graph.get_working_bytes(buffer);
      if (bytes == 0 || !live_ranges[buffer]) continue;
      const auto [first, last] = *live_ranges[buffer];
      if (all_operations.contains(first)) nodes[first].allocated_bytes += bytes;
      if (all_operations.contains(last)) add_releases(graph, buffer, uses[buffer], last);
    }
  }

  /// A buffer that an operation frees if it is scheduled after all of the buffer's other users.
  struct BufferRelease {
    int users_index;  ///< An index into `last_users`.
    std::int64_t bytes;
    bool is_overwritable;  ///< The operation's result can reuse the buffer.
  };
  struct Node {
    /// The operations that must precede this one. Bit 63 is the previous operation, bit 62 the one before, and so on.
    std::uint64_t dependency_mask = 0;
    std::int64_t allocated_bytes = 0;  ///< The total size of the buffers whose live range starts at this operation.
    std::vector<BufferRelease> releases;
  };

  std::vector<Node> nodes;
  std::vector<std::vector<int>> last_users;  ///< Per released buffer, the operations that can become its last user.

 private:
  void add_dependencies(const Operation& operation, int operation_index, const analysis::DefUseIndex<BufferId>& uses) {
    const auto add_dependency = [&](int earlier_index) {
      if (earlier_index >= 0 && operation_index - earlier_index < kWindowSize)
        nodes[operation_index].dependency_mask |= 1ULL << (kWindowSize - operation_index + earlier_index);
    };
    operation.for_each_buffer(
        [&](BufferId buffer) { add_dependency(uses[buffer].find_previous_write(operation_index)); });
    for (const BufferId buffer : operation.writes)
      std::ranges::for_each(uses[buffer].get_reads_since_write(operation_index), add_dependency);
  }

  void add_releases(const BufferGraph& graph, BufferId buffer, const analysis::DefUseList& uses, int last_use_index) {
    // Only an operation within `kWindowSize` of the last user can become the last user.
    const analysis::Interval window{last_use_index - kWindowSize + 1, last_use_index};
    const std::span<const int> reads = uses.get_reads(window), writes = uses.get_writes(window);
    std::vector<int> users(reads.size() + writes.size());
    std::ranges::merge(reads, writes, users.begin());
    users.erase(std::ranges::unique(users).begin(), users.end());
    for (const int user_index : users) {
      nodes[user_index].releases.push_back(
          {int(last_users.size()), std::int64_t(graph.get_working_bytes(buffer)),
           std::ranges::contains(graph.operations[user_index].in_place_candidates, buffer)});
    }
    last_users.push_back(std::move(users));
  }
};

/// A beam search over sets of scheduled operations. The original order always stays in the beam, so the result is never
/// worse than the original order.
class BeamScheduler {
 public:
  /// `block` is the range of operations to schedule. `old_footprints` holds the live bytes at each, before reordering.
  BeamScheduler(const ScheduleGraph& graph, analysis::Interval block, std::span<const std::uint64_t> old_footprints)
      : graph_(graph), block_(block), old_footprints_(old_footprints), peak_bytes_(std::ranges::max(old_footprints)) {}

  /// Returns the operation indices in their new order. Returns nullopt if no order costs at least 1% less than the
  /// original, or if `stop_token` requests a stop.
  std::optional<std::vector<int>> find_order(std::size_t beam_width, const std::stop_token& stop_token) {
    ScheduleState initial_state{.first_unscheduled = block_.first};
    initial_state.live_bytes = old_footprints_[0] - schedule_operation(initial_state, block_.first).footprint;
    std::vector<ScheduleState> beam{initial_state};
    std::vector<ScheduleState> next_states;
    for (std::size_t round = 0; round < old_footprints_.size(); ++round) {
      if (stop_token.stop_requested()) return std::nullopt;
      next_states.clear();
      for (const ScheduleState& state : beam) expand_state(state, next_states);
      prune_beam(next_states, beam_width);
      for (ScheduleState& state : next_states) {
        history_.emplace_back(state.history_index, state.last_index);
        state.history_index = history_.size() - 1;
      }
      beam.swap(next_states);
    }
    double old_cost = 0;
    for (const std::uint64_t footprint : old_footprints_) old_cost += compute_cost(footprint);
    if (beam.empty() || beam[0].cost > 0.99 * old_cost) return std::nullopt;
    std::vector<int> order;
    for (int history_index = beam[0].history_index; history_index >= 0; history_index = history_[history_index].first)
      order.push_back(history_[history_index].second);
    std::ranges::reverse(order);
    return order;
  }

 private:
  struct ScheduleState {
    int first_unscheduled = 0;         ///< The index of the first operation that is not scheduled.
    std::uint64_t scheduled_mask = 0;  ///< Bit i is set if operation `first_unscheduled + i` is scheduled.
    std::int64_t live_bytes = 0;
    std::int64_t footprint = 0;  ///< The live bytes while the last scheduled operation runs.
    double cost = 0;             ///< The sum of `compute_cost` over the footprints of the scheduled operations.
    int last_index = -1;         ///< The index of the last scheduled operation, or -1 if there is none.
    int history_index = -1;      ///< The index of this state's entry in `history_`, or -1 for the initial state.

    bool is_scheduled(int operation_index) const {
      return operation_index < first_unscheduled ||
             (operation_index < first_unscheduled + kWindowSize &&
              (scheduled_mask >> (operation_index - first_unscheduled) & 1) != 0);
    }
  };

  /// Returns the eighth power of `footprint` relative to the old peak, so that the peak dominates the sum of costs but
  /// reducing lower peaks still counts.
  double compute_cost(std::int64_t footprint) const {
    const double square = double(footprint) / peak_bytes_ * footprint / peak_bytes_;
    return square * square * square * square;
  }

  ScheduleState schedule_operation(const ScheduleState& state, int operation_index) const {
    ScheduleState next_state = state;
    next_state.scheduled_mask |= 1ULL << (operation_index - state.first_unscheduled);
    const int scheduled_count = std::countr_one(next_state.scheduled_mask);
    next_state.first_unscheduled += scheduled_count;
    next_state.scheduled_mask = scheduled_count == kWindowSize ? 0 : next_state.scheduled_mask >> scheduled_count;
    next_state.last_index = operation_index;
    next_state.footprint = next_state.live_bytes += graph_.nodes[operation_index].allocated_bytes;
    std::int64_t reused_bytes = 0;
    for (const ScheduleGraph::BufferRelease& release : graph_.nodes[operation_index].releases) {
      if (!std::ranges::all_of(graph_.last_users[release.users_index] | std::views::reverse,
                               [&](int user) { return next_state.is_scheduled(user); }))
        continue;
      next_state.live_bytes -= release.bytes;
      if (release.is_overwritable) reused_bytes = release.bytes;
    }
    next_state.footprint -= reused_bytes;
    next_state.cost += compute_cost(next_state.footprint);
    return next_state;
  }

  /// Appends to `next_states` each state that schedules one more operation without exceeding the old peak.
  void expand_state(const ScheduleState& state, std::vector<ScheduleState>& next_states) const {
    const std::size_t first_successor_index = next_states.size();
    for (int distance = 0; distance < std::min<int>(kWindowSize, block_.last + 1 - state.first_unscheduled);
         ++distance) {
      const int operation_index = state.first_unscheduled + distance;
      if (state.is_scheduled(operation_index) ||
          (distance > 0 &&
           (graph_.nodes[operation_index].dependency_mask >> (kWindowSize - distance) & ~state.scheduled_mask) != 0))
        continue;
      const ScheduleState next_state = schedule_operation(state, operation_index);
      if (next_state.footprint > peak_bytes_) continue;
      // An operation that needs no new memory can be scheduled immediately without loss, so the other successors are
      // discarded, except for the one that continues the original order.
      const bool needs_no_memory = next_state.footprint <= state.live_bytes;
      if (needs_no_memory)
        next_states.resize(std::min(next_states.size(), first_successor_index + (state.scheduled_mask == 0 ? 1 : 0)));
      next_states.push_back(next_state);
      if (needs_no_memory) break;
    }
  }

  /// Keeps the lowest-cost state per set of scheduled operations, and then `beam_width` states: first the one that has
  /// scheduled a prefix of the original order, and then those with the fewest live bytes.
  static void prune_beam(std::vector<ScheduleState>& states, std::size_t beam_width) {
    const auto get_scheduled_set = [](const ScheduleState& state) {
      return std::pair(state.first_unscheduled, state.scheduled_mask);
    };
    std::ranges::sort(states, {}, [&](const ScheduleState& state) {
      return std::tuple(get_scheduled_set(state), state.cost, -state.last_index);
    });
    states.erase(std::ranges::unique(states, {}, get_scheduled_set).begin(), states.end());
    if (states.size() <= beam_width) return;
    std::ranges::partial_sort(states, states.begin() + beam_width, {}, [&](const ScheduleState& state) {
      return std::tuple(state.scheduled_mask != 0, state.live_bytes, state.cost, get_scheduled_set(state));
    });
    states.resize(beam_width);
  }

  const ScheduleGraph& graph_;
  analysis::Interval block_;
  std::span<const std::uint64_t> old_footprints_;
  std::int64_t peak_bytes_;  ///< The maximum of `old_footprints_`, which no new order may exceed.
  /// Per entry: the index of its parent entry (-1 for none), and the index of the operation scheduled next.
  std::vector<std::pair<int, int>> history_;
};

}  // namespace

int reorder_operations(BufferGraph& graph, const std::stop_token& stop_token) {
  const ScheduleGraph schedule_graph(graph);
  const std::vector<std::uint64_t> footprints = compute_footprints(graph);
  // The beam narrows as the method grows, to bound the running time.
  const std::size_t beam_width = std::clamp<std::size_t>(50'000 / (footprints.size() + 1), 3, 128);
  int reordered_block_count = 0;
  for (auto first = graph.operations.begin(); first != graph.operations.end();) {
    const auto end =
        std::ranges::upper_bound(first, graph.operations.end(), first->block_index, {}, &Operation::block_index);
    const analysis::Interval block{int(first - graph.operations.begin()), int(end - graph.operations.begin()) - 1};
    const auto old_footprints = std::span(footprints).subspan(block.first, end - first);
    const bool should_search = old_footprints.size() > 2 && std::ranges::max(old_footprints) > 0;
    if (const auto order = should_search
                               ? BeamScheduler(schedule_graph, block, old_footprints).find_order(beam_width, stop_token)
                               : std::nullopt) {
      std::vector<Operation> operations(std::make_move_iterator(first), std::make_move_iterator(end));
      std::ranges::transform(*order, first, [&](int index) { return std::move(operations[index - block.first]); });
      ++reordered_block_count;
    }
    first = end;
  }
  return reordered_block_count;
}

}  // namespace ptescope::plan
