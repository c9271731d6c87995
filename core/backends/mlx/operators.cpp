#include "core/backends/mlx/operators.h"

#include <map>

#include "core/backends/mlx/shape_rules.h"
#include "core/ops/cost_rules.h"
#include "core/ops/shape_rules.h"

namespace ptescope::backends::mlx {

Operator make_mlx_operator(std::string_view name) {
  static const std::map<std::string_view, std::string_view> stock_names{
      {"mlx::abs", "aten::abs.out"},
      {"mlx::add", "aten::add.out"},
      {"mlx::add_int", "executorch_prim::add.Scalar"},
      {"mlx::all", "aten::amin.out"},
      {"mlx::any", "aten::any.dims_out"},
      {"mlx::arccos", "aten::acos.out"},
      {"mlx::arccosh", "aten::acosh.out"},
      {"mlx::arcsin", "aten::asin.out"},
      {"mlx::arcsinh", "aten::asinh.out"},
      {"mlx::arctan", "aten::atan.out"},
      {"mlx::arctanh", "aten::atanh.out"},
      {"mlx::argmax", "aten::argmax.out"},
      {"mlx::argmin", "aten::argmin.out"},
      {"mlx::atan2", "aten::atan2.out"},
      {"mlx::bitwise_and", "aten::bitwise_and.Tensor_out"},
      {"mlx::bitwise_invert", "aten::bitwise_not.out"},
      {"mlx::bitwise_or", "aten::bitwise_or.Tensor_out"},
      {"mlx::bitwise_xor", "aten::bitwise_xor.Tensor_out"},
      {"mlx::broadcast_to", "aten::expand_copy.out"},
      {"mlx::ceil", "aten::ceil.out"},
      {"mlx::clip", "aten::clamp.Tensor_out"},
      {"mlx::concatenate", "aten::cat.out"},
      {"mlx::contiguous", "aten::clone.out"},
      {"mlx::cos", "aten::cos.out"},
      {"mlx::cosh", "aten::cosh.out"},
      {"mlx::divide", "aten::div.out"},
      {"mlx::equal", "aten::eq.Tensor_out"},
      {"mlx::erf", "aten::erf.out"},
      {"mlx::exp", "aten::exp.out"},
      {"mlx::expand_dims", "aten::unsqueeze_copy.out"},
      {"mlx::expm1", "aten::expm1.out"},
      {"mlx::flip", "aten::flip.out"},
      {"mlx::floor", "aten::floor.out"},
      {"mlx::floor_divide", "aten::floor_divide.out"},
      {"mlx::floor_divide_int", "executorch_prim::floordiv.int"},
      {"mlx::gelu", "aten::gelu.out"},
      {"mlx::greater", "aten::gt.Tensor_out"},
      {"mlx::greater_equal", "aten::ge.Tensor_out"},
      {"mlx::id_copy", "aten::clone.out"},
      {"mlx::item_int", "aten::_local_scalar_dense"},
      {"mlx::less", "aten::lt.Tensor_out"},
      {"mlx::less_equal", "aten::le.Tensor_out"},
      {"mlx::log", "aten::log.out"},
      {"mlx::log10", "aten::log10.out"},
      {"mlx::log1p", "aten::log1p.out"},
      {"mlx::log2", "aten::log2.out"},
      {"mlx::logical_and", "aten::logical_and.out"},
      {"mlx::logical_not", "aten::logical_not.out"},
      {"mlx::logical_or", "aten::logical_or.out"},
      {"mlx::max", "aten::amax.out"},
      {"mlx::maximum", "aten::maximum.out"},
      {"mlx::mean", "aten::mean.out"},
      {"mlx::min", "aten::amin.out"},
      {"mlx::minimum", "aten::minimum.out"},
      {"mlx::mod_int", "executorch_prim::mod.int"},
      {"mlx::multiply", "aten::mul.out"},
      {"mlx::multiply_int", "executorch_prim::mul.Scalar"},
      {"mlx::neg", "aten::neg.out"},
      {"mlx::not_equal", "aten::ne.Tensor_out"},
      {"mlx::power", "aten::pow.Tensor_Tensor_out"},
      {"mlx::prod", "aten::prod.int_out"},
      {"mlx::reciprocal", "aten::reciprocal.out"},
      {"mlx::remainder", "aten::remainder.Tensor_out"},
      {"mlx::reshape", "aten::view_copy.out"},
      {"mlx::roll", "aten::roll.out"},
      {"mlx::rsqrt", "aten::rsqrt.out"},
      {"mlx::sigmoid", "aten::sigmoid.out"},
      {"mlx::sign", "aten::sign.out"},
      {"mlx::sin", "aten::sin.out"},
      {"mlx::sinh", "aten::sinh.out"},
      {"mlx::slice_update", "aten::slice_scatter.out"},
      {"mlx::softmax", "aten::_softmax.out"},
      {"mlx::sqrt", "aten::sqrt.out"},
      {"mlx::stack", "aten::stack.out"},
      {"mlx::subtract", "aten::sub.out"},
      {"mlx::subtract_int", "executorch_prim::sub.Scalar"},
      {"mlx::sum", "aten::sum.IntList_out"},
      {"mlx::sym_size", "aten::sym_size.int"},
      {"mlx::take.scalar", "aten::select_copy.int_out"},
      {"mlx::tan", "aten::tan.out"},
      {"mlx::tanh", "aten::tanh.out"},
      {"mlx::transpose", "aten::permute_copy.out"},
      {"mlx::tril", "aten::tril.out"},
      {"mlx::trunc", "aten::trunc.out"},
      {"mlx::var", "aten::var.correction_out"},
      {"mlx::where", "aten::where.self_out"},
  };
  Operator op = ops::make_operator(name);
  if (const auto entry = stock_names.find(name); entry != stock_names.end())
    op.spec = ops::find_operator(entry->second);
  return op;
}

// A parameter's suffix is `=` if it is written, `!` if it is read and written, and `#` if only its shape is read; see
// `ops::OperatorRow`. node_types.cpp maps the schema's fields to these parameters.
void add_operators(ops::OperatorTable& table) {
  using namespace ops;
  using enum OperatorKind;
  using enum Trait;
  constexpr KernelLibrary kLibrary = KernelLibrary::None;
  constexpr DataRejection kNeverRejects = DataRejection::Never;
  constexpr std::string_view kConvolution = "input weight stride padding dilation groups out=";
  constexpr std::string_view kTransposedConvolution = "input weight stride padding dilation output_padding groups out=";
  // clang-format off
  table.add_group(Elementwise, kLibrary, {infer_broadcast, kNeverRejects}, {
    {"mlx::logaddexp", "self other out="},
    {"mlx::rope", "self dims offset freqs traditional base scale out=", {infer_same_shape_may_reject}},
    {"mlx::round", "self decimals out="},
    {"mlx::silu", "self out="},
    {"mlx::square", "self out="},
  });

  table.add_group(Reduction, kLibrary, {infer_reduction, kNeverRejects}, {
    {"mlx::logsumexp", "self dim keepdim out="},
    {"mlx::median", "self dim keepdim out="},
    {"mlx::std", "self dim keepdim correction out="},
  });

  table.add_group(Reduction, kLibrary, {infer_same_shape, kNeverRejects}, {
    {"mlx::argpartition", "self kth dim out="},
    {"mlx::argsort", "self dim out="},
    {"mlx::cummax", "self dim out="},
    {"mlx::cumsum", "self dim reverse inclusive out="},
    {"mlx::partition", "self kth dim out="},
    {"mlx::sort", "self dim out="},
  });

  table.add_group(Norm, kLibrary, {infer_same_shape_may_reject, kNeverRejects}, {
    {"mlx::layer_norm", "input weight bias eps out="},
    {"mlx::rms_norm", "input weight eps out="},
  });

  table.add_group(MatMul, kLibrary, {count_matmul_flops, kNeverRejects}, {
    {"mlx::addmm", "mat1 mat2 bias alpha beta out=", {infer_mlx_matmul}},
    {"mlx::gather_mm", "mat1 mat2 lhs_indices rhs_indices sorted_indices sorted_indices_flag out=", {infer_mlx_matmul}},
    {"mlx::gather_qmm",
     "input weight scales biases lhs_indices rhs_indices group_size bits mode transpose sorted_indices "
     "sorted_indices_flag out=",
     {infer_quantized_matmul}},
    {"mlx::quantized_matmul", "input weight scales biases group_size bits mode transpose out=",
     {infer_quantized_matmul}},
  });

  table.add_group(Convolution, kLibrary, {infer_mlx_convolution, count_convolution_flops, kNeverRejects, ChannelsLast}, {
    {"mlx::conv1d", kConvolution},
    {"mlx::conv2d", kConvolution},
    {"mlx::conv3d", kConvolution},
    {"mlx::conv_transpose1d", kTransposedConvolution, {TransposedConvolution}},
    {"mlx::conv_transpose2d", kTransposedConvolution, {TransposedConvolution}},
    {"mlx::conv_transpose3d", kTransposedConvolution, {TransposedConvolution}},
  });

  // Only the first `key_count` keys are used. The causal mask aligns the last query with the last of those keys.
  table.add_group(Attention, kLibrary, {infer_cached_attention, count_attention_flops, kNeverRejects}, {
    {"mlx::sdpa", "query key value key_count attn_mask is_causal scale out="},
  });

  table.add_group(Layout, kLibrary, {kNeverRejects}, {
    {"mlx::as_strided", "self size stride storage_offset out=", {infer_factory}},
    {"mlx::astype", "self dtype out=", {infer_same_shape, CopyKind::Identity}},
    {"mlx::id_copy.inplace", "self= src", {infer_copy, CopyKind::Assign, UpdatesSelf, UpdatesDelegateArgument}},
    {"mlx::pad", "self pad_width mode value out=", {infer_mlx_pad}},
    {"mlx::repeat", "self repeats dim out=", {infer_mlx_repeat}},
    {"mlx::slice", "self dim start end step out=", {infer_mlx_slice}},
    {"mlx::split", "self split_sizes dim out=", {infer_mlx_split, CopyKind::Split}},
    {"mlx::squeeze", "self dim out=", {infer_mlx_squeeze, CopyKind::Reshape}},
    {"mlx::tile", "self repeats out=", {infer_tile, CopyKind::Repeat}},
  });

  // MLX clamps the indices of these operators.
  table.add_group(Gather, kLibrary, {kNeverRejects}, {
    {"mlx::gather", "self indices slice_sizes out=", {infer_mlx_gather}},
    {"mlx::take", "self index dim out=", {infer_take}},
    {"mlx::take_along_axis", "self index dim out=", {infer_take_along_axis}},
  });

  table.add_group(Update, kLibrary, {infer_same_shape_may_reject, kNeverRejects}, {
    {"mlx::index_copy", "self src index dim out=", {DataRejection::InvalidIndex}},
    {"mlx::index_copy.inplace", "self! src index dim",
     {DataRejection::InvalidIndex, UpdatesSelf, UpdatesDelegateArgument}},
    // Stores the output of step `index` of a ScanNode. `self` is undefined before step 0.
    {"mlx::scan_output", "self! src dim index length", {infer_scan_output, StacksLoopOutput, NoReturnSlot}},
    {"mlx::scatter", "self indices values reduce out="},
    {"mlx::scatter_add", "self index src dim out="},
    {"mlx::slice_update.inplace", "self! src dim start end step", {UpdatesSelf, UpdatesDelegateArgument}},
  });

  table.add_group(Create, kLibrary, {kNeverRejects}, {
    {"mlx::arange", "start end step dtype out=", {infer_mlx_arange}},
    {"mlx::full", "size fill_value dtype out=", {infer_factory, FillsWithScalar}},
    {"mlx::full_like", "self# fill_value dtype out=", {infer_same_shape}},
    {"mlx::tri", "size diagonal dtype out=", {infer_factory}},
  });

  table.add_group(Random, kLibrary, {kNeverRejects}, {
    {"mlx::random_bits", "size seed out=", {infer_factory}},
  });

  table.add_group(Quantize, kLibrary, {kNeverRejects}, {
    {"mlx::dequantize", "weight scales biases global_scale group_size bits mode dtype out=",
     {infer_dequantize, Dequantizes}},
  });

  table.add_group(Scalar, kLibrary, {kNeverRejects}, {
    {"mlx::device_has_nax", "", {infer_opaque_scalar}},
    {"mlx::helion_linear_kernels_enabled", "", {infer_opaque_scalar}},
  });

  constexpr CostRule* kUnknownCost = nullptr;
  table.add_group(Other, kLibrary, {kNeverRejects}, {
    {"mlx::metal_kernel", "name inputs grid threadgroup output_sizes output_ranks dtype out=",
     {infer_metal_kernel, kUnknownCost}},
    {"mlx::triu", "self diagonal out=", {infer_same_shape}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::mlx
