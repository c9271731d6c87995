#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <ranges>

#include "core/plan/passes/rewrites.h"
#include "core/plan/split/estimate.h"
#include "core/plan/split/halo_chain.h"

namespace ptescope::plan::splitting {
namespace {

/// The maximum distance, in operations, from a seed to a member of its tile group. A seed is an operation whose live
/// bytes exceed the memory limit.
constexpr int kSearchRadius = 40;
/// The limit on the total number of simulated operations.
constexpr std::int64_t kMaxSimulatedOperations = 3'000'000;
/// A saving of fewer bytes than this, or of less than 5% of the peak, does not justify the larger program.
constexpr std::int64_t kMinSavedBytes = 256;
constexpr std::array kTileCounts{2, 3, 4, 6, 8, 12, 16};

/// A candidate split around a seed operation. `window` holds operation indices relative to the seed, so that seeds
/// with the same `hash_neighborhood`, such as those in repeated layers, can share the option.
struct SplitOption {
  int axis = 0;  ///< The axis of the seed's first result that is split.
  analysis::Interval window;
  SplitEstimate estimate;
};

/// A split that was selected. `window` holds absolute operation indices, unlike `SplitOption::window`.
struct SplitChoice {
  int seed_index = 0;
  int axis = 0;
  analysis::Interval window;
  std::int64_t tile_length = 0;  ///< The number of units in each tile except the last.
  std::int64_t granularity = 0;  ///< The number of equal units in the split axis.
  SplitCost cost;
};

/// Returns the largest peak that is a worthwhile reduction of `peak_bytes`.
std::int64_t get_max_worthwhile_peak(std::int64_t peak_bytes) {
  return peak_bytes - std::max(peak_bytes / 20, kMinSavedBytes);
}

/// Returns the largest footprint of an operation that is not a copy. A later pass may replace a copy with aliases.
std::int64_t compute_peak_without_copies(const BufferGraph& graph) {
  std::uint64_t peak_bytes = 0;
  for (int index = 0; const std::uint64_t bytes : compute_footprints(graph)) {
    const KernelCall* call = graph.get_known_kernel_call(graph.operations[index++]);
    if (!call || ops::get_def(graph.method, *call).copy_kind == ops::CopyKind::None)
      peak_bytes = std::max(peak_bytes, bytes);
  }
  return peak_bytes;
}

/// Returns the tile length that divides the `estimate.granularity` units of the axis into at most `tile_count` tiles,
/// or nullopt if aligning that length leaves a single tile.
std::optional<std::int64_t> compute_tile_length(const SplitEstimate& estimate, int tile_count) {
  std::int64_t tile_length = (estimate.granularity + tile_count - 1) / tile_count;
  // ExecuTorch's vectorized kernels process the indices after the last full vector with different floating-point
  // rounding. Aligning `tile_length` keeps the same indices of the axis in that remainder, so the results stay
  // identical.
  if (estimate.granularity > 16) tile_length = align_up(tile_length, estimate.granularity > 32 ? 8 : 4);
  if (estimate.granularity >= kLongAxisLength) tile_length = align_up(tile_length, kLongAxisTileMultiple);
  return tile_length < estimate.granularity ? std::optional(tile_length) : std::nullopt;
}

/// Searches for the lowest memory limit that splitting can bring every operation under, within the cost budget.
class PeakSplitter {
 public:
  PeakSplitter(BufferGraph& graph, const SplitContext& context, SplitCost cost_budget, std::stop_token stop_token)
      : graph_(graph),
        stop_token_(std::move(stop_token)),
        context_(context),
        estimator_(context_),
        cost_budget_(cost_budget),
        live_bytes_(compute_footprints(graph)),
        indices_by_live_bytes_(live_bytes_.size()),
        options_(live_bytes_.size()) {
    std::ranges::iota(indices_by_live_bytes_, 0);
    std::ranges::stable_sort(indices_by_live_bytes_, std::greater(), [&](int index) { return live_bytes_[index]; });
  }

  /// Chooses the splits for `apply_splits`, and returns the limit that they keep the live bytes under. That is the
  /// current peak if no split is worthwhile.
  std::int64_t search_splits() {
    const std::int64_t peak_bytes = live_bytes_[indices_by_live_bytes_[0]];
    // Bisect on `limit_bytes`, from the smallest worthwhile saving down to 1/16 of the peak, and at most 25% below the
    // last feasible limit at a time. Stop when the search interval is within 1/64 of that limit plus 16 bytes.
    std::int64_t limit_bytes = get_max_worthwhile_peak(peak_bytes), feasible_bytes = peak_bytes;
    for (std::int64_t infeasible_bytes = peak_bytes / 16;
         limit_bytes > 0 && feasible_bytes - infeasible_bytes > feasible_bytes / 64 + 16;) {
      if (auto choices = choose_splits(limit_bytes)) {
        best_choices_ = std::move(*choices);
        feasible_bytes = limit_bytes;
      } else if (feasible_bytes == peak_bytes) {
        break;
      } else {
        infeasible_bytes = limit_bytes;
      }
      limit_bytes = std::max(std::midpoint(infeasible_bytes, feasible_bytes), feasible_bytes * 3 / 4);
    }
    return feasible_bytes;
  }

  /// Replaces the operations of each chosen window with their tiles.
  SplitResult apply_splits() {
    std::vector<Operation> operations;
    int next_index = 0;
    int split_count = 0;
    SplitCost cost;
    for (const auto& [first_index, choice] : best_choices_) {
      // The option may have been cached for a different operation with the same neighborhood hash.
      const TileGroup group(context_, choice.seed_index, choice.axis, get_search_window(choice.seed_index));
      const TileRegion region =
          group.find_tiled_op(choice.seed_index) ? group.make_region(choice.window) : TileRegion{};
      if (region.granularity != choice.granularity) continue;
      operations.insert(operations.end(), graph_.operations.begin() + next_index,
                        graph_.operations.begin() + first_index);
      operations.append_range(std::views::as_rvalue(tile_region(graph_, group, region, choice.tile_length)));
      next_index = choice.window.last + 1;
      ++split_count;
      cost = cost + choice.cost;
    }
    operations.insert(operations.end(), graph_.operations.begin() + next_index, graph_.operations.end());
    graph_.operations = std::move(operations);
    if (split_count == 0) return {};
    const SplitCost original_cost = estimate_original_cost(graph_);
    return {split_count, std::max(cost.max_shape_time / original_cost.max_shape_time,
                                  cost.min_shape_time / original_cost.min_shape_time)};
  }

 private:
  analysis::Interval get_search_window(int seed_index) const {
    return {std::max(seed_index - kSearchRadius, 0), std::min<int>(seed_index + kSearchRadius, live_bytes_.size() - 1)};
  }

  /// Returns a hash that is equal for seeds whose search windows have the same operators and live bytes.
  Hash64 hash_neighborhood(int seed_index) const {
    Hash64 key = combine_hashes(seed_index - get_search_window(seed_index).first);
    for (int index = get_search_window(seed_index).first; index <= get_search_window(seed_index).last; ++index) {
      const KernelCall* call = graph_.operations[index].instruction.get_kernel_call();
      key = combine_hashes(key, call ? to_index(call->op) : -1, live_bytes_[index]);
    }
    return key;
  }

  /// Returns the candidate splits around the seed, computing and caching them on first use.
  const std::vector<SplitOption>& get_options(int seed_index) {
    if (options_[seed_index]) return *options_[seed_index];
    const auto [entry, is_new] = option_cache_.try_emplace(hash_neighborhood(seed_index));
    const Operation& seed = graph_.operations[seed_index];
    const KernelCall* call = graph_.get_known_kernel_call(seed);
    if (is_new && call && simulated_operation_count_ < kMaxSimulatedOperations && !stop_token_.stop_requested()) {
      const std::vector<ValueId> results = graph_.method.get_list_items(call->result);
      const Tensor* result = results.empty() ? nullptr : graph_.method.get_tensor(results[0]);
      for (int axis = 0; result && axis < std::ssize(result->sizes); ++axis)
        add_options(seed_index, axis, entry->second);
    }
    return *(options_[seed_index] = &entry->second);
  }

  void add_options(int seed_index, int axis, std::vector<SplitOption>& options) {
    const TileGroup group(context_, seed_index, axis, get_search_window(seed_index));
    if (!group.find_tiled_op(seed_index)) return;
    for (int first_index = get_search_window(seed_index).first; first_index <= seed_index; ++first_index) {
      for (int last_index = seed_index;
           group.find_tiled_op(first_index) && last_index <= get_search_window(seed_index).last; ++last_index) {
        if (!group.find_tiled_op(last_index)) continue;
        simulated_operation_count_ += last_index - first_index + 1;
        const TileRegion region = group.make_region({first_index, last_index});
        if (region.inside.back() != last_index || region.granularity < 2) continue;
        const SplitEstimate estimate = estimator_.estimate_region(group, region, {first_index, last_index});
        if (estimate.get_peak_bytes(1) < live_bytes_[seed_index])
          options.push_back({axis, {first_index - seed_index, last_index - seed_index}, estimate});
      }
    }
  }

  /// Returns the largest fraction of the budget that any component of `cost` uses.
  double get_budget_fraction(const SplitCost& cost) const {
    return std::max({cost.max_shape_time / cost_budget_.max_shape_time,
                     cost.min_shape_time / cost_budget_.min_shape_time, cost.file_bytes / cost_budget_.file_bytes});
  }

  /// Chooses disjoint windows that cover every operation above `limit_bytes`, or returns none if it cannot within the
  /// cost budget. Visits those operations in descending live bytes, and prefers a window with no uncovered neighbor
  /// above the limit, then the lowest cost per covered operation. The result is keyed by each window's first operation.
  std::optional<std::map<int, SplitChoice>> choose_splits(std::int64_t limit_bytes) {
    const int operation_count = live_bytes_.size();
    std::vector<int> over_limit_prefix_counts(operation_count + 1);
    for (int index = 0; index < operation_count; ++index)
      over_limit_prefix_counts[index + 1] =
          over_limit_prefix_counts[index] + (live_bytes_[index] > limit_bytes ? 1 : 0);
    std::map<int, SplitChoice> choices;
    SplitCost total_cost;
    for (const int seed_index : std::span(indices_by_live_bytes_).first(over_limit_prefix_counts.back())) {
      const auto next_choice = choices.upper_bound(seed_index);
      const analysis::Interval free_range{
          next_choice == choices.begin() ? 0 : std::prev(next_choice)->second.window.last + 1,
          next_choice == choices.end() ? operation_count - 1 : next_choice->first - 1};
      if (seed_index < free_range.first) continue;
      const auto is_uncovered_over_limit = [&](int index) {
        return free_range.contains(index) && live_bytes_[index] > limit_bytes ? 1 : 0;
      };

      std::optional<std::pair<int, double>> best_rank;
      SplitChoice best_choice;
      for (const auto& [axis, relative_window, estimate] : get_options(seed_index)) {
        const analysis::Interval window{seed_index + relative_window.first, seed_index + relative_window.last};
        const auto tile_length = find_max_tile_length(estimate, limit_bytes);
        if (!tile_length || !free_range.contains(window.first) || !free_range.contains(window.last)) continue;
        const SplitCost cost = estimate.get_cost(*tile_length);
        const std::pair rank(is_uncovered_over_limit(window.first - 1) + is_uncovered_over_limit(window.last + 1),
                             get_budget_fraction(cost) /
                                 (over_limit_prefix_counts[window.last + 1] - over_limit_prefix_counts[window.first]));
        if ((best_rank && rank >= *best_rank) || get_budget_fraction(total_cost + cost) > 1) continue;
        best_rank = rank;
        best_choice = {seed_index, axis, window, *tile_length, estimate.granularity, cost};
      }
      if (!best_rank) return std::nullopt;
      choices.emplace(best_choice.window.first, best_choice);
      total_cost = total_cost + best_choice.cost;
    }
    return choices;
  }

  /// Returns the tile length for the first of `kTileCounts` whose peak is within `limit_bytes`, if there is one.
  static std::optional<std::int64_t> find_max_tile_length(const SplitEstimate& estimate, std::int64_t limit_bytes) {
    if (estimate.get_peak_bytes(1) > limit_bytes) return std::nullopt;
    for (const int tile_count : kTileCounts) {
      const auto tile_length = compute_tile_length(estimate, tile_count);
      if (tile_length && estimate.get_peak_bytes(*tile_length) <= limit_bytes) return tile_length;
    }
    return std::nullopt;
  }

  BufferGraph& graph_;
  std::stop_token stop_token_;
  const SplitContext& context_;
  SplitEstimator estimator_;
  SplitCost cost_budget_;
  std::vector<std::uint64_t> live_bytes_;                 ///< Per operation, before any split.
  std::vector<int> indices_by_live_bytes_;                ///< Operation indices, in descending order of `live_bytes_`.
  std::vector<const std::vector<SplitOption>*> options_;  ///< Per operation; null until computed.
  std::map<Hash64, std::vector<SplitOption>> option_cache_;  ///< Keyed by `hash_neighborhood`.
  std::int64_t simulated_operation_count_ = 0;
  std::map<int, SplitChoice> best_choices_;  ///< Keyed by the index of the window's first operation.
};

}  // namespace
}  // namespace ptescope::plan::splitting

namespace ptescope::plan {

SplitResult split_peak(BufferGraph& graph, const ReplanSettings& settings, std::int64_t max_growth_bytes) {
  if (graph.has_control_flow || graph.operations.empty() || settings.max_slowdown == 0) return {};
  // A caller that allows more than the default time also accepts a proportionally larger file.
  max_growth_bytes *= std::clamp(settings.max_slowdown.value_or(0) / splitting::kDefaultMaxSlowdown, 1.0, 100.0);
  const bool can_slice = !settings.forbidden_kernels.contains(std::string(kSliceKernel));
  const bool can_concatenate = !settings.forbidden_kernels.contains(std::string(kConcatKernel));
  const splitting::SplitContext context(graph);
  splitting::PeakSplitter splitter(graph, context,
                                   splitting::compute_cost_budget(graph, settings.max_slowdown, max_growth_bytes),
                                   settings.stop_token);
  std::int64_t max_ram_bytes = splitting::get_max_worthwhile_peak(splitting::compute_peak_without_copies(graph));
  // A tile cannot be tiled again, so only one kind of tiling is applied: halos, if they save a worthwhile amount more.
  if (can_slice && can_concatenate)
    max_ram_bytes = std::min(max_ram_bytes, splitting::get_max_worthwhile_peak(splitter.search_splits()));
  const SplitResult result = splitting::tile_with_halos(
      graph, context, {settings.max_slowdown, max_growth_bytes, max_ram_bytes, can_slice, can_concatenate},
      settings.stop_token);
  return result.group_count > 0 ? result : splitter.apply_splits();
}

}  // namespace ptescope::plan
