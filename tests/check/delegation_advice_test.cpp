#include "core/check/rules/delegation_advice.h"

#include <limits>

#include "core/check/check.h"
#include "core/check/message_format.h"
#include "core/partition/partition.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::check {
namespace {

std::vector<Finding> list_rule_findings(Program program, std::string_view rule, const Target& target = {}) {
  std::vector<Finding> findings = run_checks(*analyze_program(std::move(program)), target);
  std::erase_if(findings, [&](const Finding& finding) { return finding.rule != rule; });
  return findings;
}

TEST(DelegationAdvice, NamesTheConstraintThatEachRejectedCallViolates) {
  const auto analysis = load_and_analyze("rejected-calls/model.pte");
  // The method `corrected` applies each proposed fix, and the exporter delegated all of it.
  ASSERT_EQ(analysis->methods[0].method->name, "corrected");
  ASSERT_EQ(analysis->methods[0].method->instructions.size(), 1);
  EXPECT_EQ(analysis->methods[0].delegate_boundaries.size(), 1);

  // Each entry is a part of the reason and a part of the fix for one kernel call of `rejected`, in order.
  const std::vector<std::pair<std::string, std::string>> expected_advice{
      {"count_include_pad is True with padding [1, 1]", "count_include_pad=False"},
      {"count_include_pad", "F.pad"},
      {"ceil_mode is True", "ceil_mode=False"},
      {"divisor_override is 1", "Drop divisor_override"},
      {"stride [3, 3] exceeds kernel_size [2, 2]", "kernel_size"},
      {"its indices are used", "return_indices=False"},
      {"does not accept aten::_adaptive_avg_pool2d", "Use avg_pool2d"},
      {"dim is 1", "x.transpose(1, -1).softmax(-1)"},
      {"alpha is 2", "Drop alpha"},
      {"SELU", "F.elu"},
      {"exponent is 2.0", "x ** 2"},
      {"exponent is 3", "x * x * x"},
      {"exponent is 0.5", "x.sqrt()"},
      {"exponent is -0.5", "x.rsqrt()"},
      {"dtype argument", "cast the input"},
      {"does not accept aten::sum", "x.mean(dim)"},
      {"does not accept aten::select_copy", "x.narrow"},
      {"only rank 4", "Reshape"},
      {"pad is [-1, 0]", "slice"},
      {"step is 2", "reshape"},
      {"dim is 0", "reshape"},
      {"does not accept aten::native_layer_norm", "rsqrt"},
      {"does not accept aten::select_copy", "x.narrow"},
      {"factor of exactly 2", "Repeat scale_factor=2"},
      {"fractional size 7.5", "size="},
      {"float64", "float32"},
      {"float64", "float32"},
      {"at most rank 6", "Merge adjacent axes"},
      {"is not a constant", "torch.bmm"},
      {"alpha is 2 and beta is 1", "matmul"},
      {"not one value per output channel", "addition"},
      {"at most rank 4", "Flatten"}};
  const analysis::MethodAnalysis& rejected = analysis->methods[1];
  rules::DelegationAdvisor advisor(rejected);
  std::size_t call_count = 0;
  for (int index = 0; index < std::ssize(rejected.costs); ++index) {
    if (!rejected.method->instructions[index].get_kernel_call()) continue;
    const rules::DelegationAdvice advice = advisor.explain_calls({{index}}, "XnnpackBackend");
    const auto& [reason, fix] = expected_advice.at(call_count++);
    EXPECT_THAT(advice.explanation, testing::HasSubstr(reason)) << index;
    EXPECT_THAT(advice.fix, testing::HasSubstr(fix)) << index;
  }
  EXPECT_EQ(call_count, expected_advice.size());
}

TEST(DelegationAdvice, QuotesTheInnermostFrameOutsidePyTorch) {
  Program program = *load_and_analyze("graph-break/model.pte")->program;
  program.methods[0].instructions.at(1).origin = std::make_shared<const DebugOrigin>(
      DebugOrigin{.frames = {{"/src/train.py", 90, "forward", "return self.net(x)"},
                             {"/src/torch/net.py", 12, "forward", "x = self.mirror(x)"},
                             {"C:\\env\\site-packages\\torch\\functional.py", 7, "flip", "return x.flip(1)"}}});
  EXPECT_THAT(
      list_rule_findings(program, "graph-break").at(0).message,
      testing::EndsWith("flip #1 (net.py:12: `x = self.mirror(x)`): the partitioner does not accept aten::flip.out."));
}

/// Returns `program` with every call delegated to XNNPACK that can be, except those of `denied_operators`.
Program delegate_except(Program program, const std::vector<std::string>& denied_operators) {
  const auto analysis = analyze_program(std::move(program));
  partition::PartitionSettings settings{partition::find_profile("xnnpack")};
  for (const std::string& name : denied_operators) settings.profile.deny_operator(name);
  return partition::apply_partitions(*analysis, settings, partition::partition_program(*analysis, settings));
}

TEST(DelegationAdvice, MeasuredTimeOutranksBytesInAnyUnit) {
  MethodBuilder builder;
  const auto add_unary = [&](const char* name, ValueId x) { return builder.add_same_shape_call(name, {x}); };
  const ValueId large = add_unary("aten::erf.out", add_unary("aten::relu.out", builder.add_input({64, 1024})));
  const ValueId row = builder.add_call(
      "aten::mm.out", {large, builder.add_constant({1024, 1}, std::vector<float>(1024)), builder.add_tensor({64, 1})});
  Program program =
      delegate_except(builder.build_program({add_unary("aten::relu.out", add_unary("aten::tan.out", row))}), {});
  ASSERT_EQ(program.methods[0].instructions.size(), 5);
  EXPECT_EQ(list_rule_findings(program, "graph-break").size(), 1);
  EXPECT_THAT(list_rule_findings(program, "undelegated-work"), testing::IsEmpty());
  for (const double tick_seconds : {1e-9, 1.0}) {
    // The instructions are a delegate call, erf, a delegate call, tan and a delegate call.
    for (int index = 0; const int tick_count : {10, 10, 10, 60, 10})
      program.methods[0].instructions[index++].mean_seconds = tick_count * tick_seconds;
    const std::vector<Finding> breaks = list_rule_findings(program, "graph-break");
    ASSERT_EQ(breaks.size(), 2);
    EXPECT_EQ(breaks[0].subject, "tan");
    EXPECT_THAT(describe_finding(breaks[0]), testing::HasSubstr("60% of the time"));
    EXPECT_THAT(list_rule_findings(program, "undelegated-work").at(0).message,
                testing::StartsWith("CPU kernels take 70% of the measured time: tan 60% and erf 10%. tan #3"));
  }
}

TEST(DelegationAdvice, WeightThatADelegateComputesIsRecomputed) {
  MethodBuilder builder;
  const ValueId constant = builder.add_constant({128, 128}, std::vector<float>(16384));
  const ValueId x = builder.add_input({128, 128});
  const ValueId weight = builder.add_same_shape_call(
      "aten::mul.out", {constant, builder.add_same_shape_call("aten::erf.out", {constant})});
  const Program program =
      delegate_except(builder.build_program({builder.add_same_shape_call("aten::mm.out", {x, weight})}), {"aten::mm"});
  ASSERT_TRUE(program.methods[0].instructions.at(1).get_delegate_call());
  const Finding finding = list_rule_findings(program, "recomputed-weights").at(0);
  EXPECT_EQ(finding.severity, Severity::Warning);
  EXPECT_EQ(finding.locations.size(), 2);
  EXPECT_THAT(list_rule_findings(program, "undelegated-work").at(0).fix,
              testing::StartsWith("Store the computed weight %"));
}

TEST(DelegationAdvice, FusedAttentionDoesNotCountAgainstTheDelegatedFraction) {
  const auto analysis = load_and_analyze("decoder-short-convolution/model.pte");
  const analysis::FlopCounts& flops = analysis->flops;
  const double fraction = flops.delegated / (flops.delegated + count_delegable_cpu_flops(analysis->methods[0]));
  ASSERT_GT(fraction, *flops.get_delegated_fraction() + 0.01);
  const auto check_budget = [&](double min_fraction) {
    return list_rule_findings(*analysis->program, "budget", {.budgets = {.min_delegated_fraction = min_fraction}});
  };
  EXPECT_THAT(check_budget(fraction), testing::IsEmpty());
  EXPECT_THAT(check_budget(1).at(0).message, testing::HasSubstr("Fused attention kernels are not counted"));
}

TEST(FloatInput, IsReportedOnlyIfItIsQuantizedAndDominatesThePeak) {
  const auto count_findings = [](std::int64_t output_size) {
    MethodBuilder builder;
    const ValueId quantized =
        builder.add_call("quantized_decomposed::quantize_per_tensor.out",
                         {builder.add_input({4096}), builder.add_value(0.1), builder.add_int(0), builder.add_int(-128),
                          builder.add_int(127), builder.add_int(1), builder.add_tensor({4096}, DType::Int8)});
    const ValueId output = builder.add_call("aten::repeat.out", {quantized, builder.add_int_list({output_size / 4096}),
                                                                 builder.add_tensor({output_size}, DType::Int8)});
    return list_rule_findings(builder.build_program({output}), "dominant-tensor").size();
  };
  EXPECT_EQ(count_findings(4096), 1);
  EXPECT_EQ(count_findings(16 * 4096), 0);
}

TEST(NonFiniteWeights, OneElementOfALargeOrAScalarWeightIsFound) {
  const auto count_findings = [](std::int64_t row_count, float last_element) {
    MethodBuilder builder;
    std::vector<float> elements(row_count);
    elements.back() = last_element;
    const ValueId weight = builder.add_constant({1, row_count}, std::move(elements));
    const ValueId x = builder.add_input({1, row_count});
    const ValueId transposed = builder.add_call(
        "aten::permute_copy.out", {weight, builder.add_int_list({1, 0}), builder.add_tensor({row_count, 1})});
    return list_rule_findings(
               builder.build_program({builder.add_call("aten::mm.out", {x, transposed, builder.add_tensor({1, 1})})}),
               "non-finite-weights")
        .size();
  };
  using Limits = std::numeric_limits<float>;
  // 9,010,000 elements are 34.4 MiB.
  EXPECT_EQ(count_findings(9'010'000, Limits::infinity()), 1);
  EXPECT_EQ(count_findings(1, Limits::quiet_NaN()), 1);
  EXPECT_EQ(count_findings(4, -Limits::infinity()), 1);
  EXPECT_EQ(count_findings(4, Limits::lowest()), 0);
}

TEST(NonFiniteWeights, ScalesInAPayloadAreScanned) {
  Program program = *load_and_analyze("xnnpack-8da4w/model.pte")->program;
  EXPECT_THAT(list_rule_findings(program, "non-finite-weights"), testing::IsEmpty());
  for (Delegate& delegate : program.methods[0].delegates) {
    Method graph = *delegate.graph;
    for (Value& value : graph.values) {
      auto* tensor = std::get_if<Tensor>(&value);
      if (!tensor || !tensor->quantization || tensor->quantization->scales.empty()) continue;
      Quantization quantization = *tensor->quantization;
      // A floating-point number whose bits are all set is a NaN.
      quantization.scales = Blob::from_vector(std::vector<std::uint8_t>(quantization.scales.size(), 0xFF));
      tensor->quantization = std::make_shared<const Quantization>(std::move(quantization));
    }
    delegate.graph = std::make_shared<const Method>(std::move(graph));
  }
  EXPECT_THAT(list_rule_findings(program, "non-finite-weights").at(0).message, testing::HasSubstr("the scales of"));
}

}  // namespace
}  // namespace ptescope::check
