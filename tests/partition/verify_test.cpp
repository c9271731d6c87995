#include "core/plan/verify/verify.h"

#include "core/backends/xnnpack/lowering.h"
#include "core/backends/xnnpack/verify/verify.h"
#include "core/plan/replan.h"
#include "tests/support/method_builder.h"
#include "tests/support/random_program.h"
#include "tests/support/testing.h"

namespace ptescope::partition {
namespace {

/// The first partition of a program and its XNNPACK graph, which tests mutate to check the verifier.
struct LoweredPartition {
  explicit LoweredPartition(std::shared_ptr<const analysis::Analysis> program)
      : analysis(std::move(program)),
        context(analysis->methods[0]),
        first_partition(partition_program(*analysis, {find_profile("xnnpack")})[0].partitions.at(0)),
        lowered(backends::xnnpack::lower_partition(context, first_partition)) {}

  /// Returns the first difference that the verifier finds between `first_partition` and `lowered`, or "equal".
  std::string verify() const {
    return backends::xnnpack::verify::find_difference(context, first_partition, lowered.graph, lowered.is_channels_last)
        .value_or("equal");
  }

  std::shared_ptr<const analysis::Analysis> analysis;
  PartitionContext context;
  Partition first_partition;
  backends::xnnpack::XnnpackGraph lowered;
};

TEST(PayloadVerifier, RejectsAChangeToAnyLiteralOrWeight) {
  LoweredPartition subject(load_and_analyze("portable-classifier/model.pte"));
  ASSERT_EQ(subject.verify(), "equal");
  int mutation_count = 0;
  for (Value& value : subject.lowered.graph.values) {
    const Value original = value;
    auto* tensor = std::get_if<Tensor>(&value);
    if (auto* integer = std::get_if<std::int64_t>(&value)) {
      ++*integer;
    } else if (auto* double_value = std::get_if<double>(&value)) {
      *double_value = -1;
    } else if (tensor && tensor->has_data()) {
      std::vector<char> bytes(std::from_range, tensor->data.as_string_view());
      bytes[bytes.size() / 2] ^= 1;
      tensor->data = Blob::from_vector(std::move(bytes));
    } else {
      continue;
    }
    EXPECT_NE(subject.verify(), "equal") << "mutation " << mutation_count;
    value = original;
    ++mutation_count;
  }
  EXPECT_GT(mutation_count, 20);
}

TEST(PayloadVerifier, RejectsALayerNormThatDoesNotShiftItsRows) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({4, 8}), normalized = builder.add_tensor({4, 8});
  builder.add_call("aten::native_layer_norm.out",
                   {x, builder.add_int_list({8}), builder.add_none(), builder.add_none(), builder.add_value(1e-12),
                    normalized, builder.add_tensor({4, 1}), builder.add_tensor({4, 1})});
  LoweredPartition subject(analyze_program(builder.build_program({normalized})));
  ASSERT_EQ(subject.verify(), "equal");
  Method& graph = subject.lowered.graph;
  // Instruction 1 shifts each row: it subtracts the row's first element, for numerical stability. The mutation makes
  // the later instructions read the unshifted input instead.
  const ValueId shifted = graph.instructions.at(1).get_kernel_call()->args.back();
  for (Instruction& instruction : graph.instructions | std::views::drop(2))
    std::ranges::replace(std::get<KernelCall>(instruction.call).args, shifted, graph.inputs[0]);
  EXPECT_THAT(subject.verify(), testing::HasSubstr("different function of the inputs"));
}

TEST(PayloadVerifier, AnOperandThatMayBeEmptyStaysOnTheCpu) {
  MethodBuilder builder;
  const ValueId x = builder.make_dynamic(builder.add_input({32, 8}));
  const ValueId tail = builder.add_dynamic_call(
      "aten::slice_copy.Tensor_out",
      {x, builder.add_int(0), builder.add_int(16), builder.add_none(), builder.add_int(1)}, {16, 8});
  const ValueId sine = builder.add_dynamic_call("aten::sin.out", {tail}, {16, 8});
  LoweredPartition subject(
      analyze_program(builder.build_program({sine, builder.add_dynamic_call("aten::sin.out", {x}, {32, 8})})));
  EXPECT_THAT(subject.first_partition.instructions, testing::ElementsAre(2));
  subject.first_partition = {/*instructions=*/{1}, /*inputs=*/{tail}, /*outputs=*/{sine}};
  EXPECT_THAT(subject.verify(), testing::HasSubstr("may be empty"));
}

TEST(PayloadVerifier, AKernelThatIgnoresADimOrderStaysOnTheCpu) {
  MethodBuilder builder;
  const ValueId weight = builder.add_constant({2, 2}, std::vector<float>{1, 2, 3, 4});
  std::get<Tensor>(builder.method.values[weight]).dim_order = {1, 0};
  const ValueId x = builder.add_input({2, 2});
  const ValueId product = builder.add_same_shape_call("aten::linear.out", {x, weight, builder.add_none()});
  LoweredPartition subject(
      analyze_program(builder.build_program({builder.add_same_shape_call("aten::sin.out", {product})})));
  EXPECT_THAT(subject.first_partition.instructions, testing::ElementsAre(1));
  subject.first_partition = {/*instructions=*/{0}, /*inputs=*/{x}, /*outputs=*/{product}};
  EXPECT_THAT(subject.verify(), testing::HasSubstr("ignores the dim order"));
}

TEST(PayloadVerifier, RejectsACallWithOtherInputsOrOverlappingArguments) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({4}), y = builder.add_input({4});
  const ValueId sine = builder.add_same_shape_call("aten::sin.out", {x});
  const auto original = analyze_program(builder.build_program({sine}));
  // Instruction 0 of the result is a delegate call that replaces instruction 0, with input `x` and output `sine`.
  const plan::TransformWitness witness{.origins = {{0}}, .regions = {{0, {{0}, {x}, {sine}}}}};
  Method result = builder.method;
  const auto verify = [&](ValueId input) {
    result.instructions = {{DelegateCall{result.delegates.add({}), {input, sine}}}};
    return plan::find_semantic_difference(original->methods[0], builder.method, result, witness).value_or("equal");
  };
  EXPECT_EQ(verify(x), "equal");
  EXPECT_THAT(verify(y), testing::HasSubstr("receives a different value"));
  std::get<Tensor>(result.values[sine]).placement = result.get_tensor(x)->placement;
  EXPECT_THAT(verify(x), testing::HasSubstr("overwrites one of its own operands"));
}

TEST(Partition, ComposesWithReplanInEitherOrder) {
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    const PartitionSettings settings{find_profile(seed % 3 == 0 ? "coreml" : "xnnpack")};
    auto analysis = analyze_program(generate_random_test_case(seed).program);
    for (const bool should_partition : {false, true, false, true}) {
      ASSERT_EQ(get_error_message([&] {
                  analysis = analyze_program(
                      should_partition ? apply_partitions(*analysis, settings, partition_program(*analysis, settings))
                                       : plan::replan(*analysis, {.effort = 10'000}).program);
                }),
                "no error")
          << "seed " << seed;
      EXPECT_THAT(analysis->methods[0].hazards, testing::IsEmpty());
    }
  }
}

}  // namespace
}  // namespace ptescope::partition
