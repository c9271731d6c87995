// Compares ptescope's generated GPU kernels against reference loops, at sizes that exercise each tiling strategy.

#include <cmath>

#include "tests/runtime/runtime_helpers.h"

namespace ptescope::runtime {
namespace {

struct KernelTest : testing::TestWithParam<DeviceEmulation> {
  /// Runs a method with `arrays` as its inputs, and returns its outputs. `add_instructions` receives the ids of the
  /// inputs, builds the method's body, and returns the id of its only output.
  std::vector<HostValue> run_method(
      const std::vector<Array>& arrays,
      const std::function<ValueId(MethodBuilder&, const std::vector<ValueId>&)>& add_instructions) {
    MethodBuilder builder;
    for (const Array& array : arrays) builder.add_input(array.sizes, array.dtype);
    const ValueId result = add_instructions(builder, builder.method.inputs);
    Runtime runtime_instance(analyze_program(builder.build_program({result})), make_validation_options(GetParam()));
    return run_first_method(runtime_instance, {arrays.begin(), arrays.end()});
  }

  std::mt19937 generator{1};
};

TEST_P(KernelTest, MultipliesMatricesOfUnalignedSizes) {
  for (const auto& dimensions : std::vector<Shape>{{1, 576, 203}, {18, 128, 131}, {37, 7, 5}, {2, 70'000, 1}}) {
    const std::int64_t row_count = dimensions[0], inner_size = dimensions[1], column_count = dimensions[2];
    const Array x = make_random_float_array({row_count, inner_size}, generator);
    const Array weight = make_random_float_array({column_count, inner_size}, generator);
    std::vector<float> expected;
    for (std::int64_t index = 0; index < row_count * column_count; ++index) {
      double sum = 0;
      for (std::int64_t k = 0; k < inner_size; ++k)
        sum += x.get_element(index / column_count * inner_size + k) *
               weight.get_element(index % column_count * inner_size + k);
      expected.push_back(static_cast<float>(sum));
    }
    const auto actual = run_method({x, weight}, [&](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
      const ValueId transposed = builder.add_call(
          "aten::permute_copy.out",
          {input_ids[1], builder.add_int_list({1, 0}), builder.add_tensor({inner_size, column_count})});
      return builder.add_call("aten::mm.out",
                              {input_ids[0], transposed, builder.add_tensor({row_count, column_count})});
    });
    expect_near(actual, {make_float_array({row_count, column_count}, expected)});
  }
}

TEST_P(KernelTest, ConvolvesWithStridesPaddingAndGroups) {
  for (int iteration = 0; iteration < 3; ++iteration) {
    const auto draw_int = [&](int min_value, int max_value) -> std::int64_t {
      return min_value + generator() % (max_value - min_value + 1);
    };
    const std::int64_t group_count = draw_int(1, 2), input_channels_per_group = draw_int(3, 12),
                       output_channel_count = group_count * draw_int(3, 20);
    const std::int64_t input_size = draw_int(6, 21), window_size = draw_int(1, 3), stride = draw_int(1, 2),
                       padding = draw_int(0, 1);
    const std::int64_t output_size = (input_size + 2 * padding - window_size) / stride + 1;
    const Array x =
        make_random_float_array({1, group_count * input_channels_per_group, input_size, input_size}, generator);
    const Array weight =
        make_random_float_array({output_channel_count, input_channels_per_group, window_size, window_size}, generator);
    std::vector<float> expected(output_channel_count * output_size * output_size);
    for (std::int64_t index = 0; index < std::ssize(expected); ++index) {
      const std::int64_t output_channel = index / (output_size * output_size);
      // `tap` is the index of a weight within the filter of `output_channel`: [input channel, row, column].
      for (std::int64_t tap = 0; tap < input_channels_per_group * window_size * window_size; ++tap) {
        const std::int64_t input_channel =
            output_channel / (output_channel_count / group_count) * input_channels_per_group +
            tap / (window_size * window_size);
        const std::int64_t row = index / output_size % output_size * stride + tap / window_size % window_size - padding;
        const std::int64_t column = index % output_size * stride + tap % window_size - padding;
        if (std::min(row, column) < 0 || std::max(row, column) >= input_size) continue;
        expected[index] +=
            x.get_element((input_channel * input_size + row) * input_size + column) *
            weight.get_element(output_channel * input_channels_per_group * window_size * window_size + tap);
      }
    }
    const auto actual = run_method({x, weight}, [&](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
      const auto make_int_pair = [&](std::int64_t value) { return builder.add_int_list({value, value}); };
      return builder.add_call(
          "aten::convolution.out",
          {input_ids[0], input_ids[1], builder.add_none(), make_int_pair(stride), make_int_pair(padding),
           /*dilation=*/make_int_pair(1), /*transposed=*/builder.add_value(false), /*output_padding=*/make_int_pair(0),
           builder.add_int(group_count), builder.add_tensor({1, output_channel_count, output_size, output_size})});
    });
    expect_near(actual, {make_float_array({1, output_channel_count, output_size, output_size}, expected)});
  }
}

TEST_P(KernelTest, PoolsOverlappingAdaptiveWindows) {
  const auto actual = run_method(
      {make_float_array({1, 5}, {1, 2, 6, 4, 8})}, [](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
        return builder.add_call("aten::adaptive_avg_pool1d.out",
                                {input_ids[0], builder.add_int_list({3}), builder.add_tensor({1, 3})});
      });
  expect_near(actual, {make_float_array({1, 3}, {1.5, 4, 6})});
}

TEST_P(KernelTest, ComparesWithinTolerances) {
  for (const auto& [value, expected] : {std::pair{101.5F, 1}, {102.5F, 0}, {NAN, 0}}) {
    const auto actual =
        run_method({make_float_array({2}, {1, value}), make_float_array({2}, {1, 100})},
                   [](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
                     return builder.add_call(
                         "aten::allclose.out",
                         {input_ids[0], input_ids[1], /*rtol=*/builder.add_value(0.01), /*atol=*/builder.add_value(1.0),
                          /*equal_nan=*/builder.add_value(false), /*dummy_param=*/builder.add_value(false),
                          builder.add_tensor({1}, DType::Bool)});
                   });
    EXPECT_THAT(to_doubles(actual[0]), testing::ElementsAre(expected)) << value;
  }
}

TEST_P(KernelTest, AppliesAdamwStepInPlace) {
  // The inputs are the parameter, its moments m and v, and the gradient. m becomes 2 and v becomes 9, so the parameter
  // becomes 10 * (1 - 0.5 * 0.2) - 0.5 * (2 / 0.5) / (sqrt(9 / 0.25) + 2).
  const std::vector inputs{make_float_array({1}, {10}), make_float_array({1}, {1}), make_float_array({1}, {9}),
                           make_float_array({1}, {3})};
  const auto actual = run_method(inputs, [](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
    std::vector<ValueId> arguments = input_ids;
    // The learning rate, beta1, beta2, eps, the weight decay, and the two bias corrections.
    for (const double hyperparameter : {0.5, 0.5, 0.75, 2.0, 0.2, 0.5, 0.25})
      arguments.push_back(builder.add_value(hyperparameter));
    // The three results.
    for (int index = 0; index < 3; ++index) arguments.push_back(builder.add_tensor({1}));
    builder.add_call("et_vk::adamw_step.default", arguments);
    return input_ids[0];
  });
  expect_near(actual, {make_float_array({1}, {8.75})});
}

// Mesa 22 silently ends a shader loop after 65,535 iterations, so a reduction over more elements must not be one loop.
TEST_P(KernelTest, ComputesSoftmaxOverLargeVocabulary) {
  const Array x = make_random_float_array({1, 128'256}, generator);
  double total = 0;
  for (const double value : to_doubles(x)) total += std::exp(value);
  std::vector<float> expected;
  for (const double value : to_doubles(x)) expected.push_back(static_cast<float>(std::exp(value) / total));
  const auto actual = run_method({x}, [](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
    return builder.add_same_shape_call(
        "aten::_softmax.out", {input_ids[0], /*dim=*/builder.add_int(1), /*half_to_float=*/builder.add_value(false)});
  });
  expect_near(actual, {make_float_array(x.sizes, expected)}, {.relative = 1e-4, .absolute = 0});
}

TEST_P(KernelTest, AddsFloat16WithoutNativeFloat16Arithmetic) {
  // The inputs are 1, 2048 and the maximum float16. Adding 1 is exact, rounds to even, and rounds down, respectively.
  const Array x{DType::Float16, {3}, Blob::from_vector(std::vector<std::uint16_t>{0x3c00, 0x6800, 0x7bff})};
  const auto actual = run_method({x}, [](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
    return builder.add_same_shape_call("aten::add.Scalar_out", {input_ids[0], builder.add_int(1), builder.add_int(1)});
  });
  EXPECT_THAT(to_doubles(actual[0]), testing::ElementsAre(2, 2048, 65504));
}

TEST_P(KernelTest, Computes64BitValuesExactlyOrReportsMissingFeature) {
  const auto add_to_itself = [&](const Array& x) {
    return to_doubles(run_method({x}, [](MethodBuilder& builder, const std::vector<ValueId>& input_ids) {
      return builder.add_same_shape_call("aten::add.out", {input_ids[0], input_ids[0], builder.add_int(1)});
    })[0]);
  };
  const Array int64_input = make_int64_array({1}, {(std::int64_t{1} << 40) + 1});
  const Array float64_input{DType::Float64, {1}, Blob::from_vector(std::vector{1 + 0x1p-40})};
  if (GetParam() == DeviceEmulation::MinimalGpu) {
    EXPECT_THAT(get_error_message([&] { add_to_itself(int64_input); }),
                testing::ContainsRegex("instruction 0 .*shaderInt64"));
    EXPECT_THAT(get_error_message([&] { add_to_itself(float64_input); }),
                testing::ContainsRegex("instruction 0 .*shaderFloat64"));
  } else {
    EXPECT_EQ(add_to_itself(int64_input)[0], 0x1p41 + 2);
    EXPECT_EQ(add_to_itself(float64_input)[0], 2 + 0x1p-39);
  }
}

INSTANTIATE_TEST_SUITE_P(Runtime, KernelTest,
                         testing::Values(DeviceEmulation::None, DeviceEmulation::Gpu, DeviceEmulation::MinimalGpu));

}  // namespace
}  // namespace ptescope::runtime
