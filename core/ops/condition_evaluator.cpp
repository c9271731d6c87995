#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "core/ops/conditions.h"

namespace ptescope::ops {
namespace {

/// PyTorch's categories of dtypes. Promotion yields the highest category among the operands.
enum class DTypeCategory { Bool, Integer, Floating, Complex };

DTypeCategory get_dtype_category(DType dtype) {
  if (dtype == DType::Bool) return DTypeCategory::Bool;
  if (dtype >= DType::Complex32 && dtype <= DType::Complex128) return DTypeCategory::Complex;
  return is_floating_point(dtype) ? DTypeCategory::Floating : DTypeCategory::Integer;
}

DType promote_tensor_dtypes(DType a, DType b) {
  const DTypeCategory category = get_dtype_category(a);
  if (a == b) return a;
  if (category != get_dtype_category(b)) return category > get_dtype_category(b) ? a : b;
  if (get_element_bytes(a) != get_element_bytes(b)) return get_element_bytes(a) > get_element_bytes(b) ? a : b;
  // The remaining pairs are float16 with bfloat16, and int8 with uint8.
  return category == DTypeCategory::Floating ? DType::Float32 : DType::Int16;
}

/// Returns the dtype to which PyTorch promotes the tensors and scalars among `values`, or nullopt if there are none.
std::optional<DType> promote_values(const Method& method, const std::vector<ValueId>& values) {
  std::optional<DType> tensor_dtype, scalar_dtype;
  for (const ValueId value : values) {
    const auto accumulate = [](std::optional<DType>& total, DType dtype) {
      total = promote_tensor_dtypes(total.value_or(dtype), dtype);
    };
    if (const Tensor* tensor = method.get_tensor(value)) accumulate(tensor_dtype, tensor->dtype);
    if (method.get_if<bool>(value)) accumulate(scalar_dtype, DType::Bool);
    if (method.get_if<std::int64_t>(value)) accumulate(scalar_dtype, DType::Int64);
    if (method.get_if<double>(value)) accumulate(scalar_dtype, DType::Float32);
  }
  // A scalar affects the result only if its category is higher than that of the tensors.
  if (!tensor_dtype || (scalar_dtype && get_dtype_category(*scalar_dtype) > get_dtype_category(*tensor_dtype)))
    return scalar_dtype;
  return tensor_dtype;
}

/// Returns the least and the greatest finite value of `dtype`.
std::pair<double, double> get_finite_limits(DType dtype) {
  if (get_dtype_category(dtype) == DTypeCategory::Integer) {
    const double value_count = std::ldexp(1.0, 8 * static_cast<int>(get_element_bytes(dtype)));
    const bool is_signed = dtype >= DType::Int8 && dtype <= DType::Int64;
    return is_signed ? std::pair(-value_count / 2, value_count / 2 - 1) : std::pair(0.0, value_count - 1);
  }
  const double max = dtype == DType::Float16    ? 0x1.ffcp15
                     : dtype == DType::BFloat16 ? 0x1.fep127
                     : dtype == DType::Float32  ? std::numeric_limits<float>::max()
                                                : std::numeric_limits<double>::max();
  return {-max, max};
}

/// Whether c10's checked conversion accepts `value`. It lets a negative Int wrap around to an unsigned dtype.
bool is_convertible(double value, bool is_int, DType dtype) {
  if (dtype == DType::Bool || (is_floating_point(dtype) && !std::isfinite(value))) return true;
  const auto [min, max] = get_finite_limits(dtype);
  return value <= max && value >= (is_int && min == 0 ? -max : min);
}

std::optional<double> apply_arithmetic(Expression::Kind kind, double a, double b) {
  using enum Expression::Kind;
  switch (kind) {
    case Equal:
      return a == b;
    case NotEqual:
      return a != b;
    case Less:
      return a < b;
    case LessEqual:
      return a <= b;
    case Greater:
      return a > b;
    case GreaterEqual:
      return a >= b;
    case Add:
      return a + b;
    case Subtract:
      return a - b;
    case Multiply:
      return a * b;
    case CanCast:
      return get_dtype_category(static_cast<DType>(a)) <= get_dtype_category(static_cast<DType>(b));
    default:
      if (b == 0) return std::nullopt;
      return kind == Divide ? std::floor(a / b) : std::fmod(a, b);
  }
}

/// Like `wrap_axis`, but a tensor of rank 0 has the axes 0 and -1, as in PyTorch.
std::optional<int> wrap_axis_of_nonzero_rank(double axis, std::size_t rank) {
  constexpr double kMaxMagnitude = 1024;  // Keeps the conversion to an integer defined.
  if (!(std::abs(axis) <= kMaxMagnitude)) return std::nullopt;
  return wrap_axis(static_cast<std::int64_t>(axis), std::max<std::size_t>(rank, 1));
}

}  // namespace

bool is_channels_last(const DimOrder& order) {
  return order == DimOrder{0, 2, 3, 1} || order == DimOrder{0, 2, 3, 4, 1};
}

bool ConditionEvaluator::holds(const Condition& condition) {
  element_count_ = 1;
  for (element_index_ = 0; element_index_ < element_count_; ++element_index_) {
    if (evaluate(condition.expression) == 0.0) return false;
  }
  return true;
}

std::optional<std::pair<double, double>> ConditionEvaluator::find_element_range(ValueId tensor_id) {
  const Tensor* tensor = context_.method.get_tensor(tensor_id);
  if (!tensor || !tensor->is_constant()) return std::nullopt;
  has_read_elements = true;
  if (tensor->data.empty()) return std::nullopt;
  const auto [entry, is_new] = element_ranges_.try_emplace(tensor_id, INFINITY, -INFINITY);
  auto& [min, max] = entry->second;
  const std::uint64_t element_bytes = get_element_bytes(tensor->dtype);
  for (std::uint64_t offset = 0; is_new && offset < tensor->data.size() && !std::isnan(min); offset += element_bytes) {
    const double element = read_element(tensor->dtype, tensor->data.data() + offset);
    // If `element` is NaN, these return it, as their first argument.
    min = std::min(element, min);
    max = std::max(element, max);
  }
  return entry->second;
}

ConditionEvaluator::Result ConditionEvaluator::evaluate(const Expression& expression) {
  using enum Expression::Kind;
  if (expression.kind == Constant) return expression.constant;
  if (expression.kind == Parameter) return read_parameter(get_argument(expression));
  if (expression.kind <= Not) return evaluate_logical(expression);
  if (expression.kind >= Given && expression.kind != CanCast) return evaluate_function(expression);
  const Result a = evaluate(expression.operands[0]), b = evaluate(expression.operands[1]);
  return a && b ? apply_arithmetic(expression.kind, *a, *b) : std::nullopt;
}

ConditionEvaluator::Result ConditionEvaluator::evaluate_logical(const Expression& expression) {
  const Result a = evaluate(expression.operands[0]);
  if (expression.kind == Expression::Kind::Not) return a ? Result(*a == 0) : std::nullopt;
  // One operand with this truth value determines the result, even if the other is unknown.
  const bool decisive_value = expression.kind == Expression::Kind::Or;
  if (a && (*a != 0) == decisive_value) return decisive_value;
  const Result b = evaluate(expression.operands[1]);
  if (b && (*b != 0) == decisive_value) return decisive_value;
  return a && b ? Result(!decisive_value) : std::nullopt;
}

ConditionEvaluator::Result ConditionEvaluator::evaluate_function(const Expression& expression) {
  using enum Expression::Kind;
  const Method& method = context_.method;
  const ValueId first = get_argument(expression.operands[0]);
  switch (expression.kind) {
    case Given:
      return first != kNoValue && (!method.get_if<Null>(first) || context_.shapes.is_computed(first));
    case Length:
      if (const auto* list = method.get_if<IntList>(first)) return list->items.size();
      if (const auto* list = method.get_if<TensorList>(first)) return list->items.size();
      if (const auto* list = method.get_if<std::vector<double>>(first)) return list->size();
      if (const auto* list = method.get_if<std::vector<bool>>(first)) return list->size();
      return std::nullopt;
    case Item: {
      const auto* list = method.get_if<IntList>(first);
      const auto index = static_cast<std::size_t>(expression.operands[1].constant);
      return list && index < list->items.size() ? read_scalar(list->items[index]) : std::nullopt;
    }
    case SameDType:
    case SameShape:
      return compare_tensors(expression);
    case Promote:
    case IsFloating:
    case IsComplex: {
      const std::optional<DType> dtype = promote_values(method, get_operand_values(expression));
      if (!dtype) return std::nullopt;
      if (expression.kind == Promote) return static_cast<double>(*dtype);
      return get_dtype_category(*dtype) ==
             (expression.kind == IsComplex ? DTypeCategory::Complex : DTypeCategory::Floating);
    }
    case IsFinite: {
      const Result value = evaluate(expression.operands[0]);
      return value ? Result(std::isfinite(*value)) : std::nullopt;
    }
    default: {
      const bool is_tensor_last =
          expression.kind == IsAxis || expression.kind == DistinctAxes || expression.kind == Fits;
      const ValueId id = is_tensor_last ? get_argument(expression.operands[1]) : first;
      const Tensor* tensor = method.get_tensor(id);
      return tensor ? evaluate_tensor_function(expression, id, *tensor) : std::nullopt;
    }
  }
}

ConditionEvaluator::Result ConditionEvaluator::evaluate_tensor_function(const Expression& expression, ValueId id,
                                                                        const Tensor& tensor) {
  using enum Expression::Kind;
  const std::size_t rank = tensor.sizes.size();
  switch (expression.kind) {
    case Rank:
      return rank;
    case DTypeOf:
      return static_cast<double>(tensor.dtype);
    case DTypeMin:
      return get_finite_limits(tensor.dtype).first;
    case DTypeMax:
      return get_finite_limits(tensor.dtype).second;
    case Numel:
      return read_size(multiply_dims(context_.get_shape(id)), tensor);
    case Sizes: {
      const auto axis = select_item(rank);
      return axis ? read_size(context_.get_shape(id).at(*axis), tensor) : std::nullopt;
    }
    case IsOnCpu:
      return tensor.device.type == Device().type;
    case IsContiguous:
      return std::ranges::is_sorted(tensor.dim_order);
    case IsChannelsLast:
      return is_channels_last(tensor.dim_order);
    case DistinctAxes:
      return are_axes_distinct(get_argument(expression.operands[0]), rank);
    case Size: {
      const Result axis_argument = evaluate(expression.operands[1]);
      const auto axis = axis_argument ? wrap_axis_of_nonzero_rank(*axis_argument, rank) : std::nullopt;
      if (!axis) return std::nullopt;
      return rank == 0 ? 1 : read_size(context_.get_shape(id).at(*axis), tensor);
    }
    default: {
      const Result value = evaluate(expression.operands[0]);
      if (!value) return std::nullopt;
      if (expression.kind == IsAxis) return wrap_axis_of_nonzero_rank(*value, rank).has_value();
      const bool is_int = context_.method.get_if<std::int64_t>(get_argument(expression.operands[0])) != nullptr;
      return is_convertible(*value, is_int, tensor.dtype);
    }
  }
}

ConditionEvaluator::Result ConditionEvaluator::read_parameter(ValueId id) {
  if (const auto* list = context_.method.get_if<IntList>(id)) {
    const auto index = select_item(list->items.size());
    return index ? read_scalar(list->items[*index]) : std::nullopt;
  }
  if (const auto* list = context_.method.get_if<std::vector<double>>(id)) {
    const auto index = select_item(list->size());
    return index ? Result((*list)[*index]) : std::nullopt;
  }
  if (const auto range = find_element_range(id)) return select_item(/*length=*/2) == 0 ? range->first : range->second;
  return read_scalar(id);
}

ConditionEvaluator::Result ConditionEvaluator::read_scalar(ValueId id) {
  if (id != kNoValue && context_.shapes.is_computed(id)) {
    const SymbolicDim* scalar = context_.shapes.find_scalar(id);
    has_read_dynamic_value = true;
    return scalar && scalar->is_fixed() ? Result(scalar->factor) : std::nullopt;
  }
  if (const auto* integer = context_.method.get_if<std::int64_t>(id)) return *integer;
  if (const auto* number = context_.method.get_if<double>(id)) return *number;
  if (const auto* flag = context_.method.get_if<bool>(id)) return *flag;
  return std::nullopt;
}

ConditionEvaluator::Result ConditionEvaluator::read_size(const SymbolicDim& size, const Tensor& tensor) {
  has_read_dynamic_value |= tensor.dynamism != ShapeDynamism::Static;
  return size.is_fixed() ? Result(size.factor) : std::nullopt;
}

std::optional<std::size_t> ConditionEvaluator::select_item(std::size_t length) {
  element_count_ = std::max(element_count_, length);
  if (length == 1) return 0;
  return element_index_ < length ? std::optional(element_index_) : std::nullopt;
}

ValueId ConditionEvaluator::get_argument(const Expression& expression) const {
  return expression.parameter_index ? context_.call->args[*expression.parameter_index] : kNoValue;
}

std::vector<ValueId> ConditionEvaluator::get_operand_values(const Expression& expression) const {
  std::vector<ValueId> values;
  for (const Expression& operand : expression.operands)
    values.append_range(context_.method.get_list_items(get_argument(operand)));
  return values;
}

ConditionEvaluator::Result ConditionEvaluator::compare_tensors(const Expression& expression) {
  ValueId first_id = kNoValue;
  for (const ValueId id : get_operand_values(expression)) {
    const Tensor* tensor = context_.method.get_tensor(id);
    if (!tensor) continue;
    if (first_id == kNoValue) first_id = id;
    const Tensor& first = *context_.method.get_tensor(first_id);
    if (expression.kind == Expression::Kind::SameDType) {
      if (tensor->dtype != first.dtype) return false;
      continue;
    }
    const SymbolicDims shape = context_.get_shape(id), first_shape = context_.get_shape(first_id);
    if (shape.size() != first_shape.size()) return false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Result size = read_size(shape[axis], *tensor), first_size = read_size(first_shape[axis], first);
      if (size && first_size && *size != *first_size) return false;
    }
  }
  return true;
}

ConditionEvaluator::Result ConditionEvaluator::are_axes_distinct(ValueId list, std::size_t rank) {
  std::set<int> axes;
  for (const ValueId item : context_.method.get_list_items(list)) {
    const Result value = read_scalar(item);
    const auto axis = value ? wrap_axis_of_nonzero_rank(*value, rank) : std::nullopt;
    if (axis && !axes.insert(*axis).second) return false;
  }
  return true;
}

}  // namespace ptescope::ops
