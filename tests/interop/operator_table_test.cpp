// Compares the operator table with the kernels and Vulkan operators of the installed ExecuTorch.

#include <fmt/format.h>

#include "core/backends/vulkan/operator_aliases.h"
#include "core/ops/operator_def.h"
#include "core/support/json.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::interop {
namespace {

class OperatorTable : public StockRuntime {
 protected:
  void SetUp() override {
    StockRuntime::SetUp();
    if (IsSkipped() || HasFailure()) return;
    // The exit status of create_environment.sh when it cannot reach the Python package index.
    constexpr int kPackageIndexUnreachableStatus = 77;
    static const ProcessResult result = run_shell(
        "python=$(tests/differential/create_environment.sh) && $python tests/interop/stock/list_operators.py");
    if (result.exit_status == kPackageIndexUnreachableStatus)
      GTEST_SKIP() << "The package index is unreachable:\n" << result.stderr_text;
    ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
    signatures = Json::parse(result.stdout_text);
  }

  /// The output of list_operators.py: for "kernels" and "vulkan", each operator's signature by name. A signature has
  /// "written", which says for each argument whether the operator writes it, and "result_count". A signature is null
  /// if PyTorch has no schema for the operator.
  Json signatures;
};

TEST_F(OperatorTable, HasEveryStockKernelWithItsArguments) {
  Json& kernels = signatures["kernels"];
  // Adds the C++ runner's kernels that the Python package lacks, with null signatures. Only their names are checked.
  for (const std::string& name : list_kernels()) kernels.emplace(name, nullptr);
  ASSERT_GT(kernels.size(), 200);  // Guards against an empty or truncated listing.
  std::vector<std::string> differences;
  for (const auto& [name, signature] : kernels.items()) {
    const OperatorSpec* spec = ops::find_operator(name);
    if (!spec) {
      differences.push_back(name + " is missing from the operator table");
    } else if (!signature.is_null()) {
      const auto expected_write_flags = signature["written"].get<std::vector<bool>>();
      std::vector<bool> actual_write_flags;
      for (const Parameter& parameter : spec->parameters)
        actual_write_flags.push_back(parameter.access == AccessKind::Write ||
                                     parameter.access == AccessKind::ReadWrite);
      if (actual_write_flags != expected_write_flags) {
        differences.push_back(fmt::format("{} writes arguments [{:d}], but the operator table has [{:d}]", name,
                                          fmt::join(expected_write_flags, " "), fmt::join(actual_write_flags, " ")));
      }
    }
  }
  EXPECT_THAT(differences, testing::IsEmpty());
}

TEST_F(OperatorTable, HasEveryVulkanOperatorWithItsArguments) {
  ASSERT_GT(signatures["vulkan"].size(), 100);  // Guards against an empty or truncated listing.
  std::vector<std::string> differences;
  for (const auto& [name, signature] : signatures["vulkan"].items()) {
    const auto [spec, argument_indices] = backends::vulkan::find_vulkan_operator(name);
    if (!spec) {
      differences.push_back(name + " is missing from the operator table");
    } else if (!signature.is_null()) {
      const std::size_t argument_count = signature["written"].size();
      // The operator table lists each result as an out parameter, except that of a scalar operator.
      const std::size_t result_count = spec->kind == OperatorKind::Scalar ? 0 : signature["result_count"].get<int>();
      // If `argument_indices` is not empty, the operator table has only the serialized arguments at those indices.
      const bool uses_argument_subset = !argument_indices.empty() && argument_indices.back() < argument_count;
      if ((uses_argument_subset ? argument_indices.size() : argument_count) + result_count != spec->parameters.size()) {
        differences.push_back(
            fmt::format("{} has {} arguments and {} results, but the operator table has {} parameters", name,
                        argument_count, result_count, spec->parameters.size()));
      }
    }
  }
  EXPECT_THAT(differences, testing::IsEmpty());
}

}  // namespace
}  // namespace ptescope::interop
