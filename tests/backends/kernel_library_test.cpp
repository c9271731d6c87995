// Checks how programs that call the Cortex-M and Cadence kernels are analyzed. tests/ops checks each kernel.

#include "core/check/check.h"
#include "core/format/load.h"
#include "core/format/save.h"
#include "core/plan/replan.h"
#include "core/runtime/runtime.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::backends {
namespace {

class VendorKernels : public testing::Test {
 protected:
  /// Adds a call of the 1x1 average pool `name` that uses the tensor `scratch`, and returns its result.
  ValueId add_pool(ValueId input, ValueId scratch, std::string_view name = "cortex_m::quantized_avg_pool2d_nhwc.out") {
    const ValueId ones = builder.add_int_list({1, 1}), zero = builder.add_int(0);
    const ValueId result = builder.add_tensor(kImageSizes, DType::Int8);
    builder.add_call(name, {input, ones, ones, builder.add_int_list({0, 0}), builder.add_value(false), zero, zero, zero,
                            scratch, result});
    std::get<KernelCall>(builder.method.instructions.back().call).result = result;
    return result;
  }

  /// Returns a program with two consecutive pools. Their scratch tensors have the same address, and more elements than
  /// the input.
  Program build_pools(std::string_view name = "cortex_m::quantized_avg_pool2d_nhwc.out") {
    const ValueId input = builder.add_input(kImageSizes, DType::Int8),
                  scratch = builder.add_tensor({512}, DType::UInt8);
    return builder.build_program({add_pool(add_pool(input, scratch, name), builder.add_view(scratch, {512}), name)});
  }

  static std::vector<std::string> list_reported_rules(const analysis::Analysis& analysis,
                                                      const check::Target& target = {}) {
    std::vector<std::string> rules;
    for (const check::Finding& finding : check::run_checks(analysis, target)) rules.emplace_back(finding.rule);
    return rules;
  }

  const Shape kImageSizes{1, 4, 4, 8};
  MethodBuilder builder;
};

TEST_F(VendorKernels, ScratchIsLiveOnlyDuringItsCallAndIsNotCountedAsAResult) {
  const auto analysis = analyze_program(build_pools());
  const analysis::MethodAnalysis& method = analysis->methods[0];
  EXPECT_EQ(std::ranges::count(method.dataflow.storages, analysis::StorageKind::Scratch, &analysis::Storage::kind), 2);
  // The input and each result are 128 int8 elements. The peak is one pool's input, scratch tensor and result.
  EXPECT_EQ(method.costs[0].flop_count, 128);
  EXPECT_EQ(plan::replan(*analysis).methods[0].working_after, 128U + 512 + 128);
}

TEST_F(VendorKernels, AVendorKernelIsAvailableOnlyIfTheTargetListsItsLibrary) {
  const auto analysis = analyze_program(build_pools());
  EXPECT_THAT(list_reported_rules(*analysis), testing::Contains("unavailable-kernel"));
  check::Target target;
  target.kernels = {"portable", "cadence"};
  EXPECT_THAT(list_reported_rules(*analysis, target), testing::Contains("unavailable-kernel"));
  target.kernels = {"cortex-m"};
  EXPECT_THAT(list_reported_rules(*analysis, target), testing::Not(testing::Contains("unavailable-kernel")));
}

TEST_F(VendorKernels, AreNotUndelegatedWork) {
  const ValueId out =
      builder.add_call("cadence::fully_connected.out", {builder.add_input({512, 512}), builder.add_input({512, 512}),
                                                        builder.add_none(), builder.add_tensor({512, 512})});
  const auto analysis = analyze_program(builder.build_program({out}));
  EXPECT_EQ(analysis->methods[0].costs[0].flop_count, 2.0 * 512 * 512 * 512);
  EXPECT_THAT(list_reported_rules(*analysis), testing::Not(testing::Contains("undelegated-work")));
}

TEST_F(VendorKernels, ACadenceResultMustNotOverlapItsInput) {
  const ValueId x = builder.add_input({8}, DType::Int8), zero = builder.add_int(0);
  const ValueId out =
      builder.add_call("cadence::quantized_relu.per_tensor_out", {x, zero, zero, zero, zero, builder.add_view(x, {8})});
  EXPECT_THAT(list_reported_rules(*analyze_program(builder.build_program({out}))), testing::Contains("overlap"));
}

/// Before ExecuTorch 1.4, the pool had neither `ceil_mode` nor `scratch`.
TEST_F(VendorKernels, ACallWithAnOlderSignatureIsOpaque) {
  Program program = build_pools();
  for (Instruction& instruction : program.methods[0].instructions) {
    std::vector<ValueId>& arguments = std::get<KernelCall>(instruction.call).args;
    arguments.erase(arguments.begin() + 8);  // `scratch`
    arguments.erase(arguments.begin() + 4);  // `ceil_mode`
  }
  program.methods[0].operators[OperatorId{0}].spec = nullptr;
  const TemporaryDirectory directory;
  format::save_program(program, directory / "old.pte");
  const auto analysis = analyze_program(format::load_program(directory / "old.pte"));
  EXPECT_FALSE(analysis->methods[0].costs[0].is_flop_count_known);
  EXPECT_EQ(runtime::find_unsupported_instructions(analysis->methods[0]).size(), 2U);
}

TEST_F(VendorKernels, TheRuntimeRejectsADimOrderThatTheKernelRejects) {
  runtime::Runtime vulkan_runtime(analyze_program(build_pools("cortex_m::quantized_avg_pool2d.out")), {});
  const std::vector<HostValue> inputs{Array{DType::Int8, kImageSizes, Blob::from_vector(std::vector<char>(128))}};
  EXPECT_THAT(get_error_message([&] { vulkan_runtime.run(0, inputs); }),
              testing::HasSubstr("input must be a channels-last tensor of rank 4"));
}

}  // namespace
}  // namespace ptescope::backends
