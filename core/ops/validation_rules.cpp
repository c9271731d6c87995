// The `ValidationRule`s that call_validator.h declares.

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "core/ops/call_validator.h"
#include "core/support/error.h"

namespace ptescope::ops {
namespace {

const std::vector<ValueId>& get_index_list(const CallValidator& validator) {
  const auto* list = validator.method.get_if<TensorList>(validator.get_argument("indices"));
  if (!list) throw UnsupportedArguments();
  return list->items;
}

}  // namespace

void validate_index_list(CallValidator& validator) {
  const SymbolicDims shape = validator.get_shape("self");
  std::size_t axis = 0;
  for (const ValueId item : get_index_list(validator)) {
    const Tensor* index = validator.method.get_tensor(item);
    const bool is_mask = index && (index->dtype == DType::Bool || index->dtype == DType::UInt8);
    if (is_mask && index->sizes.empty()) throw_error("a mask in indices must not have rank 0");
    if (axis + (is_mask ? index->sizes.size() : 1) > shape.size())
      throw_error("indices addresses more than the {} axes of self", shape.size());
    if (is_mask) {
      for (const SymbolicDim& size : validator.get_shape(item)) validator.require_equal(size, shape[axis++]);
      continue;
    }
    const SymbolicDim& size = shape[axis++];
    const auto range = validator.evaluator.find_element_range(item);
    if (range && size.is_fixed() && (range->first < double(-size.factor) || range->second >= double(size.factor))) {
      throw_error("constant indices from {} to {} are out of range for an axis of size {}", range->first, range->second,
                  size.factor);
    }
  }
}

void validate_single_index(CallValidator& validator) {
  validate_index_list(validator);
  const std::vector<ValueId>& items = get_index_list(validator);
  const auto is_tensor = [&](ValueId item) { return validator.method.get_tensor(item) != nullptr; };
  if (std::ranges::count_if(items, is_tensor) != 1) throw_error("indices must have exactly one tensor");
  const auto index = std::ranges::find_if(items, is_tensor);
  SymbolicDims expected_shape = validator.get_shape("self");
  expected_shape[index - items.begin()] = multiply_dims(validator.get_shape(*index));
  // `values` may omit leading axes of size 1, which is `SymbolicDim{}`.
  SymbolicDims shape = validator.get_shape("values");
  if (shape.size() > expected_shape.size()) throw_error("values must not have a higher rank than self");
  shape.insert(shape.begin(), expected_shape.size() - shape.size(), SymbolicDim{});
  for (std::size_t axis = 0; axis < shape.size(); ++axis) validator.require_equal(shape[axis], expected_shape[axis]);
}

void validate_dim_order_argument(CallValidator& validator) {
  const Tensor* input = validator.method.get_tensor(validator.get_argument("self"));
  const Tensor* out = validator.method.get_tensor(validator.get_argument("out"));
  if (!input || !out) throw UnsupportedArguments();
  const bool has_list = !validator.is_absent("dim_order");
  const Shape expected_order =
      has_list ? validator.get_literals("dim_order") : Shape(std::from_range, input->dim_order);
  if (!std::ranges::equal(expected_order, out->dim_order)) {
    throw_error("out must have the dim order ({}), but has ({})", fmt::join(expected_order, ", "),
                fmt::join(out->dim_order, ", "));
  }
  if (has_list && !std::ranges::is_sorted(out->dim_order) && !is_channels_last(out->dim_order))
    throw_error("dim_order must be contiguous or channels-last");
}

void validate_concatenated_ranks(CallValidator& validator) {
  const std::size_t rank = validator.get_shape("out").size();
  for (const ValueId item : validator.method.get_list_items(validator.get_argument("tensors"))) {
    const SymbolicDims shape = validator.get_shape(item);
    const bool may_be_skipped = shape.size() == 1 && validator.symbols.get_range(shape[0]).contains(0);
    if ((shape.size() != rank || rank == 0) && !may_be_skipped)
      throw_error("each tensor must have the rank of out, which is {} and must not be 0", rank);
  }
}

void validate_range_length(CallValidator& validator) {
  const auto get_limit = [&](std::string_view parameter, double default_value) {
    if (validator.is_absent(parameter)) return default_value;
    const ValueRange range = validator.get_scalar_range(validator.get_argument(parameter));
    return range.min == range.max ? range.min : NAN;
  };
  const double length = std::ceil((get_limit("end", 0) - get_limit("start", 0)) / get_limit("step", 1));
  if (!std::isnan(length)) validator.set_result({{std::int64_t(std::clamp(length, 0.0, 0x1p62))}});
}

void validate_convolution_gradients(CallValidator& validator) {
  const auto* mask = validator.method.get_if<std::vector<bool>>(validator.get_argument("output_mask"));
  const Tensor* input = validator.method.get_tensor(validator.get_argument("input"));
  if (!mask || !input || validator.results.size() != mask->size()) throw UnsupportedArguments();
  for (std::size_t index = 0; index < mask->size(); ++index) {
    if (!(*mask)[index]) continue;
    if (validator.get_declared_result(index).dtype != input->dtype)
      throw_error("gradient {} must have the dtype of input", index);
    if (index < 2) validator.set_result(validator.get_shape(index == 0 ? "input" : "weight"), index);
    if (index == 2 && !validator.is_absent("bias_sizes"))
      validator.set_result(validator.get_scalars("bias_sizes"), index);
  }
}

void validate_stacked_rows(CallValidator& validator) {
  const Tensor* stack = validator.method.get_tensor(validator.get_argument("self"));
  const SymbolicDims row_shape = validator.get_shape("src");
  for (std::size_t axis = 0; stack && axis < row_shape.size(); ++axis)
    validator.require_equal(row_shape[axis], {stack->sizes.at(axis + 1)});
}

void validate_comparable_scalars(CallValidator& validator) {
  const ValueTypeSet a = validator.value_types[validator.get_argument("a")];
  const ValueTypeSet b = validator.value_types[validator.get_argument("b")];
  const ValueTypeSet bool_type = get_value_type(false);
  if ((a == bool_type || b == bool_type) && (a & b) == 0) throw_error("a Bool cannot be compared with a number");
}

}  // namespace ptescope::ops
