#pragma once

#include <vector>

#include "core/runtime/differential_test.h"

/// The output of `--prove`, for `replan` and `partition`.
namespace ptescope::app {

/// Prints one table row for each of `test_results` to standard output. Prints nothing if there are no results.
void print_differential_tests(const std::vector<runtime::DifferentialTestResult>& test_results);

}  // namespace ptescope::app
