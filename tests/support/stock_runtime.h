#pragma once

#include <expected>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/program/array.h"
#include "tests/support/testing.h"

namespace ptescope::inline test_support {

/// One method call to run on upstream ExecuTorch's runtime.
struct StockCall {
  std::string method;             ///< The name of the method.
  std::vector<HostValue> inputs;  ///< Tensors only.
};

/// The outputs of one call, or a description of its failure.
using CallResult = std::expected<std::vector<Array>, std::string>;

/// A fixture for tests that run programs on the stock runtime: unmodified upstream ExecuTorch. The tests are skipped
/// only if the Python package index is unreachable and the environment variable CI is not set.
class StockRuntime : public testing::Test {
 public:
  /// Runs each call in a process of its own, so a kernel that fails or aborts does not affect the other calls. A scalar
  /// output becomes an array of rank 0. Call it only from a test of this fixture.
  static std::vector<CallResult> run_isolated_calls(const Program& program, const std::vector<StockCall>& calls);

 protected:
  void SetUp() override;

  /// Returns the directory of the unpacked `executorch` Python wheel. Its schemas and source are under `executorch/`.
  static std::filesystem::path get_wheel_directory();
  /// The executable built from tests/interop/stock/runner.cpp.
  static std::filesystem::path get_runner_path();
  /// Returns the output of `runner --list-kernels`: names such as `aten::add.out`.
  static std::set<std::string> list_kernels();

  /// Runs `calls` in order in one process, and returns their outputs concatenated, or nullopt if the runner fails.
  /// With `shares_arenas`, the methods share their arenas.
  static std::optional<std::vector<Array>> run_calls(const Program& program, const std::vector<StockCall>& calls,
                                                     bool shares_arenas = false);
  /// Expects `original` and `transformed` to run, and their outputs to be equal within rounding error.
  static void expect_outputs_near(const Program& original, const Program& transformed,
                                  const std::vector<StockCall>& calls, bool shares_arenas = false);
};

}  // namespace ptescope::inline test_support
