// The convolutions and pools. Their operands are [N, H, W, C] in memory, whichever order their sizes are listed in.

#include <algorithm>

#include "core/backends/cortex_m/operands.h"
#include "core/backends/cortex_m/runtime_lowerings.h"
#include "core/runtime/lowering/convolution.h"

namespace ptescope::backends::cortex_m::lowerings {
namespace {

using namespace runtime;

/// Returns the sizes of the image `name` as [N, H, W, C]. Throws if the Cortex-M kernel rejects its dim order.
Shape get_image_sizes(const Call& call, Call::Name name) {
  const Shape sizes = call.get_sizes(name);
  const bool has_nhwc_sizes = call.get_def().has(ops::Trait::ChannelsLast);
  const Tensor& declared = *call.frame.find_declared_tensor(call.get_value_id(name));
  if (sizes.size() != 4 ||
      !(has_nhwc_sizes ? std::ranges::is_sorted(declared.dim_order) : is_channels_last(call, name)))
    throw_error("{} must be a {} tensor of rank 4, got {}", name, has_nhwc_sizes ? "contiguous" : "channels-last",
                describe_tensor(declared));
  return has_nhwc_sizes ? sizes : to_nhwc_sizes(sizes);
}

/// Returns `input` as [N, C, H, W].
LazyTensor get_input_image(const Call& call) {
  return move_dim(reshape(get_int8_tensor(call, "input"), get_image_sizes(call, "input")), 3, 1);
}

/// Reshapes the [N, H, W, C] `image` to the declared sizes of `out`, which keeps its elements in memory order.
LazyTensor to_output_image(const Call& call, const LazyTensor& image) {
  return reshape(require_out_sizes(image, get_image_sizes(call, "out")), call.get_sizes("out"));
}

/// Returns a window with the leading padding of `padding`, which lists top and left, and optionally bottom and right.
/// The Cortex-M kernels ignore bottom and right, so the trailing padding is 0.
SlidingWindow read_window(const Call& call, Shape window_sizes) {
  Shape padding = call.get_checked_int_list("padding", call.get_int_list("padding").size() == 4 ? 4 : 2, 0);
  padding.resize(2);
  return {call, std::move(window_sizes), /*default_stride=*/{}, WindowPadding{std::move(padding), {0, 0}}};
}

/// Like `read_window`, with the trailing padding that makes the window counts equal the height and width of `out`.
SlidingWindow fit_window_to_output(const Call& call, Shape window_sizes) {
  SlidingWindow window = read_window(call, std::move(window_sizes));
  const Shape input_sizes = get_image_sizes(call, "input"), output_sizes = get_image_sizes(call, "out");
  for (int dim = 0; dim < 2; ++dim) {
    const std::int64_t padded_size =
        (output_sizes[dim + 1] - 1) * window.stride[dim] + (window.kernel[dim] - 1) * window.dilation[dim] + 1;
    window.padding_after[dim] = padded_size - window.padding_before[dim] - input_sizes[dim + 1];
  }
  return window;
}

/// Adds `bias` to the [N, C, H, W] `accumulators`, and requantizes them. Returns the value of `out`.
LazyTensor add_bias_and_requantize(const Call& call, const LazyTensor& accumulators) {
  LazyTensor image = move_dim(accumulators, 1, 3);
  if (const auto bias = call.get_optional_tensor("bias"))
    image = image + reshape(convert_tensor(*bias, DType::Int32), {image.sizes[3]});
  return to_output_image(call, requantize_sums(call, image));
}

/// Returns the number of convolution groups. Throws unless `channels_per_group` divides `input_channel_count`.
std::int64_t count_groups(std::int64_t input_channel_count, std::int64_t channels_per_group) {
  if (channels_per_group < 1 || input_channel_count < 1 || input_channel_count % channels_per_group != 0)
    throw_error("the weight's {} input channels must divide the input's {}", channels_per_group, input_channel_count);
  return input_channel_count / channels_per_group;
}

/// `weight` is [output channels, height, width, input channels per group].
LazyTensor convolve_input(const Call& call, const LazyTensor& weight) {
  const LazyTensor x = add_offset(get_input_image(call), get_int32(call, "input_offset"));
  return add_bias_and_requantize(
      call, convolve(x, move_dim(weight, 3, 1), fit_window_to_output(call, {weight.sizes[1], weight.sizes[2]}),
                     count_groups(x.sizes[1], weight.sizes[3])));
}

LazyTensor get_weight(const Call& call) { return require_rank(get_int8_tensor(call, "weight"), 4); }

/// The weight is [1, height, width, output channels].
OutputTensors lower_depthwise_convolution(Call& call) {
  const LazyTensor weight = get_weight(call);
  if (weight.sizes[0] != 1) throw_error("weight must have size 1 in dimension 0, got {}", weight.sizes[0]);
  return convolve_input(call, permute(weight, {3, 1, 2, 0}));
}

/// Returns the weight of shape `sizes` from `packed`. For each convolution group, `packed` holds a matrix with a row
/// per output channel, stored as row-major tiles of 4 rows by 16 columns.
LazyTensor unpack_weight(const LazyTensor& packed, const Shape& sizes, std::int64_t group_count) {
  constexpr std::int64_t kTileRows = 4, kTileColumns = 16;
  const std::int64_t row_count = sizes[0] / group_count;
  const std::int64_t column_count = count_elements_checked({sizes[1], sizes[2], sizes[3]});
  const LazyTensor tiles = reshape(packed, {group_count, (row_count + kTileRows - 1) / kTileRows,
                                            (column_count + kTileColumns - 1) / kTileColumns, kTileRows, kTileColumns});
  return reshape(compute_tensor({group_count, row_count, column_count}, DType::Int8,
                                [&](const Index& i) {
                                  return tiles({i[0], i[1] / kTileRows, i[2] / kTileColumns, i[1] % kTileRows,
                                                i[2] % kTileColumns});
                                }),
                 sizes);
}

/// `bias` includes the products of the weights with `input_offset`. So `input_offset` is not added to the input, and
/// the padding value is the input's zero point, `-input_offset`.
OutputTensors lower_packed_convolution(Call& call) {
  const Shape filter_shape = call.get_checked_int_list("filter_shape", 4, /*min_value=*/1);
  const LazyTensor x = get_input_image(call);
  const std::int64_t group_count = count_groups(x.sizes[1], filter_shape[3]);
  const LazyTensor weight = unpack_weight(get_int8_tensor(call, "weight"), filter_shape, group_count);
  SlidingWindow window = fit_window_to_output(call, {filter_shape[1], filter_shape[2]});
  const LazyTensor padded = window.pad_tensor(x, -Expr(get_int32(call, "input_offset")));
  window.padding_before = window.padding_after = {0, 0};
  return add_bias_and_requantize(call, convolve(padded, move_dim(weight, 3, 1), window, group_count));
}

/// The Cortex-M kernel ignores `dilation` and `output_padding`.
OutputTensors lower_transposed_convolution(Call& call) {
  const LazyTensor x = add_offset(get_input_image(call), get_int32(call, "input_offset"));
  const LazyTensor weight = get_weight(call);
  SlidingWindow window = read_window(call, {weight.sizes[1], weight.sizes[2]});
  window.dilation = {1, 1};
  const Shape output_sizes = get_image_sizes(call, "out");
  for (int dim = 0; dim < 2; ++dim) {
    const std::int64_t uncropped_size = (x.sizes[dim + 2] - 1) * window.stride[dim] + window.kernel[dim];
    window.padding_after[dim] = uncropped_size - window.padding_before[dim] - output_sizes[dim + 1];
  }
  return add_bias_and_requantize(
      call, convolve_transposed(x, move_dim(weight, 3, 1), window, /*output_padding=*/{0, 0}, /*group_count=*/1));
}

/// Reduces each window of the [N, C, H, W] `x`. Padding does not affect the result. Returns [N, H, W, C].
LazyTensor reduce_pool_windows(const Call& call, ReduceOp reduce_op, const LazyTensor& x) {
  const SlidingWindow window = fit_window_to_output(call, call.get_checked_int_list("kernel_size", 2, /*min_value=*/1));
  const LazyTensor padded = window.pad_tensor(x, reduce_op == ReduceOp::Max ? INT8_MIN : 0);
  const Shape output_sizes = get_image_sizes(call, "out");
  return window.pool_to_channels_last(reduce_op, padded, output_sizes[1], output_sizes[2]);
}

OutputTensors lower_max_pool(Call& call) {
  const LazyTensor maxima = reduce_pool_windows(call, ReduceOp::Max, get_input_image(call));
  return to_output_image(call, map_elements(maxima, [&](const Expr& value) { return clamp_activation(call, value); }));
}

/// Rounds ties away from zero. The Cortex-M kernel ignores `zero_point`, `multiplier` and `shift`.
OutputTensors lower_average_pool(Call& call) {
  const LazyTensor x = get_input_image(call);
  const LazyTensor counts =
      reduce_pool_windows(call, ReduceOp::Sum, make_filled_tensor({1, 1, x.sizes[2], x.sizes[3]}, DType::Int32, 1));
  return to_output_image(
      call, map_elements(reduce_pool_windows(call, ReduceOp::Sum, x), counts, [](const Expr& sum, const Expr& count) {
        const Expr magnitude = apply_op("/", {apply_op("abs", {sum}) + (count >> 1), maximum(count, 1)});
        return select(sum < 0, -magnitude, magnitude);
      }));
}

}  // namespace

std::vector<Lowering> get_image_lowerings() {
  return {
      {"cortex_m::quantized_avg_pool2d cortex_m::quantized_avg_pool2d_nhwc", lower_average_pool},
      {"cortex_m::quantized_conv2d cortex_m::quantized_conv2d_nhwc",
       [](Call& call) { return convolve_input(call, get_weight(call)); }},
      {"cortex_m::quantized_conv2d_packed cortex_m::quantized_conv2d_packed_nhwc", lower_packed_convolution},
      {"cortex_m::quantized_depthwise_conv2d cortex_m::quantized_depthwise_conv2d_nhwc", lower_depthwise_convolution},
      {"cortex_m::quantized_max_pool2d cortex_m::quantized_max_pool2d_nhwc", lower_max_pool},
      {"cortex_m::quantized_transpose_conv2d cortex_m::quantized_transpose_conv2d_nhwc", lower_transposed_convolution},
  };
}

}  // namespace ptescope::backends::cortex_m::lowerings
