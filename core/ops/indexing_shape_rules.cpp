#include <optional>
#include <vector>

#include "core/ops/shape_rules.h"

namespace ptescope::ops {
namespace {

/// Returns the shape of `self[indices]`. Throws UnsupportedArguments unless the indices are int32 or int64 tensors.
SymbolicDims get_indexed_shape(ShapeContext& context) {
  const auto* list = context.method.get_if<TensorList>(context.get_argument("indices"));
  if (!list) throw UnsupportedArguments();
  SymbolicDims shape, index_shape;
  std::vector<std::size_t> indexed_axes;
  const SymbolicDims source_shape = context.get_first_operand_shape();
  for (std::size_t axis = 0; axis < source_shape.size(); ++axis) {
    const Tensor* index_tensor = axis < list->items.size() ? context.method.get_tensor(list->items[axis]) : nullptr;
    if (!index_tensor) {
      shape.push_back(source_shape[axis]);
      continue;
    }
    if (index_tensor->dtype != DType::Int64 && index_tensor->dtype != DType::Int32) throw UnsupportedArguments();
    index_shape = context.broadcast(std::move(index_shape), context.get_shape(list->items[axis]));
    indexed_axes.push_back(axis);
  }
  if (indexed_axes.empty()) return shape;
  // As in NumPy, the axes of `index_shape` replace `indexed_axes` if those are adjacent, and otherwise come first.
  const bool are_adjacent = indexed_axes.back() - indexed_axes.front() + 1 == indexed_axes.size();
  shape.insert_range(shape.begin() + (are_adjacent ? indexed_axes.front() : 0), index_shape);
  return shape;
}

/// Checks that the tensor `index` is no larger than the tensor `parameter`, on every axis but `skipped_axis`.
void check_index_shape(const ShapeContext& context, std::string_view parameter, std::optional<int> skipped_axis) {
  const Shape index_sizes = context.get_concrete_shape("index"), sizes = context.get_concrete_shape(parameter);
  for (int axis = 0; axis < std::ssize(index_sizes) && get_element_count(index_sizes) > 0; ++axis) {
    if (axis != skipped_axis) context.check_at_most({index_sizes[axis]}, {sizes.at(axis)}, "a size of index");
  }
}

}  // namespace

SymbolicDim get_output_feature_count(ShapeContext& context) {
  const Shape& sizes = context.get_declared_result().sizes;
  return context.shapes.has_fixed_shape(context.get_argument("weight"))
             ? SymbolicDim{sizes.at(sizes.size() - 1)}
             : context.define_opaque_size(/*result_index=*/0, sizes.size() - 1);
}

void infer_embedding(ShapeContext& context) {
  SymbolicDims shape = context.get_shape("indices");
  context.get_shape("weight");  // Throws UnsupportedArguments unless `weight` is a tensor.
  shape.push_back(get_output_feature_count(context));
  context.set_result(std::move(shape));
}

void infer_gather(ShapeContext& context) {
  context.mark_may_reject();
  context.set_result(context.get_shape("index"));
  check_index_shape(context, "self", context.get_axis("dim", context.get_first_operand_shape().size()));
}

void infer_scatter(ShapeContext& context) {
  infer_same_shape_may_reject(context);
  check_index_shape(context, "self", context.get_axis("dim", context.get_first_operand_shape().size()));
  if (!context.is_absent("src")) check_index_shape(context, "src", /*skipped_axis=*/std::nullopt);
}

void infer_slice_scatter(ShapeContext& context) {
  infer_same_shape_may_reject(context);
  if (context.symbols.is_concrete()) context.require_shape("src", get_sliced_shape(context));
}

void infer_select_scatter(ShapeContext& context) {
  infer_same_shape_may_reject(context);
  if (context.symbols.is_concrete()) context.require_shape("src", get_selected_shape(context));
}

void infer_masked_scatter(ShapeContext& context) {
  context.mark_may_reject();
  context.set_result(context.broadcast(context.get_first_operand_shape(), context.get_shape("mask")));
}

void infer_cache_update(ShapeContext& context) {
  // Both shapes are [batch, tokens, heads, head size], and may differ only in the token axis.
  const Shape value_sizes = context.get_concrete_shape("value"), cache_sizes = context.get_concrete_shape("cache");
  for (const std::size_t axis : {0, 2, 3}) context.require_equal({value_sizes.at(axis)}, {cache_sizes.at(axis)});
  if (context.is_absent("indices")) return context.check_at_most({value_sizes[1]}, {cache_sizes[1]}, "the token count");
  context.require_equal(multiply_dims(context.get_shape("indices")), {value_sizes[0] * value_sizes[1]});
}

void infer_index_select(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  shape[context.get_axis("dim", shape.size())] = multiply_dims(context.get_shape("index"));
  context.set_result(std::move(shape));
}

void infer_index(ShapeContext& context) { context.set_result(get_indexed_shape(context)); }

void infer_index_put(ShapeContext& context) {
  if (!context.results.empty()) infer_same_shape(context);
  context.require_broadcastable(context.get_shape("values"), get_indexed_shape(context));
}

}  // namespace ptescope::ops
