#include <algorithm>
#include <bit>

#include "core/plan/pack/problem.h"

namespace ptescope::plan::packing {
namespace {

/// Sorted address ranges. Adjacent ranges are merged, which keeps the list short for a tight packing.
class RangeSet {
 public:
  struct Range {
    std::int64_t begin;
    std::int64_t end;
  };

  void add(Range range) {
    const auto first = std::ranges::lower_bound(ranges_, range.begin, {}, &Range::end);
    auto last = first;
    for (; last != ranges_.end() && last->begin <= range.end; ++last) {
      range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
    }
    if (first == last) {
      ranges_.insert(first, range);
    } else {
      *first = range;
      ranges_.erase(first + 1, last);
    }
  }

  std::span<const Range> get_ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

/// A segment tree of the addresses in use over any range of sections.
class OccupancyTree {
 public:
  explicit OccupancyTree(std::size_t section_count)
      : leaf_count_(std::bit_ceil(section_count)), nodes_(2 * leaf_count_) {}

  /// Reserves and returns the lowest offset at which `allocation` fits. The steps that it subtracts from `budget`
  /// approximate the running time in nanoseconds.
  std::int64_t allocate(const Allocation& allocation, StepBudget& budget) {
    covered_nodes_.clear();
    partial_nodes_.clear();
    collect_nodes(allocation, /*node_index=*/1, /*begin_section=*/0, /*end_section=*/leaf_count_);
    occupied_ranges_.clear();
    for (const Node* node : covered_nodes_) occupied_ranges_.push_back(node->subtree_ranges.get_ranges());
    for (const Node* node : partial_nodes_) occupied_ranges_.push_back(node->covering_ranges.get_ranges());
    budget.remaining_steps -= 60 * occupied_ranges_.size();

    std::int64_t offset = 0;
    for (std::int64_t previous_offset = -1; previous_offset != offset;) {
      previous_offset = offset;
      for (auto& ranges : occupied_ranges_) {
        for (; !ranges.empty() && ranges.front().begin < offset + allocation.size_bytes; ranges = ranges.subspan(1)) {
          offset = std::max(offset, ranges.front().end);
          budget.remaining_steps -= 2;
        }
      }
      budget.remaining_steps -= 2 * occupied_ranges_.size();
    }

    const RangeSet::Range allocated_range{offset, offset + allocation.size_bytes};
    for (Node* node : partial_nodes_) node->subtree_ranges.add(allocated_range);
    for (Node* node : covered_nodes_) {
      node->subtree_ranges.add(allocated_range);
      node->covering_ranges.add(allocated_range);
    }
    return offset;
  }

 private:
  struct Node {
    RangeSet covering_ranges;  ///< The address ranges of allocations that cover this node but not its parent.
    RangeSet subtree_ranges;   ///< Those ranges, and the ranges of all descendants.
  };

  void collect_nodes(const Allocation& allocation, std::size_t node_index, int begin_section, int end_section) {
    if (!allocation.overlaps({begin_section, end_section})) return;
    if (allocation.begin <= begin_section && end_section <= allocation.end)
      return covered_nodes_.push_back(&nodes_[node_index]);
    partial_nodes_.push_back(&nodes_[node_index]);
    collect_nodes(allocation, 2 * node_index, begin_section, (begin_section + end_section) / 2);
    collect_nodes(allocation, 2 * node_index + 1, (begin_section + end_section) / 2, end_section);
  }

  int leaf_count_;
  std::vector<Node> nodes_;           ///< Node 1 is the root, and the children of node i are 2i and 2i + 1.
  std::vector<Node*> covered_nodes_;  ///< The topmost nodes whose sections the current allocation covers entirely.
  std::vector<Node*> partial_nodes_;  ///< The nodes whose sections it covers only in part.
  std::vector<std::span<const RangeSet::Range>> occupied_ranges_;
};

}  // namespace

Offsets pack_first_fit(const PackingProblem& problem, const AllocationOrder& order, StepBudget& budget) {
  OccupancyTree occupancy(problem.live_bytes.size());
  Offsets offsets(problem.allocations.size());
  for (const int allocation_index : order)
    offsets[allocation_index] = occupancy.allocate(problem.allocations[allocation_index], budget);
  return offsets;
}

}  // namespace ptescope::plan::packing
