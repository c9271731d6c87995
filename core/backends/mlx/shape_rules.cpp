#include "core/backends/mlx/shape_rules.h"

#include <cmath>
#include <ranges>

#include "core/ops/shape_rules.h"

namespace ptescope::backends::mlx {
namespace {

using ops::ShapeContext;
using ops::SymbolicDim;
using ops::SymbolicDims;
using ops::UnsupportedArguments;

std::int64_t get_literal(const ShapeContext& context, std::string_view parameter) {
  return context.get_literals(parameter, /*length=*/1).front();
}

/// Returns the only value in the range of `dim`, clamped to 32 bits as in MLX. Throws UnsupportedArguments if the
/// range has several values.
std::int64_t get_exact_value(const ShapeContext& context, const SymbolicDim& dim) {
  const ops::ValueRange range = context.symbols.get_range(dim);
  if (range.min != range.max) throw UnsupportedArguments();
  return static_cast<std::int64_t>(std::clamp<double>(range.min, INT32_MIN, INT32_MAX));
}

/// Each 32-bit word in the last axis of `weight` holds 32 / `bits` elements.
SymbolicDims get_unpacked_shape(ShapeContext& context) {
  SymbolicDims shape = context.get_shape("weight");
  const std::int64_t bits = get_literal(context, "bits");
  if (shape.size() < 2 || bits < 1 || bits > 8) throw UnsupportedArguments();
  shape.back() = context.symbols.floor_divide(shape.back() * SymbolicDim{32}, {bits});
  return shape;
}

/// As in NumPy, an operand of rank 1 is a row on the left and a column on the right, and adds no axis to the result.
void set_product_result(ShapeContext& context, const SymbolicDims& left, const SymbolicDims& right) {
  if (left.empty() || right.empty()) throw UnsupportedArguments();
  const auto get_batch_shape = [&](const SymbolicDims& shape, std::string_view indices_parameter) {
    return context.is_absent(indices_parameter)
               ? SymbolicDims(shape.begin(), shape.end() - std::min<std::ptrdiff_t>(std::ssize(shape), 2))
               : context.get_shape(indices_parameter);
  };
  context.require_equal(left.back(), right[right.size() > 1 ? right.size() - 2 : 0]);
  SymbolicDims shape = context.broadcast(get_batch_shape(left, "lhs_indices"), get_batch_shape(right, "rhs_indices"));
  if (left.size() > 1) shape.push_back(left[left.size() - 2]);
  if (right.size() > 1) shape.push_back(right.back());
  if (!context.is_absent("bias")) context.require_broadcastable(context.get_shape("bias"), shape);
  context.set_result(std::move(shape));
}

}  // namespace

std::pair<std::int64_t, std::int64_t> get_reversed_slice(std::int64_t size, std::int64_t start, std::int64_t end,
                                                         std::int64_t step) {
  const std::int64_t first = std::clamp<std::int64_t>(start < 0 ? start + size : start, -1, size - 1);
  const std::int64_t limit = std::clamp<std::int64_t>(end < 0 ? end + size : end, -1, first);
  return {first, (first - limit - step - 1) / -step};
}

void infer_mlx_arange(ShapeContext& context) {
  const std::int64_t step = get_literal(context, "step");
  if (step == 0) throw UnsupportedArguments();
  ops::SymbolTable& symbols = context.symbols;
  const SymbolicDim distance =
      symbols.subtract(context.get_scalar("end"), context.get_scalar("start")) * SymbolicDim{step > 0 ? 1 : -1};
  context.require_at_least(distance, 0);
  context.set_result({symbols.floor_divide(symbols.add(distance, {std::abs(step) - 1}), {std::abs(step)})});
}

void infer_mlx_pad(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDims amounts = context.get_scalars("pad_width");
  if (amounts.size() != 2 * shape.size()) throw UnsupportedArguments();
  for (std::size_t index = 0; index < amounts.size(); ++index)
    shape[index / 2] = context.symbols.add(shape[index / 2], amounts[index]);
  context.set_result(std::move(shape));
}

void infer_mlx_repeat(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  SymbolicDim& size = shape[context.get_axis("dim", shape.size())];
  size = size * context.get_scalar("repeats");
  context.set_result(std::move(shape));
}

void infer_mlx_slice(ShapeContext& context) {
  const std::int64_t step = get_literal(context, "step");
  if (step >= 0) return ops::infer_slice(context);
  SymbolicDims shape = context.get_first_operand_shape();
  SymbolicDim& size = shape[context.get_axis("dim", shape.size())];
  size = {get_reversed_slice(get_exact_value(context, size), get_exact_value(context, context.get_scalar("start")),
                             get_exact_value(context, context.get_scalar("end")), step)
              .second};
  context.set_result(std::move(shape));
}

/// If `split_sizes` has one element, it is the size of every part but the last. The last part is always the remainder.
void infer_mlx_split(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const int axis = context.get_axis("dim", shape.size());
  const SymbolicDims sizes = context.get_scalars("split_sizes");
  if (sizes.size() != 1 && sizes.size() != context.results.size()) throw UnsupportedArguments();
  SymbolicDim remainder = shape[axis];
  for (std::size_t index = 0; index < context.results.size(); ++index) {
    shape[axis] = index + 1 == context.results.size() ? remainder : sizes[sizes.size() == 1 ? 0 : index];
    remainder = context.symbols.subtract(remainder, shape[axis]);
    context.require_at_least(shape[axis], 0);
    context.set_result(shape, index);
  }
}

void infer_mlx_squeeze(ShapeContext& context) {
  const SymbolicDims source = context.get_first_operand_shape();
  const std::set<int> axes = context.is_absent("dim") ? std::set<int>() : context.get_axes("dim", source.size());
  SymbolicDims shape;
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    // A rank is static, so a dynamic axis is kept unless its upper bound is 1.
    const bool is_removed = (axes.empty() || axes.contains(axis)) && context.symbols.get_range(source[axis]).max == 1;
    if (!is_removed) shape.push_back(source[axis]);
  }
  context.set_result(std::move(shape));
}

void infer_mlx_gather(ShapeContext& context) {
  SymbolicDims shape;
  for (const ValueId index : context.method.get_list_items(context.get_argument("indices")))
    shape = context.broadcast(std::move(shape), context.get_shape(index));
  shape.append_range(context.get_scalars("slice_sizes"));
  context.set_result(std::move(shape));
}

void infer_take(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const auto position = shape.erase(shape.begin() + context.get_axis("dim", shape.size()));
  shape.insert_range(position, context.get_shape("index"));
  context.set_result(std::move(shape));
}

void infer_take_along_axis(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDims index_shape = context.get_shape("index");
  if (index_shape.size() != shape.size()) throw UnsupportedArguments();
  shape[context.get_axis("dim", shape.size())] = {1};
  context.set_result(context.broadcast(std::move(shape), index_shape));
}

void infer_tile(ShapeContext& context) {
  if (context.get_scalars("repeats").size() < context.get_first_operand_shape().size()) throw UnsupportedArguments();
  ops::infer_repeat(context);
}

void infer_mlx_convolution(ShapeContext& context) {
  ops::infer_convolution(context);
  // `infer_convolution` takes the channel count from the declared result, which an MLX payload lacks.
  SymbolicDims shape = context.get_shape(context.results.at(0));
  shape.at(shape.size() - 1) = context.get_shape("weight").front();
  context.set_result(std::move(shape));
}

void infer_dequantize(ShapeContext& context) { context.set_result(get_unpacked_shape(context)); }

void infer_metal_kernel(ShapeContext& context) {
  const SymbolicDims sizes = context.get_scalars("output_sizes");
  auto remaining_sizes = std::span(sizes);
  context.mark_may_reject();
  for (std::size_t index = 0; const std::int64_t rank : context.get_literals("output_ranks")) {
    if (rank < 0 || rank > std::ssize(remaining_sizes)) throw UnsupportedArguments();
    context.set_result({std::from_range, remaining_sizes.first(rank)}, index++);
    remaining_sizes = remaining_sizes.subspan(rank);
  }
}

void infer_scan_output(ShapeContext& context) {
  SymbolicDims shape = context.get_shape("src");
  shape.insert(shape.begin() + context.get_axis("dim", shape.size() + 1), context.get_scalar("length"));
  context.set_result(std::move(shape));
}

void infer_mlx_matmul(ShapeContext& context) {
  set_product_result(context, context.get_shape("mat1"), context.get_shape("mat2"));
}

void infer_quantized_matmul(ShapeContext& context) {
  SymbolicDims weight = get_unpacked_shape(context);
  if (context.get_flag("transpose")) std::swap(weight.back(), weight[weight.size() - 2]);
  set_product_result(context, context.get_shape("input"), weight);
}

}  // namespace ptescope::backends::mlx
