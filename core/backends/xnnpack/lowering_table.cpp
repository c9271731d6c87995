#include <unordered_map>

#include "core/backends/xnnpack/call_lowering.h"

namespace ptescope::backends::xnnpack {

CallLowering::Rule CallLowering::get_rule(const ops::OperatorDef& def) {
  static const std::unordered_map<std::string_view, Rule> kRules{
      {"aten::_native_batch_norm_legit_no_training.out", {&CallLowering::lower_batch_norm}},
      {"aten::_softmax.out", {&CallLowering::lower_softmax}},
      {"aten::_to_copy.out", {&CallLowering::lower_copy}},
      {"aten::abs.out", {&CallLowering::lower_unary, "xnnpack::abs"}},
      {"aten::add.Scalar_out", {&CallLowering::lower_binary, "xnnpack::add"}},
      {"aten::add.out", {&CallLowering::lower_binary, "xnnpack::add"}},
      {"aten::addmm.out", {&CallLowering::lower_addmm}},
      {"aten::alias_copy.out", {&CallLowering::lower_copy}},
      {"aten::avg_pool2d.out", {&CallLowering::lower_average_pool}},
      {"aten::bmm.out", {&CallLowering::lower_bmm}},
      {"aten::cat.out", {&CallLowering::lower_concatenation}},
      {"aten::ceil.out", {&CallLowering::lower_unary, "xnnpack::ceil"}},
      {"aten::clamp.out", {&CallLowering::lower_clamp}},
      {"aten::clone.out", {&CallLowering::lower_copy}},
      {"aten::constant_pad_nd.out", {&CallLowering::lower_pad}},
      {"aten::convolution.out", {&CallLowering::lower_convolution}},
      {"aten::cos.out", {&CallLowering::lower_unary, "xnnpack::cos"}},
      {"aten::div.Scalar_out", {&CallLowering::lower_binary, "xnnpack::div"}},
      {"aten::div.out", {&CallLowering::lower_binary, "xnnpack::div"}},
      {"aten::elu.out", {&CallLowering::lower_elu}},
      {"aten::exp.out", {&CallLowering::lower_unary, "xnnpack::exp"}},
      {"aten::expand_copy.out", {&CallLowering::lower_expand}},
      {"aten::floor.out", {&CallLowering::lower_unary, "xnnpack::floor"}},
      {"aten::gelu.out", {&CallLowering::lower_gelu}},
      {"aten::hardtanh.out", {&CallLowering::lower_hardtanh}},
      {"aten::leaky_relu.out", {&CallLowering::lower_leaky_relu}},
      {"aten::linear.out", {&CallLowering::lower_linear}},
      {"aten::log.out", {&CallLowering::lower_unary, "xnnpack::log"}},
      {"aten::max_pool2d_with_indices.out", {&CallLowering::lower_max_pool}},
      {"aten::maximum.out", {&CallLowering::lower_binary, "xnnpack::maximum"}},
      {"aten::mean.out", {&CallLowering::lower_mean}},
      {"aten::minimum.out", {&CallLowering::lower_binary, "xnnpack::minimum"}},
      {"aten::mm.out", {&CallLowering::lower_mm}},
      {"aten::mul.Scalar_out", {&CallLowering::lower_binary, "xnnpack::mul"}},
      {"aten::mul.out", {&CallLowering::lower_binary, "xnnpack::mul"}},
      {"aten::native_layer_norm.out", {&CallLowering::lower_layer_norm}},
      {"aten::neg.out", {&CallLowering::lower_unary, "xnnpack::neg"}},
      {"aten::permute_copy.out", {&CallLowering::lower_permutation}},
      {"aten::pow.Tensor_Scalar_out", {&CallLowering::lower_pow}},
      {"aten::relu.out", {&CallLowering::lower_relu}},
      {"aten::rsqrt.out", {&CallLowering::lower_rsqrt}},
      {"aten::select_copy.int_out", {&CallLowering::lower_select}},
      {"aten::sigmoid.out", {&CallLowering::lower_unary, "xnnpack::sigmoid"}},
      {"aten::sin.out", {&CallLowering::lower_unary, "xnnpack::sin"}},
      {"aten::slice_copy.Tensor_out", {&CallLowering::lower_slice}},
      {"aten::split_with_sizes_copy.out", {&CallLowering::lower_split}},
      {"aten::sqrt.out", {&CallLowering::lower_unary, "xnnpack::sqrt"}},
      {"aten::squeeze_copy.dim_out", {&CallLowering::lower_reshape}},
      {"aten::squeeze_copy.dims_out", {&CallLowering::lower_reshape}},
      {"aten::sub.Scalar_out", {&CallLowering::lower_binary, "xnnpack::sub"}},
      {"aten::sub.out", {&CallLowering::lower_binary, "xnnpack::sub"}},
      {"aten::t_copy.out", {&CallLowering::lower_permutation}},
      {"aten::tanh.out", {&CallLowering::lower_unary, "xnnpack::tanh"}},
      {"aten::transpose_copy.int_out", {&CallLowering::lower_permutation}},
      {"aten::unsqueeze_copy.out", {&CallLowering::lower_reshape}},
      {"aten::upsample_bilinear2d.vec_out", {&CallLowering::lower_resize}},
      {"aten::view_copy.out", {&CallLowering::lower_reshape}},
      {"dim_order_ops::_clone_dim_order.out", {&CallLowering::lower_copy}},
      {"dim_order_ops::_to_dim_order_copy.out", {&CallLowering::lower_copy}},
      {"executorch_prim::et_view.default", {&CallLowering::lower_reshape}},
  };
  const auto it = kRules.find(def.name);
  return it == kRules.end() ? Rule{} : it->second;
}

}  // namespace ptescope::backends::xnnpack
