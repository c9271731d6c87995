#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "core/ops/copy_rules.h"
#include "core/ops/shape_rules.h"
#include "core/support/error.h"

namespace ptescope::ops {
namespace {

/// Clamps a slice's `start` or `end` to [0, size]. Returns nullopt if the sign of `index` is unknown.
std::optional<SymbolicDim> clamp_slice_index(ShapeContext& context, const SymbolicDim& index, const SymbolicDim& size) {
  SymbolTable& symbols = context.symbols;
  const ValueRange range = symbols.get_range(index);
  if (range.max < 0) return symbols.maximum(symbols.add(size, index), {0});
  if (range.min < 0) return std::nullopt;
  if (index == SymbolicDim{0}) return index;
  if (!index.is_fixed() || size.is_fixed()) return symbols.minimum(index, size);
  // ExecuTorch up to 1.6 limits only a dynamic tensor's element count, so one axis may be longer than its declared
  // maximum size. A literal `index` at or above that maximum may therefore still be less than `size`.
  return index.factor >= kOpenSliceEnd ? size : symbols.define_minimum_symbol(index, size);
}

}  // namespace

SymbolicDims complete_view_shape(ShapeContext& context, SymbolicDims shape, const SymbolicDim& placeholder) {
  const SymbolicDim element_count = multiply_dims(context.get_first_operand_shape());
  if (const auto inferred = std::ranges::find(shape, placeholder); inferred != shape.end()) {
    *inferred = {};  // Size 1, so that `divisor` is the product of the other sizes.
    const SymbolicDim divisor = multiply_dims(shape);
    for (const Hash64 symbol_id : divisor.symbols) {
      if (context.symbols.get_range(SymbolicDim::from_symbol(symbol_id)).min >= 0)
        context.require_at_least(SymbolicDim::from_symbol(symbol_id), 1);
    }
    if (context.symbols.get_range(divisor).min < 1) context.mark_may_reject();
    *inferred = context.symbols.floor_divide(element_count, divisor);
    if (context.symbols.get_range(element_count).min >= 1) context.require_at_least(*inferred, 1);
  }
  context.require_equal(element_count, multiply_dims(shape));
  return shape;
}

void infer_view(ShapeContext& context) {
  context.set_result(complete_view_shape(context, context.get_scalars("size"), /*placeholder=*/{-1}));
}

void infer_expand(ShapeContext& context) {
  SymbolicDims shape = context.get_scalars("size");
  const SymbolicDims source_shape = context.get_first_operand_shape();
  for (const auto [size, source_size] :
       std::views::zip(shape | std::views::reverse, source_shape | std::views::reverse)) {
    // A `size` of -1 keeps the source size. `SymbolicDim{}` is size 1.
    if (size == SymbolicDim{-1}) size = source_size;
    context.check_broadcastable(source_size, size);
    if (size != source_size && source_size != SymbolicDim{}) context.mark_may_reject();
  }
  for (const SymbolicDim& size : shape) {
    if (context.symbols.get_range(size).min < 0) context.mark_may_reject();
  }
  context.set_result(std::move(shape));
}

void infer_repeat(ShapeContext& context) {
  SymbolicDims shape = context.get_scalars("repeats");
  for (const SymbolicDim& count : shape) context.require_at_least(count, 0);
  const SymbolicDims source_shape = context.get_first_operand_shape();
  for (const auto [size, source_size] :
       std::views::zip(shape | std::views::reverse, source_shape | std::views::reverse))
    size = size * source_size;
  context.set_result(std::move(shape));
}

void infer_permute(ShapeContext& context) {
  const SymbolicDims source_shape = context.get_first_operand_shape();
  SymbolicDims shape;
  // An out-of-range `dim` becomes -1, for which `at` throws std::out_of_range. `ShapeContext::apply_rule` catches it.
  for (const std::int64_t dim : context.get_literals("dims"))
    shape.push_back(source_shape.at(wrap_axis(dim, source_shape.size()).value_or(-1)));
  context.set_result(std::move(shape));
}

void infer_transpose(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  if (context.is_absent("dim0")) {
    std::ranges::reverse(shape);
  } else {
    std::swap(shape[context.get_axis("dim0", shape.size())], shape[context.get_axis("dim1", shape.size())]);
  }
  context.set_result(std::move(shape));
}

void infer_unsqueeze(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  // `SymbolicDim{}` is size 1.
  shape.insert(shape.begin() + context.get_axis("dim", shape.size() + 1), SymbolicDim{});
  context.set_result(std::move(shape));
}

/// The rank of a tensor cannot change at run time, so the declared rank of the result determines how many of the axes
/// in the argument `dim` have size 1.
void infer_squeeze(ShapeContext& context) {
  const SymbolicDims source_shape = context.get_first_operand_shape();
  std::set<int> axes = context.get_axes("dim", source_shape.size());
  std::erase_if(axes, [&](int axis) { return !context.symbols.get_range(source_shape[axis]).contains(1); });
  // `SymbolicDim{}` and `{}` below are size 1.
  const std::size_t removed_count = source_shape.size() - context.get_declared_result().sizes.size();
  if (removed_count != axes.size() && !context.is_concrete(multiply_dims(source_shape))) {
    context.mark_may_reject();
    std::erase_if(axes, [&](int axis) { return source_shape[axis] != SymbolicDim{}; });
    if (removed_count != axes.size()) throw UnsupportedArguments();
  }
  SymbolicDims shape;
  for (std::size_t axis = 0; axis < source_shape.size(); ++axis)
    axes.contains(axis) ? context.require_equal(source_shape[axis], {}) : shape.push_back(source_shape[axis]);
  context.set_result(std::move(shape));
}

SymbolicDims get_selected_shape(ShapeContext& context) {
  SymbolicDims shape = context.get_shape(context.call->args.at(0));  // A scalar operator has no `operands`.
  const int axis = context.get_axis("dim", shape.size());
  const SymbolicDim index_dim = context.get_scalar("index");
  const ValueRange index_range = context.symbols.get_range(index_dim);
  if (context.is_concrete(index_dim) && context.is_concrete(shape[axis]) &&
      !wrap_axis(index_dim.factor, shape[axis].factor))
    throw_error("index {} is out of range for an axis of size {}", index_dim.factor, shape[axis].factor);
  context.require_at_least(shape[axis], 1);
  const double min_size = context.symbols.get_range(shape[axis]).min;
  if (index_range.min < -min_size || index_range.max >= min_size) context.mark_may_reject();
  shape.erase(shape.begin() + axis);
  return shape;
}

void infer_select(ShapeContext& context) { context.set_result(get_selected_shape(context)); }

SymbolicDim get_slice_length(ShapeContext& context, const SymbolicDim& size, const SymbolicDim& start,
                             const SymbolicDim& end) {
  SymbolTable& symbols = context.symbols;
  const auto clamped_start = clamp_slice_index(context, start, size),
             clamped_end = clamp_slice_index(context, end, size);
  const ValueRange size_range = symbols.get_range(size), start_range = symbols.get_range(start);
  const ValueRange distance_range = symbols.get_range(symbols.subtract(end, start));
  ValueRange length_range{0, distance_range.min >= 0 ? std::min(size_range.max, distance_range.max) : size_range.max};
  if (symbols.is_concrete() && !start.is_fixed() && distance_range.min == distance_range.max &&
      distance_range.min >= 0) {
    // A slice of fixed length whose `start` is read from a tensor. The method's caller is assumed to pass values that
    // keep the slice inside the axis.
    SymbolicDim length{std::int64_t(distance_range.min)};
    context.check_at_most(length, size, "the slice length");
    return length;
  }
  if (!clamped_start || !clamped_end)
    return symbols.define_function(combine_hashes(SymbolSource::SliceLength), {size, start, end}, length_range);

  // `is_ordered` means that `clamped_start <= clamped_end` always holds.
  const bool is_ordered =
      *clamped_end == size || (distance_range.min >= 0 && (start_range.min >= 0 || symbols.get_range(end).max < 0));
  const SymbolicDim difference = symbols.subtract(*clamped_end, *clamped_start);
  SymbolicDim length = is_ordered ? difference : symbols.maximum(difference, {0});
  if (start_range.min >= 0)
    length_range.max = std::min(length_range.max, std::max(size_range.max - start_range.min, 0.0));
  if (start_range.max < 0) length_range.max = std::min(length_range.max, -start_range.min);
  if (start_range.max < 0 && *clamped_end == size) length_range.min = std::min(size_range.min, -start_range.max);
  if (start_range.min >= 0 && distance_range.min >= 0)
    length_range.min = std::max(0.0, std::min(distance_range.min, size_range.min - start_range.max));
  symbols.narrow_range(length, length_range);
  return length;
}

SymbolicDims get_sliced_shape(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  SymbolicDim& size = shape[context.get_axis("dim", shape.size())];
  const std::int64_t step = context.get_literals("step", /*length=*/1)[0];
  if (step < 1) throw UnsupportedArguments();
  const SymbolicDim start = context.is_absent("start") ? SymbolicDim{0} : context.get_scalar("start");
  SymbolicDim end = context.is_absent("end") ? SymbolicDim{kOpenSliceEnd} : context.get_scalar("end");
  if (end.is_fixed()) end.factor = std::clamp(end.factor, -kOpenSliceEnd, kOpenSliceEnd);
  size = get_slice_length(context, size, start, end);
  if (step > 1) size = context.symbols.floor_divide(context.symbols.add(size, {step - 1}), {step});
  return shape;
}

void infer_slice(ShapeContext& context) { context.set_result(get_sliced_shape(context)); }

void infer_narrow(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDim length = context.get_scalar("length");
  const SymbolicDim size = std::exchange(shape[context.get_axis("dim", shape.size())], length);
  context.mark_may_reject();
  context.set_result(std::move(shape));
  if (!context.is_concrete(size)) return;
  const SymbolicDim start = context.get_scalar("start");
  if (!start.is_fixed()) return;
  const std::int64_t start_index = start.factor < 0 ? start.factor + size.factor : start.factor;
  context.require_at_least({start_index}, 0);
  context.check_at_most(length, {size.factor - start_index}, "length");
}

void infer_split(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const int axis = context.get_axis("dim", shape.size());
  const SymbolicDim size = shape[axis];
  SymbolicDims lengths;
  if (!context.is_absent("split_sizes")) lengths = context.get_scalars("split_sizes");
  if (lengths.empty() && context.is_concrete(size) && !context.results.empty()) {
    lengths.assign(context.results.size(), context.get_scalar("split_size"));
    lengths.back() = context.symbols.subtract(size, lengths.back() * SymbolicDim{std::ssize(lengths) - 1});
    context.require_at_least(lengths.back(), 0);
  }
  for (std::size_t result_index = lengths.size(); result_index < context.results.size(); ++result_index) {
    const bool uses_declared_size = size.is_fixed() && context.shapes.get_literal(context.get_argument("split_size"));
    lengths.push_back(uses_declared_size ? SymbolicDim{context.get_declared_result(result_index).sizes.at(axis)}
                                         : context.define_opaque_size(result_index, axis));
  }
  SymbolicDim total_length{0};
  for (std::size_t result_index = 0; result_index < lengths.size(); ++result_index) {
    total_length = context.symbols.add(total_length, shape[axis] = lengths[result_index]);
    context.set_result(shape, result_index);
  }
  context.require_equal(total_length, size);
}

void infer_unbind(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const int axis = context.get_axis("dim", shape.size());
  context.require_equal(shape[axis], {std::ssize(context.results)});
  shape.erase(shape.begin() + axis);
  for (std::size_t index = 0; index < context.results.size(); ++index) context.set_result(shape, index);
}

void infer_concatenation(ShapeContext& context) {
  const std::size_t rank = context.get_declared_result().sizes.size();
  const int axis = context.get_axis("dim", rank);
  std::optional<SymbolicDims> shape;
  for (const ValueId item : context.method.get_list_items(context.get_argument("tensors"))) {
    const SymbolicDims item_shape = context.get_shape(item);
    // As in PyTorch, a tensor of shape [0] is skipped regardless of the rank of the others.
    if (item_shape == SymbolicDims{SymbolicDim{0}} && rank > 1) continue;
    if (item_shape.size() != rank) throw UnsupportedArguments();
    for (std::size_t dim = 0; shape && dim < rank; ++dim) {
      if (dim != axis) context.require_equal((*shape)[dim], item_shape[dim]);
    }
    if (shape) (*shape)[axis] = context.symbols.add((*shape)[axis], item_shape[axis]);
    if (!shape) shape = item_shape;
  }
  if (shape) context.set_result(*shape);
}

void infer_stack(ShapeContext& context) {
  const std::vector<ValueId> items = context.method.get_list_items(context.get_argument("tensors"));
  SymbolicDims shape = context.get_first_operand_shape();
  for (const ValueId item : items) {
    for (const auto [a, b] : std::views::zip(shape, context.get_shape(item))) context.require_equal(a, b);
  }
  shape.insert(shape.begin() + context.get_axis("dim", shape.size() + 1), SymbolicDim{std::ssize(items)});
  context.set_result(std::move(shape));
}

void infer_pad(ShapeContext& context) {
  const bool is_constant_pad = !context.is_absent("pad");
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDims amounts = context.get_scalars(is_constant_pad ? "pad" : "padding");
  // `amounts` holds a (before, after) pair per axis, starting from the last axis.
  for (std::size_t index = 0; index < amounts.size(); ++index) {
    const SymbolicDim& amount = amounts[index];
    SymbolicDim& size = shape.at(shape.size() - 1 - index / 2);
    size = context.symbols.add(size, amount);
    if (!is_constant_pad || context.symbols.get_range(amount).min < 0) context.mark_may_reject();
  }
  context.set_result(std::move(shape));
}

void infer_reflection_pad(ShapeContext& context) {
  infer_pad(context);
  const Shape sizes = context.get_concrete_shape("self");
  const SymbolicDims amounts = context.get_scalars("padding");
  for (std::size_t index = 0; index < amounts.size(); ++index)
    context.check_at_most(amounts[index], {sizes.at(sizes.size() - 1 - index / 2) - 1}, "padding");
}

void infer_unfold(ShapeContext& context) {
  context.get_concrete_shape("self");  // Throws UnsupportedArguments unless the shape is concrete.
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDim window_size = context.get_scalar("size");
  SymbolicDim& size = shape[context.get_axis("dimension", shape.size())];
  context.check_at_most(window_size, size, "the window size");
  SymbolTable& symbols = context.symbols;
  size = symbols.add(symbols.floor_divide(symbols.subtract(size, window_size), context.get_scalar("step")), {1});
  shape.push_back(window_size);
  context.set_result(std::move(shape));
}

void infer_glu(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  SymbolicDim& size = shape[context.get_axis("dim", shape.size())];
  if (!size.is_fixed()) context.mark_may_reject();
  size = context.symbols.floor_divide(size, {2});
  context.set_result(std::move(shape));
}

}  // namespace ptescope::ops
