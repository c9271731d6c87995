// Compares the values that ptescope's runtime computes with those of the stock runtime.

#include "tests/ops/execution.h"
#include "tests/ops/variants.h"

namespace ptescope::ops {
namespace {

using enum Batch::Executor;

TEST_P(EveryCase, LoweringComputesStockValues) {
  for (const OperatorCase& test_case : cases) {
    if (!(test_case.runs_on_stock() || test_case.reference) || test_case.has_unspecified_values) continue;
    batch.add_successful(Stock, test_case.location, build_invocation(test_case.reference.value_or(test_case.graph)),
                         [&](const std::vector<Array>& expected) {
                           batch.add_comparison(Vulkan, test_case.location, build_invocation(test_case.graph),
                                                expected);
                         });
  }
  batch.run();
}

/// Compares `outputs` with the case's `output_hash` if it has one, and otherwise with the elements that it lists.
void expect_recorded_outputs(const OperatorCase& test_case, const std::vector<Array>& outputs) {
  if (test_case.output_hash) {
    EXPECT_EQ(fmt::format("{:016x}", hash_outputs(outputs)), fmt::format("{:016x}", *test_case.output_hash));
    return;
  }
  for (const auto [output, index] : std::views::zip(outputs, test_case.graph.outputs)) {
    TestTensor expected = test_case.graph.tensors[index];
    if (expected.role != TestTensor::Role::Result) continue;
    expected.role = TestTensor::Role::Constant;
    expected.generate(expected.value.dtype, expected.value.sizes);
    (is_floating_point(output.dtype) ? expect_outputs_close : expect_outputs_identical)({output}, {expected.value});
  }
}

/// If a vendor's kernels are preloaded into the stock runner, this also checks the recorded values against them.
TEST_P(EveryCase, LoweringComputesRecordedValues) {
  static const std::set<std::string> registered_kernels = list_kernels();
  for (const OperatorCase& test_case : cases) {
    if (!test_case.output_hash && !test_case.lists_results()) continue;
    for (const Batch::Executor executor : {Vulkan, Stock}) {
      if (executor == Stock && !registered_kernels.contains(std::string(test_case.get_def().name))) continue;
      batch.add_successful(executor, test_case.location, build_invocation(test_case.graph),
                           [&](const std::vector<Array>& outputs) { expect_recorded_outputs(test_case, outputs); });
    }
  }
  batch.run();
}

/// Returns the mean and the standard deviation.
std::pair<double, double> compute_moments(const Array& samples) {
  const std::uint64_t sample_count = get_element_count(samples.sizes);
  double mean = 0, mean_square = 0;
  for (std::uint64_t index = 0; index < sample_count; ++index) {
    mean += samples.get_element(index) / sample_count;
    mean_square += std::pow(samples.get_element(index), 2) / sample_count;
  }
  return {mean, std::sqrt(mean_square - mean * mean)};
}

/// The random seeds of the two runtimes differ, so only the mean and standard deviation are compared. For 65,536
/// samples, the tolerance of 0.05 standard deviations is nine standard errors of the difference of the means.
TEST_P(EveryCase, RandomLoweringHasStockMoments) {
  for (const OperatorCase& test_case : cases) {
    if (test_case.get_def().kind != OperatorKind::Random || !test_case.has_unspecified_values) continue;
    const Invocation invocation = build_invocation(test_case.graph);
    batch.add_successful(Stock, test_case.location, invocation, [&, invocation](const std::vector<Array>& expected) {
      batch.add_successful(Vulkan, test_case.location, invocation, [expected](const std::vector<Array>& actual) {
        const auto [mean, deviation] = compute_moments(expected[0]);
        EXPECT_THAT(compute_moments(actual[0]), testing::Pair(testing::DoubleNear(mean, 0.05 * deviation),
                                                              testing::DoubleNear(deviation, 0.05 * deviation)));
      });
    });
  }
  batch.run();
}

/// ptescope's runtime compiles a shader for each shape, so each case is compared at only one shape below its upper
/// bounds: the first variant with a size reduced by one that the stock runtime accepts.
TEST_P(EveryCase, LoweringComputesStockValuesBelowTheBounds) {
  std::set<const OperatorCase*> compared_cases;
  for (const OperatorCase& test_case : cases) {
    if (!test_case.runs_on_stock() || test_case.has_unspecified_values) continue;
    for (const DynamicVariant& variant : make_dynamic_variants(test_case) | std::views::reverse) {
      if (variant.size != variant.bound - 1) continue;
      batch.add(Stock, variant.description, build_invocation(variant.graph), [&, variant](const CallResult& expected) {
        if (expected && compared_cases.insert(&test_case).second)
          batch.add_comparison(Vulkan, variant.description, build_invocation(variant.graph), *expected);
      });
    }
  }
  batch.run();
}

}  // namespace
}  // namespace ptescope::ops
