#include "core/plan/pack/packer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include <fmt/format.h>

#include "core/plan/pack/problem.h"

namespace ptescope::plan::packing {
namespace {

/// Exact search takes time quadratic in the allocation count, and its recursion depth equals that count.
constexpr std::size_t kMaxExactSearchAllocations = 2500;
constexpr std::int64_t kInfiniteHeight = std::numeric_limits<std::int64_t>::max();

/// Converts the times of `items`, which must be sorted by `lower`, to section indices (see `Allocation`). A start time
/// becomes a section if it is the last one, or if some item ends after it and no later than the next start time.
PackingProblem make_problem(const std::vector<PackItem>& items) {
  std::vector<std::int64_t> end_times;
  end_times.reserve(items.size());
  for (const PackItem& item : items) end_times.push_back(item.upper);
  std::ranges::sort(end_times);
  std::vector<std::int64_t> section_times;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::int64_t next_end = *std::ranges::upper_bound(end_times, items[i].lower);
    if (i + 1 == items.size() || next_end <= items[i + 1].lower) section_times.push_back(items[i].lower);
  }
  const auto find_section = [&](std::int64_t time) {
    return int(std::ranges::lower_bound(section_times, time) - section_times.begin());
  };

  PackingProblem problem{{}, std::vector<std::int64_t>(section_times.size() + 1)};
  for (const PackItem& item : items) {
    const Allocation& allocation = problem.allocations.emplace_back(
        Allocation{find_section(item.lower), find_section(item.upper), std::int64_t(item.bytes)});
    problem.live_bytes[allocation.begin] += allocation.size_bytes;
    problem.live_bytes[allocation.end] -= allocation.size_bytes;
  }
  problem.live_bytes.pop_back();
  std::partial_sum(problem.live_bytes.begin(), problem.live_bytes.end(), problem.live_bytes.begin());
  return problem;
}

/// Returns, per allocation, the maximum live bytes over its sections.
std::vector<std::int64_t> compute_max_live_bytes(const PackingProblem& problem) {
  std::vector<std::int64_t> max_live_bytes(problem.allocations.size());
  // Element i is the maximum of `problem.live_bytes` over the sections [i, i + width).
  std::vector<std::int64_t> window_maxima = problem.live_bytes;
  for (std::size_t width = 1; width <= window_maxima.size(); width *= 2) {
    for (std::size_t i = 0; i < max_live_bytes.size(); ++i) {
      const Allocation& allocation = problem.allocations[i];
      if (std::bit_floor<unsigned>(allocation.get_length()) != width) continue;
      max_live_bytes[i] = std::max(window_maxima[allocation.begin], window_maxima[allocation.end - width]);
    }
    for (std::size_t i = 0; i + width < window_maxima.size(); ++i)
      window_maxima[i] = std::max(window_maxima[i], window_maxima[i + width]);
  }
  return max_live_bytes;
}

/// Returns six allocation orders for first-fit, which suit different programs. The first, by descending size, is the
/// best single order.
std::vector<AllocationOrder> make_greedy_orders(const PackingProblem& problem) {
  const std::vector<std::int64_t> max_live_bytes = compute_max_live_bytes(problem);
  using Key = std::array<double, 3>;
  std::vector<std::vector<Key>> keys;
  for (std::size_t i = 0; i < max_live_bytes.size(); ++i) {
    const double size = problem.allocations[i].size_bytes;
    const double length = problem.allocations[i].get_length();
    const double live_bytes = max_live_bytes[i];
    const double end = problem.allocations[i].end;
    const std::array allocation_keys{Key{size, length},  Key{live_bytes, length, size},  Key{length, size},
                                     Key{size * length}, Key{live_bytes, size * length}, Key{end, length, size}};
    keys.resize(allocation_keys.size());
    for (std::size_t order_index = 0; order_index < allocation_keys.size(); ++order_index)
      keys[order_index].push_back(allocation_keys[order_index]);
  }
  std::vector<AllocationOrder> orders;
  for (const std::vector<Key>& order_keys : keys) {
    AllocationOrder& order = orders.emplace_back(order_keys.size());
    std::ranges::iota(order, 0);
    std::ranges::stable_sort(order, [&](int lhs, int rhs) { return order_keys[lhs] > order_keys[rhs]; });
  }
  return orders;
}

class Packer {
 public:
  Packer(PackingProblem problem, const PackOptions& options)
      : problem_(std::move(problem)),
        lower_bound_(std::ranges::max(problem_.live_bytes)),
        proved_lower_bound_(lower_bound_),
        capacity_(options.capacity),
        budget_{options.effort, options.stop_token},
        orders_(make_greedy_orders(problem_)) {
    for (const Allocation& allocation : problem_.allocations) size_gcd_ = std::gcd(size_gcd_, allocation.size_bytes);
  }

  Packing run() {
    const bool allows_exact_search = problem_.allocations.size() <= kMaxExactSearchAllocations;
    for (const AllocationOrder& order : orders_) {
      compact_offsets(order);
      if (is_done()) break;
    }
    if (allows_exact_search) run_exact_search();
    if (!allows_exact_search) pack_largest_allocations_first();
    run_local_search();
    return {{best_offsets_.begin(), best_offsets_.end()},
            std::uint64_t(best_height_),
            std::uint64_t(lower_bound_),
            std::uint64_t(proved_lower_bound_)};
  }

 private:
  std::int64_t get_target_height() const { return std::max<std::uint64_t>(capacity_.value_or(0), proved_lower_bound_); }
  bool is_done() const {
    return best_height_ <= get_target_height() || budget_.is_exhausted() ||
           (capacity_ && proved_lower_bound_ > *capacity_);
  }
  std::int64_t get_end_offset(const Offsets& offsets, int index) const {
    return offsets[index] + problem_.allocations[index].size_bytes;
  }

  /// Records `offsets` if they are the best so far. Returns their height.
  std::int64_t update_best(const Offsets& offsets) {
    std::int64_t height = 0;
    for (std::size_t index = 0; index < offsets.size(); ++index)
      height = std::max(height, get_end_offset(offsets, index));
    if (height < best_height_) std::tie(best_height_, best_offsets_) = std::tie(height, offsets);
    return height;
  }

  /// Runs first-fit in `order`, then reruns it by descending end offset until the height is no lower than it was two
  /// runs earlier. Records the best offsets.
  void compact_offsets(AllocationOrder order) {
    std::array<std::int64_t, 2> previous_heights{kInfiniteHeight, kInfiniteHeight};  // Of the last two runs.
    while (true) {
      const Offsets offsets = pack_first_fit(problem_, order, budget_);
      const std::int64_t height = update_best(offsets);
      if (is_done() || height >= previous_heights[0]) return;
      previous_heights = {previous_heights[1], height};
      std::ranges::stable_sort(order, std::greater(), [&](int index) { return get_end_offset(offsets, index); });
    }
  }

  /// Runs exact search at the target height first, since a search with no slack is often the fastest. Then bisects
  /// between that height and the best one found, until three searches have exhausted their step budgets.
  void run_exact_search() {
    std::int64_t capacity = get_target_height();
    for (int timeout_count = 0; timeout_count < 3 && !is_done();) {
      StepBudget search_budget{capacity_ ? budget_.remaining_steps : budget_.remaining_steps / 2, budget_.stop_token};
      budget_.remaining_steps -= search_budget.remaining_steps;
      const ExactSearchResult result = pack_by_exact_search(problem_, capacity, orders_, search_budget);
      budget_.remaining_steps += search_budget.remaining_steps;
      if (result.offsets) update_best(*result.offsets);
      if (result.is_infeasible) proved_lower_bound_ = capacity / size_gcd_ * size_gcd_ + size_gcd_;
      const bool timed_out = !result.offsets && !result.is_infeasible;
      if (timed_out) ++timeout_count;
      capacity =
          std::midpoint(timed_out ? capacity : proved_lower_bound_, best_height_ - size_gcd_) / size_gcd_ * size_gcd_;
    }
  }

  /// For a problem with too many allocations for exact search. A few large allocations usually determine the height, so
  /// this function packs the 16, 32, 64, ... largest by themselves, and places the others around them by first-fit.
  void pack_largest_allocations_first() {
    const AllocationOrder& order_by_size = orders_.front();
    for (std::size_t subset_size = 16; subset_size <= kMaxExactSearchAllocations && !is_done(); subset_size *= 2) {
      std::vector<PackItem> largest_items;
      for (const int index : std::span(order_by_size).first(subset_size)) {
        const Allocation& allocation = problem_.allocations[index];
        largest_items.push_back({allocation.begin, allocation.end, std::uint64_t(allocation.size_bytes)});
      }
      const std::int64_t step_count = budget_.remaining_steps / 16;
      budget_.remaining_steps -= step_count;
      const Packing subset_packing = pack_items(largest_items, {std::nullopt, step_count, budget_.stop_token});
      std::vector<std::uint64_t> keys(order_by_size.size(), kInfiniteHeight);
      for (std::size_t i = 0; i < subset_size; ++i) keys[order_by_size[i]] = subset_packing.offsets[i];
      compact_offsets(sort_by_keys(order_by_size, keys));
    }
  }

  /// Repeatedly repacks in ascending order of the best offsets. Each allocation that ends above the midpoint of the
  /// target height and the best height is moved earlier in that order at random.
  void run_local_search() {
    std::mt19937_64 random_engine;
    while (!is_done()) {
      const std::int64_t max_end_offset = std::midpoint(get_target_height(), best_height_ - 1);
      std::vector<std::uint64_t> keys(best_offsets_.begin(), best_offsets_.end());
      for (std::size_t index = 0; index < keys.size(); ++index) {
        if (get_end_offset(best_offsets_, index) > max_end_offset) keys[index] = random_engine() % (keys[index] + 1);
      }
      compact_offsets(sort_by_keys(orders_.front(), keys));
    }
  }

  PackingProblem problem_;
  std::int64_t lower_bound_;         ///< The maximum number of bytes that are live at the same time.
  std::int64_t proved_lower_bound_;  ///< No packing has a smaller height.
  std::optional<std::uint64_t> capacity_;
  StepBudget budget_;
  std::vector<AllocationOrder> orders_;
  std::int64_t size_gcd_ = 0;  ///< The greatest common divisor of the sizes. Every height is a multiple of it.
  std::int64_t best_height_ = kInfiniteHeight;
  Offsets best_offsets_;
};

}  // namespace
}  // namespace ptescope::plan::packing

namespace ptescope::plan {

PackingStatus Packing::get_status() const {
  if (height <= lower_bound) return {PackingStatus::Kind::AtBound};
  if (height <= proved_lower_bound) return {PackingStatus::Kind::ProvedOptimal};
  return {PackingStatus::Kind::AboveBound, 100.0 * (height - lower_bound) / lower_bound};
}

std::string format_packing_status(const PackingStatus& status) {
  switch (status.kind) {
    case PackingStatus::Kind::AtBound:
      return "at the bound";
    case PackingStatus::Kind::ProvedOptimal:
      return "proved optimal";
    case PackingStatus::Kind::AboveBound:
      return fmt::format("{:.2f}% above the bound", std::max(0.01, status.excess_percent));
    case PackingStatus::Kind::OffsetsKept:
      return "old offsets kept";
  }
  std::unreachable();
}

Packing pack_items(std::span<const PackItem> items, const PackOptions& options) {
  std::vector<std::size_t> nonempty_indices;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].bytes > 0 && items[i].lower < items[i].upper) nonempty_indices.push_back(i);
  }
  std::ranges::stable_sort(nonempty_indices, {}, [&](std::size_t i) { return items[i].lower; });
  std::vector<PackItem> sorted_items;
  sorted_items.reserve(nonempty_indices.size());
  for (const std::size_t i : nonempty_indices) sorted_items.push_back(items[i]);

  Packing result =
      sorted_items.empty() ? Packing{} : packing::Packer(packing::make_problem(sorted_items), options).run();
  std::vector<std::uint64_t> offsets(items.size());
  for (std::size_t i = 0; i < nonempty_indices.size(); ++i) offsets[nonempty_indices[i]] = result.offsets[i];
  result.offsets = std::move(offsets);
  return result;
}

}  // namespace ptescope::plan
