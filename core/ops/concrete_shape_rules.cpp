// The shape rules for concrete input shapes that an axis signature (see axis_signature.h) cannot express.

#include <algorithm>
#include <bit>
#include <ranges>

#include "core/ops/shape_rules.h"
#include "core/support/error.h"

namespace ptescope::ops {

void check_broadcast_operands(ShapeContext& context) {
  context.broadcast(context.get_shape(context.operands.at(0).value), context.get_shape(context.operands.at(1).value));
}

void check_element_count(ShapeContext& context, std::string_view parameter, const SymbolicDim& count) {
  if (!context.symbols.is_concrete() || !context.method.get_tensor(context.get_argument(parameter))) return;
  const SymbolicDim actual = multiply_dims(context.get_shape(parameter));
  if (actual.is_fixed() && count.is_fixed() && actual != count)
    throw_error("{} must have {} elements, got {}", parameter, count.factor, actual.factor);
}

void infer_per_channel_or_token_quantization(ShapeContext& context) {
  infer_same_shape_may_reject(context);
  const SymbolicDims shape = context.get_shape("input");
  // Per-token operators have no `axis`, and have one scale for each row of the last axis.
  const SymbolicDim scale_count = context.is_absent("axis") ? multiply_dims(shape, shape.size() - 1)
                                                            : shape[context.get_axis("axis", shape.size())];
  for (const std::string_view parameter : {"scales", "zero_points"})
    check_element_count(context, parameter, scale_count);
}

void infer_hadamard_transform(ShapeContext& context) {
  infer_same_shape_may_reject(context);
  const Shape sizes = context.get_concrete_shape("mat");
  const std::uint64_t size = sizes.at(sizes.size() - 1);
  // ExecuTorch's kernel accepts a power of two, and has a variant for 28 times a power of two.
  if (!std::has_single_bit(size % 28 == 0 ? size / 28 : size))
    throw_error("the last axis must have size 2^n or 28 * 2^n, got {}", size);
}

void infer_real_fft(ShapeContext& context) {
  SymbolicDims shape = context.get_shape("self");
  const Shape axes = context.get_literals("dim");
  const auto last_axis = axes.empty() ? std::nullopt : wrap_axis(axes.back(), shape.size());
  if (!last_axis) throw UnsupportedArguments();
  SymbolicDim& size = shape[*last_axis];
  if (!context.is_absent("last_dim_size")) size = context.get_scalar("last_dim_size");
  if (context.get_flag("onesided")) size = context.symbols.add(context.symbols.floor_divide(size, {2}), {1});
  context.set_result(std::move(shape));
}

void infer_diagonal(ShapeContext& context) {
  const Shape sizes = context.get_concrete_shape("self");
  const int row_axis = context.get_axis("dim1", sizes.size()), column_axis = context.get_axis("dim2", sizes.size());
  const std::int64_t offset = context.get_literals("offset", /*length=*/1)[0];
  SymbolicDims shape;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (axis != row_axis && axis != column_axis) shape.push_back({sizes[axis]});
  }
  const std::int64_t length = offset < 0 ? std::min(sizes[row_axis] + offset, sizes[column_axis])
                                         : std::min(sizes[row_axis], sizes[column_axis] - offset);
  shape.push_back({std::max<std::int64_t>(length, 0)});
  context.set_result(std::move(shape));
}

void infer_strided_copy(ShapeContext& context) {
  SymbolTable& symbols = context.symbols;
  const SymbolicDims shape = context.get_scalars("size"), strides = context.get_scalars("stride");
  context.set_result(shape);
  if (multiply_dims(shape) == SymbolicDim{0}) return;
  SymbolicDim last_offset = context.is_absent("storage_offset") ? SymbolicDim{0} : context.get_scalar("storage_offset");
  for (const auto [size, stride] : std::views::zip(shape, strides))
    last_offset = symbols.add(last_offset, symbols.subtract(size, {1}) * stride);
  context.check_at_most(last_offset, symbols.subtract(multiply_dims(context.get_shape("self")), {1}),
                        "the offset of the last element");
}

void infer_embedding_bag(ShapeContext& context) {
  const SymbolicDim bag_count =
      context.symbols.subtract(context.get_shape("offsets").at(0), {context.get_flag("include_last_offset") ? 1 : 0});
  context.set_result({bag_count, context.get_shape("weight").at(1)});
}

void infer_pairwise_distances(ShapeContext& context) {
  const SymbolicDim row_count = context.get_shape("self").at(0);
  context.set_result({context.symbols.floor_divide(row_count * context.symbols.subtract(row_count, {1}), {2})});
}

void infer_cross_distances(ShapeContext& context) {
  const SymbolicDims left = context.get_shape("x1"), right = context.get_shape("x2");
  if (left.size() < 2 || right.size() < 2) throw UnsupportedArguments();
  context.require_equal(left.back(), right.back());
  SymbolicDims shape =
      context.broadcast(SymbolicDims(left.begin(), left.end() - 2), SymbolicDims(right.begin(), right.end() - 2));
  shape.insert(shape.end(), {left[left.size() - 2], right[right.size() - 2]});
  context.set_result(std::move(shape));
}

void infer_tile_crop(ShapeContext& context) {
  const SymbolicDims shape = context.get_shape("input");
  const SymbolicDim tile_size = context.get_scalar("tile_size");
  SymbolicDim tile_count{1};
  for (const std::size_t axis : {1, 2}) {
    context.require_equal(context.symbols.modulo(shape.at(axis), tile_size), {0});
    tile_count = tile_count * context.symbols.floor_divide(shape[axis], tile_size);
  }
  context.set_result({tile_count, shape[0], tile_size, tile_size});
}

}  // namespace ptescope::ops
