#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace ptescope::inline support {

/// Maps disjoint half-open address ranges to values. An assignment overwrites the parts of the ranges that it overlaps,
/// and a range that it splits keeps its value on both sides. `Address` only has to be totally ordered.
template <class T, class Address = std::uint64_t>
class IntervalMap {
 public:
  struct Range {
    Address begin;
    Address end;
    T value;
  };

  /// Does nothing if [`begin`, `end`) is empty. Takes amortized logarithmic time.
  void assign(Address begin, Address end, T value) {
    if (begin >= end) return;
    auto next = entries_.upper_bound(begin);
    if (next != entries_.end() && next->second.begin < begin) entries_.emplace_hint(next, begin, next->second);
    while (next != entries_.end() && next->first < end) next = entries_.erase(next);
    if (next != entries_.end() && next->first != end && next->second.begin < end) next->second.begin = end;
    entries_.insert_or_assign(next, end, Entry{begin, std::move(value)});
  }

  /// Calls `visit(begin, end, value)` on each range that overlaps [`begin`, `end`), clipped to it, in address order.
  template <class Visit>
  void for_each_range(Address begin, Address end, Visit visit) const {
    if (begin >= end) return;
    for (auto entry = entries_.upper_bound(begin); entry != entries_.end() && entry->second.begin < end; ++entry)
      visit(std::max(entry->second.begin, begin), std::min(entry->first, end), entry->second.value);
  }

  /// Returns the ranges that `for_each_range` visits.
  std::vector<Range> find_ranges(Address begin, Address end) const {
    std::vector<Range> ranges;
    for_each_range(begin, end, [&](Address range_begin, Address range_end, const T& value) {
      ranges.push_back({range_begin, range_end, value});
    });
    return ranges;
  }

 private:
  struct Entry {
    Address begin;
    T value;
  };

  std::map<Address, Entry> entries_;  ///< Keyed by end address.
};

}  // namespace ptescope::inline support
