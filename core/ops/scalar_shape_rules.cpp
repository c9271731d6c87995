#include <bit>
#include <cmath>

#include "core/ops/shape_rules.h"
#include "core/support/error.h"

namespace ptescope::ops {
namespace {

/// The first two arguments of a scalar operator, and their ranges. `second` is kNoValue for a unary operator.
struct ScalarOperands {
  explicit ScalarOperands(ShapeContext& context)
      : context(context),
        first(context.call->args[0]),
        second(context.call->args.size() > 1 ? context.call->args[1] : kNoValue),
        first_range(context.get_scalar_range(first)),
        second_range(second == kNoValue ? ValueRange{} : context.get_scalar_range(second)) {}

  bool has_double() const { return context.method.get_if<double>(first) || context.method.get_if<double>(second); }

  /// Throws an Error if the input shapes are known and the divisor, `second`, is 0. Otherwise, if the divisor can be 0,
  /// records that the call may fail.
  void require_nonzero_divisor() const {
    if (context.symbols.is_concrete() && second_range.min == 0 && second_range.max == 0)
      throw_error("division by zero");
    if (second_range.contains(0)) context.mark_may_reject();
  }

  /// Sets the result to a symbol with values in `range`. Calls that have the same operator and equal arguments get the
  /// same symbol. A literal Double argument is identified by its bit pattern.
  void set_function_result(ValueRange range) const {
    SymbolicDims operand_dims;
    for (const ValueId argument : context.call->args) {
      const auto* double_value = context.method.get_if<double>(argument);
      const bool is_literal_double = double_value && !context.shapes.is_computed(argument);
      operand_dims.push_back(is_literal_double ? SymbolicDim{std::bit_cast<std::int64_t>(*double_value)}
                                               : context.get_scalar(argument));
    }
    const Hash64 function_hash = hash_bytes(context.method.operators[context.call->op].get_short_name());
    context.set_scalar_result(context.symbols.define_function(
        combine_hashes(SymbolSource::ScalarFunction, function_hash), operand_dims, range));
  }

  /// Sets the result to `round_function` of the first argument. Unless the input shapes are known, the range of the
  /// result is the argument's range rounded outward, which is valid for every rounding mode.
  void set_rounded_result(double (*round_function)(double)) const {
    if (context.symbols.is_concrete())
      return set_function_result({round_function(first_range.min), round_function(first_range.max)});
    set_function_result({std::floor(first_range.min), std::ceil(first_range.max)});
  }

  /// Sets the result to `operation` of the two arguments. If either is a Double, the result stays opaque.
  void set_integer_result(SymbolicDim (SymbolTable::*operation)(const SymbolicDim&, const SymbolicDim&)) const {
    if (has_double()) return;
    const SymbolicDim a = context.get_scalar(first), b = context.get_scalar(second);
    context.set_scalar_result((context.symbols.*operation)(a, b));
  }

  ShapeContext& context;
  ValueId first;
  ValueId second;
  ValueRange first_range;
  ValueRange second_range;
};

}  // namespace

void infer_element_count(ShapeContext& context) {
  context.set_scalar_result(multiply_dims(context.get_shape(context.call->args[0])));
}

void infer_axis_size(ShapeContext& context) {
  const SymbolicDims shape = context.get_shape(context.call->args[0]);
  const auto axis = context.shapes.get_axis(*context.call, "dim", shape.size());
  axis ? context.set_scalar_result(shape[*axis]) : infer_tensor_element(context);
}

void infer_tensor_element(ShapeContext& context) {
  const ValueId tensor = context.call->args[0];
  if (!context.method.get_tensor(tensor)) throw UnsupportedArguments();
  if (context.shapes.may_be_empty(tensor)) context.mark_may_reject();
}

void infer_tensor_item(ShapeContext& context) {
  infer_tensor_element(context);
  if (const auto content_hash = context.find_content_hash(context.call->args[0]))
    // The default range, `{}`, is unbounded.
    context.set_scalar_result(context.symbols.define_opaque(combine_hashes(SymbolSource::Scalar, *content_hash), {}));
}

void infer_opaque_scalar(ShapeContext& /*context*/) {}

void infer_scalar_sum(ShapeContext& context) {
  const ScalarOperands operands(context);
  if (operands.has_double()) return operands.set_function_result(operands.first_range + operands.second_range);
  operands.set_integer_result(&SymbolTable::add);
}

void infer_scalar_difference(ShapeContext& context) {
  const ScalarOperands operands(context);
  if (operands.has_double())
    return operands.set_function_result(operands.first_range + operands.second_range * ValueRange{-1, -1});
  operands.set_integer_result(&SymbolTable::subtract);
}

void infer_scalar_product(ShapeContext& context) {
  const ScalarOperands operands(context);
  if (operands.has_double()) return operands.set_function_result(operands.first_range * operands.second_range);
  const SymbolicDim multiplicand = context.get_scalar(operands.first);
  context.set_scalar_result(multiplicand * context.get_scalar(operands.second));
}

void infer_scalar_negation(ShapeContext& context) {
  const ScalarOperands operands(context);
  if (!operands.has_double()) context.set_scalar_result(context.get_scalar(operands.first) * SymbolicDim{-1});
}

void infer_scalar_quotient(ShapeContext& context) {
  const ScalarOperands operands(context);
  operands.require_nonzero_divisor();
  // Floating-point division is monotonic, so the limits of the operands' ranges give the limits of the quotient. If
  // the dividend can be negative or the divisor can be nonpositive, the result stays opaque.
  const ValueRange dividend = operands.first_range, divisor = operands.second_range;
  if (dividend.min >= 0 && divisor.min > 0)
    operands.set_function_result({dividend.min / divisor.max, dividend.max / divisor.min});
}

void infer_scalar_floor_quotient(ShapeContext& context) {
  const ScalarOperands operands(context);
  operands.require_nonzero_divisor();
  operands.set_integer_result(&SymbolTable::floor_divide);
}

void infer_scalar_remainder(ShapeContext& context) {
  const ScalarOperands operands(context);
  operands.require_nonzero_divisor();
  operands.set_integer_result(&SymbolTable::modulo);
}

void infer_scalar_minimum(ShapeContext& context) { ScalarOperands(context).set_integer_result(&SymbolTable::minimum); }

void infer_scalar_maximum(ShapeContext& context) { ScalarOperands(context).set_integer_result(&SymbolTable::maximum); }

void infer_scalar_to_double(ShapeContext& context) {
  const ScalarOperands operands(context);
  operands.set_function_result(operands.first_range);
}

void infer_scalar_ceil(ShapeContext& context) {
  ScalarOperands(context).set_rounded_result([](double x) { return std::ceil(x); });
}

void infer_scalar_floor(ShapeContext& context) {
  ScalarOperands(context).set_rounded_result([](double x) { return std::floor(x); });
}

void infer_scalar_round(ShapeContext& context) {
  ScalarOperands(context).set_rounded_result([](double x) { return std::nearbyint(x); });
}

void infer_scalar_trunc(ShapeContext& context) {
  ScalarOperands(context).set_rounded_result([](double x) { return std::trunc(x); });
}

}  // namespace ptescope::ops
