#include "core/backends/coreml/shape_rules.h"

#include <algorithm>
#include <cmath>

#include "core/backends/coreml/integer_evaluator.h"
#include "core/ops/copy_rules.h"

namespace ptescope::backends::coreml {

using ops::ShapeContext, ops::SymbolicDim, ops::SymbolicDims;

namespace {

/// If MIL declares a static shape for the result, sets that shape, marks the call as one that may reject its operands,
/// and returns true. The declared shape may be more precise than the one that follows from the arguments.
bool try_set_static_result(ShapeContext& context) {
  if (context.get_declared_result().dynamism != ShapeDynamism::Static) return false;
  SymbolicDims shape;
  for (const std::int64_t size : context.get_declared_result().sizes) shape.push_back({size});
  context.mark_may_reject();
  context.set_result(std::move(shape));
  return true;
}

bool is_mask_set(const ShapeContext& context, std::string_view parameter, std::size_t axis) {
  const auto* mask = context.method.get_if<std::vector<bool>>(context.get_argument(parameter));
  return mask && mask->at(axis);
}

/// Returns the sum of the padding on both sides of each spatial axis. For `pad_type` "same" and "same_lower", the sum
/// may exceed the actual padding, but gives the correct number of windows for every input size.
Shape get_mil_total_padding(const ShapeContext& context, std::size_t axis_count) {
  const auto* pad_type = context.method.get_if<std::string>(context.get_argument("pad_type"));
  Shape totals(axis_count);
  for (std::size_t axis = 0; pad_type && *pad_type != "valid" && axis < axis_count; ++axis) {
    if (*pad_type == "custom") {
      const Shape padding = context.get_literals("padding", 2 * axis_count);
      totals[axis] = padding[2 * axis] + padding[2 * axis + 1];
    } else if (context.is_absent("weight")) {
      totals[axis] = context.get_literals("kernel_size", axis_count)[axis] - 1;
    } else {
      const std::int64_t kernel_size = std::min(context.get_shape("weight").at(2 + axis).factor, ops::kOpenSliceEnd);
      totals[axis] = (kernel_size - 1) * context.get_literals("dilation", axis_count)[axis];
    }
  }
  return totals;
}

}  // namespace

void infer_mil_reshape(ShapeContext& context) {
  if (try_set_static_result(context)) return;
  const SymbolicDims source = context.get_first_operand_shape();
  SymbolicDims shape = IntegerEvaluator(context).evaluate_argument("size");
  // A size of 0 takes the size of the corresponding axis of `source`, with the shapes aligned at the last axis. If
  // `source` has no such axis, the size is `SymbolicDim{}`, which is 1.
  for (std::size_t offset = 1; offset <= shape.size(); ++offset) {
    SymbolicDim& size = shape[shape.size() - offset];
    if (size == SymbolicDim{0}) size = offset <= source.size() ? source[source.size() - offset] : SymbolicDim{};
  }
  context.set_result(complete_view_shape(context, std::move(shape), /*placeholder=*/{-1}));
}

void infer_mil_expand_dims(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  for (const int axis : context.get_axes("dim", shape.size() + context.get_literals("dim").size())) {
    if (axis > std::ssize(shape)) throw ops::UnsupportedArguments();
    shape.insert(shape.begin() + axis, SymbolicDim{});
  }
  context.set_result(std::move(shape));
}

void infer_mil_tile(ShapeContext& context) {
  if (try_set_static_result(context)) return;
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDims repeats = IntegerEvaluator(context).evaluate_argument("repeats");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * repeats.at(axis);
  context.set_result(std::move(shape));
}

void infer_mil_shape(ShapeContext& context) { context.set_result({{std::ssize(context.get_first_operand_shape())}}); }

void infer_mil_fill(ShapeContext& context) {
  if (!try_set_static_result(context)) context.set_result(IntegerEvaluator(context).evaluate_argument("size"));
}

void infer_mil_range(ShapeContext& context) {
  if (try_set_static_result(context)) return;
  const std::int64_t step = context.get_literals("step", /*length=*/1)[0];
  if (step < 1) throw ops::UnsupportedArguments();
  IntegerEvaluator evaluator(context);
  ops::SymbolTable& symbols = context.symbols;
  const SymbolicDim end = evaluator.evaluate_argument("end").at(0);
  const SymbolicDim distance = symbols.subtract(end, evaluator.evaluate_argument("start").at(0));
  context.set_result({symbols.maximum(symbols.floor_divide(symbols.add(distance, {step - 1}), {step}), {0})});
}

void infer_mil_slice_by_index(ShapeContext& context) {
  if (try_set_static_result(context)) return;
  const SymbolicDims source = context.get_first_operand_shape();
  IntegerEvaluator evaluator(context);
  const SymbolicDims starts = evaluator.evaluate_argument("start"), ends = evaluator.evaluate_argument("end");
  SymbolicDims shape;
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    if (is_mask_set(context, "squeeze_mask", axis)) continue;
    const std::int64_t step = context.is_absent("stride") ? 1 : context.get_literals("stride").at(axis);
    if (step < 1) throw ops::UnsupportedArguments();
    const SymbolicDim start = is_mask_set(context, "begin_mask", axis) ? SymbolicDim{0} : starts.at(axis);
    const SymbolicDim end = is_mask_set(context, "end_mask", axis) ? SymbolicDim{ops::kOpenSliceEnd} : ends.at(axis);
    // If `start` has no upper bound, as when it depends on data, the slice is assumed to lie inside the axis, so its
    // length is `end - start` without clamping.
    const SymbolicDim distance = context.symbols.subtract(end, start);
    const bool is_unclamped =
        std::isinf(context.symbols.get_range(start).max) && context.symbols.get_range(distance).min >= 0;
    const SymbolicDim length = is_unclamped ? distance : get_slice_length(context, source[axis], start, end);
    shape.push_back(context.symbols.floor_divide(context.symbols.add(length, {step - 1}), {step}));
  }
  context.mark_may_reject();
  context.set_result(std::move(shape));
}

void infer_mil_slice_by_size(ShapeContext& context) {
  if (try_set_static_result(context)) return;
  const SymbolicDims source = context.get_first_operand_shape();
  IntegerEvaluator evaluator(context);
  const SymbolicDims starts = evaluator.evaluate_argument("start");
  SymbolicDims shape = evaluator.evaluate_argument("size");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == SymbolicDim{-1})
      shape[axis] = get_slice_length(context, source.at(axis), starts.at(axis), {ops::kOpenSliceEnd});
  }
  context.mark_may_reject();
  context.set_result(std::move(shape));
}

void infer_mil_crop(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  for (std::size_t axis = shape.size() - 2; const std::string_view parameter : {"crop_height", "crop_width"}) {
    const Shape amounts = context.get_literals(parameter, /*length=*/2);
    SymbolicDim& size = shape.at(axis++);
    size = context.symbols.subtract(size, {amounts[0] + amounts[1]});
    context.require_at_least(size, 0);
  }
  context.set_result(std::move(shape));
}

void infer_mil_gather(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const int axis = context.get_axis("dim", shape.size());
  shape.insert_range(shape.erase(shape.begin() + axis), context.get_shape("indices"));
  context.set_result(std::move(shape));
}

/// The last axis of `indices` holds coordinates along the first axes of the source.
void infer_mil_gather_nd(ShapeContext& context) {
  const SymbolicDims source = context.get_first_operand_shape();
  SymbolicDims shape = context.get_shape("indices");
  const std::size_t result_rank = context.get_declared_result().sizes.size();
  if (shape.empty() || result_rank + 1 < shape.size() || result_rank + 1 - shape.size() > source.size())
    throw ops::UnsupportedArguments();
  shape.pop_back();
  shape.insert(shape.end(), source.end() - (result_rank - shape.size()), source.end());
  context.set_result(std::move(shape));
}

/// As in NumPy, the result has no row axis if the left operand is a vector, and no column axis if the right one is.
void infer_mil_matmul(ShapeContext& context) {
  SymbolicDims batch_shape, matrix_shape;
  for (const bool is_left : {true, false}) {
    SymbolicDims shape = context.get_shape(is_left ? "self" : "mat2");
    if (shape.size() < 2) continue;
    const bool is_transposed = context.get_flag(is_left ? "transpose_x" : "transpose_y");
    matrix_shape.push_back(shape[shape.size() - (is_left != is_transposed ? 2 : 1)]);
    shape.resize(shape.size() - 2);
    batch_shape = context.broadcast(std::move(batch_shape), std::move(shape));
  }
  batch_shape.append_range(matrix_shape);
  context.mark_may_reject();
  context.set_result(std::move(batch_shape));
}

void infer_mil_conv(ShapeContext& context) { set_convolution_result(context, get_mil_total_padding); }

void infer_mil_pool(ShapeContext& context) {
  const std::size_t rank = context.get_first_operand_shape().size();
  if (rank < 3) throw ops::UnsupportedArguments();
  set_pool_results(context, get_mil_total_padding, rank - 2);
}

}  // namespace ptescope::backends::coreml
