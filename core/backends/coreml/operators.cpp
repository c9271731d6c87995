#include "core/backends/coreml/operators.h"

#include "core/backends/coreml/shape_rules.h"
#include "core/ops/cost_rules.h"

namespace ptescope::backends::coreml {
namespace {

double count_mil_matmul_flops(const ops::CostContext& context) {
  const Method& method = context.method;
  const Tensor* left = ops::find_tensor_argument(method, context.call, {"self"});
  const bool* is_transposed = method.get_if<bool>(method.find_argument(context.call, "transpose_x"));
  if (!left || left->sizes.size() < 2 || !is_transposed || !*is_transposed) return count_matmul_flops(context);
  return 2 * context.written_element_count * left->sizes[left->sizes.size() - 2];
}

}  // namespace

// A parameter has ATen's name where one exists, so that shape rules and runtime lowerings are shared; call_forms.cpp
// maps MIL's names. The suffix `=` marks an output, and `#` a tensor whose shape alone is read; see `ops::OperatorRow`.
void add_operators(ops::OperatorTable& table) {
  using namespace ops;
  using enum Trait;
  constexpr std::string_view kUnary = "self out=", kBinary = "self other out=", kReduction = "self dim keepdim out=";
  // clang-format off
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None, {infer_broadcast, DataRejection::Never}, {
    {"mil::abs", kUnary}, {"mil::ceil", kUnary}, {"mil::cos", kUnary}, {"mil::erf", kUnary}, {"mil::exp", kUnary},
    {"mil::floor", kUnary}, {"mil::logical_not", kUnary}, {"mil::relu", kUnary}, {"mil::relu6", kUnary},
    {"mil::round", kUnary}, {"mil::sigmoid", kUnary}, {"mil::sign", kUnary}, {"mil::silu", kUnary},
    {"mil::sin", kUnary}, {"mil::softplus", kUnary}, {"mil::sqrt", kUnary}, {"mil::square", kUnary},
    {"mil::tanh", kUnary},
    {"mil::clip", "self min max out="},
    {"mil::elu", "self alpha out="},
    {"mil::gelu", "self mode out="},
    {"mil::inverse", "self eps out="},
    {"mil::leaky_relu", "self negative_slope out="},
    {"mil::log", "self eps out="},
    {"mil::prelu", "self weight out=", {infer_same_shape_may_reject}},
    {"mil::rsqrt", "self eps out="},
    {"mil::sigmoid_hard", "self alpha beta out="},
    {"mil::thresholded_relu", "self alpha out="},

    {"mil::equal", kBinary}, {"mil::greater", kBinary}, {"mil::greater_equal", kBinary}, {"mil::less", kBinary},
    {"mil::less_equal", kBinary}, {"mil::logical_and", kBinary}, {"mil::logical_or", kBinary},
    {"mil::maximum", kBinary}, {"mil::minimum", kBinary}, {"mil::mul", kBinary}, {"mil::not_equal", kBinary},
    {"mil::sub", kBinary},
    {"mil::add", kBinary, {Addition}},
    {"mil::floor_div", kBinary, {DataRejection::IntegerZeroDivisor}},
    {"mil::mod", kBinary, {DataRejection::IntegerZeroDivisor, Modulo}},
    {"mil::pow", "self exponent out="},
    {"mil::real_div", "self other rounding_mode out=", {DataRejection::IntegerZeroDivisor}},
    {"mil::select", "condition self other out="},
  });

  table.add_group(OperatorKind::Reduction, KernelLibrary::None, {infer_reduction, DataRejection::Never}, {
    {"mil::reduce_argmax", kReduction}, {"mil::reduce_argmin", kReduction}, {"mil::reduce_l2_norm", kReduction},
    {"mil::reduce_max", kReduction}, {"mil::reduce_mean", kReduction}, {"mil::reduce_min", kReduction},
    {"mil::reduce_sum", kReduction},
    {"mil::cumsum", "self dim exclusive reverse out=", {infer_same_shape}},
    {"mil::topk", "self k dim largest values= indices=", {infer_top_k}},
  });

  table.add_group(OperatorKind::Norm, KernelLibrary::None, {infer_same_shape_may_reject, DataRejection::Never}, {
    {"mil::batch_norm", "input weight bias running_mean running_var eps out="},
    {"mil::instance_norm", "input weight bias eps out="},
    {"mil::layer_norm", "input dim weight bias eps out="},
  });

  table.add_group(OperatorKind::Softmax, KernelLibrary::None, {infer_same_shape, DataRejection::Never}, {
    {"mil::softmax", "self dim out="},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {DataRejection::Never}, {
    {"mil::linear", "input weight bias out=", {infer_linear, count_matmul_flops}},
    {"mil::matmul", "self mat2 transpose_x transpose_y out=", {infer_mil_matmul, count_mil_matmul_flops}},
  });

  table.add_group(OperatorKind::Convolution, KernelLibrary::None, {count_convolution_flops, DataRejection::Never}, {
    {"mil::conv", "input weight bias stride pad_type padding dilation groups out=", {infer_mil_conv}},
    {"mil::conv_transpose",
     "input weight bias stride pad_type padding dilation groups output_shape output_padding out=",
     {infer_mil_conv, TransposedConvolution}},
  });

  table.add_group(OperatorKind::Pooling, KernelLibrary::None, {DataRejection::Never}, {
    {"mil::avg_pool", "self kernel_size stride pad_type padding ceil_mode count_include_pad out=", {infer_mil_pool}},
    {"mil::max_pool", "self kernel_size stride pad_type padding ceil_mode out=", {infer_mil_pool}},
    {"mil::upsample_bilinear",
     "input scale_factor_height scale_factor_width align_corners half_pixel_centers scale_factors out=", {infer_resize}},
    {"mil::upsample_nearest_neighbor", "input scale_factor_height scale_factor_width scale_factors out=", {infer_resize}},
  });

  table.add_group(OperatorKind::Attention, KernelLibrary::None, {count_attention_flops, DataRejection::Never}, {
    {"mil::scaled_dot_product_attention", "query key value attn_mask out=", {infer_attention}},
  });

  table.add_group(OperatorKind::Layout, KernelLibrary::None, {DataRejection::Never}, {
    {"mil::band_part", "self lower upper out=", {infer_same_shape}},
    {"mil::cast", kUnary, {infer_same_shape, CopyKind::Identity}},
    {"mil::concat", "tensors dim interleave out=", {infer_concatenation, CopyKind::Concat}},
    {"mil::crop", "self crop_height crop_width out=", {infer_mil_crop}},
    {"mil::expand_dims", "self dim out=", {infer_mil_expand_dims, CopyKind::Reshape}},
    {"mil::identity", kUnary, {infer_same_shape, CopyKind::Identity}},
    {"mil::pad", "self padding mode fill_value out=", {infer_pad}},
    {"mil::pixel_shuffle", "self upscale_factor out=", {infer_pixel_shuffle}},
    {"mil::read_state", kUnary, {infer_same_shape, CopyKind::Identity}},
    {"mil::reshape", "self size out=", {infer_mil_reshape, CopyKind::Reshape}},
    {"mil::reverse", "self dims out=", {infer_same_shape}},
    {"mil::slice_by_index", "self start end stride begin_mask end_mask squeeze_mask out=",
     {infer_mil_slice_by_index, DataRejection::AnyOperand}},
    {"mil::slice_by_size", "self start size out=", {infer_mil_slice_by_size, DataRejection::AnyOperand}},
    {"mil::split", "self split_sizes dim out=", {infer_split, CopyKind::Split}},
    {"mil::squeeze", "self dim out=", {infer_squeeze, CopyKind::Reshape}},
    {"mil::stack", "tensors dim out=", {infer_stack, CopyKind::Stack}},
    {"mil::tile", "self repeats out=", {infer_mil_tile, CopyKind::Repeat}},
    {"mil::transpose", "self dims out=", {infer_permute, CopyKind::Permute}},
    {"mil::write_state", "self= src", {infer_copy, CopyKind::Assign, UpdatesSelf}},
  });

  table.add_group(OperatorKind::Gather, KernelLibrary::None, {DataRejection::InvalidIndex}, {
    {"mil::gather", "self indices dim batch_dims out=", {infer_mil_gather}},
    {"mil::gather_along_axis", "self dim index out=", {infer_gather}},
    {"mil::gather_nd", "self indices batch_dims out=", {infer_mil_gather_nd}},
  });

  table.add_group(OperatorKind::Update, KernelLibrary::None, {infer_same_shape_may_reject}, {
    {"mil::scatter_along_axis", "self dim index src mode out="},
    {"mil::scatter_nd", "self index src mode out="},
    {"mil::slice_update", "self src start end stride begin_mask end_mask squeeze_mask out="},
  });

  table.add_group(OperatorKind::Create, KernelLibrary::None, {DataRejection::Never}, {
    {"mil::fill", "size fill_value out=", {infer_mil_fill}},
    {"mil::fill_like", "self# fill_value out=", {infer_same_shape}},
    {"mil::range_1d", "start end step out=", {infer_mil_range}},
    {"mil::shape", "self# out=", {infer_mil_shape}},
  });

  table.add_group(OperatorKind::Quantize, KernelLibrary::None, {infer_same_shape_may_reject, DataRejection::Never}, {
    {"mil::dequantize", "input scale zero_point dim out=", {Dequantizes}},
    {"mil::quantize", "input scale zero_point dim out=", {Quantizes}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::coreml
