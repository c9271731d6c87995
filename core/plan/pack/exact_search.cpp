#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <random>
#include <unordered_map>

#include "core/plan/pack/problem.h"
#include "core/support/hash.h"

namespace ptescope::plan::packing {
namespace {

/// Half of the maximum, so that adding an allocation's size cannot overflow.
constexpr std::int64_t kInfiniteOffset = std::numeric_limits<std::int64_t>::max() / 2;
constexpr std::size_t kMaxMemoizedOffsets = 4'000'000;

/// Selects which section at the lowest free offset to branch on. No heuristic suits all problems, so restarts cycle
/// through them.
enum class BranchHeuristic { FewestChoices, ChoicesPerFailure, MostFailures, LeastSlack, Earliest, Latest };
constexpr int kHeuristicCount = 6;

/// A backtracking search in ascending offset order. Any packing can be compacted until each allocation starts at 0 or
/// at the end of another, so only such packings are visited. Each search node picks a section (see `Allocation`) at the
/// lowest free offset, tries each allocation that could start there, and finally tries leaving that offset empty.
/// Groups of allocations that do not overlap in time are independent components, which are solved separately and
/// memoized.
class ExactSearch {
 public:
  ExactSearch(const PackingProblem& problem, std::int64_t capacity, StepBudget& budget)
      : allocations_(problem.allocations),
        capacity_(capacity),
        budget_(budget),
        states_(allocations_.size()),
        ranks_(allocations_.size()),
        live_bytes_(problem.live_bytes.size()),
        choice_counts_(problem.live_bytes.size()),
        failure_scores_(problem.live_bytes.size()) {}

  /// Searches with the allocation priorities of `order`, and stops after `max_node_count` search nodes.
  ExactSearchResult run(const AllocationOrder& order, BranchHeuristic heuristic, std::int64_t max_node_count) {
    for (std::size_t rank = 0; rank < order.size(); ++rank) ranks_[order[rank]] = rank;
    for (double& failures : failure_scores_) failures /= 2;
    heuristic_ = heuristic;
    remaining_nodes_ = max_node_count;
    AllocationOrder all_indices(allocations_.size());
    std::ranges::iota(all_indices, 0);
    if (solve_components(all_indices)) return {get_offsets(all_indices)};
    backtrack(0);
    return {std::nullopt, !is_out_of_budget()};
  }

 private:
  struct AllocationState {
    /// The highest end offset of the placed allocations that overlap this one in time. Once this allocation is placed,
    /// it is the allocation's offset.
    std::int64_t min_offset = 0;
    /// The index of the allocation directly below this one, if both have the same sections; otherwise -1.
    int same_range_index_below = -1;
    bool is_deferred = false;  ///< Already tried at `min_offset`, so another allocation must be placed below it first.
  };
  using AllocationIndices = std::span<const int>;

  bool is_out_of_budget() const { return remaining_nodes_ <= 0 || budget_.is_exhausted(); }

  /// Saves the state of allocation `index` for `backtrack`, and returns it for modification.
  AllocationState& modify_state(int index) {
    trail_.emplace_back(index, states_[index]);
    return states_[index];
  }
  void backtrack(std::size_t trail_size) {
    for (; trail_.size() > trail_size; trail_.pop_back()) states_[trail_.back().first] = trail_.back().second;
  }

  Offsets get_offsets(AllocationIndices indices) const {
    Offsets offsets;
    for (const int index : indices) offsets.push_back(states_[index].min_offset);
    return offsets;
  }

  /// Solves each connected component of `unplaced`, in descending order of failure score.
  bool solve_components(AllocationIndices unplaced) {
    std::vector<std::pair<double, AllocationIndices>> components;
    while (!unplaced.empty()) {
      std::size_t component_size = 1;
      int end_section = allocations_[unplaced[0]].end;
      for (; component_size < unplaced.size() && allocations_[unplaced[component_size]].begin < end_section;
           ++component_size) {
        end_section = std::max(end_section, allocations_[unplaced[component_size]].end);
      }
      const auto max_failure_score = std::max_element(failure_scores_.begin() + allocations_[unplaced[0]].begin,
                                                      failure_scores_.begin() + end_section);
      components.emplace_back(*max_failure_score, unplaced.first(component_size));
      unplaced = unplaced.subspan(component_size);
    }
    if (components.size() == 1) return solve_component(components[0].second);
    std::ranges::stable_sort(components, std::greater(), &std::pair<double, AllocationIndices>::first);
    return std::ranges::all_of(components, [&](const auto& component) { return solve_memoized(component.second); });
  }

  bool solve_memoized(AllocationIndices unplaced) {
    Hash64 key = 0;
    for (const int index : unplaced) key = combine_hashes(key, index, states_[index].min_offset);
    if (const auto it = memoized_offsets_.find(key); it != memoized_offsets_.end()) {
      for (std::size_t i = 0; i < unplaced.size(); ++i) modify_state(unplaced[i]).min_offset = it->second[i];
      return true;
    }
    if (!solve_component(unplaced)) return false;
    if ((memoized_count_ += unplaced.size()) < kMaxMemoizedOffsets)
      memoized_offsets_.emplace(key, get_offsets(unplaced));
    return true;
  }

  /// If all of `unplaced` have the same `min_offset` and none is deferred, returns the index of an allocation that fits
  /// and spans the sections of all the others. Such an allocation can be placed first without loss of generality.
  std::optional<int> find_spanning_allocation(AllocationIndices unplaced) const {
    const std::int64_t base_offset = states_[unplaced[0]].min_offset;
    int longest_index = unplaced[0];
    int end_section = 0;
    for (const int index : unplaced) {
      if (states_[index].is_deferred || states_[index].min_offset != base_offset) return std::nullopt;
      if (allocations_[index].get_length() > allocations_[longest_index].get_length()) longest_index = index;
      end_section = std::max(end_section, allocations_[index].end);
    }
    const bool spans_all = allocations_[longest_index].get_length() == end_section - allocations_[unplaced[0]].begin;
    return spans_all && base_offset + allocations_[longest_index].size_bytes <= capacity_ ? std::optional(longest_index)
                                                                                          : std::nullopt;
  }

  bool solve_component(AllocationIndices unplaced) {
    if (const auto index = find_spanning_allocation(unplaced))
      return solve_components(place_allocation(*index, unplaced));
    while (!is_out_of_budget()) {
      --remaining_nodes_;
      const AllocationOrder candidates = find_candidates(unplaced);
      if (candidates.empty()) return false;
      for (const int index : candidates) {
        // Allocations with the same sections are interchangeable, so only one order of them is searched.
        if (const int same_range_index_below = states_[index].same_range_index_below;
            same_range_index_below < 0 || ranks_[same_range_index_below] < ranks_[index]) {
          const std::size_t trail_size = trail_.size();
          if (solve_components(place_allocation(index, unplaced))) return true;
          backtrack(trail_size);
          if (is_out_of_budget()) return false;
        }
        modify_state(index).is_deferred = true;
      }
    }
    return false;
  }

  /// Places `index` at its `min_offset`, and returns the allocations that are still unplaced.
  AllocationOrder place_allocation(int index, AllocationIndices unplaced) {
    const Allocation& placed = allocations_[index];
    const std::int64_t end_offset = states_[index].min_offset + placed.size_bytes;
    AllocationOrder remaining;
    remaining.reserve(unplaced.size());
    for (const int other_index : unplaced) {
      if (other_index == index) continue;
      remaining.push_back(other_index);
      if (!placed.overlaps(allocations_[other_index]) || states_[other_index].min_offset > end_offset) continue;
      const bool has_same_range =
          placed.begin == allocations_[other_index].begin && placed.end == allocations_[other_index].end;
      modify_state(other_index) = {end_offset, has_same_range ? index : -1};
    }
    return remaining;
  }

  /// Chooses a section by `heuristic_` and returns the allocations that could be placed next in it, best first. Returns
  /// an empty list if `unplaced` cannot fit.
  AllocationOrder find_candidates(AllocationIndices unplaced) {
    std::int64_t lowest_free_offset = kInfiniteOffset;
    Allocation component_range{allocations_[unplaced[0]].begin};
    for (const int index : unplaced) {
      if (!states_[index].is_deferred) lowest_free_offset = std::min(lowest_free_offset, states_[index].min_offset);
      component_range.end = std::max(component_range.end, allocations_[index].end);
    }
    std::fill_n(live_bytes_.begin() + component_range.begin, component_range.get_length(), 0);
    std::fill_n(choice_counts_.begin() + component_range.begin, component_range.get_length(), 0);
    if (lowest_free_offset == kInfiniteOffset || !check_feasibility(unplaced, lowest_free_offset)) return {};

    AllocationOrder candidates;
    for (const int index : unplaced) {
      if (states_[index].is_deferred || states_[index].min_offset != lowest_free_offset) continue;
      candidates.push_back(index);
      for (int section = allocations_[index].begin; section < allocations_[index].end; ++section)
        ++choice_counts_[section];
    }
    int chosen_section = allocations_[candidates[0]].begin;
    for (int section = chosen_section + 1; section < component_range.end; ++section) {
      if (choice_counts_[section] > 0 &&
          get_section_priority(section, lowest_free_offset) < get_section_priority(chosen_section, lowest_free_offset))
        chosen_section = section;
    }
    std::erase_if(candidates,
                  [&](int index) { return !allocations_[index].overlaps({chosen_section, chosen_section + 1}); });
    // Prefer an allocation that spans all adjacent sections that are free at this offset, since it leaves no narrow
    // gap. `count_unaligned_ends` counts the ends of an allocation, in time, whose adjacent section has a candidate.
    const auto count_unaligned_ends = [&](const Allocation& allocation) {
      return int(allocation.begin > component_range.begin && choice_counts_[allocation.begin - 1] > 0) +
             int(allocation.end < component_range.end && choice_counts_[allocation.end] > 0);
    };
    std::ranges::sort(candidates, {},
                      [&](int index) { return std::pair(count_unaligned_ends(allocations_[index]), ranks_[index]); });
    return candidates;
  }

  /// Returns whether, in each section and for each offset, the allocations that must start at or above that offset fit
  /// between it and `capacity_`. `offset` is the lowest free offset. Fills `live_bytes_`, and increments the failure
  /// score of a section that overflows.
  bool check_feasibility(AllocationIndices unplaced, std::int64_t offset) {
    // Charge the approximate running time of this function, mainly the sort, at 30 steps per allocation.
    budget_.remaining_steps -= 30 * unplaced.size();
    allocations_by_min_offset_.clear();
    for (const int index : unplaced) {
      const AllocationState& state = states_[index];
      // A deferred allocation that fits in the gap below `offset` was already tried there, so this branch is redundant.
      if (state.is_deferred && state.min_offset + allocations_[index].size_bytes <= offset) return false;
      allocations_by_min_offset_.emplace_back(
          state.is_deferred ? find_min_end_offset_below(index, unplaced, offset) : state.min_offset, index);
    }
    std::ranges::sort(allocations_by_min_offset_, std::greater());
    for (const auto& [min_offset, index] : allocations_by_min_offset_) {
      const auto [begin, end, size] = allocations_[index];
      budget_.remaining_steps -= end - begin;
      for (int section = begin; section < end; ++section) {
        if ((live_bytes_[section] += size) + min_offset > capacity_) {
          ++failure_scores_[section];
          return false;
        }
      }
    }
    return true;
  }

  /// Returns the lowest end offset of an unplaced allocation that could lie directly below allocation `index`. `offset`
  /// is the lowest free offset.
  std::int64_t find_min_end_offset_below(int index, AllocationIndices unplaced, std::int64_t offset) {
    budget_.remaining_steps -= unplaced.size();
    std::int64_t min_offset = kInfiniteOffset;
    for (const int other_index : unplaced) {
      if (other_index == index || !allocations_[other_index].overlaps(allocations_[index])) continue;
      min_offset = std::min(min_offset,
                            std::max(offset, states_[other_index].min_offset) + allocations_[other_index].size_bytes);
    }
    return min_offset;
  }

  /// Returns the sort key of `section` under `heuristic_`. The section with the lowest key is branched on.
  std::pair<double, double> get_section_priority(int section, std::int64_t offset) const {
    // The slack is the bytes of the section that remain free. If it is positive, leaving a gap is one more choice.
    const double slack = capacity_ - offset - live_bytes_[section];
    const double choice_count = choice_counts_[section] + (slack > 0 ? 1 : 0);
    switch (heuristic_) {
      case BranchHeuristic::FewestChoices:
        return {choice_count, slack};
      case BranchHeuristic::ChoicesPerFailure:
        return {choice_count / (1 + failure_scores_[section]), slack};
      case BranchHeuristic::MostFailures:
        return {-failure_scores_[section], slack};
      case BranchHeuristic::LeastSlack:
        return {slack, choice_count};
      default:
        return {heuristic_ == BranchHeuristic::Earliest ? section : -section, 0};
    }
  }

  const std::vector<Allocation>& allocations_;
  std::int64_t capacity_;
  StepBudget& budget_;
  BranchHeuristic heuristic_{};
  std::int64_t remaining_nodes_ = 0;
  std::vector<AllocationState> states_;
  std::vector<std::pair<int, AllocationState>> trail_;  ///< The undo log: allocation indices and their earlier states.
  std::vector<int> ranks_;                              ///< Per allocation, its position in the current order.
  std::vector<std::pair<std::int64_t, int>>
      allocations_by_min_offset_;         ///< Pairs of a minimum offset and an allocation index.
  std::vector<std::int64_t> live_bytes_;  ///< Per section, the total size of the unplaced allocations.
  std::vector<int> choice_counts_;        ///< Per section, the allocations that could start at the lowest free offset.
  std::vector<double> failure_scores_;    ///< Per section, the failed feasibility checks; halved at each restart.
  std::unordered_map<Hash64, Offsets> memoized_offsets_;
  std::size_t memoized_count_ = 0;  ///< The total number of offsets in the solutions found by `solve_memoized`.
};

/// Returns term `run_index`, counted from 1, of the Luby sequence 1, 1, 2, 1, 1, 2, 4, .... Restart lengths that follow
/// this sequence perform within a logarithmic factor of the best fixed length.
std::int64_t get_luby_term(std::uint64_t run_index) {
  while (!std::has_single_bit(run_index + 1)) run_index -= std::bit_floor(run_index) - 1;
  return (run_index + 1) / 2;
}

/// Randomly delays each allocation in `order` by up to `max_displacement` positions.
AllocationOrder perturb_order(const AllocationOrder& order, std::size_t max_displacement, std::mt19937& random_engine) {
  std::vector<std::uint64_t> keys(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) keys[order[i]] = i + random_engine() % (max_displacement + 1);
  return sort_by_keys(order, keys);
}

}  // namespace

ExactSearchResult pack_by_exact_search(const PackingProblem& problem, std::int64_t capacity,
                                       std::span<const AllocationOrder> orders, StepBudget& budget) {
  ExactSearch search(problem, capacity, budget);
  std::mt19937 random_engine;
  const std::size_t allocation_count = problem.allocations.size();
  for (std::size_t round = 0; !budget.is_exhausted(); ++round) {
    for (std::size_t order_index = 0; order_index < orders.size(); ++order_index) {
      // The first `kHeuristicCount` rounds use each heuristic with the unperturbed order. Later rounds displace each
      // allocation by up to `allocation_count` divided by a random power of 2 from 1 to 16.
      const AllocationOrder order = perturb_order(
          orders[order_index], round < kHeuristicCount ? 0 : allocation_count >> random_engine() % 5, random_engine);
      // A run's node limit is twice the allocation count, scaled by a Luby term that advances every two rounds.
      ExactSearchResult result = search.run(order, BranchHeuristic((round + order_index) % kHeuristicCount),
                                            2 * allocation_count * get_luby_term(round / 2 + 1));
      if (result.offsets || result.is_infeasible) return result;
    }
  }
  return {};
}

}  // namespace ptescope::plan::packing
