#include "core/backends/xnnpack/operators.h"

#include <ranges>

#include "core/ops/axis_signature.h"
#include "core/ops/cost_rules.h"
#include "core/ops/shape_rules.h"
#include "core/ops/tile_rules.h"
#include "core/ops/window_rules.h"

namespace ptescope::backends::xnnpack {
namespace {

/// An entry of 0 in the argument `size` is inferred from the element count.
void infer_xnnpack_reshape(ops::ShapeContext& context) {
  context.set_result(complete_view_shape(context, context.get_scalars("size"), /*placeholder=*/{0}));
}

/// An entry of 0 in `sizes` selects the rest of the axis.
void infer_xnnpack_slice(ops::ShapeContext& context) {
  ops::SymbolicDims shape = context.get_first_operand_shape();
  const Shape offsets = context.get_literals("offsets", shape.size());
  const Shape sizes = context.get_literals("sizes", shape.size());
  for (const auto [size, offset, length] : std::views::zip(shape, offsets, sizes)) {
    if (length == 0 && offset != 0) throw ops::UnsupportedArguments();
    context.check_at_most({offset}, size, "an entry of offsets");
    if (length != 0) size = get_slice_length(context, size, {offset}, {offset + length});
  }
  context.set_result(std::move(shape));
}

void infer_xnnpack_pad(ops::ShapeContext& context) {
  ops::SymbolicDims shape = context.get_first_operand_shape();
  const Shape before = context.get_literals("before", shape.size());
  const Shape after = context.get_literals("after", shape.size());
  for (const auto [size, padding_before, padding_after] : std::views::zip(shape, before, after))
    size = context.symbols.add(size, {padding_before + padding_after});
  context.set_result(std::move(shape));
}

void infer_global_pool(ops::ShapeContext& context) {
  const ops::SymbolicDims input_shape = context.get_first_operand_shape();
  const bool keeps_dims = context.get_declared_result().sizes.size() == 4;
  // `{}` is a dimension of size 1.
  context.set_result(keeps_dims ? ops::SymbolicDims{input_shape.at(0), {}, {}, input_shape.at(3)}
                                : ops::SymbolicDims{input_shape.at(0), input_shape.at(3)});
}

/// Returns the total padding of the height and of the width. The argument `padding` is [top, right, bottom, left].
Shape get_total_padding_per_axis(const ops::ShapeContext& context, std::size_t axis_count) {
  if (axis_count != 2) throw ops::UnsupportedArguments();
  const Shape padding = context.get_literals("padding", 4);
  return {padding[0] + padding[2], padding[1] + padding[3]};
}

void infer_xnnpack_convolution(ops::ShapeContext& context) {
  set_convolution_result(context, get_total_padding_per_axis);
}

void infer_xnnpack_pool(ops::ShapeContext& context) { set_pool_results(context, get_total_padding_per_axis); }

void infer_depth_to_space(ops::ShapeContext& context) { set_pixel_shuffle_result(context, "block_size"); }

/// The window rule of a convolution that is not transposed, and of a pool that has a `stride`.
bool map_xnnpack_window(ops::WindowContext& context) {
  // With XNN_FLAG_TENSORFLOW_SAME_PADDING, XNNPACK derives the padding from the input's size.
  constexpr std::uint32_t kSamePaddingFlag = 4;
  const auto index = context.find_spatial_index(/*spatial_rank=*/2);
  if (!index || (context.call.backend_flags & kSamePaddingFlag) != 0) return false;
  const Tensor* weight = ops::find_tensor_argument(context.shapes.get_method(), context.call, {"weight"});
  const bool has_geometry = weight
                                ? weight->sizes.size() == 4 && context.set_geometry(weight->sizes[1 + *index], *index)
                                : context.set_pool_geometry(*index);
  // The argument `padding` is [top, right, bottom, left].
  return has_geometry &&
         context.read_padding(context.window.before, "padding", *index == 0 ? 0 : 3, /*item_count=*/4) &&
         context.read_padding(context.window.after, "padding", *index == 0 ? 2 : 1, /*item_count=*/4);
}

bool map_xnnpack_pad_window(ops::WindowContext& context) {
  const int rank = context.result.sizes.size();
  context.window.operand_axes[0] = context.axis;
  return context.read_padding(context.window.before, "before", context.axis, rank) &&
         context.read_padding(context.window.after, "after", context.axis, rank);
}

/// Tiles any axis but the last, along which the operator combines the elements of its first operand.
bool tile_xnnpack_rows(ops::TileContext& context) {
  return context.axis < context.rank - 1 && std::ssize(context.get_tensor(0).sizes) == context.rank &&
         context.map_operand(context.operands[0].parameter_name, context.axis);
}

/// Tiles the batch axis of an operator on images.
bool tile_xnnpack_images(ops::TileContext& context) {
  return context.axis == 0 && context.map_operand(context.operands[0].parameter_name, 0);
}

/// Tiles a batch axis, which may be broadcast, or the rows.
bool tile_xnnpack_batch_matmul(ops::TileContext& context) {
  if (context.axis == context.rank - 1) return false;
  context.map_broadcast_operand(context.axis == context.rank - 2 ? "self" : "");
  return true;
}

/// Tiles an axis that the slice keeps entirely.
bool tile_xnnpack_slice(ops::TileContext& context) {
  const auto offsets = context.shapes.get_literals(context.get_argument("offsets"));
  return offsets && std::ssize(*offsets) == context.rank && (*offsets)[context.axis] == 0 &&
         context.map_operand("self", context.axis);
}

/// A dynamic quantization computes one scale from all elements of its trailing axes, so it does not tile those.
bool tile_xnnpack_convert(ops::TileContext& context) {
  const Quantization* quantization = context.result.quantization.get();
  const bool is_dynamic = quantization && quantization->scheme == Quantization::Scheme::PerToken;
  return context.axis < context.rank - (is_dynamic ? quantization->token_dim_count : 0) &&
         context.map_operand("self", context.axis);
}

}  // namespace

// Any tensor may carry a Quantization. `min` and `max` are a fused clamp, or None. Two-element lists, such as `stride`,
// are [height, width]. `ops::OperatorRow` defines the parameter suffix `=`.
void add_operators(ops::OperatorTable& table) {
  using namespace ops;
  using enum Trait;
  // clang-format off
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None,
                  {infer_broadcast, tile_elementwise, DataRejection::Never, AcceptsEmptyOperands}, {
    {"xnnpack::abs", "self out="},
    {"xnnpack::add", "self other min max out=", {Addition}},
    {"xnnpack::approx_gelu", "self out="},
    {"xnnpack::ceil", "self out="},
    {"xnnpack::clamp", "self min max out="},
    {"xnnpack::cos", "self out="},
    {"xnnpack::div", "self other min max out="},
    {"xnnpack::elu", "self alpha out="},
    {"xnnpack::exp", "self out="},
    {"xnnpack::floor", "self out="},
    {"xnnpack::gelu", "self out="},
    {"xnnpack::hardswish", "self out="},
    {"xnnpack::leaky_relu", "self negative_slope out="},
    {"xnnpack::log", "self out="},
    {"xnnpack::maximum", "self other min max out="},
    {"xnnpack::minimum", "self other min max out="},
    {"xnnpack::mul", "self other min max out="},
    {"xnnpack::neg", "self out="},
    {"xnnpack::prelu", "self other min max out="},
    {"xnnpack::rsqrt", "self out="},
    {"xnnpack::sigmoid", "self out="},
    {"xnnpack::sin", "self out="},
    {"xnnpack::sqrt", "self out="},
    {"xnnpack::square", "self out="},
    {"xnnpack::sub", "self other min max out="},
    {"xnnpack::tanh", "self out="},
  });

  table.add_group(OperatorKind::Reduction, KernelLibrary::None,
                  {infer_reduction, tile_reduction, DataRejection::Never, AcceptsEmptyOperands}, {
    {"xnnpack::amax", "self dim keepdim out="},
    {"xnnpack::mean", "self dim keepdim out="},
  });

  table.add_group(OperatorKind::Softmax, KernelLibrary::None, {DataRejection::Never}, {
    {"xnnpack::softmax", "self out=", {infer_same_shape, tile_xnnpack_rows, AcceptsEmptyOperands}},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {count_matmul_flops, DataRejection::Never}, {
    // `mat2` has its last two dimensions swapped if `transposed`.
    {"xnnpack::batch_matmul", "self mat2 transposed out=", {infer_matrix_product, tile_xnnpack_batch_matmul}},
    // `weight` is [out, in], or [in, out] if `transposed`.
    {"xnnpack::fully_connected", "input weight bias transposed min max out=",
     {infer_linear, tile_xnnpack_rows, AcceptsEmptyOperands}},
  });

  table.add_group(OperatorKind::Convolution, KernelLibrary::None,
                  {infer_xnnpack_convolution, tile_xnnpack_images, count_convolution_flops, DataRejection::Never,
                   ChannelsLast}, {
    // `weight` is [out, H, W, in / groups]; depthwise, it is [1, H, W, out].
    {"xnnpack::conv2d", "input weight bias stride padding dilation output_padding groups min max out=",
     {map_xnnpack_window}},
    {"xnnpack::conv_transpose2d", "input weight bias stride padding dilation output_padding groups min max out=",
     {TransposedConvolution}},
    {"xnnpack::depthwise_conv2d", "input weight bias stride padding dilation output_padding groups min max out=",
     {map_xnnpack_window}},
  });

  table.add_group(OperatorKind::Pooling, KernelLibrary::None,
                  {tile_xnnpack_images, DataRejection::Never, ChannelsLast}, {
    {"xnnpack::argmax_pool2d", "self kernel_size padding out= indices=", {apply_if_concrete<infer_xnnpack_pool>}},
    {"xnnpack::avg_pool2d", "self kernel_size stride padding dilation min max out=",
     {infer_xnnpack_pool, map_xnnpack_window}},
    {"xnnpack::global_avg_pool2d", "self min max out=", {infer_global_pool}},
    {"xnnpack::max_pool2d", "self kernel_size stride padding dilation min max out=",
     {infer_xnnpack_pool, map_xnnpack_window}},
    {"xnnpack::resize_bilinear2d", "self output_size align_corners out=", {infer_resize}},
  });

  table.add_group(OperatorKind::Attention, KernelLibrary::None, {count_attention_flops, DataRejection::Never}, {
    {"xnnpack::sdpa", "query key value scale attn_mask out=", {match_axes<"query:.d scale:d", infer_attention>}},
  });

  table.add_group(OperatorKind::Layout, KernelLibrary::None, {DataRejection::Never}, {
    {"xnnpack::cat", "tensors dim out=",
     {infer_concatenation, tile_concatenation, CopyKind::Concat, AcceptsEmptyOperands}},
    {"xnnpack::copy", "self out=", {infer_same_shape, tile_elementwise, CopyKind::Identity}},
    {"xnnpack::depth_to_space", "self block_size out=", {infer_depth_to_space, ChannelsLast}},
    {"xnnpack::pad", "self before after value out=", {infer_xnnpack_pad, map_xnnpack_pad_window}},
    // A size of 0 is inferred.
    {"xnnpack::reshape", "self size out=", {infer_xnnpack_reshape, CopyKind::Reshape}},
    {"xnnpack::slice", "self offsets sizes out=", {infer_xnnpack_slice, tile_xnnpack_slice, CopyKind::MultiAxisSlice}},
    {"xnnpack::transpose", "self dims out=", {infer_permute, tile_permutation, CopyKind::Permute, AcceptsEmptyOperands}},
  });

  table.add_group(OperatorKind::Quantize, KernelLibrary::None, {DataRejection::Never}, {
    {"xnnpack::convert", "self out=", {infer_same_shape, tile_xnnpack_convert, AcceptsEmptyOperands}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::xnnpack
