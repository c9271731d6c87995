#include "core/backends/vulkan/fused_activation.h"
#include "core/backends/vulkan/runtime_lowerings.h"
#include "core/runtime/lowering/convolution.h"

namespace ptescope::backends::vulkan::lowerings {

using namespace runtime;

namespace {

LazyTensor quantize_int8_output(const Call& call, const LazyTensor& x) {
  return quantize(x, call.get_operand("output_scale"), call.get_operand("output_zero_point"), -128, 127);
}

LazyTensor apply_relu(const LazyTensor& x) {
  return map_elements(x, [](const Expr& value) { return maximum(value, 0); });
}

/// Lowers a statically quantized int8 layer. `apply_weight` multiplies the dequantized input by
/// the unscaled integer weight, and its result has the output channels along `dim`.
LazyTensor lower_static_int8_layer(const Call& call, const std::function<LazyTensor(const LazyTensor&)>& apply_weight,
                                   std::int64_t dim) {
  const LazyTensor input = call.get_tensor("input");
  const LazyTensor scale = call.get_operand("input_scale");
  const LazyTensor zero_point = call.get_operand("input_zero_point");
  // `linear_q8ta_q8csw` takes and returns floats, and quantizes its input itself.
  const LazyTensor quantized_input =
      is_float_type(input.get_type()) ? quantize(input, scale, zero_point, -128, 127) : input;
  const LazyTensor unscaled_output = apply_weight(dequantize(quantized_input, scale, zero_point));
  const LazyTensor padded_scales = call.get_tensor("weight_scales");
  const LazyTensor channel_scales =
      slice(padded_scales, 0, 0, std::min(padded_scales.get_size(0), unscaled_output.get_size(dim)));
  const LazyTensor result =
      add_bias(call, unscaled_output * broadcast_along_dim(channel_scales, dim, unscaled_output.get_rank()), dim);
  return call.has_argument("output_scale") ? quantize_int8_output(call, apply_fused_activation(call, result)) : result;
}

/// The argument `weight` is [output channels, H * W * input channels per group], or [H, W, output channels] if
/// depthwise, where H and W are the window sizes. The exporter may have padded its channel dimensions.
OutputTensors lower_int8_convolution(Call& call) {
  const SlidingWindow window(call, call.get_checked_int_list("kernel_size", /*length=*/2, /*min_value=*/1),
                             /*default_stride=*/{1});
  const LazyTensor packed_weight = call.get_tensor("weight");
  // The temporary tensor, whose dtype is arbitrary, is used only for `get_size`, which checks that axis 1 exists.
  const std::int64_t output_channels =
      make_uninitialized_tensor(call.get_output_tensor().sizes, DType::Bool).get_size(1);
  const std::int64_t input_channels_per_group = call.get_tensor("input").get_size(1) / call.get_checked_int("groups");
  const std::int64_t weights_per_output_channel = window.kernel[0] * window.kernel[1] * input_channels_per_group;
  const LazyTensor weight_rows = packed_weight.get_rank() == 3
                                     ? move_dim(reshape(packed_weight, {weights_per_output_channel, -1}), 0, 1)
                                     : require_rank(packed_weight, 2);
  if (weight_rows.sizes[0] < output_channels || weight_rows.sizes[1] < weights_per_output_channel)
    throw_error("the packed weight must be at least [{}, {}], got [{}]", output_channels, weights_per_output_channel,
                fmt::join(weight_rows.sizes, ", "));
  const LazyTensor filter = reshape(slice(slice(weight_rows, 0, 0, output_channels), 1, 0, weights_per_output_channel),
                                    {output_channels, window.kernel[0], window.kernel[1], input_channels_per_group});
  const auto apply_filter = [&, weight = permute(filter, {0, 3, 1, 2}),
                             group_count = call.get_checked_int("groups")](const LazyTensor& x) {
    if (!call.has_argument("output_padding")) return convolve(x, weight, window, group_count);
    return convolve_transposed(
        require_rank(x, 4), weight, window,
        call.get_checked_int_list("output_padding", /*length=*/2, /*min_value=*/0, /*fallback=*/{0}), group_count);
  };
  return lower_static_int8_layer(call, apply_filter, /*dim=*/1);
}

/// Crops `weight` to [output features, input features] of the linear operator `call`. The Vulkan exporter may have
/// padded both dimensions to a whole number of texels.
LazyTensor remove_weight_padding(const Call& call, const LazyTensor& weight) {
  const auto truncate_dim = [](const LazyTensor& x, int dim, std::int64_t size) {
    return slice(x, dim, 0, std::min(size, x.get_size(dim)));
  };
  const Shape& output_sizes = call.get_output_tensor().sizes;
  return truncate_dim(truncate_dim(weight, 1, call.get_tensor("input").get_size(-1)), 0,
                      output_sizes.empty() ? 1 : output_sizes.back());
}

/// Returns the argument `weight`, unpacked from two 4-bit values per byte and without the exporter's padding.
LazyTensor read_vulkan_int4_weight(const Call& call, bool low_bits_first) {
  return remove_weight_padding(
      call, unpack_subbyte_values(require_rank(call.get_tensor("weight"), 2), /*bits=*/4, low_bits_first));
}

/// Lowers a linear operator with 4-bit weights and per-group scales. With `input_scales`, it also quantizes the input.
OutputTensors lower_vulkan_grouped_linear(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  const LazyTensor quantized_weight = read_vulkan_int4_weight(call, /*low_bits_first=*/true);
  const LazyTensor padded_scales = transpose(require_rank(call.get_tensor("weight_scales"), 2));
  const LazyTensor scales = slice(padded_scales, 0, 0, std::min(quantized_weight.sizes[0], padded_scales.sizes[0]));
  if (!call.has_argument("input_scales"))
    return add_bias(call, compute_quantized_linear(x, quantized_weight, scales), /*dim=*/-1);
  const auto read_per_row_argument = [&](Call::Name name) {
    return reshape(call.get_tensor(name), replace_size(x.sizes, x.normalize_dim(-1), 1));
  };
  const LazyTensor scale = read_per_row_argument("input_scales");
  const LazyTensor zero_point = read_per_row_argument("input_zero_points");
  return add_bias(call,
                  compute_quantized_linear(dequantize(quantize(x, scale, zero_point, -128, 127), scale, zero_point),
                                           quantized_weight, scales),
                  /*dim=*/-1);
}

}  // namespace

std::vector<Lowering> get_quantized_lowerings() {
  return {
      {"et_vk::linear_q4gsw et_vk::linear_dq8ca_q4gsw", lower_vulkan_grouped_linear},
      {"et_vk::linear_qcs4w",
       [](Call& call) {
         return compute_quantized_linear(call.get_tensor("input"),
                                         read_vulkan_int4_weight(call, /*low_bits_first=*/false),
                                         call.get_tensor("weight_scales"));
       }},
      {"et_vk::q8ta_linear et_vk::q8ta_linear_gemv et_vk::linear_q8ta_q8csw",
       [](Call& call) {
         const LazyTensor weight = remove_weight_padding(call, require_rank(call.get_tensor("weight"), 2));
         return lower_static_int8_layer(call, [&](const LazyTensor& x) { return linear(x, weight); }, /*dim=*/-1);
       }},
      {"et_vk::q8ta_conv2d et_vk::q8ta_conv2d_dw et_vk::q8ta_conv2d_pw et_vk::q8ta_conv2d_transposed",
       lower_int8_convolution},
      reuse_stock_lowering("et_vk::q8ta_add", "quantized_decomposed::add"),
      {"et_vk::q8ta_pixel_shuffle",
       [](Call& call) {
         const LazyTensor shuffled = shuffle_pixels(dequantize_argument(call, "input"),
                                                    call.get_checked_int("upscale_factor"), /*is_upscale=*/true);
         return quantize(apply_fused_activation(call, shuffled) * call.get_double("output_inv_scale"),
                         make_filled_tensor({}, DType::Float32, 1), call.get_operand("output_zero_point"), -128, 127);
       }},
      {"et_vk::q8ta_relu",
       [](Call& call) { return quantize_int8_output(call, apply_relu(dequantize_argument(call, "input"))); }},
      {"et_vk::embedding_q4gsw",
       [](Call& call) {
         return lower_quantized_embedding(call, /*bits=*/4, /*low_bits_first=*/call.get_bool("is_linear_weight"));
       }},
      reuse_stock_lowering("et_vk::choose_qparams_affine_for_linear", "torchao::choose_qparams_affine"),
  };
}

}  // namespace ptescope::backends::vulkan::lowerings
