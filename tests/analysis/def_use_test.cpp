#include "core/analysis/def_use.h"

#include <set>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "core/analysis/live_range.h"

namespace ptescope::analysis {
namespace {

/// Returns a random integer from `min_value` to `max_value`, inclusive. Size 100 makes RapidCheck use that full range.
int draw_integer(int min_value, int max_value) {
  return *rc::gen::resize(100, rc::gen::inRange(min_value, max_value + 1));
}

RC_GTEST_PROP(DefUseList, AgreesWithLinearSearchAfterEachEdit, ()) {
  constexpr int kLastIndex = 11;
  DefUseList uses;
  std::multiset<int> reads, writes;
  for (int edit_index = 0; edit_index < 20; ++edit_index) {
    const int index = draw_integer(0, kLastIndex);
    const bool is_write = draw_integer(0, 2) == 0;
    std::multiset<int>& indices = is_write ? writes : reads;
    if (indices.contains(index) && draw_integer(0, 1) == 0) {
      indices.erase(indices.find(index));
      is_write ? uses.remove_write(index) : uses.remove_read(index);
    } else {
      indices.insert(index);
      is_write ? uses.add_write(index) : uses.add_read(index);
    }

    const int query_index = draw_integer(-1, kLastIndex + 1);
    int next_read = DefUseList::kNever, next_write = DefUseList::kNever, previous_write = -1;
    Interval accessed_range = kEmptyInterval;
    std::vector<int> reads_since_write;
    for (const int write_index : writes) {
      if (write_index > query_index) next_write = std::min(next_write, write_index);
      if (write_index < query_index) previous_write = write_index;
      accessed_range = get_hull(accessed_range, {write_index, write_index});
    }
    for (const int read_index : reads) {
      if (read_index > query_index) next_read = std::min(next_read, read_index);
      if (previous_write < read_index && read_index < query_index) reads_since_write.push_back(read_index);
      accessed_range = get_hull(accessed_range, {read_index, read_index});
    }
    RC_ASSERT(std::ranges::equal(uses.get_reads(), reads) && std::ranges::equal(uses.get_writes(), writes));
    RC_ASSERT(uses.find_next_read(query_index) == next_read);
    RC_ASSERT(uses.find_next_write(query_index) == next_write);
    RC_ASSERT(uses.find_previous_write(query_index) == previous_write);
    RC_ASSERT(std::ranges::equal(uses.get_reads_since_write(query_index), reads_since_write));
    RC_ASSERT(uses.get_accessed_range() == accessed_range);
  }
}

RC_GTEST_PROP(LiveBytesSweep, SumsTheRangesThatContainEachIndex, ()) {
  const int index_count = draw_integer(0, 12);
  LiveBytesSweep sweep(index_count);
  std::vector<std::uint64_t> expected_live_bytes(index_count);
  for (int range_count = draw_integer(0, 10); range_count > 0; --range_count) {
    const Interval range{draw_integer(-2, index_count + 2), draw_integer(-2, index_count + 2)};
    const std::uint64_t bytes = std::uint64_t{1} << draw_integer(0, 40);
    sweep.add_range(range, bytes);
    for (int index = 0; index < index_count; ++index) expected_live_bytes[index] += range.contains(index) ? bytes : 0;
  }
  RC_ASSERT(LiveBytesSweep(sweep).compute_peak_bytes() ==
            (expected_live_bytes.empty() ? 0 : std::ranges::max(expected_live_bytes)));
  RC_ASSERT(std::move(sweep).compute_live_bytes() == expected_live_bytes);
}

TEST(LiveRange, ExtendsToEntryAndExit) {
  // In `kBounds`, the first index is the method's entry, and the last is its exit.
  constexpr Interval kBounds{-1, 9};
  EXPECT_EQ(make_live_range({2, 5}, kBounds, /*is_live_in=*/false, /*is_live_out=*/false), (Interval{2, 5}));
  EXPECT_EQ(make_live_range({2, 5}, kBounds, /*is_live_in=*/true, /*is_live_out=*/false), (Interval{-1, 5}));
  EXPECT_EQ(make_live_range({2, 5}, kBounds, /*is_live_in=*/false, /*is_live_out=*/true), (Interval{2, 9}));
  EXPECT_EQ(make_live_range(kEmptyInterval, kBounds, /*is_live_in=*/true, /*is_live_out=*/false), (Interval{-1, -1}));
  EXPECT_EQ(make_live_range(kEmptyInterval, kBounds, /*is_live_in=*/false, /*is_live_out=*/true), (Interval{9, 9}));
  EXPECT_EQ(make_live_range(kEmptyInterval, kBounds, /*is_live_in=*/false, /*is_live_out=*/false), (Interval{9, -1}));
}

}  // namespace
}  // namespace ptescope::analysis
