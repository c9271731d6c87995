#include "core/backends/cortex_m/operators.h"

#include <algorithm>

#include "core/backends/cortex_m/window_rules.h"
#include "core/ops/call_validator.h"
#include "core/ops/cost_rules.h"
#include "core/ops/shape_rules.h"
#include "core/ops/window_rules.h"
#include "core/support/error.h"

namespace ptescope::backends::cortex_m {
namespace {

/// A packed weight is padded, so the cost follows from `filter_shape`: [output channels, height, width, input
/// channels].
double count_packed_convolution_flops(const ops::CostContext& context) {
  const Method& method = context.method;
  const std::vector<ValueId> sizes = method.get_list_items(method.find_argument(context.call, "filter_shape"));
  double flop_count = 2 * context.written_element_count;
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) {
    if (const auto* size = method.get_if<std::int64_t>(sizes[axis]))
      flop_count *= static_cast<double>(std::clamp<std::int64_t>(*size, 0, INT32_MAX));
  }
  return flop_count;
}

/// For `minimum` and `maximum`: checks that each input stores its axes in the order in which `out` stores the axes that
/// they broadcast to. Axes of size 1 are ignored.
void validate_broadcast_layout(ops::CallValidator& validator) {
  const Tensor* out = validator.method.get_tensor(validator.get_argument("out"));
  for (const std::string_view parameter : {"self", "other"}) {
    const Tensor* input = validator.method.get_tensor(validator.get_argument(parameter));
    if (!input || !out || input->sizes.size() > out->sizes.size()) continue;
    auto position = out->dim_order.begin();
    for (const std::uint8_t axis : input->dim_order) {
      if (input->sizes[axis] <= 1) continue;
      position = std::find(position, out->dim_order.end(), axis + out->sizes.size() - input->sizes.size());
      if (position == out->dim_order.end()) throw_error("{} must have the memory layout of out", parameter);
    }
  }
}

}  // namespace

// Each row lists an operator's parameter names. The suffix `=` marks an output parameter; see `ops::OperatorRow`.
void add_operators(ops::OperatorTable& table) {
  constexpr std::string_view kQuantize = "input scale zero_point quant_min quant_max dtype out=";
  constexpr std::string_view kLinear =
      "input weights bias kernel_sum input_offset filter_offset output_offset requantize_multipliers "
      "requantize_shifts activation_max activation_min out=";
  constexpr std::string_view kConvolution =
      "input weight bias stride padding dilation input_offset output_offset requantize_multipliers requantize_shifts "
      "activation_min activation_max scratch= out=";
  constexpr std::string_view kPackedConvolution =
      "input weight bias stride padding dilation input_offset output_offset requantize_multipliers requantize_shifts "
      "activation_min activation_max scratch= filter_shape out=";
  constexpr std::string_view kDepthwiseConvolution =
      "input weight bias stride padding dilation depth_multiplier input_offset output_offset requantize_multipliers "
      "requantize_shifts activation_min activation_max scratch= out=";
  constexpr std::string_view kTransposedConvolution =
      "input weight bias stride padding output_padding dilation input_offset output_offset requantize_multipliers "
      "requantize_shifts activation_min activation_max scratch= output_scratch= out=";
  constexpr std::string_view kAveragePool =
      "input kernel_size stride padding ceil_mode zero_point multiplier shift scratch= out=";
  constexpr std::string_view kMaxPool =
      "input kernel_size stride padding dilation ceil_mode input_zero_point output_zero_point activation_min "
      "activation_max out=";
  using namespace ops;
  using enum Trait;
  // All kernels but `minimum` and `maximum` pass raw pointers to CMSIS-NN, without strides. The exporter chooses dim
  // orders to match, so none is reported as unsupported.
  const auto add_group = [&](OperatorKind kind, std::initializer_list<OperatorRow> rows) {
    table.add_group(
        kind, KernelLibrary::CortexM,
        {infer_unresized_results, DimOrderSupport::Any, DimOrderIndexing::AllAsContiguous, DataRejection::Never,
         Requires{"*: int8; *scratch: any_dtype; bias requantize_*: int32; requantize_*: 1d"}},
        rows);
  };
  // Preconditions that several rows share. preconditions.h describes the notation.
  constexpr Requires kQuantizeLimits{
      "scale: Double; zero_point dtype: Int; assumes is_finite(scale); assumes quant_min <= quant_max"};
  // The operands have the same shape, or one of them has a single value per channel.
  constexpr Requires kChannelBroadcast{
      "same_shape(self, other, out) || rank(self) == 4 && rank(other) == 4 && "
      "size(self, 1) == size(other, 1) && (numel(self) == size(self, 1) && same_shape(other, out) || "
      "numel(other) == size(other, 1) && same_shape(self, out))"};
  constexpr Requires kLinearShapes{
      "weights: 2d; bias kernel_sum: int32 1d; rank(out) == rank(input); size(input, -1) == size(weights, 1); "
      "size(out, -1) == size(weights, 0); numel(out) * size(weights, 1) == numel(input) * size(weights, 0); "
      "numel(bias) == size(weights, 0); numel(kernel_sum) == size(weights, 0)"};
  constexpr Requires kUncheckedLinearDTypes{
      "input weights out: any_dtype; assumes dtype(input) == int8 && dtype(weights) == int8 && dtype(out) == int8"};
  constexpr Requires kUncheckedRequantizeDTypes{
      "requantize_*: any_dtype; assumes dtype(requantize_multipliers) == int32 && dtype(requantize_shifts) == int32"};
  constexpr Requires kImage{
      "input out: 4d; len(stride) == 2; len(dilation) == 2; size(input, 0) == size(out, 0); assumes stride >= 1"};
  // `kNchw` and `kNhwc` are named for the order of the sizes; the memory is channels-last in both. Their clauses about
  // `filter_shape` (OHWI) apply only to a packed filter. That is a matrix per group, whose rows (the output channels)
  // are padded to a multiple of 4, and whose columns (H * W * I) are padded to a multiple of 16.
  constexpr Requires kNchw{
      "input out: nhwc; numel(requantize_multipliers) == size(out, 1); numel(requantize_shifts) == size(out, 1); "
      "assumes numel(bias) == size(out, 1); "
      "size(input, 1) % item(filter_shape, 3) == 0 && item(filter_shape, 0) % (size(input, 1) / item(filter_shape, 3)) "
      "== 0; "
      "numel(weight) == (size(input, 1) / item(filter_shape, 3)) * ((item(filter_shape, 0) / (size(input, 1) / "
      "item(filter_shape, 3)) + 3) / 4 * 4) * "
      "((item(filter_shape, 1) * item(filter_shape, 2) * item(filter_shape, 3) + 15) / 16 * 16)"};
  constexpr Requires kNhwc{
      "input out: contiguous; numel(requantize_multipliers) == size(out, 3); "
      "numel(requantize_shifts) == size(out, 3); assumes numel(bias) == size(out, 3); "
      "size(input, 3) % item(filter_shape, 3) == 0 && item(filter_shape, 0) % (size(input, 3) / item(filter_shape, 3)) "
      "== 0; "
      "numel(weight) == (size(input, 3) / item(filter_shape, 3)) * ((item(filter_shape, 0) / (size(input, 3) / "
      "item(filter_shape, 3)) + 3) / 4 * 4) * "
      "((item(filter_shape, 1) * item(filter_shape, 2) * item(filter_shape, 3) + 15) / 16 * 16)"};
  constexpr Requires kFilter{
      "weight: 4d; len(padding) == 2 || len(padding) == 4; assumes size(weight, 0) == numel(requantize_shifts)"};
  constexpr Requires kPackedFilter{
      "weight: 1d; given(bias); len(filter_shape) == 4; filter_shape >= 1; len(padding) == 2 || len(padding) == 4; "
      "item(filter_shape, 0) == numel(requantize_shifts)"};
  constexpr Requires kDepthwiseFilter{
      "weight: 4d; size(input, 0) == 1; size(weight, 0) == 1; size(weight, 3) == numel(requantize_shifts); "
      "len(padding) == 2 || len(padding) == 4"};
  // On every processor, a filter of several rows needs at least 4 bytes of scratch memory per element of one output
  // channel's filter.
  constexpr Requires kFilterScratch{
      "assumes size(weight, 1) == 1 || dtype(scratch) != uint8 || "
      "numel(scratch) >= 4 * size(weight, 1) * size(weight, 2) * size(weight, 3)"};
  constexpr Requires kPackedScratch{
      "assumes item(filter_shape, 1) == 1 || dtype(scratch) != uint8 || "
      "numel(scratch) >= 4 * item(filter_shape, 1) * item(filter_shape, 2) * item(filter_shape, 3)"};
  // The kernel writes the whole padded input, whatever the size of `out`. The lists are in memory order; see
  // `map_pad_window`.
  constexpr Requires kPaddedSize{
      "assumes pre_pad >= 0 && post_pad >= 0; "
      "assumes rank(input) != 4 || is_channels_last(input) || size(input, 1) == 1 || "
      "size(input, 2) * size(input, 3) == 1 || numel(out) == "
      "(size(input, 0) + item(pre_pad, 0) + item(post_pad, 0)) * (size(input, 1) + item(pre_pad, 1) + item(post_pad, "
      "1)) * "
      "(size(input, 2) + item(pre_pad, 2) + item(post_pad, 2)) * (size(input, 3) + item(pre_pad, 3) + item(post_pad, "
      "3)); "
      "assumes rank(input) != 4 || !is_channels_last(input) && size(input, 1) != 1 && "
      "size(input, 2) * size(input, 3) != 1 || numel(out) == "
      "(size(input, 0) + item(pre_pad, 0) + item(post_pad, 0)) * (size(input, 2) + item(pre_pad, 1) + item(post_pad, "
      "1)) * "
      "(size(input, 3) + item(pre_pad, 2) + item(post_pad, 2)) * (size(input, 1) + item(pre_pad, 3) + item(post_pad, "
      "3))"};
  constexpr Requires kPoolWindow{"len(kernel_size) == 2; len(padding) == 2; dilation == 1"};
  constexpr Requires kMaxPoolOptions{
      "!ceil_mode; input_zero_point == output_zero_point; activation_min <= activation_max"};
  // clang-format off
  add_group(OperatorKind::Quantize, {
    {"cortex_m::dequantize_per_tensor.out", kQuantize, {infer_same_shape, Dequantizes, map_quantization_window,
      kQuantizeLimits,
      Requires{"input: int8 int16; out: float32; dtype(input) == dtype; "
               "dtype_min(input) <= quant_min && quant_min <= zero_point; "
               "zero_point <= quant_max && quant_max <= dtype_max(input)"}}},
    {"cortex_m::quantize_per_tensor.out", kQuantize, {infer_same_shape, Quantizes, map_quantization_window,
      kQuantizeLimits,
      Requires{"input: float32; out: int8 int16; dtype(out) == dtype; quant_min >= dtype_min(out); "
               "quant_max <= dtype_max(out); assumes scale != 0"}}},
  });

  add_group(OperatorKind::Elementwise, {
    {"cortex_m::maximum.out", "self other out=", {infer_broadcast, DimOrderIndexing::Declared, map_pointwise_window,
      validate_broadcast_layout, Requires{"rank(out) <= 4"}}},
    {"cortex_m::minimum.out", "self other out=", {infer_broadcast, DimOrderIndexing::Declared, map_pointwise_window,
      validate_broadcast_layout, Requires{"rank(out) <= 4"}}},
    {"cortex_m::quantized_activation.out", "input lut out=", {map_pointwise_window,
      Requires{"numel(lut) == 256; numel(input) == numel(out)"}}},
    {"cortex_m::quantized_add.out",
     "self self_zero_point self_multiplier self_shift other other_zero_point other_multiplier other_shift "
     "output_zero_point output_multiplier output_shift activation_min activation_max out=", {map_pointwise_window,
      kChannelBroadcast,
      Requires{"output_shift >= -31 && output_shift <= 31; self_shift >= -31 && self_shift <= 31; "
               "other_shift >= -31 && other_shift <= 31"}}},
    {"cortex_m::quantized_div.out", "self self_zero_point other other_zero_point output_zero_point output_scale out=",
     {map_pointwise_window, Requires{"*: int8 int16; same_dtype(self, other, out); same_shape(self, other, out)"}}},
    {"cortex_m::quantized_mul.out",
     "self self_zero_point other other_zero_point output_zero_point output_multiplier output_shift out=",
     {map_pointwise_window, kChannelBroadcast, Requires{"output_shift >= -31 && output_shift <= 31"}}},
  });

  add_group(OperatorKind::Softmax, {
    {"cortex_m::softmax.out",
     "input dim input_zero_point output_zero_point input_multiplier input_shift diff_min out=",
     {Requires{"same_shape(input, out); dim == -1 || dim == rank(input) - 1; output_zero_point == -128; "
               "input_shift >= -31 && input_shift <= 31"}}},
  });

  add_group(OperatorKind::MatMul, {
    {"cortex_m::quantized_batch_matmul.out",
     "lhs lhs_zero_point rhs_transposed rhs_zero_point output_zero_point output_multiplier output_shift scratch= out=",
     {count_matmul_flops, BatchedMatMul,
      Requires{"lhs rhs_transposed out: 3d; "
               "size(lhs, 0) == size(rhs_transposed, 0) && size(lhs, 2) == size(rhs_transposed, 2); "
               "size(out, 0) == size(lhs, 0) && size(out, 1) == size(lhs, 1) && "
               "size(out, 2) == size(rhs_transposed, 1)"}}},
    {"cortex_m::quantized_linear.out", kLinear, {count_matmul_flops, kLinearShapes, kUncheckedLinearDTypes,
      Requires{"requantize_*: Int[]; len(requantize_multipliers) >= 1; len(requantize_shifts) >= 1"}}},
    {"cortex_m::quantized_linear_per_channel.out", kLinear, {count_matmul_flops, kLinearShapes,
      kUncheckedLinearDTypes,
      Requires{"filter_offset == 0; numel(requantize_multipliers) == size(weights, 0); "
               "numel(requantize_shifts) == size(weights, 0)"}}},
  });

  add_group(OperatorKind::Convolution, {
    {"cortex_m::quantized_conv2d.out", kConvolution, {count_convolution_flops, map_filter_window, kImage, kFilter,
      kFilterScratch, kNchw}},
    {"cortex_m::quantized_conv2d_nhwc.out", kConvolution, {count_convolution_flops, ChannelsLast, map_filter_window,
      kImage, kFilter, kFilterScratch, kNhwc}},
    {"cortex_m::quantized_conv2d_packed.out", kPackedConvolution, {count_packed_convolution_flops, map_filter_window,
      kImage, kPackedFilter, kPackedScratch, kNchw}},
    {"cortex_m::quantized_conv2d_packed_nhwc.out", kPackedConvolution,
     {count_packed_convolution_flops, ChannelsLast, map_filter_window, kImage, kPackedFilter, kPackedScratch, kNhwc}},
    {"cortex_m::quantized_depthwise_conv2d.out", kDepthwiseConvolution, {count_convolution_flops, map_filter_window,
      kImage, kDepthwiseFilter, kUncheckedRequantizeDTypes, kNchw,
      Requires{"size(out, 1) == depth_multiplier * size(input, 1)"}}},
    {"cortex_m::quantized_depthwise_conv2d_nhwc.out", kDepthwiseConvolution,
     {count_convolution_flops, ChannelsLast, map_filter_window, kImage, kDepthwiseFilter, kNhwc,
      kUncheckedRequantizeDTypes, Requires{"size(out, 3) == depth_multiplier * size(input, 3)"}}},
    {"cortex_m::quantized_transpose_conv2d.out", kTransposedConvolution,
     {count_convolution_flops, TransposedConvolution, kImage, kFilter, kUncheckedRequantizeDTypes, kNchw}},
    {"cortex_m::quantized_transpose_conv2d_nhwc.out", kTransposedConvolution,
     {count_convolution_flops, TransposedConvolution, ChannelsLast, kImage, kFilter, kUncheckedRequantizeDTypes,
      kNhwc}},
  });

  add_group(OperatorKind::Pooling, {
    {"cortex_m::quantized_avg_pool2d.out", kAveragePool, {map_pool2d_window, kImage, kPoolWindow, kNchw,
      Requires{"zero_point: Int; size(out, 1) == size(input, 1); "
               "ceil_mode || size(out, 2) == (size(input, 2) + 2 * item(padding, 0) - item(kernel_size, 0)) / "
               "item(stride, 0) + 1; "
               "ceil_mode || size(out, 3) == (size(input, 3) + 2 * item(padding, 1) - item(kernel_size, 1)) / "
               "item(stride, 1) + 1"}}},
    {"cortex_m::quantized_avg_pool2d_nhwc.out", kAveragePool, {ChannelsLast, map_pool2d_window, kImage, kPoolWindow,
      kNhwc, Requires{"zero_point: Int; size(out, 3) == size(input, 3); "
               "ceil_mode || size(out, 1) == (size(input, 1) + 2 * item(padding, 0) - item(kernel_size, 0)) / "
               "item(stride, 0) + 1; "
               "ceil_mode || size(out, 2) == (size(input, 2) + 2 * item(padding, 1) - item(kernel_size, 1)) / "
               "item(stride, 1) + 1"}}},
    {"cortex_m::quantized_max_pool2d.out", kMaxPool, {map_pool2d_window, kImage, kPoolWindow, kNchw, kMaxPoolOptions,
      Requires{"size(out, 1) == size(input, 1)"}}},
    {"cortex_m::quantized_max_pool2d_nhwc.out", kMaxPool, {ChannelsLast, map_pool2d_window, kImage, kPoolWindow, kNhwc,
      kMaxPoolOptions, Requires{"size(out, 3) == size(input, 3)"}}},
  });

  add_group(OperatorKind::Layout, {
    {"cortex_m::pad.out", "input pre_pad post_pad pad_value out=", {ForbiddenOverlap::Any, map_pad_window,
      Requires{"input: 1d 2d 3d 4d; assumes len(pre_pad) == 4 && len(post_pad) == 4"}, kPaddedSize}},
    {"cortex_m::transpose.out", "input perm out=", {ForbiddenOverlap::Any, map_transpose_window,
      Requires{"input: 1d 2d 3d 4d; len(perm) == rank(input); perm >= 0 && perm < rank(input); "
               "assumes distinct_axes(perm, input); assumes numel(input) == numel(out)"}}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::cortex_m
