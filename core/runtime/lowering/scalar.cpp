// Scalar operators. They run on the host, with Python semantics.

#include <cmath>

#include "core/runtime/lowering/lowering.h"
#include "core/support/overloaded.h"

namespace ptescope::runtime {
namespace {

Lowering make_scalar_lowering(std::string_view operator_names, const std::function<HostScalar(Call&)>& function) {
  return {operator_names, [=](Call& call) {
            call.frame.set_scalar(call.get_result_id(), function(call));
            return OutputTensors();
          }};
}

/// The arguments `a` and `b`, looked up once. `b` is 0 for a unary operator.
struct ScalarOperands {
  explicit ScalarOperands(const Call& call)
      : a(call.get_scalar("a")),
        b(call.get_arguments().size() > 1 ? call.get_scalar("b") : HostScalar{std::int64_t{0}}) {}

  bool has_double() const { return std::holds_alternative<double>(a.value) || std::holds_alternative<double>(b.value); }

  /// Returns true if both operands are integers, at least one is symbolic, and both are small enough to stay symbolic.
  bool is_symbolic() const {
    const auto is_in_symbol_range = [](const HostScalar& operand) {
      const auto* value = std::get_if<std::int64_t>(&operand.value);
      // The limit equals `kMaxSymbolMagnitude` in trace.cpp, so that a sum cannot overflow 32 bits.
      return value && *value > -(1 << 24) && *value < 1 << 24;
    };
    return (a.symbol || b.symbol) && is_in_symbol_range(a) && is_in_symbol_range(b);
  }

  /// Calls `function` with two doubles if either operand is a double, and otherwise with two integers. A symbolic
  /// operand is specialized: the trace records a guard on its exact value.
  template <class Function>
  HostScalar evaluate(const Call& call, Function function) const {
    if (has_double()) return {function(call.get_double("a"), call.get_double("b", 0))};
    return {function(call.frame.get_trace().specialize_scalar(a), call.frame.get_trace().specialize_scalar(b))};
  }

  HostScalar a;
  HostScalar b;
};

template <class Function>
Lowering make_arithmetic_lowering(std::string_view operator_names, Function function) {
  return make_scalar_lowering(operator_names,
                              [=](Call& call) { return ScalarOperands(call).evaluate(call, function); });
}

/// Returns `a + sign * b`, where `sign` is 1 or -1. Integers wrap around.
HostScalar add_signed(Call& call, int sign) {
  const ScalarOperands operands(call);
  if (operands.is_symbolic()) {
    return {std::get<std::int64_t>(operands.a.value) + sign * std::get<std::int64_t>(operands.b.value),
            call.get_scalar_expr("a") + sign * call.get_scalar_expr("b")};
  }
  return operands.evaluate(call, Overloaded{[=](double a, double b) { return a + sign * b; },
                                            [=](std::int64_t a, std::int64_t b) {
                                              return static_cast<std::int64_t>(a + std::uint64_t(sign) * b);
                                            }});
}

/// A comparison of symbolic operands guards only on its result, not on the operand values.
template <class Function>
Lowering make_relational_lowering(std::string_view operator_names, Function function) {
  return make_scalar_lowering(operator_names, [=](Call& call) {
    const ScalarOperands operands(call);
    if (operands.is_symbolic())
      return HostScalar{call.evaluate_guard(function(call.get_scalar_expr("a"), call.get_scalar_expr("b")))};
    return operands.evaluate(call, function);
  });
}

/// Returns a lowering that converts the argument `a` to an integer. If `a` is a double, `round` rounds it first.
Lowering make_to_int_lowering(std::string_view operator_names, double (*round)(double)) {
  return make_scalar_lowering(operator_names, [=](Call& call) {
    if (!ScalarOperands(call).has_double()) return HostScalar{call.get_int("a")};
    const double rounded = round(call.get_double("a"));
    if (!(std::abs(rounded) < 0x1p63)) throw_error("{} is not an integer that fits in 64 bits", rounded);
    return HostScalar{static_cast<std::int64_t>(rounded)};
  });
}

double multiply_wrapping(double a, double b) { return a * b; }
std::int64_t multiply_wrapping(std::int64_t a, std::int64_t b) { return static_cast<std::uint64_t>(a) * b; }

double floor_divide(double a, double b) { return std::floor(a / b); }
std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0) throw_error("integer division by zero");
  return b == -1 ? multiply_wrapping(a, b) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/// Returns `a % b`. If `a` is symbolic and non-negative and `b` is a positive constant, as for a position in a ring
/// buffer, the result stays symbolic.
HostScalar compute_remainder(Call& call) {
  const ScalarOperands operands(call);
  if (operands.is_symbolic() && !operands.b.symbol && call.get_int("b") > 0 &&
      call.evaluate_guard(*operands.a.symbol >= 0)) {
    return {std::get<std::int64_t>(operands.a.value) % call.get_int("b"), *operands.a.symbol % call.get_int("b")};
  }
  return operands.evaluate(call, [](auto a, auto b) { return a - multiply_wrapping(floor_divide(a, b), b); });
}

/// The result is an integer if both operands are integers and the exponent is not negative.
HostScalar raise_to_power(Call& call) {
  const double base = call.get_double("a");
  const double exponent = call.get_double("b");
  if (base == 0 && exponent < 0) throw_error("0 cannot be raised to the negative power {}", exponent);
  if (ScalarOperands(call).has_double() || exponent < 0) {
    const double power = std::pow(base, exponent);
    if (std::isfinite(base) && std::isfinite(exponent) && !std::isfinite(power))
      throw_error("{} to the power of {} is not a finite real number", base, exponent);
    return {power};
  }
  std::int64_t power = 1;
  std::int64_t square = call.get_int("a");
  for (std::int64_t remaining_exponent = call.get_int("b"); remaining_exponent > 0; remaining_exponent /= 2) {
    if ((remaining_exponent % 2 == 1 && __builtin_mul_overflow(power, square, &power)) ||
        (remaining_exponent > 1 && __builtin_mul_overflow(square, square, &square))) {
      throw_error("{} to the power of {} does not fit in 64 bits", base, exponent);
    }
  }
  return {power};
}

}  // namespace

std::vector<Lowering> get_scalar_lowerings() {
  return {
      make_scalar_lowering("aten::_local_scalar_dense",
                           [](Call& call) { return call.frame.get_trace().read_item(call.get_tensor("self")); }),
      make_scalar_lowering("aten::sym_numel",
                           [](Call& call) { return HostScalar{count_elements_checked(call.get_sizes("self"))}; }),
      make_scalar_lowering(
          "aten::sym_size",
          [](Call& call) {
            return HostScalar{
                make_uninitialized_tensor(call.get_sizes("self"), DType::Bool).get_size(call.get_int("dim"))};
          }),
      make_scalar_lowering("executorch_prim::add", [](Call& call) { return add_signed(call, /*sign=*/1); }),
      make_scalar_lowering("executorch_prim::sub", [](Call& call) { return add_signed(call, /*sign=*/-1); }),
      make_scalar_lowering("executorch_prim::truediv",
                           [](Call& call) { return HostScalar{call.get_double("a") / call.get_double("b")}; }),
      make_scalar_lowering("executorch_prim::pow", raise_to_power),
      make_scalar_lowering("executorch_prim::sym_float", [](Call& call) { return HostScalar{call.get_double("a")}; }),
      make_scalar_lowering("executorch_prim::sym_not", [](Call& call) { return HostScalar{!call.get_bool("a")}; }),
      make_scalar_lowering("executorch_prim::sym_ite",
                           [](Call& call) { return call.get_scalar(call.get_bool("b") ? "t" : "f"); }),
      make_arithmetic_lowering("executorch_prim::mul", [](auto a, auto b) { return multiply_wrapping(a, b); }),
      // `b` is 0 for a unary operator, so `b - 1` is -1 in the type of `a`.
      make_arithmetic_lowering("executorch_prim::neg", [](auto a, auto b) { return multiply_wrapping(a, b - 1); }),
      make_arithmetic_lowering("executorch_prim::floordiv", [](auto a, auto b) { return floor_divide(a, b); }),
      make_scalar_lowering("executorch_prim::mod", compute_remainder),
      make_arithmetic_lowering("executorch_prim::sym_max", [](auto a, auto b) { return std::max(a, b); }),
      make_arithmetic_lowering("executorch_prim::sym_min", [](auto a, auto b) { return std::min(a, b); }),
      make_relational_lowering("executorch_prim::eq", [](const auto& a, const auto& b) { return a <= b && b <= a; }),
      make_relational_lowering("executorch_prim::ge", std::greater_equal()),
      make_relational_lowering("executorch_prim::gt", std::greater()),
      make_relational_lowering("executorch_prim::le", std::less_equal()),
      make_relational_lowering("executorch_prim::lt", std::less()),
      make_to_int_lowering("executorch_prim::ceil", [](double x) { return std::ceil(x); }),
      make_to_int_lowering("executorch_prim::floor", [](double x) { return std::floor(x); }),
      make_to_int_lowering("executorch_prim::round", [](double x) { return std::nearbyint(x); }),
      make_to_int_lowering("executorch_prim::trunc executorch_prim::sym_int", [](double x) { return std::trunc(x); }),
  };
}

}  // namespace ptescope::runtime
