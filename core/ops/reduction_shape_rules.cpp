#include <ranges>
#include <set>
#include <utility>

#include "core/ops/shape_rules.h"

namespace ptescope::ops {

void infer_reduction(ShapeContext& context) {
  const SymbolicDims input_shape = context.get_first_operand_shape();
  if (input_shape.empty() && context.symbols.is_concrete()) {
    for (std::size_t index = 0; index < context.results.size(); ++index) context.set_result({}, index);
    return;
  }
  const std::set<int> reduced_axes =
      context.is_absent("dim") ? std::set<int>() : context.get_axes("dim", input_shape.size());
  // An empty `dim` list is ambiguous: some kernels reduce every axis, but `aten::any` reduces none. It is modeled only
  // if the declared result has rank 0.
  if (reduced_axes.empty() && !context.is_absent("dim") && !context.get_declared_result().sizes.empty())
    throw UnsupportedArguments();
  const bool keeps_dims = context.get_flag("keepdim");
  SymbolicDims shape;
  for (std::size_t axis = 0; axis < input_shape.size(); ++axis) {
    const bool is_reduced = reduced_axes.empty() || reduced_axes.contains(axis);
    // With `keepdim`, a reduced axis has size 1, which is `SymbolicDim{}`.
    if (!is_reduced || keeps_dims) shape.push_back(is_reduced ? SymbolicDim{} : input_shape[axis]);
  }
  for (std::size_t index = 0; index < context.results.size(); ++index) context.set_result(shape, index);
}

void infer_top_k(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  SymbolicDim& size = shape[context.get_axis("dim", shape.size())];
  const SymbolicDim selected_count = context.get_scalar("k");
  context.require_at_least(context.symbols.subtract(size, selected_count), 0);
  size = selected_count;
  // The two results are the values and their indices.
  for (std::size_t index = 0; index < 2; ++index) context.set_result(shape, index);
}

void infer_layer_norm(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDims normalized_shape = context.get_scalars("normalized_shape");
  context.set_result(shape);
  // The other results, the mean and the reciprocal standard deviation, have size 1 (`{}`) on each normalized axis.
  for (const auto [size, expected_size] :
       std::views::zip(shape | std::views::reverse, normalized_shape | std::views::reverse))
    context.require_equal(std::exchange(size, {}), expected_size);
  for (std::size_t index = 1; index < context.results.size(); ++index) context.set_result(shape, index);
}

void infer_batch_or_group_norm(ShapeContext& context) {
  check_feature_count(context, /*axis=*/1);
  for (const std::string_view parameter : {"weight", "bias", "running_mean", "running_var"})
    check_element_count(context, parameter, context.get_first_operand_shape().at(1));
  if (!context.get_first_operand_shape().at(1).is_fixed() || context.is_absent("running_mean"))
    context.mark_may_reject();
  infer_same_shape(context);
}

void infer_per_token_qparams(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  shape.at(shape.size() - 1) = {};  // Size 1.
  // The two results are the scales and the zero points.
  for (std::size_t index = 0; index < 2; ++index) context.set_result(shape, index);
}

}  // namespace ptescope::ops
