#include "core/check/check.h"
#include "core/check/remaining_errors.h"
#include "core/format/load.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::check {
namespace {

using testing::HasSubstr;

/// Returns the only finding of `program` that predicts a fault on a device, other than a known defect.
Finding get_only_runtime_fault(Program program) {
  std::vector<Finding> faults = find_runtime_faults(*analyze_program(std::move(program)));
  std::erase_if(faults, [](const Finding& fault) { return fault.rule == "known-defect"; });
  EXPECT_EQ(faults.size(), 1U);
  return faults.empty() ? Finding() : faults[0];
}

/// Returns a program that passes two new inputs and a new result to the operator `name`.
Program make_binary_program(std::string_view name, Shape left, Shape right, Shape result, bool is_dynamic = false) {
  MethodBuilder builder;
  const std::vector arguments{builder.add_input(std::move(left)), builder.add_input(std::move(right)),
                              builder.add_tensor(std::move(result))};
  for (const ValueId argument : arguments) {
    if (is_dynamic) builder.make_dynamic(argument);
  }
  return builder.build_program({builder.add_call(name, arguments)});
}

Tensor& get_mutable_tensor(Program& program, int index) {
  return std::get<Tensor>(program.methods[0].values[static_cast<ValueId>(index)]);
}

TEST(InvalidInstruction, NamesTheArgumentAtFault) {
  const Program valid = make_binary_program("aten::mm.out", {2, 3}, {3, 4}, {2, 4});
  EXPECT_THAT(find_runtime_faults(*analyze_program(valid)), testing::IsEmpty());

  Program program = valid;
  program.methods[0].values[ValueId{1}] = std::int64_t{3};
  EXPECT_THAT(get_only_runtime_fault(program).message, HasSubstr("mat2 must be a Tensor, but is an Int"));

  get_mutable_tensor(program = valid, 1).dtype = DType::Float16;
  EXPECT_THAT(get_only_runtime_fault(program).message,
              HasSubstr("`same_dtype(self, mat2, out)`, but self is float32[2, 3], mat2 is float16[3, 4]."));

  get_mutable_tensor(program = valid, 2).sizes = {4, 2};
  const Finding fault = get_only_runtime_fault(program);
  EXPECT_THAT(fault.message, HasSubstr("the result has the shape [2, 4], but is declared as float32[4, 2]"));
  EXPECT_THAT(describe_runtime_fault(fault), testing::StartsWith("On a device, forward will fail. #0 (aten::mm.out)"));

  get_mutable_tensor(program = valid, 2).placement.reset();
  program.methods[0].outputs.clear();
  EXPECT_EQ(get_only_runtime_fault(program).subject, "no memory");
}

TEST(InvalidInstruction, IndependentMaximaThatConflictAreOnlyAWarning) {
  EXPECT_EQ(get_only_runtime_fault(make_binary_program("aten::mul.out", {8}, {9}, {9}, /*is_dynamic=*/true)).severity,
            Severity::Warning);
  EXPECT_EQ(get_only_runtime_fault(make_binary_program("aten::mul.out", {9}, {9}, {8}, /*is_dynamic=*/true)).severity,
            Severity::Error);
}

TEST(InvalidInstruction, BoolLimitOfARangeCountsAsANumber) {
  MethodBuilder builder;
  const ValueId range = builder.add_call("aten::arange.start_out", {builder.add_value(true), builder.add_value(3.0),
                                                                    builder.add_value(0.5), builder.add_tensor({6})});
  EXPECT_THAT(get_only_runtime_fault(builder.build_program({range})).message, HasSubstr("has the shape [4]"));
}

TEST(InvalidInstruction, CallsWithEqualSignaturesAreCheckedAgainstTheirOwnConstants) {
  MethodBuilder builder;
  const ValueId table = builder.add_input({4, 2});
  std::vector<ValueId> outputs;
  for (const std::int64_t index : {3, 4}) {
    outputs.push_back(
        builder.add_call("aten::index_select.out",
                         {table, builder.add_int(0), builder.add_constant({1}, std::vector{index}, DType::Int64),
                          builder.add_tensor({1, 2})}));
  }
  const Finding fault = get_only_runtime_fault(builder.build_program(outputs));
  ASSERT_EQ(fault.locations.size(), 1U);
  EXPECT_EQ(fault.locations[0].instruction_index, 1);
}

TEST(InvalidInstruction, ABranchResultMustNotBeAnUnplannedOutput) {
  MethodBuilder builder;
  const ValueId result = builder.add_same_shape_call("aten::sin.out", {builder.add_input({4})});
  const ValueId output = builder.add_value(Tensor::make_contiguous(DType::Float32, {4}));
  builder.method.instructions.push_back({MoveCall{result, output}});
  EXPECT_EQ(get_only_runtime_fault(builder.build_program({output})).subject, "unplanned branch output");
}

TEST(InvalidInstruction, AComputedScalarMayBeDeclaredAsNone) {
  MethodBuilder builder;
  const ValueId input = builder.add_input({8}), rows = builder.make_dynamic(builder.add_input({4}));
  const ValueId end = builder.add_call("aten::sym_size.int", {rows, builder.add_int(0), builder.add_none()});
  const ValueId result = builder.add_dynamic_call(
      "aten::slice_copy.Tensor_out", {input, builder.add_int(0), builder.add_int(0), end, builder.add_int(1)}, {4});
  EXPECT_THAT(find_runtime_faults(*analyze_program(builder.build_program({result}))), testing::IsEmpty());
}

TEST(InvalidInstruction, ADynamicResultMustNotBeAnInput) {
  MethodBuilder builder;
  const ValueId input = builder.make_dynamic(builder.add_input({8})), zero = builder.add_int(0);
  builder.add_call("aten::slice_copy.Tensor_out", {input, zero, zero, builder.add_int(4), builder.add_int(1), input});
  EXPECT_EQ(get_only_runtime_fault(builder.build_program({input})).subject, "result is an input");
}

TEST(InvalidInstruction, AStaticResultMustNotExceedTheRangeOfADataDependentSize) {
  for (const std::int64_t row_count : {4, 5}) {
    MethodBuilder builder;
    const ValueId indices =
        builder.add_dynamic_call("aten::nonzero.out", {builder.add_input({4})}, {4, 1}, DType::Int64);
    const ValueId copy =
        builder.add_call("aten::alias_copy.out", {indices, builder.add_tensor({row_count, 1}, DType::Int64)});
    const auto faults = find_runtime_faults(*analyze_program(builder.build_program({copy})));
    EXPECT_EQ(std::ranges::contains(faults, "invalid-instruction", &Finding::rule), row_count == 5);
  }
}

TEST(InvalidInstruction, TopKOfARankZeroTensorHasRankZeroResults) {
  MethodBuilder builder;
  const ValueId flag = builder.add_value(true), values = builder.add_tensor({1});
  builder.add_call("aten::topk.values", {builder.add_input({}), builder.add_int(1), builder.add_int(0), flag, flag,
                                         values, builder.add_tensor({}, DType::Int64)});
  EXPECT_THAT(get_only_runtime_fault(builder.build_program({values})).message, HasSubstr("rank(values) == 0"));
}

TEST(InvalidInstruction, OnlyAJumpPastTheEndOfALoopIsAnExit) {
  for (const int target : {2, 3}) {
    MethodBuilder builder;
    const ValueId condition = builder.add_input({}, DType::Bool);
    builder.method.instructions = {{JumpFalseCall{condition, target}},
                                   {JumpFalseCall{condition, 2}},
                                   {JumpFalseCall{builder.add_value(false), 0}}};
    const auto faults = find_runtime_faults(*analyze_program(builder.build_program({condition})));
    EXPECT_EQ(std::ranges::contains(faults, "jump", &Finding::subject), target == 2);
  }
}

TEST(InvalidInstruction, ReportsTheLayoutPaddingAndScratchSizeOfCortexMCalls) {
  const Program valid = load_program(get_fixture_path("cortex-m-residual/model.pte"));
  EXPECT_THAT(find_runtime_faults(*analyze_program(valid)), testing::IsEmpty());
  using Edit = void (*)(Tensor&);
  const std::tuple<std::string, std::string_view, Edit, std::string> cases[] = {
      {"cortex_m::minimum.out", "out", [](Tensor& tensor) { tensor.dim_order = {0, 1, 2, 3}; }, "memory layout of out"},
      {"cortex_m::pad.out", "out", [](Tensor& tensor) { --tensor.sizes[2]; }, "numel(out) =="},
      {"cortex_m::quantized_conv2d_packed.out", "scratch", [](Tensor& tensor) { tensor.sizes = {0}; },
       "numel(scratch) >="},
  };
  for (const auto& [name, parameter, edit, text] : cases) {
    Program program = valid;
    Method& method = program.methods[0];
    for (const Instruction& instruction : method.instructions) {
      const KernelCall* call = instruction.get_kernel_call();
      if (call && method.operators[call->op].get_full_name() == name)
        edit(std::get<Tensor>(method.values[method.find_argument(*call, parameter)]));
    }
    EXPECT_THAT(find_runtime_faults(*analyze_program(program)),
                testing::Contains(testing::Field(&Finding::message, HasSubstr(text))));
  }
}

TEST(KernelFaults, DTypesAndDimOrdersHaveTheirOwnRules) {
  const Program valid = make_binary_program("aten::atan2.out", {2, 3, 4, 5}, {2, 3, 4, 5}, {2, 3, 4, 5});
  Program program = valid;
  get_mutable_tensor(program, 2).dtype = DType::Int32;
  EXPECT_EQ(get_only_runtime_fault(program).rule, "unavailable-kernel");
  get_mutable_tensor(program = valid, 1).dim_order = {0, 2, 3, 1};
  EXPECT_THAT(get_only_runtime_fault(program).message,
              HasSubstr("refuses its input other (float32[2, 3, 4, 5], channels-last) together with its input self"));

  MethodBuilder builder;
  const ValueId input = builder.add_input({3, 4}),
                indices = builder.make_dynamic(builder.add_tensor({12, 2}, DType::Int64));
  std::get<Tensor>(builder.method.values[indices]).dim_order = {1, 0};
  const Finding fault =
      get_only_runtime_fault(builder.build_program({builder.add_call("aten::nonzero.out", {input, indices})}));
  EXPECT_EQ(fault.effect, RuntimeEffect::WrongValues);
  EXPECT_THAT(fault.message, HasSubstr("writes its result out"));
}

TEST(OutdatedFormat, DependsOnTheRuntimeVersionAndDoesNotBlockARewrite) {
  Program program = make_binary_program("aten::mul.out", {2}, {2}, {2});
  program.format_violations.push_back({FormatViolation::Kind::InlineConstants, "", ""});
  EXPECT_EQ(get_only_runtime_fault(program).rule, "outdated-format");
  const auto analysis = analyze_program(program);
  EXPECT_FALSE(
      std::ranges::contains(run_checks(*analysis, {.runtime_version = "1.2.0"}), "outdated-format", &Finding::rule));
  EXPECT_EQ(find_remaining_error(*analysis), std::nullopt);
}

}  // namespace
}  // namespace ptescope::check
