#pragma once

#include <filesystem>
#include <vector>

#include "core/runtime/differential_test.h"
#include "core/runtime/run_program.h"
#include "core/support/json.h"

/// The results of ptescope's `Runtime`, as JSON and as files.
namespace ptescope::runtime {

/// Returns a scalar or a string as itself, None as null, and a tensor as its dtype, shape and statistics.
Json serialize_host_value(const HostValue& value);
/// Returns the output of `run --json`.
Json serialize_run_result(const RunResult& result);
/// Returns the "trials" of `replan --json` and `partition --json`.
Json serialize_differential_tests(const std::vector<DifferentialTestResult>& test_results);

/// Writes `results.json`, and a .npy file for each tensor.
void save_run_outputs(const RunResult& result, const std::filesystem::path& output_directory);

}  // namespace ptescope::runtime
