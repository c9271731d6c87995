#include "core/backends/tosa/operators.h"

#include <ranges>
#include <utility>

#include "core/ops/cost_rules.h"
#include "core/ops/shape_rules.h"

namespace ptescope::backends::tosa {
namespace {

/// Returns the total padding of each spatial axis. The argument `padding` has a pair [before, after] per axis.
Shape get_total_padding(const ops::ShapeContext& context, std::size_t axis_count) {
  const Shape pairs = context.get_literals("padding", 2 * axis_count);
  Shape totals;
  for (std::size_t axis = 0; axis < axis_count; ++axis) totals.push_back(pairs[2 * axis] + pairs[2 * axis + 1]);
  return totals;
}

void infer_tosa_pool(ops::ShapeContext& context) { set_pool_results(context, get_total_padding); }

/// Returns the shape of the argument `input`, with its spatial sizes replaced by those of the result. The spatial axes
/// of the argument `weight` start at `first_kernel_axis`. Unlike `set_convolution_result`, this does not use declared
/// tensor sizes, because a VGF file declares none for a dynamic tensor. "Kernel" here is the convolution window.
ops::SymbolicDims infer_convolved_spatial_sizes(ops::ShapeContext& context, std::size_t first_kernel_axis) {
  ops::SymbolicDims shape = context.get_shape("input");
  const auto weight_sizes = ops::get_fixed_sizes(context.get_shape("weight"));
  if (!weight_sizes || shape.size() < 4) throw ops::UnsupportedArguments();
  const std::size_t axis_count = shape.size() - 2;
  const Shape stride = context.get_literals("stride", axis_count),
              dilation = context.get_literals("dilation", axis_count);
  const Shape padding = get_total_padding(context, axis_count);
  for (std::size_t axis = 0; axis < axis_count; ++axis) {
    const std::int64_t kernel_size = weight_sizes->at(first_kernel_axis + axis);
    if (stride[axis] < 1 || kernel_size > INT32_MAX) throw ops::UnsupportedArguments();
    const std::int64_t size_adjustment = padding[axis] - (kernel_size - 1) * dilation[axis] - 1 + stride[axis];
    shape[axis + 1] =
        context.symbols.floor_divide(context.symbols.add(shape[axis + 1], {size_adjustment}), {stride[axis]});
    context.require_at_least(shape[axis + 1], 1);
  }
  return shape;
}

void infer_dense_convolution(ops::ShapeContext& context) {
  ops::SymbolicDims shape = infer_convolved_spatial_sizes(context, /*first_kernel_axis=*/1);
  const ops::SymbolicDims weight = context.get_shape("weight");
  context.require_equal(std::exchange(shape.back(), weight.front()), weight.back());
  context.set_result(std::move(shape));
}

void infer_depthwise_convolution(ops::ShapeContext& context) {
  ops::SymbolicDims shape = infer_convolved_spatial_sizes(context, /*first_kernel_axis=*/0);
  const ops::SymbolicDims weight = context.get_shape("weight");
  context.require_equal(std::exchange(shape.back(), weight.at(2) * weight.at(3)), weight.at(2));
  context.set_result(std::move(shape));
}

void infer_transposed_convolution(ops::ShapeContext& context) {
  ops::SymbolicDims shape = context.get_shape("input");
  const ops::SymbolicDims weight = context.get_shape("weight");
  const Shape stride = context.get_literals("stride", 2), padding = get_total_padding(context, 2);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const ops::SymbolicDim size_adjustment = context.symbols.add(weight.at(axis + 1), {padding[axis] - stride[axis]});
    shape.at(axis + 1) = context.symbols.add(shape.at(axis + 1) * ops::SymbolicDim{stride[axis]}, size_adjustment);
  }
  context.require_equal(shape.at(3), weight.at(3));
  shape[3] = weight[0];
  context.set_result(std::move(shape));
}

void infer_tosa_resize(ops::ShapeContext& context) {
  ops::SymbolicDims shape = context.get_first_operand_shape();
  const Shape scale = context.get_literals("scale", 4);
  const Shape offset = context.get_literals("offset", 2), border = context.get_literals("border", 2);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t numerator = scale[2 * axis], denominator = scale[2 * axis + 1];
    if (denominator < 1) throw ops::UnsupportedArguments();
    const ops::SymbolicDim scaled_size = context.symbols.add(shape.at(axis + 1) * ops::SymbolicDim{numerator},
                                                             {border[axis] - offset[axis] - numerator + denominator});
    shape[axis + 1] = context.symbols.floor_divide(scaled_size, {denominator});
  }
  context.set_result(std::move(shape));
}

void infer_axis_reduction(ops::ShapeContext& context) {
  ops::SymbolicDims shape = context.get_first_operand_shape();
  shape.at(context.get_axis("dim", shape.size())) = {1};
  context.set_result(std::move(shape));
}

/// Unlike `infer_broadcast`, ignores the operand `shift`.
void infer_tosa_mul(ops::ShapeContext& context) {
  context.set_result(context.broadcast(context.get_shape("self"), context.get_shape("other")));
}

void infer_tosa_pad(ops::ShapeContext& context) {
  ops::SymbolicDims shape = context.get_first_operand_shape();
  const ops::SymbolicDims padding = context.get_scalars("padding");
  for (std::size_t index = 0; index < padding.size(); ++index)
    shape.at(index / 2) = context.symbols.add(shape.at(index / 2), padding[index]);
  context.set_result(std::move(shape));
}

void infer_tosa_slice(ops::ShapeContext& context) {
  const ops::SymbolicDims sizes = context.get_scalars("sizes");
  for (const auto [source_size, offset, size] :
       std::views::zip(context.get_first_operand_shape(), context.get_scalars("offsets"), sizes))
    context.require_at_least(context.symbols.subtract(source_size, context.symbols.add(offset, size)), 0);
  context.set_result(sizes);
}

void infer_tosa_gather(ops::ShapeContext& context) {
  ops::SymbolicDims shape = context.get_shape("index");
  shape.push_back(context.get_shape("self").at(2));
  context.set_result(std::move(shape));
}

}  // namespace

// The parameters are the operator's inputs in TOSA's order, then its attributes and its output. They have ATen's names
// where a shape rule, cost rule or lowering is shared with an ATen operator. The argument for a zero point (`*_zp`),
// `multiplier`, `shift` or `value` is a scalar or a tensor.
void add_operators(ops::OperatorTable& table) {
  using namespace ops;
  using enum Trait;
  // clang-format off
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None, {infer_broadcast, DataRejection::Never}, {
    {"tosa::abs", "self out="},
    {"tosa::add", "self other out=", {Addition}},
    {"tosa::arithmetic_right_shift", "self other round out="},
    {"tosa::bitwise_and", "self other out="},
    {"tosa::bitwise_not", "self out="},
    {"tosa::bitwise_or", "self other out="},
    {"tosa::bitwise_xor", "self other out="},
    {"tosa::cast", "self out="},
    {"tosa::ceil", "self out="},
    {"tosa::clamp", "self min max nan_mode out="},
    {"tosa::clz", "self out="},
    {"tosa::cos", "self out="},
    {"tosa::equal", "self other out="},
    {"tosa::erf", "self out="},
    {"tosa::exp", "self out="},
    {"tosa::floor", "self out="},
    {"tosa::greater", "self other out="},
    {"tosa::greater_equal", "self other out="},
    {"tosa::intdiv", "self other out=", {DataRejection::IntegerZeroDivisor}},
    {"tosa::log", "self out="},
    {"tosa::logical_and", "self other out="},
    {"tosa::logical_left_shift", "self other out="},
    {"tosa::logical_not", "self out="},
    {"tosa::logical_or", "self other out="},
    {"tosa::logical_right_shift", "self other out="},
    {"tosa::logical_xor", "self other out="},
    {"tosa::maximum", "self other nan_mode out="},
    {"tosa::minimum", "self other nan_mode out="},
    {"tosa::mul", "self other shift out=", {infer_tosa_mul}},
    {"tosa::negate", "self input_zp output_zp out=", {infer_same_shape}},
    {"tosa::pow", "self exponent out="},
    {"tosa::reciprocal", "self out="},
    {"tosa::rsqrt", "self out="},
    {"tosa::select", "condition self other out="},
    {"tosa::sigmoid", "self out="},
    {"tosa::sin", "self out="},
    {"tosa::sub", "self other out="},
    {"tosa::table", "self table out=", {infer_same_shape}},
    {"tosa::tanh", "self out="},
  });

  table.add_group(OperatorKind::Quantize, KernelLibrary::None, {infer_same_shape, DataRejection::Never}, {
    // A `multiplier` or `shift` with several elements has one per entry of the last axis.
    {"tosa::rescale", "self multiplier shift input_zp output_zp rounding_mode input_unsigned output_unsigned out="},
  });

  table.add_group(OperatorKind::Reduction, KernelLibrary::None, {infer_axis_reduction, DataRejection::Never}, {
    {"tosa::argmax", "self dim nan_mode out=", {infer_reduction}},
    {"tosa::reduce_all", "self dim out="},
    {"tosa::reduce_any", "self dim out="},
    {"tosa::reduce_max", "self dim nan_mode out="},
    {"tosa::reduce_min", "self dim nan_mode out="},
    {"tosa::reduce_product", "self dim out="},
    {"tosa::reduce_sum", "self dim out="},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {count_matmul_flops, DataRejection::Never}, {
    {"tosa::matmul", "self mat2 input_zp mat2_zp out=", {infer_matrix_product, BatchedMatMul}},
  });

  // `padding` has a pair [before, after] per spatial axis. `bias` has one element, or one per output channel.
  table.add_group(OperatorKind::Convolution, KernelLibrary::None,
                  {infer_dense_convolution, count_convolution_flops, DataRejection::Never, ChannelsLast}, {
    // `weight` is [output channels, spatial axes..., input channels].
    {"tosa::conv2d", "input weight bias input_zp weight_zp padding stride dilation out="},
    {"tosa::conv3d", "input weight bias input_zp weight_zp padding stride dilation out="},
    // `padding` extends the output, or crops it if it is negative.
    {"tosa::transpose_conv2d", "input weight bias input_zp weight_zp padding stride out=",
     {infer_transposed_convolution, TransposedConvolution}},
    // `weight` is [H, W, input channels, channel multiplier].
    {"tosa::depthwise_conv2d", "input weight bias input_zp weight_zp padding stride dilation out=",
     {infer_depthwise_convolution}},
  });

  table.add_group(OperatorKind::Pooling, KernelLibrary::None, {infer_tosa_pool, DataRejection::Never, ChannelsLast}, {
    {"tosa::avg_pool2d", "self input_zp output_zp kernel_size stride padding out="},
    {"tosa::max_pool2d", "self kernel_size stride padding nan_mode out="},
    // `scale` has a pair [numerator, denominator] per spatial axis.
    {"tosa::resize", "self scale offset border mode out=", {infer_tosa_resize}},
  });

  table.add_group(OperatorKind::Layout, KernelLibrary::None, {infer_same_shape, DataRejection::Never}, {
    {"tosa::concat", "tensors dim out=", {infer_concatenation, CopyKind::Concat}},
    {"tosa::identity", "self out=", {CopyKind::Identity}},
    {"tosa::pad", "self padding value out=", {infer_tosa_pad}},
    {"tosa::reshape", "self size out=", {infer_view, CopyKind::Reshape}},
    {"tosa::reverse", "self dim out="},
    {"tosa::slice", "self offsets sizes out=", {infer_tosa_slice, CopyKind::MultiAxisSlice}},
    {"tosa::tile", "self repeats out=", {infer_repeat, CopyKind::Repeat}},
    {"tosa::transpose", "self dims out=", {infer_permute, CopyKind::Permute}},
    {"tosa::variable_read", "self out=", {CopyKind::Identity}},
    {"tosa::variable_write", "self out=", {CopyKind::Identity}},
  });

  // `self` is [batch, rows, columns]. `index` is [batch, count], and its elements are row indices.
  table.add_group(OperatorKind::Gather, KernelLibrary::None, {DataRejection::InvalidIndex}, {
    {"tosa::gather", "self index out=", {infer_tosa_gather}},
  });
  table.add_group(OperatorKind::Update, KernelLibrary::None, {DataRejection::InvalidIndex}, {
    {"tosa::scatter", "self index src out=", {infer_same_shape}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::tosa
