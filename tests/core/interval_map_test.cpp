#include "core/support/interval_map.h"

#include <cstdint>
#include <vector>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace ptescope {
namespace {

RC_GTEST_PROP(IntervalMap, MapsEachAddressToLastAssignedValue, ()) {
  constexpr int kAddressCount = 24;
  // The size 100 makes RapidCheck draw from the full range in every test case.
  const auto draw_address = [] { return *rc::gen::resize(100, rc::gen::inRange(0, kAddressCount + 1)); };
  IntervalMap<int, int> map;
  // Indexed by address. 0 means that no value has been assigned.
  std::vector<int> expected_values(kAddressCount);
  for (int value = 1; value <= 20; ++value) {
    const int assigned_begin = draw_address(), assigned_end = draw_address();
    map.assign(assigned_begin, assigned_end, value);
    for (int address = assigned_begin; address < assigned_end; ++address) expected_values[address] = value;

    const int begin = draw_address(), end = draw_address();
    std::vector<int> actual_values(kAddressCount);
    int previous_end = begin;
    for (const auto& range : map.find_ranges(begin, end)) {
      RC_ASSERT(previous_end <= range.begin && range.begin < range.end && range.end <= end);
      std::fill(actual_values.begin() + range.begin, actual_values.begin() + range.end, range.value);
      previous_end = range.end;
    }
    for (int address = begin; address < end; ++address) RC_ASSERT(actual_values[address] == expected_values[address]);
  }
}

}  // namespace
}  // namespace ptescope
