#include "core/plan/quantized_io.h"

#include "core/check/remaining_errors.h"
#include "core/plan/recipe.h"
#include "core/support/files.h"
#include "tests/support/method_builder.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::plan {
namespace {

/// Quantizes `value` if it is float32, and otherwise dequantizes it, with a zero point of 3.
ValueId add_conversion(MethodBuilder& builder, ValueId value, double scale) {
  const Tensor tensor = *builder.method.get_tensor(value);
  const bool is_quantize = tensor.dtype == DType::Float32;
  std::vector args{value,
                   builder.add_value(scale),
                   builder.add_int(3),
                   builder.add_int(-128),
                   builder.add_int(127),
                   builder.add_int(to_index(DType::Int8))};
  if (!is_quantize) args.push_back(builder.add_none());
  args.push_back(builder.add_tensor(tensor.sizes, is_quantize ? DType::Int8 : DType::Float32));
  return builder.add_call(
      is_quantize ? "quantized_decomposed::quantize_per_tensor.out" : "quantized_decomposed::dequantize_per_tensor.out",
      args);
}

ValueId add_transposed(MethodBuilder& builder, ValueId matrix) {
  const Tensor tensor = *builder.method.get_tensor(matrix);
  return builder.add_call(
      "aten::permute_copy.out",
      {matrix, builder.add_int_list({1, 0}), builder.add_tensor({tensor.sizes[1], tensor.sizes[0]}, tensor.dtype)});
}

/// Returns the maximum of a 2 × 2 input and its transpose, which are quantized separately.
Program make_quantized_maximum(double second_scale) {
  MethodBuilder builder;
  const ValueId input = builder.add_view(builder.add_input({4}), {2, 2});
  const ValueId first = add_conversion(builder, input, 0.5);
  const ValueId second = add_conversion(builder, add_transposed(builder, input), second_scale);
  const ValueId maximum = builder.add_same_shape_call("aten::maximum.out", {first, second});
  return builder.build_program(
      {builder.add_view(add_transposed(builder, add_conversion(builder, maximum, 0.25)), {4})});
}

using QuantizedIoOnStock = StockRuntime;

TEST_F(QuantizedIoOnStock, MovesQuantizedElementsThroughCopies) {
  const auto original = analyze_program(make_quantized_maximum(/*second_scale=*/0.5));
  for (const bool offsets_only : {false, true}) {
    const RecipeResult result =
        apply_recipe(*original, {.settings = {.offsets_only = offsets_only}, .has_quantized_io = true});
    ASSERT_EQ(result.quantized_tensors.size(), 2);
    EXPECT_EQ(result.quantized_tensors[0].scale, 0.5);
    EXPECT_EQ(result.quantized_tensors[1].scale, 0.25);
    EXPECT_EQ(result.quantized_tensors[1].zero_point, 3);
    EXPECT_EQ(result.replan.program.methods[0].operators.size(), 2);
    EXPECT_EQ(result.replan.methods[0].origins.back().instruction_index, 5);
    const Array input{DType::Int8, {4}, Blob::from_vector(std::vector<std::int8_t>{1, 9, 5, 2})};
    const auto outputs = run_calls(result.replan.program, {{"forward", {input}}});
    ASSERT_TRUE(outputs);
    EXPECT_EQ(outputs->at(0).data.as_string_view(), "\x01\x09\x09\x02");
  }
}

TEST(QuantizeIo, KeepsAnInputWithTwoScales) {
  const QuantizedIo result = quantize_io(*analyze_program(make_quantized_maximum(/*second_scale=*/2)));
  EXPECT_EQ(result.tensors.size(), 1);
  EXPECT_THAT(result.notes, testing::ElementsAre("Input 0 of forward stays float32, since it is quantized with several "
                                                 "scales or zero points."));
}

TEST(QuantizeIo, MergesRepeatedConversionsAndKeepsTensorsUnplanned) {
  for (const bool is_planned : {true, false}) {
    MethodBuilder builder;
    const ValueId input = builder.add_input({8});
    const ValueId first = add_conversion(builder, input, 0.5), second = add_conversion(builder, input, 0.5);
    const ValueId output =
        add_conversion(builder, builder.add_same_shape_call("aten::maximum.out", {first, second}), 1);
    for (const ValueId value : {input, output}) {
      if (!is_planned) std::get<Tensor>(builder.method.values[value]).placement.reset();
    }
    const QuantizedIo result = quantize_io(*analyze_program(builder.build_program({output})));
    const Method& method = result.analysis->program->methods[0];
    EXPECT_EQ(method.instructions.size(), 1);
    for (const ValueId value : {method.inputs[0], method.outputs[0]}) {
      EXPECT_EQ(method.get_tensor(value)->dtype, DType::Int8);
      EXPECT_EQ(method.get_tensor(value)->placement.has_value(), is_planned);
    }
  }
}

TEST(QuantizeIo, KeepsArgumentsInsideTheScratchOfAnNpu) {
  const auto original = load_and_analyze("ethos-u-planned-scratch/model.pte");
  const RecipeResult result = apply_recipe(*original, {.has_quantized_io = true});
  EXPECT_EQ(result.quantized_tensors.size(), 2);
  EXPECT_EQ(check::find_remaining_error(*result.analysis), std::nullopt);
  EXPECT_LE(result.replan.methods[0].working_after, result.replan.methods[0].working_before);
}

TEST(QuantizeIo, RejectsAProgramWithoutConversions) {
  EXPECT_THAT(get_error_message([] { quantize_io(*load_and_analyze("portable-classifier/model.pte")); }),
              testing::HasSubstr("Input 0 of forward stays float32"));
}

TEST(QuantizeIo, IsStoredInRecipes) {
  const TemporaryDirectory directory;
  write_file(directory / "recipe.json", serialize_recipe({.has_quantized_io = true}));
  EXPECT_TRUE(read_recipe(directory / "recipe.json").has_quantized_io);
}

}  // namespace
}  // namespace ptescope::plan
