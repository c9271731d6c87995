// Tests the rules that concern the operators that run between delegate calls.

#include <algorithm>

#include "core/check/check.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::check {
namespace {

/// Analyzes a method with two calls of an int8 delegate. Between them, undelegated operators dequantize the tensor,
/// apply `operator_name` unless it is empty, and quantize the result.
std::shared_ptr<const analysis::Analysis> analyze_split_npu_model(std::string_view operator_name) {
  MethodBuilder builder;
  const auto add_delegate_call = [&](ValueId input) {
    const ValueId output = builder.add_tensor({8}, DType::Int8);
    builder.method.instructions.push_back(
        {DelegateCall{builder.method.delegates.add({"NpuBackend"}), {input, output}}});
    return output;
  };
  ValueId value = add_delegate_call(builder.add_input({8}, DType::Int8));
  value = builder.add_call("vendor::dequantize.out", {value, builder.add_tensor({8})});
  if (!operator_name.empty()) value = builder.add_same_shape_call(operator_name, {value});
  value = builder.add_call("vendor::quantize.out", {value, builder.add_tensor({8}, DType::Int8)});
  return analyze_program(builder.build_program({add_delegate_call(value)}));
}

TEST(GraphBreak, FloatOperatorBetweenQuantizedCallsIsReportedAtAnySize) {
  EXPECT_TRUE(
      std::ranges::contains(run_checks(*analyze_split_npu_model("aten::sin.out")), "graph-break", &Finding::rule));
  EXPECT_FALSE(std::ranges::contains(run_checks(*analyze_split_npu_model("")), "graph-break", &Finding::rule));
}

TEST(DelegatedFraction, IsUnverifiedWithUnknownKernels) {
  const auto analysis = analyze_split_npu_model("");
  EXPECT_TRUE(analysis->has_opaque_kernel());
  const std::vector<Finding> findings = run_checks(*analysis, {.budgets = {.min_delegated_fraction = 0.9}});
  const auto finding = std::ranges::find(findings, "budget", &Finding::rule);
  ASSERT_NE(finding, findings.end());
  EXPECT_EQ(finding->subject, "min-delegated unverified");
  EXPECT_EQ(finding->severity, Severity::Warning);
}

}  // namespace
}  // namespace ptescope::check
