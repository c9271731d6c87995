#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

/// Types shared by the packer's search algorithms.
namespace ptescope::plan::packing {

/// An item that is live over the sections [begin, end). A section is a point in time at which the set of live items is
/// maximal: no other time has a strict superset of them. Sections are numbered in time order.
struct Allocation {
  int begin = 0;
  int end = 0;
  std::int64_t size_bytes = 0;

  int get_length() const { return end - begin; }
  bool overlaps(const Allocation& other) const { return begin < other.end && other.begin < end; }
};

struct PackingProblem {
  std::vector<Allocation> allocations;   ///< Sorted by first section. None is empty.
  std::vector<std::int64_t> live_bytes;  ///< Per section, the total size of its allocations.
};

/// Per allocation, its byte offset.
using Offsets = std::vector<std::int64_t>;
/// Allocation indices, in descending priority.
using AllocationOrder = std::vector<int>;

/// Stable-sorts `order` by `keys`, which has one entry per allocation.
inline AllocationOrder sort_by_keys(AllocationOrder order, const std::vector<std::uint64_t>& keys) {
  std::ranges::stable_sort(order, {}, [&](int allocation_index) { return keys[allocation_index]; });
  return order;
}

/// The remaining part of `PackOptions::effort`.
struct StepBudget {
  std::int64_t remaining_steps = 0;
  std::stop_token stop_token = {};

  bool is_exhausted() const { return remaining_steps <= 0 || stop_token.stop_requested(); }
};

/// Places each allocation of `order` at the lowest free offset. Always completes, even if `budget` is exhausted.
Offsets pack_first_fit(const PackingProblem& problem, const AllocationOrder& order, StepBudget& budget);

struct ExactSearchResult {
  std::optional<Offsets> offsets;
  bool is_infeasible = false;  ///< There is no packing within the capacity.
};

/// Searches for a packing whose height is at most `capacity`. The search is complete, and is restarted with `orders`
/// and perturbations of them until it finds a packing, proves that none exists, or exhausts `budget`.
ExactSearchResult pack_by_exact_search(const PackingProblem& problem, std::int64_t capacity,
                                       std::span<const AllocationOrder> orders, StepBudget& budget);

}  // namespace ptescope::plan::packing
