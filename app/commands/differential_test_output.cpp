#include "app/commands/differential_test_output.h"

#include <fmt/format.h>

#include "core/support/text.h"

namespace ptescope::app {

void print_differential_tests(const std::vector<runtime::DifferentialTestResult>& test_results) {
  std::vector<std::vector<std::string>> rows;
  for (const runtime::DifferentialTestResult& test_result : test_results) {
    const std::string outcome = test_result.is_exact ? "identical" : "equal within rounding";
    rows.push_back({test_result.method_name, test_result.input_types,
                    test_result.skip_reason ? "not run: " + *test_result.skip_reason : outcome});
  }
  // "lll" aligns all three columns to the left.
  if (!rows.empty()) fmt::print("Differential test on the Vulkan runtime\n{}\n", format_table(rows, "lll"));
}

}  // namespace ptescope::app
