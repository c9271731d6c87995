#include "core/backends/vulkan/operators.h"

#include "core/ops/axis_signature.h"
#include "core/ops/cost_rules.h"
#include "core/ops/shape_rules.h"

namespace ptescope::backends::vulkan {
namespace {

void infer_rotary_embedding(ops::ShapeContext& context) {
  infer_same_shape_may_reject(context);
  context.set_result(context.get_shape("key"), /*index=*/1);
  if (!context.symbols.is_concrete()) return;
  // `query` and `key` are [batch, tokens, heads, features]. A row of `cos` has one element per pair of features, or per
  // feature if there is a `start_pos`.
  apply_axis_signature(context, "cos:tf sin:tf");
  const ops::SymbolicDims cos_shape = context.get_shape("cos");
  const bool has_start_position = !context.is_absent("start_pos");
  const ops::SymbolicDim start_position{context.shapes.get_literal(context.get_argument("start_pos")).value_or(0)};
  for (const std::string_view parameter : {"query", "key"}) {
    const ops::SymbolicDims shape = context.get_shape(parameter);
    context.check_at_most(context.symbols.add(shape.at(1), start_position), cos_shape.at(0), "the end position");
    context.check_at_most(cos_shape.at(1) * ops::SymbolicDim{has_start_position ? 1 : 2}, shape.at(3),
                          "the rotated feature count");
  }
  if (has_start_position) context.require_at_least(cos_shape[1], 2);
}

/// `input` is [batch, tokens, features], and `freqs_cis` has a cosine and a sine per token and pair of features.
void infer_interleaved_rotary_embedding(ops::ShapeContext& context) {
  infer_same_shape_may_reject(context);
  const Shape sizes = context.get_concrete_shape("input");
  check_element_count(context, "freqs_cis", {sizes.at(1) * sizes.at(2)});
  context.require_equal({sizes[2] % 2}, {0});
}

/// The shape rule of a linear operator whose `input` is quantized with one scale and zero point per row.
void infer_row_quantized_linear(ops::ShapeContext& context) {
  infer_packed_linear(context);
  const ops::SymbolicDims shape = context.get_shape("input");
  for (const std::string_view parameter : {"input_scales", "input_zero_points"})
    check_element_count(context, parameter, multiply_dims(shape, shape.size() - 1));
}

/// The scale and zero point results have one element per row of `input`, with or without a last axis of size 1.
void infer_per_row_qparams(ops::ShapeContext& context) {
  const bool keeps_last_axis = context.get_declared_result().sizes.size() == context.get_shape("input").size();
  apply_axis_signature(
      context, keeps_last_axis ? "input:*_ scale_out:*1 zero_point_out:*1" : "input:*_ scale_out:* zero_point_out:*");
}

void infer_convolution_with_residual(ops::ShapeContext& context) {
  infer_convolution(context);
  if (context.symbols.is_concrete() && !context.is_absent("residual"))
    context.require_broadcastable(context.get_shape("residual"), context.get_shape("out"));
}

/// The result is [height * width, 2]: two coordinates per pixel of `self`.
void infer_grid_priors(ops::ShapeContext& context) {
  const ops::SymbolicDims shape = context.get_shape("self");
  context.set_result({shape.at(shape.size() - 2) * shape.back(), {2}});
}

void infer_selected_scalar(ops::ShapeContext& context) {
  infer_tensor_element(context);
  // `get_selected_shape` is called only for its checks of the arguments `dim` and `index`.
  if (context.symbols.is_concrete()) get_selected_shape(context);
}

}  // namespace

// `ops::OperatorRow` defines the parameter suffixes `=`, `!` and `#`.
void add_operators(ops::OperatorTable& table) {
  constexpr std::string_view kInt8ConvolutionParameters =
      "input input_scale input_zero_point weight weight_sums weight_scales output_scale output_zero_point bias "
      "kernel_size stride padding dilation groups activation out=";
  constexpr std::string_view kInt8LinearParameters =
      "input input_scale input_zero_point weight weight_sums weight_scales output_scale output_zero_point bias "
      "activation out=";
  constexpr std::string_view kChooseQparamsParameters =
      "input mapping_type block_size target_dtype quant_min quant_max eps scale_dtype zero_point_dtype keepdim "
      "scale_out= zero_point_out=";
  using namespace ops;
  using enum Trait;
  // clang-format off
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None, {DataRejection::Never}, {
    {"aten::hardshrink.default", "self lambd out=", {infer_broadcast}},
    {"aten::hardsigmoid.default", "self out=", {infer_broadcast}},
    {"aten::hardswish.default", "self out=", {infer_broadcast}},
    {"et_vk::apply_rotary_emb.default", "query key cos sin query_out= key_out=", {infer_rotary_embedding}},
    {"et_vk::apply_rotary_emb_hf.default", "query key cos sin start_pos query_out= key_out=", {infer_rotary_embedding}},
    {"et_vk::apply_rotary_emb_interleaved.default", "input freqs_cis out=", {infer_interleaved_rotary_embedding}},
    {"et_vk::q8ta_add.default", "a b a_scale a_zero_point b_scale b_zero_point out_scale out_zero_point alpha out=",
     {infer_broadcast}},
    {"et_vk::q8ta_relu.default", "input input_scale input_zero_point output_scale output_zero_point out=",
     {infer_same_shape}},
    {"et_vk::swiglu.default", "gate up out=", {infer_broadcast}},
  });

  table.add_group(OperatorKind::Norm, KernelLibrary::None, {DataRejection::Never}, {
    {"et_vk::rms_norm.default", "input weight eps out=", {match_axes<"input:.d weight:d", infer_same_shape>}},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {count_matmul_flops, DataRejection::Never}, {
    {"aten::_weight_int8pack_mm.default", "input weight weight_scales out=", {infer_packed_linear}},
    {"et_vk::linear_dW.default", "grad_output input out=", {match_axes<"grad_output:*n input:*k out:nk">}},
    {"et_vk::linear_dq8ca_q4gsw.default",
     "input input_scales input_zero_points weight weight_sums weight_scales group_size bias out=",
     {infer_row_quantized_linear}},
    {"et_vk::linear_q4gsw.default", "input weight weight_scales group_size bias out=", {infer_packed_linear}},
    {"et_vk::linear_q4gsw_backward.default", "input weight weight_scales group_size out=",
     {match_axes<"input:*= out:*=">}},
    {"et_vk::linear_q8ta_q8csw.default",
     "input input_scale input_zero_point weight weight_sums weight_scales bias out=",
     {infer_packed_linear}},
    {"et_vk::linear_qcs4w.default", "input weight weight_scales out=", {infer_packed_linear}},
    {"et_vk::q8ta_linear.default", kInt8LinearParameters, {infer_packed_linear}},
    {"et_vk::q8ta_linear_gemv.default", kInt8LinearParameters, {infer_packed_linear}},
  });

  table.add_group(OperatorKind::Convolution, KernelLibrary::None, {count_convolution_flops, DataRejection::Never}, {
    {"et_vk::conv2d.with_epilogue",
     "input weight bias stride padding dilation transposed output_padding groups residual residual_scale "
     "residual_op alpha activation activation_a activation_b out=", {infer_convolution_with_residual}},
    {"et_vk::conv_with_clamp.default",
     "input weight bias stride padding dilation transposed output_padding groups min max out=",
     {infer_convolution}},
    {"et_vk::q8ta_conv2d.default", kInt8ConvolutionParameters, {apply_if_concrete<infer_convolution>}},
    {"et_vk::q8ta_conv2d_dw.default", kInt8ConvolutionParameters, {apply_if_concrete<infer_convolution>}},
    {"et_vk::q8ta_conv2d_pw.default", kInt8ConvolutionParameters, {apply_if_concrete<infer_convolution>}},
    {"et_vk::q8ta_conv2d_transposed.default",
     "input input_scale input_zero_point weight weight_sums weight_scales output_scale output_zero_point bias "
     "kernel_size stride padding output_padding dilation groups activation out=",
     {apply_if_concrete<infer_convolution>, TransposedConvolution}},
  });

  table.add_group(OperatorKind::Pooling, KernelLibrary::None, {DataRejection::Never}, {
    {"aten::max_pool2d.default", "self kernel_size stride padding dilation ceil_mode out=", {infer_pool}},
    {"et_vk::warp.default", "input flow out=", {match_axes<"input:nchw flow:n2hw out:nchw">}},
    {"et_vk::warp_blend.default", "img0 img1 flow mask out=",
     {match_axes<"img0:nchw img1:nchw flow:n4__ mask:n1__ out:nchw">}},
  });

  table.add_group(OperatorKind::Layout, KernelLibrary::None, {DataRejection::Never}, {
    {"et_vk::prepack.default", "self out=", {infer_same_shape}},
  });

  table.add_group(OperatorKind::Create, KernelLibrary::None, {DataRejection::Never}, {
    {"aten::ones_like.default", "self# out=", {infer_same_shape}},
    {"aten::zeros_like.default", "self# out=", {infer_same_shape}},
    {"et_vk::grid_priors.default", "self# stride offset out=", {apply_if_concrete<infer_grid_priors>}},
  });

  table.add_group(OperatorKind::Attention, KernelLibrary::None, {count_attention_flops, DataRejection::Never}, {
    {"et_vk::sdpa.default", "query key value attn_mask scale out=", {infer_attention}},
  });

  table.add_group(OperatorKind::Gather, KernelLibrary::None, {DataRejection::InvalidIndex}, {
    {"et_vk::embedding_q4gsw.default", "weight weight_scales group_size indices is_linear_weight out=",
     {infer_embedding, EmbeddingLookup}},
  });

  table.add_group(OperatorKind::Quantize, KernelLibrary::None, {DataRejection::Never}, {
    {"et_vk::choose_qparams_affine_for_linear.default", kChooseQparamsParameters, {apply_if_concrete<infer_per_row_qparams>}},
    {"et_vk::q4gsw_requant.default", "latent scales group_size out=", {match_axes<"latent:== out:==">}},
    {"et_vk::q8ta_pixel_shuffle.default",
     "input input_scale input_zero_point output_inv_scale output_zero_point upscale_factor out=",
     {apply_if_concrete<infer_pixel_shuffle>}},
    {"et_vk::q8ta_pixel_shuffle.with_activation",
     "input input_scale input_zero_point output_inv_scale output_zero_point upscale_factor activation out=",
     {apply_if_concrete<infer_pixel_shuffle>}},
    {"torchao::choose_qparams_affine.default", kChooseQparamsParameters, {apply_if_concrete<infer_per_row_qparams>}},
  });

  table.add_group(OperatorKind::Scalar, KernelLibrary::None, {DataRejection::Never}, {
    {"et_vk::select_as_symint.default", "self dim index", {infer_selected_scalar}},
  });

  table.add_group(OperatorKind::Other, KernelLibrary::None, {DataRejection::Never}, {
    {"et_vk::adamw_step.default",
     "param! m! v! grad lr beta1 beta2 eps weight_decay bias_correction1 bias_correction2 out0= out1= out2=",
     {match_axes<"param:* m:* v:* grad:* out0:* out1:* out2:*">}},
    {"et_vk::fused_ce.default", "logits labels n_valid loss= grad_logits=",
     {match_axes<"logits:nv labels:n grad_logits:nv">}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::vulkan
