#include "core/backends/cadence/operators.h"

#include "core/ops/cost_rules.h"
#include "core/ops/shape_rules.h"

namespace ptescope::backends::cadence {

// Each row lists an operator's parameter names. The suffix `=` marks an output parameter; see `ops::OperatorRow`.
void add_operators(ops::OperatorTable& table) {
  constexpr std::string_view kQuantize = "input scale zero_point quant_min quant_max dtype out=";
  constexpr std::string_view kRequantize = "input in_scale in_zero_point out_scale out_zero_point out_dtype out=";
  constexpr std::string_view kBinary = "X X_scale X_zero_point Y Y_scale Y_zero_point out_scale out_zero_point out=";
  constexpr std::string_view kBinaryWithScalar = "X X_scale X_zero_point Y out_scale out_zero_point out=";
  constexpr std::string_view kRelu = "X X_zero_point out_zero_point out_multiplier out_shift out=";
  constexpr std::string_view kRope = "input sin_tensor cos_tensor pos out=";
  constexpr std::string_view kLayerNorm =
      "input in_scale in_zero_point normalized_shape weight bias eps output_scale output_zero_point out=";
  constexpr std::string_view kSoftmax =
      "input mask dim mask_type pos in_scale in_zero_point out_scale out_zero_point out=";
  constexpr std::string_view kLinear =
      "src weight bias src_zero_point weight_zero_point out_multiplier out_shift out_zero_point offset out=";
  constexpr std::string_view kMatMul =
      "X X_zero_point Y Y_zero_point bias out_multiplier out_shift out_zero_point transposed out=";
  constexpr std::string_view kFloatConvolution = "input weight bias stride padding dilation groups out=";
  constexpr std::string_view kConvolution =
      "input weight bias stride padding dilation groups input_zero_point weight_zero_point bias_scale out_scale "
      "out_zero_point out_multiplier out_shift out=";
  constexpr std::string_view kConvolutionWithOffset =
      "input weight bias stride padding dilation groups input_zero_point weight_zero_point bias_scale out_scale "
      "out_zero_point out_multiplier out_shift offset out=";
  constexpr std::string_view kConvolutionWithLayout =
      "input weight bias stride padding dilation groups input_zero_point weight_zero_point bias_scale out_scale "
      "out_zero_point out_multiplier out_shift channel_last out=";
  constexpr std::string_view kMaxPool = "input kernel_size stride padding dilation ceil_mode out=";
  constexpr std::string_view kIm2Row = "input kernel_size dilation padding stride in_zero_point channel_last out=";
  using namespace ops;
  using enum Trait;
  // The Cadence kernels declare their pointers `__restrict__`, or pass them to libraries that forbid overlap. An
  // operator's name or arguments state the memory layout of its tensors, so no dim order is reported as unsupported.
  const auto add_group = [&](OperatorKind kind, std::initializer_list<OperatorRow> rows) {
    table.add_group(kind, KernelLibrary::Cadence,
                    {infer_unresized_results, ForbiddenOverlap::Any, DimOrderSupport::Any}, rows);
  };
  // clang-format off
  // The quantize and dequantize operators have no shape rule, since only the Fusion G3 kernels resize their results.
  table.add_group(OperatorKind::Quantize, KernelLibrary::Cadence, {ForbiddenOverlap::Any, DimOrderSupport::Any}, {
    {"cadence::dequantize_per_tensor.out", kQuantize, {Dequantizes}},
    {"cadence::dequantize_per_tensor_asym16s.out", kQuantize, {Dequantizes}},
    {"cadence::dequantize_per_tensor_asym16u.out", kQuantize, {Dequantizes}},
    {"cadence::dequantize_per_tensor_asym32s.out", kQuantize, {Dequantizes}},
    {"cadence::dequantize_per_tensor_asym8s.out", kQuantize, {Dequantizes}},
    {"cadence::dequantize_per_tensor_asym8u.out", kQuantize, {Dequantizes}},
    {"cadence::quantize_per_tensor.out", kQuantize, {Quantizes}},
    {"cadence::quantize_per_tensor_asym16s.out", kQuantize, {Quantizes}},
    {"cadence::quantize_per_tensor_asym16u.out", kQuantize, {Quantizes}},
    {"cadence::quantize_per_tensor_asym32s.out", kQuantize, {Quantizes}},
    {"cadence::quantize_per_tensor_asym8s.out", kQuantize, {Quantizes}},
    {"cadence::quantize_per_tensor_asym8u.out", kQuantize, {Quantizes}},
  });

  add_group(OperatorKind::Quantize, {
    {"cadence::requantize.out", kRequantize},
    {"cadence::requantize.per_tensor_out", kRequantize},
  });

  add_group(OperatorKind::Elementwise, {
    {"cadence::quantized_add.out", kBinary},
    {"cadence::quantized_add.per_tensor_out", kBinary},
    {"cadence::quantized_add_asym8sxasym8s_asym8s.per_tensor_out", kBinary},
    {"cadence::quantized_add_asym8uxasym8u_asym8u.per_tensor_out", kBinary},
    {"cadence::quantized_add_Scalar.out", kBinaryWithScalar},
    {"cadence::quantized_mul.out", kBinary},
    {"cadence::quantized_mul.per_tensor_out", kBinary},
    {"cadence::quantized_mul_Scalar.out", kBinaryWithScalar},
    {"cadence::quantized_relu.out", kRelu},
    {"cadence::quantized_relu.per_tensor_out", kRelu},
    {"cadence::quantized_relu_asym8s_asym8s.per_tensor_out", kRelu},
    {"cadence::quantized_relu_asym8u_asym8u.per_tensor_out", kRelu},
    {"cadence::quantized_relu_per_tensor.out", kRelu},
    {"cadence::where_Scalar.out", "condition self other out="},
  });

  add_group(OperatorKind::Norm, {
    {"cadence::quantized_layer_norm.out", kLayerNorm},
    {"cadence::quantized_layer_norm.per_tensor_out", kLayerNorm},
  });

  add_group(OperatorKind::Softmax, {
    {"cadence::_softmax_f32_f32.out", "self dim half_to_float out="},
    {"cadence::quantized_softmax.out", kSoftmax},
    {"cadence::quantized_softmax.per_tensor_out", kSoftmax},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::Cadence,
                  {infer_unresized_results, count_matmul_flops, DimOrderSupport::Any}, {
    {"cadence::fully_connected.out", "input weight bias out="},
    {"cadence::quantized_fully_connected_packed.out",
     "src weight bias in_dim weight_bits src_zero_point weight_zero_point out_multiplier out_shift out_zero_point "
     "offset out="},
    {"cadence::quantized_fully_connected.out", kLinear},
    {"cadence::quantized_fully_connected.per_tensor_out", kLinear},
    {"cadence::quantized_fully_connected_asym8sxasym8s_asym8s.per_tensor_out", kLinear},
    {"cadence::quantized_fully_connected_asym8uxasym8u_asym8u.per_tensor_out", kLinear},
    {"cadence::quantized_linear.out", kLinear},
    {"cadence::quantized_linear.per_tensor_out", kLinear},
    {"cadence::quantized_linear_asym8sxasym8s_asym8s.per_tensor_out", kLinear},
    {"cadence::quantized_linear_asym8uxasym8u_asym8u.per_tensor_out", kLinear},
    {"cadence::quantized_matmul.out", kMatMul},
    {"cadence::quantized_matmul_asym8sxasym8s_asym8s.out", kMatMul},
    {"cadence::quantized_matmul_asym8uxasym8u_asym8u.out", kMatMul},
  });

  table.add_group(OperatorKind::Convolution, KernelLibrary::Cadence,
                  {infer_unresized_results, count_convolution_flops, DimOrderSupport::Any}, {
    {"cadence::conv1d.out", kFloatConvolution},
    {"cadence::conv2d.out", kFloatConvolution},
    {"cadence::conv3d.out", kFloatConvolution},
    {"cadence::quantized_conv.out", kConvolutionWithLayout},
    {"cadence::quantized_conv.per_tensor_out", kConvolutionWithLayout},
    {"cadence::quantized_conv1d_ncl.out", kConvolution},
    {"cadence::quantized_conv1d_ncl.per_tensor_out", kConvolution},
    {"cadence::quantized_conv1d_nlc.out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv1d_nlc.per_tensor_out", kConvolutionWithOffset, {ChannelsLast}},
    {"cadence::quantized_conv2d_depthwise_nhwc.out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv2d_nchw.out", kConvolution},
    {"cadence::quantized_conv2d_nchw.per_tensor_out", kConvolution},
    {"cadence::quantized_conv2d_nchw_asym8sxsym8s_asym8s.per_tensor_out", kConvolution},
    {"cadence::quantized_conv2d_nchw_asym8uxsym8u_asym8u.per_tensor_out", kConvolution},
    {"cadence::quantized_conv2d_nchw_depthwise_asym8sxsym8s_asym8s.per_tensor_out", kConvolution},
    {"cadence::quantized_conv2d_nchw_depthwise_asym8uxsym8u_asym8u.per_tensor_out", kConvolution},
    {"cadence::quantized_conv2d_nchw_dilated_asym8sxsym8s_asym8s.per_tensor_out", kConvolution},
    {"cadence::quantized_conv2d_nchw_dilated_asym8uxsym8u_asym8u.per_tensor_out", kConvolution},
    {"cadence::quantized_conv2d_nhwc.out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv2d_nhwc.per_tensor_out", kConvolutionWithOffset, {ChannelsLast}},
    {"cadence::quantized_conv2d_nhwc_asym8sxsym8s_asym8s.per_tensor_out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv2d_nhwc_asym8uxsym8u_asym8u.per_tensor_out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv2d_nhwc_depthwise_asym8sxsym8s_asym8s.per_tensor_out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv2d_nhwc_depthwise_asym8uxsym8u_asym8u.per_tensor_out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv2d_nhwc_dilated_asym8sxsym8s_asym8s.per_tensor_out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_conv2d_nhwc_dilated_asym8uxsym8u_asym8u.per_tensor_out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_depthwise_conv1d_ncl.out", kConvolution},
    {"cadence::quantized_depthwise_conv1d_ncl.per_tensor_out", kConvolution},
    {"cadence::quantized_depthwise_conv1d_nlc.out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_depthwise_conv1d_nlc.per_tensor_out", kConvolution, {ChannelsLast}},
    {"cadence::quantized_transposed_conv.out",
     "input weight bias stride padding dilation output_padding groups input_zero_point weight_zero_point bias_scale "
     "out_scale out_zero_point out_multiplier out_shift channel_last out=",
     {TransposedConvolution}},
    {"cadence::transposed_convolution.out",
     "input weight bias stride padding dilation output_padding groups channel_last out=", {TransposedConvolution}},
  });

  add_group(OperatorKind::Pooling, {
    {"cadence::avg_pool2d.out",
     "input kernel_size stride padding ceil_mode count_include_pad divisor_override in_zero_point channel_last out="},
    {"cadence::quantized_max_pool2d_nchw.out", kMaxPool},
    {"cadence::quantized_max_pool2d_nhwc.out", kMaxPool, {ChannelsLast}},
  });

  add_group(OperatorKind::Layout, {
    {"cadence::im2row.out", kIm2Row},
    {"cadence::im2row.per_tensor_out", kIm2Row},
    {"cadence::transposed_im2row.out",
     "input kernel_size dilation padding stride output_padding in_zero_point channel_last out="},
  });

  add_group(OperatorKind::Gather, {
    {"cadence::quantized_embedding_byte.out", "weight weight_scales weight_zero_points indices pruned_weights out=",
     {EmbeddingLookup}},
  });

  add_group(OperatorKind::Other, {
    // The cost is unknown, since the iteration count depends on the data.
    {"cadence::linalg_svd.out", "A full_matrices compute_uv driver U= S= Vh=", {static_cast<CostRule*>(nullptr)}},
    {"cadence::roi_align_box_processor.out", "rois output_size_h output_size_w sampling_ratio aligned out="},
    {"cadence::rope.out", kRope},
    {"cadence::rope_rotate_stacked_halves.out", kRope},
    {"cadence::sdpa_bitwise_causal_mask_gen.out", "positions key_length out="},
    {"cadence::sdpa_bitwise_causal_mask_gen_bounded.out", "positions key_length block out="},
    {"cadence::sdpa_bitwise_mask_gen.out", "mask threshold out="},
    {"cadence::sdpa_bitwise_ring_mask_gen.out", "positions sliding_window cache_length out="},
  });
  // clang-format on
}

}  // namespace ptescope::backends::cadence
