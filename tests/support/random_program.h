#pragma once

#include <cstdint>
#include <vector>

#include "core/program/array.h"
#include "core/program/program.h"

namespace ptescope::inline test_support {

/// A valid program made of the patterns that replan's rewrites match, and inputs for a few calls of its only method.
struct RandomTestCase {
  Program program;
  std::vector<std::vector<HostValue>> call_inputs;
};

/// An odd `seed` makes the row count of the inputs dynamic. The three calls then use the maximum row count, about half
/// of the maximum, and one row.
RandomTestCase generate_random_test_case(std::uint32_t seed);

}  // namespace ptescope::inline test_support
