// Registers ExecuTorch's Cortex-M kernels with the stock runtime. build_cortex_m.sh compiles it.
#include <vector>

#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>

// The two macros below rename constants that more than one of the included source files defines.
// clang-format off
#include <executorch/backends/cortex_m/ops/op_dequantize_per_tensor.cpp>
#include <executorch/backends/cortex_m/ops/op_maximum.cpp>
#include <executorch/backends/cortex_m/ops/op_minimum.cpp>
#include <executorch/backends/cortex_m/ops/op_pad.cpp>
#include <executorch/backends/cortex_m/ops/op_quantize_per_tensor.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_activation.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_add.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_avg_pool2d.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_batch_matmul.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_conv2d.cpp>
#define kConvDim kDepthwiseConvDim
#include <executorch/backends/cortex_m/ops/op_quantized_depthwise_conv2d.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_div.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_linear.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_max_pool2d.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_mul.cpp>
#include <executorch/backends/cortex_m/ops/op_quantized_transpose_conv2d.cpp>
#include <executorch/backends/cortex_m/ops/op_softmax.cpp>
#define kMaxSupportedDims kMaxTransposeDims
#include <executorch/backends/cortex_m/ops/op_transpose.cpp>
// clang-format on

namespace cortex_m::native {
namespace {

/// Returns the weight from which CMSIS-NN produced `packed`. To find the original index of each packed element, this
/// packs the one-based element indices in three passes, one byte per pass. A resulting index of 0 marks padding.
std::vector<int8_t> unpack_weight(const Tensor& packed, const cmsis_nn_dims& dims, int group_count) {
  std::vector<int8_t> weight(dims.n * dims.h * dims.w * dims.c), packed_index_bytes(packed.numel());
  std::vector<int> source_indices(packed.numel());
  for (const int shift : {0, 8, 16}) {
    for (std::size_t index = 0; index < weight.size(); ++index) weight[index] = (index + 1) >> shift;
    ET_CHECK(arm_convolve_s8_packed_get_filter_size(&dims, group_count) == packed.numel());
    arm_convolve_s8_pack_weights(&dims, weight.data(), group_count, packed_index_bytes.data());
    for (int index = 0; index < packed.numel(); ++index)
      source_indices[index] |= static_cast<uint8_t>(packed_index_bytes[index]) << shift;
  }
  for (int index = 0; index < packed.numel(); ++index) {
    if (source_indices[index] > 0) weight[source_indices[index] - 1] = packed.const_data_ptr<int8_t>()[index];
  }
  return weight;
}

/// CMSIS-NN's packed convolution exists only for Arm's Helium vector extension, so this recovers the original weight
/// and bias, and calls the kernel for unpacked weights. `filter_shape` is [output channels, height, width, input
/// channels per group]. `effective_bias` is the bias plus `input_offset` times the sum of the output channel's weights.
template <ActivationLayout layout>
Tensor& convolve_packed(KernelRuntimeContext& context, const Tensor& input, const Tensor& packed_weight,
                        const Tensor& effective_bias, Int64ArrayRef stride, Int64ArrayRef padding,
                        Int64ArrayRef dilation, int64_t input_offset, int64_t output_offset, const Tensor& multipliers,
                        const Tensor& shifts, int64_t activation_min, int64_t activation_max, const Tensor& scratch,
                        Int64ArrayRef filter_shape, Tensor& out) {
  // The packed kernel has these checks, which the recovered weight and bias would always pass.
  ET_CHECK(packed_weight.scalar_type() == ScalarType::Char && packed_weight.dim() == 1);
  ET_CHECK(filter_shape.size() == 4 && effective_bias.scalar_type() == ScalarType::Int);
  ET_CHECK(effective_bias.dim() == 1 && effective_bias.numel() == filter_shape[0]);
  std::vector<int> sizes(filter_shape.begin(), filter_shape.end());
  const int group_count = input.size(layout == ActivationLayout::NHWCLogical ? 3 : 1) / sizes[3];
  std::vector<int8_t> weight = unpack_weight(packed_weight, {sizes[0], sizes[1], sizes[2], sizes[3]}, group_count);
  std::vector<int32_t> bias(effective_bias.const_data_ptr<int32_t>(),
                            effective_bias.const_data_ptr<int32_t>() + sizes[0]);
  for (std::size_t index = 0; index < weight.size(); ++index)
    bias[index / (weight.size() / bias.size())] -= input_offset * weight[index];
  executorch::aten::TensorImpl weight_tensor(ScalarType::Char, 4, sizes.data(), weight.data());
  executorch::aten::TensorImpl bias_tensor(ScalarType::Int, 1, sizes.data(), bias.data());
  return quantized_conv2d_out_impl<false>(context, input, Tensor(&weight_tensor), Tensor(&bias_tensor), stride, padding,
                                          dilation, input_offset, output_offset, multipliers, shifts, activation_min,
                                          activation_max, scratch, std::nullopt, layout, out);
}

using QuantizeKernel = Tensor&(KernelRuntimeContext&, const Tensor&, double, int64_t, int64_t, int64_t, ScalarType,
                               Tensor&);
// `QuantizeKernel` selects the overloads that take a KernelRuntimeContext.
constexpr QuantizeKernel* kQuantize = quantize_per_tensor_out;
constexpr QuantizeKernel* kDequantize = dequantize_per_tensor_out;

#define REGISTER_KERNEL(name) EXECUTORCH_LIBRARY(cortex_m, #name ".out", name##_out)
EXECUTORCH_LIBRARY(cortex_m, "quantize_per_tensor.out", *kQuantize);
EXECUTORCH_LIBRARY(cortex_m, "dequantize_per_tensor.out", *kDequantize);
EXECUTORCH_LIBRARY(cortex_m, "quantized_conv2d_packed.out", convolve_packed<ActivationLayout::NCHWLogical>);
EXECUTORCH_LIBRARY(cortex_m, "quantized_conv2d_packed_nhwc.out", convolve_packed<ActivationLayout::NHWCLogical>);
REGISTER_KERNEL(maximum);
REGISTER_KERNEL(minimum);
REGISTER_KERNEL(pad);
REGISTER_KERNEL(quantized_activation);
REGISTER_KERNEL(quantized_add);
REGISTER_KERNEL(quantized_avg_pool2d);
REGISTER_KERNEL(quantized_avg_pool2d_nhwc);
REGISTER_KERNEL(quantized_batch_matmul);
REGISTER_KERNEL(quantized_conv2d);
REGISTER_KERNEL(quantized_conv2d_nhwc);
REGISTER_KERNEL(quantized_depthwise_conv2d);
REGISTER_KERNEL(quantized_depthwise_conv2d_nhwc);
REGISTER_KERNEL(quantized_div);
REGISTER_KERNEL(quantized_linear);
REGISTER_KERNEL(quantized_linear_per_channel);
REGISTER_KERNEL(quantized_max_pool2d);
REGISTER_KERNEL(quantized_max_pool2d_nhwc);
REGISTER_KERNEL(quantized_mul);
REGISTER_KERNEL(quantized_transpose_conv2d);
REGISTER_KERNEL(quantized_transpose_conv2d_nhwc);
REGISTER_KERNEL(softmax);
REGISTER_KERNEL(transpose);

}  // namespace
}  // namespace cortex_m::native
