// Tiling with halos, on random convolutional networks and on exported Cortex-M programs.

#include <bit>
#include <random>

#include "core/check/check.h"
#include "core/check/remaining_errors.h"
#include "core/ops/operator_def.h"
#include "core/plan/recipe.h"
#include "core/plan/verify/verify.h"
#include "tests/support/method_builder.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::plan {
namespace {

enum class NetworkDialect { Aten, CortexM, CortexMNhwc };

/// Builds a random network whose layers alternate between few and many channels. A quarter of them are one-dimensional.
class NetworkGenerator {
 public:
  NetworkGenerator(NetworkDialect dialect, unsigned seed) : dialect_(dialect), random_(seed) {}

  Program build_network() {
    const bool is_1d = draw(0, 3) == 0;
    Image image{kNoValue,
                draw(0, 4) == 0 ? 2 : 1,
                draw(1, 4),
                {is_1d ? 1 : draw(40, 64), is_1d ? draw(600, 900) : draw(12, 20)}};
    // The stock runner passes contiguous tensors, so the input and the outputs are contiguous views.
    const Tensor input_tensor = make_tensor(image);
    const ValueId input_value = builder_.add_input(input_tensor.sizes, input_tensor.dtype);
    image.value = add_view(input_value, input_tensor.dim_order);
    input = {input_tensor.dtype, input_tensor.sizes, make_random_data(get_element_count(input_tensor.sizes))};
    std::vector<ValueId> outputs;
    for (int block_count = draw(1, 3); block_count > 0; --block_count) {
      image = add_block(image);
      if (block_count == 1 || draw(0, 3) == 0) outputs.push_back(add_view(image.value, {0, 1, 2, 3}));
    }
    return builder_.build_program(outputs);
  }

  Array input;  ///< Set by `build_network`.

 private:
  struct Image {
    ValueId value;
    std::int64_t batch_size;
    std::int64_t channel_count;
    Shape size;  ///< The height and the width.
  };
  struct Geometry {
    Shape kernel = {1, 1}, stride = {1, 1}, dilation = {1, 1};
    Shape padding = {0, 0, 0, 0};  ///< Top, left, bottom, right.
  };

  int draw(int min, int max) { return min + random_() % (max - min + 1); }
  bool is_aten() const { return dialect_ == NetworkDialect::Aten; }
  ValueId add_int(std::int64_t value) { return builder_.add_int(value); }
  ValueId add_list(const Shape& values) { return builder_.add_int_list(values); }

  Blob make_random_data(std::size_t count) {
    std::vector<std::int8_t> integers(count);
    for (std::int8_t& integer : integers) integer = draw(-127, 127);
    if (!is_aten()) return Blob::from_vector(std::move(integers));
    std::vector<float> numbers;
    for (const std::int8_t integer : integers) numbers.push_back(integer / 256.0F);
    return Blob::from_vector(std::move(numbers));
  }

  Tensor make_tensor(const Image& image) const {
    const auto& [value, batch_size, channel_count, size] = image;
    Tensor tensor = Tensor::make_contiguous(is_aten() ? DType::Float32 : DType::Int8,
                                            dialect_ == NetworkDialect::CortexMNhwc
                                                ? Shape{batch_size, size[0], size[1], channel_count}
                                                : Shape{batch_size, channel_count, size[0], size[1]});
    if (dialect_ == NetworkDialect::CortexM) tensor.dim_order = {0, 2, 3, 1};
    return tensor;
  }

  ValueId add_view(ValueId base, const DimOrder& dim_order) {
    const ValueId view = builder_.add_view(base, builder_.method.get_tensor(base)->sizes);
    std::get<Tensor>(builder_.method.values[view]).dim_order = dim_order;
    return view;
  }

  /// Calls `name` with `args` and a new tensor like `result`. With `has_indices`, an int64 tensor follows that one.
  Image add_call(std::string name, std::vector<ValueId> args, Image result, bool has_indices = false) {
    const Tensor tensor = make_tensor(result);
    result.value = builder_.add_tensor(tensor.sizes, tensor.dtype);
    std::get<Tensor>(builder_.method.values[result.value]).dim_order = tensor.dim_order;
    args.push_back(result.value);
    if (has_indices) args.push_back(builder_.add_tensor(tensor.sizes, DType::Int64));
    if (dialect_ == NetworkDialect::CortexMNhwc && ops::find_operator(name + "_nhwc.out")) name += "_nhwc";
    builder_.add_call(name + ".out", std::move(args));
    if (!has_indices) std::get<KernelCall>(builder_.method.instructions.back().call).result = result.value;
    return result;
  }

  /// Draws a window for each axis that is long enough, and sets `image.size` to that of the result.
  Geometry draw_geometry(Image& image, bool keeps_size, bool is_pool, bool rounds_up = false) {
    Geometry geometry;
    const bool has_same_padding = !is_aten() && !is_pool && image.size[0] > 1 && draw(0, 3) == 0;
    for (int axis = 0; axis < 2; ++axis) {
      std::int64_t& size = image.size[axis];
      if (size < 10) continue;
      const int kernel = keeps_size ? 2 * draw(0, 2) + 1 : draw(is_pool ? 2 : 1, 4),
                dilation = is_pool ? 1 : draw(1, 2);
      const int stride = keeps_size ? 1 : draw(1, std::min(kernel + 1, 3)), extent = dilation * (kernel - 1) + 1;
      const std::int64_t total_padding = has_same_padding
                                             ? std::max<std::int64_t>((size - 1) / stride * stride + extent - size, 0)
                                             : 2 * (keeps_size ? extent / 2 : draw(0, extent / 2));
      geometry.kernel[axis] = kernel;
      geometry.stride[axis] = stride;
      geometry.dilation[axis] = dilation;
      geometry.padding[axis] = total_padding / 2;
      geometry.padding[axis + 2] = total_padding - total_padding / 2;
      const std::int64_t last_index = (size + total_padding - extent + (rounds_up ? stride - 1 : 0)) / stride;
      size = rounds_up && last_index * stride >= size + total_padding / 2 ? last_index : last_index + 1;
    }
    if (!has_same_padding) geometry.padding.resize(2);
    return geometry;
  }

  /// A `channel_count` of 0 selects a depthwise convolution.
  Image add_convolution(const Image& source, std::int64_t channel_count, bool keeps_size) {
    Image result = source;
    const auto [kernel, stride, dilation, padding] = draw_geometry(result, keeps_size, /*is_pool=*/false);
    const bool is_depthwise = channel_count == 0;
    if (!is_depthwise) result.channel_count = channel_count;
    const std::int64_t output_count = result.channel_count, input_count = is_depthwise ? 1 : source.channel_count;
    const Shape weight_sizes = is_aten()      ? Shape{output_count, input_count, kernel[0], kernel[1]}
                               : is_depthwise ? Shape{1, kernel[0], kernel[1], output_count}
                                              : Shape{output_count, kernel[0], kernel[1], input_count};
    const Blob weight = make_random_data(get_element_count(weight_sizes));
    std::vector args{source.value,
                     builder_.add_constant(weight_sizes, std::vector(std::from_range, weight.as_bytes()), input.dtype),
                     builder_.add_none(),
                     add_list(stride),
                     add_list(padding),
                     add_list(dilation)};
    if (is_aten()) {
      args.insert(args.end(), {builder_.add_value(false), add_list({0, 0}), add_int(is_depthwise ? output_count : 1)});
      return add_call("aten::convolution", args, result);
    }
    const std::int64_t window_element_count = kernel[0] * kernel[1] * input_count;
    const auto add_per_channel = [&](std::int32_t value) {
      return builder_.add_constant({output_count}, std::vector(output_count, value), DType::Int32);
    };
    // The shift keeps the results spread over the range of int8.
    const int shift = -5 - int(std::bit_width(std::uint64_t(window_element_count))) / 2;
    if (is_depthwise) args.push_back(add_int(1));
    args.insert(args.end(),
                {add_int(draw(-9, 9)), add_int(draw(-9, 9)), add_per_channel(1 << 30), add_per_channel(shift),
                 add_int(-128), add_int(127), builder_.add_tensor({4 * window_element_count + 16}, DType::UInt8)});
    return add_call(is_depthwise ? "cortex_m::quantized_depthwise_conv2d" : "cortex_m::quantized_conv2d", args, result);
  }

  Image add_pool(const Image& source, bool keeps_size) {
    Image result = source;
    const bool is_max = draw(0, 1) == 0, rounds_up = (is_aten() || !is_max) && draw(0, 1) == 0;
    const Geometry geometry = draw_geometry(result, keeps_size, /*is_pool=*/true, rounds_up);
    std::vector args{source.value, add_list(geometry.kernel), add_list(geometry.stride), add_list(geometry.padding)};
    if (is_max) args.push_back(add_list({1, 1}));
    args.push_back(builder_.add_value(rounds_up));
    if (is_aten() && is_max) return add_call("aten::max_pool2d_with_indices", args, result, /*has_indices=*/true);
    if (is_aten()) {
      args.insert(args.end(), {builder_.add_value(draw(0, 1) == 0), builder_.add_none()});
      return add_call("aten::avg_pool2d", args, result);
    }
    args.insert(args.end(), {add_int(0), add_int(0), add_int(is_max ? -128 : 0),
                             is_max ? add_int(127) : builder_.add_tensor({4 * source.channel_count}, DType::UInt8)});
    return add_call(is_max ? "cortex_m::quantized_max_pool2d" : "cortex_m::quantized_avg_pool2d", args, result);
  }

  Image add_padding(const Image& source) {
    if (source.size[0] == 1) return source;
    const int top = draw(0, 2), bottom = draw(0, 2), left = draw(0, 2), right = draw(0, 2);
    Image result = source;
    result.size = {source.size[0] + top + bottom, source.size[1] + left + right};
    return is_aten()
               ? add_call("aten::constant_pad_nd", {source.value, add_list({left, right, top, bottom}), add_int(1)},
                          result)
               : add_call("cortex_m::pad",
                          {source.value, add_list({0, top, left, 0}), add_list({0, bottom, right, 0}), add_int(7)},
                          result);
  }

  Image add_sum(const Image& a, const Image& b) {
    if (is_aten()) return add_call("aten::add", {a.value, b.value, add_int(1)}, a);
    const ValueId zero = add_int(0), half = add_int(1 << 30);
    return add_call(
        "cortex_m::quantized_add",
        {a.value, zero, half, zero, b.value, zero, half, zero, zero, half, add_int(-19), add_int(-128), add_int(127)},
        a);
  }

  /// Adds an inverted bottleneck, which is residual if it keeps the size.
  Image add_block(const Image& source) {
    const bool is_residual = draw(0, 1) == 0;
    Image image = add_convolution(source, draw(0, 1) == 0 ? 32 : draw(17, 40), is_residual);
    for (int layer_count = draw(1, 2); layer_count > 0; --layer_count) {
      const int kind = draw(0, 4);
      if (kind == 0) image = add_pool(image, is_residual);
      if (kind == 1 && !is_residual) image = add_padding(image);
      if (kind == 2) image = is_aten() ? add_call("aten::relu", {image.value}, image) : add_sum(image, image);
      // CMSIS-NN's depthwise convolution requires a batch size of 1.
      if (kind >= 3 && (is_aten() || image.batch_size == 1)) image = add_convolution(image, 0, is_residual);
    }
    image = add_convolution(image, is_residual ? source.channel_count : draw(2, 4), is_residual);
    return is_residual ? add_sum(source, image) : image;
  }

  NetworkDialect dialect_;
  std::mt19937 random_;
  MethodBuilder builder_;
};

constexpr unsigned kNetworkSeedCount = 15;

Replan replan_for_minimum_memory(const analysis::Analysis& analysis) {
  return replan(analysis, {.effort = 0, .max_slowdown = 10});
}

bool has_window_tiles(const Replan& result) {
  return std::ranges::any_of(result.methods[0].origins,
                             [](const InstructionOrigin& origin) { return origin.slice.has_value(); });
}

class HaloTiling : public StockRuntime, public testing::WithParamInterface<NetworkDialect> {};

/// The Cortex-M networks are run only if their kernels are preloaded into the stock runner; see tests/ops/README.md.
TEST_P(HaloTiling, RandomNetworksKeepTheirOutputs) {
  const bool can_run = GetParam() == NetworkDialect::Aten || list_kernels().contains("cortex_m::pad.out");
  unsigned tiled_count = 0;
  for (unsigned seed = 0; seed < kNetworkSeedCount; ++seed) {
    SCOPED_TRACE(seed);
    NetworkGenerator generator(GetParam(), seed);
    const auto original = analyze_program(generator.build_network());
    const Replan result = replan_for_minimum_memory(*original);
    ASSERT_THAT(result.methods[0].notes, testing::IsEmpty());
    const auto tiled = analyze_program(result.program);
    ASSERT_EQ(check::find_remaining_error(*tiled), std::nullopt);
    for (const check::Finding& fault : check::find_runtime_faults(*tiled)) ADD_FAILURE() << fault.message;
    // The result is a valid input of another replan.
    const Replan second_result = replan_for_minimum_memory(*tiled);
    tiled_count += has_window_tiles(result);
    if (!can_run) continue;
    const std::vector<StockCall> calls{{"forward", {generator.input}}};
    const auto expected = run_calls(*original->program, calls);
    ASSERT_TRUE(expected);
    for (const Replan* replanned : {&result, &second_result}) {
      const auto actual = run_calls(replanned->program, calls);
      ASSERT_TRUE(actual);
      for (const auto [a, b] : std::views::zip(*actual, *expected))
        ASSERT_TRUE(a.data.as_string_view() == b.data.as_string_view());
    }
  }
  EXPECT_GE(tiled_count, kNetworkSeedCount * 2 / 3);
}

INSTANTIATE_TEST_SUITE_P(Dialects, HaloTiling,
                         testing::Values(NetworkDialect::Aten, NetworkDialect::CortexM, NetworkDialect::CortexMNhwc));

/// Replaces the tensor argument `parameter` of `call` with a copy that `edit` has changed.
void edit_tensor_argument(Method& method, KernelCall& call, std::string_view parameter,
                          const std::function<void(Tensor&)>& edit) {
  ValueId& argument = call.args[*method.operators[call.op].spec->find_parameter_index(parameter)];
  Tensor tensor = *method.get_tensor(argument);
  edit(tensor);
  argument = method.values.add(std::move(tensor));
}

TEST(HaloVerification, RejectsEachWrongOffsetHaloPaddingAndScratch) {
  const auto original = load_and_analyze("cortex-m-residual/model.pte");
  const Replan result = replan_for_minimum_memory(*original);
  const auto is_verified = [&](const Method& method, const TransformWitness& witness) {
    return !find_semantic_difference(original->methods[0], *original->methods[0].method, method, witness);
  };
  ASSERT_TRUE(is_verified(result.program.methods[0], {result.methods[0].origins}));
  int tile_count = 0;
  for (std::size_t index = 0; index < result.methods[0].origins.size(); ++index) {
    const Method& correct = result.program.methods[0];
    if (!result.methods[0].origins[index].slice ||
        get_instruction_name(correct, correct.instructions[index]) != "quantized_depthwise_conv2d")
      continue;
    ++tile_count;
    for (int mutation = 0; mutation < 6; ++mutation) {
      Method method = correct;
      TransformWitness witness{result.methods[0].origins};
      auto& call = std::get<KernelCall>(method.instructions[index].call);
      AxisSlice& slice = *witness.origins[index].slice;
      const auto shift_by_row = [](Tensor& tensor) { tensor.placement->offset += tensor.sizes[1] * tensor.sizes[3]; };
      if (mutation == 0) edit_tensor_argument(method, call, "input", shift_by_row);
      if (mutation == 1) edit_tensor_argument(method, call, "out", shift_by_row);
      if (mutation == 2) edit_tensor_argument(method, call, "input", [](Tensor& tensor) { --tensor.sizes[2]; });
      if (mutation == 3) edit_tensor_argument(method, call, "scratch", [](Tensor& tensor) { --tensor.sizes[0]; });
      if (mutation == 4) slice = {slice.axis, slice.begin + 1, slice.end + 1};
      if (mutation == 5) {
        // The first item of the argument `padding` is the top.
        std::vector<ValueId> padding = method.get_list_items(call.args[4]);
        padding[0] = method.values.add(1 - *method.get_if<std::int64_t>(padding[0]));
        call.args[4] = method.values.add(IntList{padding});
      }
      EXPECT_FALSE(is_verified(method, witness)) << "instruction " << index << ", mutation " << mutation;
    }
  }
  EXPECT_GE(tile_count, 6);
}

TEST(HaloSearch, StaysWithinTheSlowdownLimit) {
  const auto original = load_and_analyze("cortex-m-branches/model.pte");
  std::uint64_t previous_bytes = get_working_bytes(original->methods[0]) + 1;
  for (const double limit : {0.0, 0.1, 1.0}) {
    const MethodReplan report = apply_recipe(*original, {{.effort = 0, .max_slowdown = limit}}).replan.methods[0];
    EXPECT_LE(report.estimated_slowdown, limit);
    EXPECT_LE(report.added_arithmetic, report.estimated_slowdown);
    EXPECT_EQ(report.added_arithmetic > 0, limit > 0);
    EXPECT_LT(report.working_after, std::exchange(previous_bytes, report.working_after));
  }
}

TEST(HaloSearch, AddsNoForbiddenKernel) {
  const auto original = load_and_analyze("cortex-m-branches/model.pte");
  EXPECT_THAT(replan(*original, {.effort = 0}).added_kernels, testing::ElementsAre(kSliceKernel));
  const ReplanSettings settings{.forbidden_kernels = {std::string(kSliceKernel), std::string(kConcatKernel)},
                                .effort = 0};
  EXPECT_THAT(replan(*original, settings).added_kernels, testing::IsEmpty());
  // Aligned rows need no copy.
  const Replan aligned = replan(*load_and_analyze("cortex-m-residual/model.pte"), settings);
  EXPECT_THAT(aligned.added_kernels, testing::IsEmpty());
  EXPECT_TRUE(has_window_tiles(aligned));
}

}  // namespace
}  // namespace ptescope::plan
