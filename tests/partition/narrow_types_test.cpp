// Partitions quantized, float16 and partly delegated programs for XNNPACK.

#include <map>
#include <random>
#include <set>

#include "core/backends/xnnpack/narrowing.h"
#include "core/backends/xnnpack/verify/verify.h"
#include "core/check/remaining_errors.h"
#include "core/partition/quantization.h"
#include "tests/support/method_builder.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::partition {
namespace {

using testing::ElementsAre;
using testing::Pair;

std::shared_ptr<const analysis::Analysis> load_partition_fixture(const std::string& name) {
  return load_and_analyze("partition/" + name + "/model.pte");
}

Program partition_for_xnnpack(const analysis::Analysis& analysis,
                              const std::vector<std::string>& denied_operators = {}) {
  PartitionSettings settings{.profile = find_profile("xnnpack"), .has_nonempty_inputs = true};
  for (const std::string& name : denied_operators) settings.profile.deny_operator(name);
  Program result = apply_partitions(analysis, settings, partition_program(analysis, settings));
  check::require_no_errors(result);
  return result;
}

/// Counts the nodes of `program` that have a weight, by "input type x weight type".
std::map<std::string, int> count_weighted_nodes(const Program& program) {
  std::map<std::string, int> counts;
  for (const Delegate& delegate : program.methods[0].delegates) {
    for (const Instruction& instruction : delegate.graph->instructions) {
      const auto find_tensor = [&](std::string_view parameter) {
        return delegate.graph->get_tensor(delegate.graph->find_argument(*instruction.get_kernel_call(), parameter));
      };
      if (find_tensor("weight"))
        ++counts[describe_stored_type(*find_tensor("input")) + " x " + describe_stored_type(*find_tensor("weight"))];
    }
  }
  return counts;
}

TEST(NarrowPartition, WritesOneCallWithNarrowNodes) {
  // A layer norm adds two float32 nodes with weights, which compute its means.
  const std::map<std::string, std::map<std::string, int>> expected_counts{
      {"int8-per-tensor", {{"int8 x int8", 7}}},
      {"int8-per-channel", {{"int8 x int8", 7}}},
      {"int8-partly-delegated", {{"int8 x int8", 7}}},
      {"int8-linear", {{"int8 x int8", 3}, {"float32 x float32", 2}}},
      {"int8-dynamic", {{"int8 x int8", 3}, {"float32 x float32", 2}}},
      {"8da4w", {{"int8 x int4", 3}, {"float32 x float32", 2}}},
      {"float16-image", {{"float16 x float32", 6}, {"float16 x float16", 1}}},
      {"float16-sequence", {{"float16 x float16", 3}, {"float32 x float32", 2}}},
  };
  for (const auto& [name, counts] : expected_counts) {
    const Program result = partition_for_xnnpack(*load_partition_fixture(name));
    EXPECT_EQ(result.methods[0].instructions.size(), 1) << name;
    EXPECT_EQ(result.methods[0].delegates.size(), 1) << name;
    EXPECT_EQ(count_weighted_nodes(result), counts) << name;
  }
}

TEST(NarrowPartition, KeepsEveryScaleAndZeroPoint) {
  const auto analysis = load_partition_fixture("int8-per-tensor");
  const PartitionContext context(analysis->methods[0]);
  std::set<std::pair<float, int>> expected, actual;
  for (const Instruction& instruction : context.method.instructions) {
    if (const auto quantization = find_literal_quantization(context, *instruction.get_kernel_call()))
      expected.emplace(quantization->scale, quantization->zero_point);
  }
  const Program result = partition_for_xnnpack(*analysis);
  for (const Value& value : result.methods[0].delegates.front().graph->values) {
    if (const auto* tensor = std::get_if<Tensor>(&value); tensor && tensor->dtype == DType::Int8)
      actual.emplace(tensor->quantization->scale, tensor->quantization->zero_point);
  }
  EXPECT_GT(expected.size(), 10);
  EXPECT_EQ(actual, expected);
}

TEST(NarrowPartition, MergingKeepsTheWeightsAndCancelsTheTransposes) {
  const auto analysis = load_partition_fixture("int8-partly-delegated");
  const Program result = partition_for_xnnpack(*analysis);
  EXPECT_EQ(result.named_data.size(), analysis->program->named_data.size());
  const Method& graph = *result.methods[0].delegates.front().graph;
  const auto is_transpose = [&](const Instruction& node) { return get_instruction_name(graph, node) == "transpose"; };
  // The input, the image output and the pooled features change their layout.
  EXPECT_EQ(std::ranges::count_if(graph.instructions, is_transpose), 3);

  const auto partitioned = analyze_program(result);
  const MethodPartitioning again = partition_program(*partitioned, {find_profile("xnnpack")})[0];
  EXPECT_THAT(again.partitions, testing::IsEmpty());
  EXPECT_EQ(again.describe_existing_calls(), "0 merged into partitions, 1 unchanged");
}

TEST(NarrowPartition, ADynamicQuantizationIsDelegatedEntirelyOrNotAtAll) {
  const auto analysis = load_partition_fixture("int8-dynamic");
  PartitionSettings settings{find_profile("xnnpack")};
  settings.profile.deny_operator("aten::mm");
  std::map<std::string, std::size_t> undelegated_counts;
  for (const UndelegatedGroup& group : partition_program(*analysis, settings)[0].undelegated_groups) {
    if (group.reason.contains("fused")) undelegated_counts[group.name] = group.instructions.size();
  }
  EXPECT_THAT(undelegated_counts, ElementsAre(Pair("aten::addmm", 1), Pair("quantized_decomposed::choose_qparams", 1),
                                              Pair("quantized_decomposed::dequantize_per_tensor", 1),
                                              Pair("quantized_decomposed::quantize_per_tensor", 1)));
}

/// Adds a conversion of `input` to int8, or to float32 if `input` is int8.
ValueId add_int8_conversion(MethodBuilder& builder, ValueId input, double scale, std::int64_t quant_min = -128) {
  const Tensor source = *builder.method.get_tensor(input);
  const bool quantizes = source.dtype != DType::Int8;
  std::vector args{input,
                   builder.add_value(scale),
                   builder.add_int(3),
                   builder.add_int(quant_min),
                   builder.add_int(127),
                   builder.add_int(to_index(DType::Int8))};
  if (!quantizes) args.push_back(builder.add_none());
  args.push_back(builder.add_tensor(source.sizes, quantizes ? DType::Int8 : DType::Float32));
  return builder.add_call(
      quantizes ? "quantized_decomposed::quantize_per_tensor.out" : "quantized_decomposed::dequantize_per_tensor.out",
      args);
}

TEST(NarrowPartition, AConversionThatXnnpackWouldChangeStaysOnTheCpu) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({2, 8});
  const ValueId narrow_range = add_int8_conversion(builder, x, 0.5, /*quant_min=*/-127);
  const ValueId reinterpreted = add_int8_conversion(builder, add_int8_conversion(builder, x, 0.5), 0.25);
  const auto analysis = analyze_program(builder.build_program({narrow_range, reinterpreted}));
  const MethodPartitioning partitioning = partition_program(*analysis, {find_profile("xnnpack")})[0];
  EXPECT_THAT(partitioning.partition_indices, ElementsAre(MethodPartitioning::kOnCpu, 0, MethodPartitioning::kOnCpu));
}

TEST(NarrowPartition, AnOperatorBetweenExplicitCastsStaysInFloat32) {
  MethodBuilder builder;
  const auto add_cast = [&](ValueId input, DType dtype) {
    return builder.add_call("aten::_to_copy.out",
                            {input, builder.add_value(false), builder.add_none(), builder.add_tensor({2, 8}, dtype)});
  };
  const ValueId exponential = builder.add_same_shape_call(
      "aten::exp.out", {add_cast(builder.add_input({2, 8}, DType::Float16), DType::Float32)});
  const ValueId sine = builder.add_same_shape_call("aten::sin.out", {add_cast(exponential, DType::Float16)});
  const Program result = partition_for_xnnpack(*analyze_program(builder.build_program({sine})));
  const Method& graph = *result.methods[0].delegates.front().graph;
  std::vector<std::string> nodes;
  for (const Instruction& node : graph.instructions)
    nodes.push_back(get_instruction_name(graph, node) + " " +
                    describe_stored_type(*graph.get_tensor(node.get_kernel_call()->args.back())));
  EXPECT_THAT(nodes, ElementsAre("convert float32", "exp float32", "convert float16", "sin float16"));
}

TEST(NarrowPartition, TheVerifierRejectsAChangeToAnyScaleOrConstant) {
  using namespace backends::xnnpack;
  const auto analysis = load_partition_fixture("int8-per-channel");
  const PartitionContext context(analysis->methods[0], /*has_nonempty_inputs=*/false, /*folds_dequantization=*/true);
  const Partition partition = partition_program(*analysis, {find_profile("xnnpack")})[0].partitions.at(0);
  XnnpackGraph lowered = lower_partition(context, partition);
  Method narrowed = narrow_graph(lowered);
  const auto is_accepted = [&] {
    return !verify::find_difference(context, partition, lowered.graph, lowered.is_channels_last) &&
           verify::have_equal_real_terms(lowered.graph, narrowed);
  };
  ASSERT_TRUE(is_accepted());
  int mutation_count = 0;
  for (Method* graph : {&lowered.graph, &narrowed}) {
    std::set<ValueId> operands;
    for (const Instruction& node : graph->instructions) operands.insert_range(node.get_kernel_call()->args);
    for (const ValueId id : operands) {
      auto* tensor = std::get_if<Tensor>(&graph->values[id]);
      if (!tensor || !tensor->quantization) continue;
      const Tensor original = *tensor;
      if (tensor->has_data()) {
        std::vector<char> bytes(std::from_range, tensor->data.as_string_view());
        bytes[0] ^= 1;
        tensor->data = Blob::from_vector(std::move(bytes));
      } else {
        tensor->quantization = std::make_shared<const Quantization>(
            Quantization{.scale = original.quantization->scale * 2, .zero_point = original.quantization->zero_point});
      }
      EXPECT_FALSE(is_accepted()) << "tensor " << to_index(id);
      *tensor = original;
      ++mutation_count;
    }
  }
  EXPECT_GT(mutation_count, 40);
}

class NarrowPartitionOnStockRuntime : public StockRuntime {
 protected:
  /// Expects the outputs of both programs for a random input to differ by at most `tolerance` times the largest one.
  static void expect_similar_outputs(const Program& original, const Program& partitioned, double tolerance) {
    const Tensor& input = *original.methods[0].get_tensor(original.methods[0].inputs[0]);
    std::mt19937 generator(1);
    std::vector<float> floats(get_element_count(input.sizes));
    for (float& element : floats) element = std::normal_distribution<float>()(generator);
    // These float16 values have a random sign, and a magnitude from 0.5 to 2.
    std::vector<std::uint16_t> halves(floats.size());
    for (std::uint16_t& element : halves) element = 0x3800 | (generator() & 0x87FF);
    const std::vector<StockCall> calls{
        {"forward",
         {Array{input.dtype, input.sizes,
                input.dtype == DType::Float16 ? Blob::from_vector(halves) : Blob::from_vector(floats)}}}};
    const auto expected = run_calls(original, calls), actual = run_calls(partitioned, calls);
    ASSERT_TRUE(expected && actual);
    for (const auto [expected_output, actual_output] : std::views::zip(*expected, *actual)) {
      ASSERT_EQ(actual_output.sizes, expected_output.sizes);
      double max_error = 0, max_magnitude = 0;
      for (std::uint64_t index = 0; index < get_element_count(expected_output.sizes); ++index) {
        max_error =
            std::max(max_error, std::abs(actual_output.get_element(index) - expected_output.get_element(index)));
        max_magnitude = std::max(max_magnitude, std::abs(expected_output.get_element(index)));
      }
      EXPECT_LE(max_error, tolerance * max_magnitude);
    }
  }
};

TEST_F(NarrowPartitionOnStockRuntime, OutputsAgreeIfAnOperatorIsDelegatedLater) {
  // Without the quantize calls, or after a linear layer was left on the CPU, int8 weights have float32 inputs.
  std::vector<std::pair<std::string, std::string>> cases{{"int8-per-channel", "aten::addmm"},
                                                         {"int8-linear", "quantized_decomposed::quantize_per_tensor"}};
  std::mt19937 generator(1);
  for (const char* name : {"int8-per-tensor", "int8-per-channel", "int8-partly-delegated", "int8-linear",
                           "int8-dynamic", "8da4w", "float16-image", "float16-sequence"}) {
    const std::vector<Operator> operators = load_partition_fixture(name)->program->methods[0].operators;
    cases.emplace_back(name, operators[generator() % operators.size()].name);
  }
  for (const auto& [name, denied_operator] : cases) {
    SCOPED_TRACE(testing::Message() << name << " without " << denied_operator);
    const auto analysis = load_partition_fixture(name);
    // An int8 result may differ by a few quantization steps.
    const double tolerance = name.starts_with("float16") ? 0.005 : 0.02;
    const Program partly_partitioned = partition_for_xnnpack(*analysis, {denied_operator});
    expect_similar_outputs(*analysis->program, partly_partitioned, tolerance);
    expect_similar_outputs(*analysis->program, partition_for_xnnpack(*analyze_program(partly_partitioned)), tolerance);
  }
}

TEST_F(NarrowPartitionOnStockRuntime, APerTokenQuantizationAgrees) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({3, 4}), int8 = builder.add_int(to_index(DType::Int8));
  const ValueId min = builder.add_int(-128), max = builder.add_int(127);
  const ValueId scales = builder.add_tensor({3, 1}, DType::Float64),
                zero_points = builder.add_tensor({3, 1}, DType::Int64);
  builder.add_call("quantized_decomposed::choose_qparams_per_token_asymmetric.out", {x, int8, scales, zero_points});
  const ValueId quantized =
      builder.add_call("quantized_decomposed::quantize_per_token.out",
                       {x, scales, zero_points, min, max, int8, builder.add_tensor({3, 4}, DType::Int8)});
  const ValueId rows = builder.add_call("quantized_decomposed::dequantize_per_token.out",
                                        {quantized, scales, zero_points, min, max, int8,
                                         builder.add_int(to_index(DType::Float32)), builder.add_tensor({3, 4})});
  const ValueId weight = builder.add_constant<std::int8_t>({4, 2}, {1, -8, 7, 3, -2, 0, 5, -4}, DType::Int8);
  const ValueId real_weight = builder.add_call("quantized_decomposed::dequantize_per_tensor.out",
                                               {weight, builder.add_value(0.25), builder.add_int(0), min, max, int8,
                                                builder.add_none(), builder.add_tensor({4, 2})});
  const auto analysis = analyze_program(
      builder.build_program({builder.add_call("aten::mm.out", {rows, real_weight, builder.add_tensor({3, 2})})}));
  const Program result = partition_for_xnnpack(*analysis);
  EXPECT_THAT(count_weighted_nodes(result), ElementsAre(Pair("int8 x int4", 1)));
  expect_similar_outputs(*analysis->program, result, 0.01);
}

TEST_F(NarrowPartitionOnStockRuntime, UpsamplingAndMeansAgree) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({2, 3, 4, 5});
  const auto add_mean = [&](const Shape& axes, bool keeps_dims, Shape sizes) {
    return builder.add_call("aten::mean.out", {x, builder.add_int_list(axes), builder.add_value(keeps_dims),
                                               builder.add_none(), builder.add_tensor(std::move(sizes))});
  };
  const auto add_upsampling = [&](std::int64_t height, std::int64_t width) {
    return builder.add_call(
        "aten::upsample_nearest2d.vec_out",
        {x, builder.add_int_list({height, width}), builder.add_none(), builder.add_tensor({2, 3, height, width})});
  };
  const auto analysis = analyze_program(builder.build_program(
      {add_mean({1}, true, {2, 1, 4, 5}), add_mean({0, -1}, false, {3, 4}), add_mean({0, 1, 2, 3}, true, {1, 1, 1, 1}),
       add_upsampling(8, 10), add_upsampling(12, 25), add_upsampling(4, 20), add_upsampling(4, 5)}));
  const Program result = partition_for_xnnpack(*analysis);
  EXPECT_THAT(partition_program(*analysis, {find_profile("xnnpack")})[0].partition_indices, testing::Each(0));
  expect_similar_outputs(*analysis->program, result, 1e-5);
}

}  // namespace
}  // namespace ptescope::partition
