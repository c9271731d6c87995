#include "core/runtime/lowering/elementwise.h"

#include <array>
#include <cmath>
#include <numbers>

#include "core/runtime/lowering/complex.h"

namespace ptescope::runtime {
namespace {

/// Returns the type promotion category: 0 for bool, 1 for integers, 2 for floating point.
int get_dtype_category(DType dtype) { return dtype == DType::Bool ? 0 : is_floating_point(dtype) ? 2 : 1; }

DType promote_types(DType a, DType b) {
  if (get_dtype_category(a) != get_dtype_category(b)) return get_dtype_category(a) > get_dtype_category(b) ? a : b;
  if (get_element_bytes(a) != get_element_bytes(b) || a == b)
    return get_element_bytes(a) > get_element_bytes(b) ? a : b;
  if (is_floating_point(a)) return DType::Float32;
  return get_element_bytes(a) == 1 ? DType::Int16 : get_element_bytes(a) == 2 ? DType::Int32 : DType::Int64;
}

/// PyTorch's type promotion: a 0-d tensor affects the result only if its category exceeds that of the dimensioned
/// tensors, and a scalar only if its category exceeds that of all tensors.
DType get_common_dtype(const Call& call, std::span<const Call::Name> argument_names,
                       std::span<const LazyTensor> operands) {
  std::array<std::optional<DType>, 3> dtypes_by_priority;  // Dimensioned tensors, 0-d tensors, scalars.
  for (std::size_t index = 0; index < argument_names.size(); ++index) {
    const bool is_scalar = !call.is_tensor(argument_names[index]);
    DType dtype = operands[index].get_dtype();
    if (is_scalar && dtype == DType::Int32) dtype = DType::Int64;
    auto& priority_dtype = dtypes_by_priority[is_scalar ? 2 : operands[index].get_rank() == 0 ? 1 : 0];
    priority_dtype = priority_dtype ? promote_types(*priority_dtype, dtype) : dtype;
  }
  std::optional<DType> result;
  for (const auto& dtype : dtypes_by_priority) {
    if (dtype && (!result || get_dtype_category(*dtype) > get_dtype_category(*result))) result = dtype;
  }
  return *result;
}

/// Applies `function` elementwise to the arguments `argument_names`, in the compute type of their common dtype. If
/// `rounds_operands` is set, the operands are first rounded to that dtype, as comparisons require.
LazyTensor map_promoted(const Call& call, const std::vector<Call::Name>& argument_names,
                        const ElementFunction& function, bool rounds_operands = false) {
  std::vector<LazyTensor> operands;
  operands.reserve(argument_names.size());
  for (const Call::Name name : argument_names) operands.push_back(call.get_operand(name));
  const DType common_dtype = get_common_dtype(call, argument_names, operands);
  return map_elements(operands, [&](Index values) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      const Expr unconverted_value =
          call.is_tensor(argument_names[index]) ? values[index] : call.get_scalar_expr(argument_names[index]);
      values[index] = rounds_operands ? convert(unconverted_value, common_dtype)
                                      : cast(unconverted_value, get_compute_type(common_dtype));
    }
    return function(values);
  });
}

/// Returns a unary lowering that calls `function_name`, a function in prelude.glsl that has only a float overload.
Lowering make_prelude_lowering(std::string_view operator_names, std::string_view function_name) {
  return make_unary_lowering(operator_names,
                             [=](const Call&, const Expr& x) { return apply_float_function(function_name, {x}); });
}

/// Returns a unary lowering that calls the GLSL function `function_name` on floats, and leaves integers unchanged.
Lowering make_rounding_lowering(std::string_view operator_names, std::string_view function_name) {
  return make_unary_lowering(operator_names, [=](const Call&, const Expr& x) {
    return is_float_type(x->type) ? apply_op(function_name, {x}) : x;
  });
}

Lowering make_comparison_lowering(std::string_view operator_names, Expr (*function)(const Expr&, const Expr&)) {
  return {operator_names, [=](Call& call) {
            return map_promoted(
                call, {"self", "other"}, [&](const Index& x) { return function(x[0], x[1]); },
                /*rounds_operands=*/true);
          }};
}

Expr promote_to_float(const Expr& x) { return cast(x, std::max(x->type, ComputeType::Float)); }
Expr compute_abs(const Expr& x) { return apply_op("abs", {x}); }
Expr divide_accurately(const Expr& a, const Expr& b) { return apply_op("accurate_divide_", {promote_to_float(a), b}); }
Expr compute_sqrt(const Expr& x) { return apply_op("accurate_sqrt_", {promote_to_float(x)}); }

/// Returns a unary lowering that calls `function_name`, a function in accurate.glsl with float and double overloads.
Lowering make_accurate_lowering(std::string_view operator_names, std::string_view function_name) {
  return make_unary_lowering(
      operator_names, [=](const Call&, const Expr& x) { return apply_op(function_name, {promote_to_float(x)}); });
}

/// The result has the sign of the dividend `a`, as in C.
Expr compute_fmod(const Expr& a, const Expr& b) {
  return is_float_type(a->type) ? apply_op("fmod_", {a, b}) : a - compute_trunc_quotient(a, b) * b;
}

/// Returns true if truncating and floor division by `b` differ: `remainder` is nonzero and differs from `b` in sign.
Expr needs_floor_adjustment(const Expr& remainder, const Expr& b) {
  return !equal(remainder, 0) && !equal(remainder < 0, b < 0);
}

Expr compute_floor_remainder(const Expr& a, const Expr& b) {
  const Expr remainder = compute_fmod(a, b);
  return select(needs_floor_adjustment(remainder, b), remainder + b, remainder);
}

Expr compute_floor_quotient(const Expr& a, const Expr& b) {
  const Expr remainder = compute_fmod(a, b);
  if (!is_float_type(a->type))
    return compute_trunc_quotient(a, b) - cast(needs_floor_adjustment(remainder, b), ComputeType::Int);
  return select(equal(b, 0), a / b,
                apply_op("roundEven", {(a - remainder) / b}) - needs_floor_adjustment(remainder, b));
}

Expr divide_with_rounding_mode(const Call& call, const Expr& a, const Expr& b) {
  const std::string_view mode = call.get_string("rounding_mode");
  if (mode.empty()) return divide_accurately(a, b);
  if (mode != "floor" && mode != "trunc") throw_error("rounding_mode must be floor or trunc, got \"{}\"", mode);
  return mode == "floor" ? compute_floor_quotient(a, b) : compute_trunc_quotient(a, b);
}

Expr compute_power(const Expr& base, const Expr& exponent) {
  if (exponent->op == Op::Constant) {
    const double exponent_value = is_float_type(exponent->type) ? exponent->float_value : exponent->immediate;
    if (exponent_value == 2) return base * base;
    if (exponent_value == 3) return base * base * base;
    if (exponent_value == 0.5) return compute_sqrt(base);
    if (exponent_value == -0.5) return divide_accurately(1.0, compute_sqrt(base));
  }
  if (is_float_type(base->type)) return apply_op("accurate_pow_", {base, exponent});
  // Integer exponentiation by squaring. Six exponent bits suffice, because a larger exponent overflows 64 bits if
  // |base| > 1. A negative exponent yields 0, unless |base| is 1.
  Expr result = cast(1, base->type);
  Expr square = base;
  for (int bit = 0; bit < 6; ++bit, square = square * square)
    result = select(exponent >> bit & 1, result * square, result);
  return select(exponent < 0 && !equal(compute_abs(base), 1), 0, select(equal(base, 0), equal(exponent, 0), result));
}

/// Shifts `a` by `b` bits. A `b` that is negative, or at least the bit width, shifts out all bits of `a`.
Expr shift_bits(const Expr& a, const Expr& b, bool is_left_shift) {
  const int bit_width = a->type == ComputeType::Long ? 64 : 32;
  const Expr is_in_range = b >= 0 && b < bit_width;
  const Expr shift_count = select(is_in_range, b, bit_width - 1);
  return is_left_shift ? select(is_in_range, a << shift_count, 0) : a >> shift_count;
}

Expr hardsigmoid(const Expr& x) { return clamp(x + 3.0, 0.0, 6.0) / 6.0; }

OutputTensors lower_clamp(Call& call, Call::Name min_name, Call::Name max_name) {
  std::vector<Call::Name> argument_names{"self"};
  for (const Call::Name bound_name : {min_name, max_name}) {
    if (call.has_argument(bound_name)) argument_names.push_back(bound_name);
  }
  return map_promoted(call, argument_names, [&](const Index& x) {
    const Expr lower_clamped = call.has_argument(min_name) ? maximum(x[0], x[1]) : x[0];
    return call.has_argument(max_name) ? minimum(lower_clamped, x.back()) : lower_clamped;
  });
}

/// The default `alpha` is the Bool `true`, which equals 1 and does not promote the type of `other`.
Expr scale_by_alpha(const Call& call, const Expr& other) { return other * call.get_scalar_expr("alpha", true); }

}  // namespace

Expr compute_trunc_quotient(const Expr& a, const Expr& b) {
  if (is_float_type(a->type)) return apply_op("trunc", {divide_accurately(a, b)});
  // `check_range` evaluates to 0. Adding it to `b` makes the quotient depend on it, so that the GPU kernel executes it.
  const Expr divisor = b + check_range(equal(b, 0), 0, 1, "integer division by zero");
  // Dividing the minimum integer by -1 traps if the Vulkan device is a CPU, so a division by -1 is computed as `-a`.
  return select(equal(b, -1), -a, apply_op("/", {a, select(equal(b, 0) || equal(b, -1), 1, divisor)}));
}

Expr gelu(const Expr& x, bool approximate) {
  using std::numbers::pi, std::numbers::sqrt2;
  if (!approximate) return x * 0.5 * (1.0 + apply_float_function("erf_", {x * (1 / sqrt2)}));
  return x * apply_float_function("sigmoid_", {2 * std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)});
}

Lowering make_unary_lowering(std::string_view operator_names, const UnaryFunction& function) {
  return {operator_names, [=](Call& call) {
            return map_promoted(call, {"self"}, [&](const Index& x) { return function(call, x[0]); });
          }};
}

Lowering make_unary_lowering(std::string_view operator_names, Expr (*function)(const Expr&)) {
  return make_unary_lowering(operator_names, [=](const Call&, const Expr& x) { return function(x); });
}

Lowering make_binary_lowering(std::string_view operator_names, const BinaryFunction& function) {
  return {operator_names, [=](Call& call) {
            return apply_output_clamp(call, map_promoted(call, {"self", "other"},
                                                         [&](const Index& x) { return function(call, x[0], x[1]); }));
          }};
}

Lowering make_binary_lowering(std::string_view operator_names, Expr (*function)(const Expr&, const Expr&)) {
  return make_binary_lowering(operator_names,
                              [=](const Call&, const Expr& a, const Expr& b) { return function(a, b); });
}

std::vector<Lowering> get_elementwise_lowerings() {
  using ExprRef = const Expr&;
  using CallRef = const Call&;
  using Operands = const Index&;
  return {
      make_prelude_lowering("aten::acos", "acos_"),
      make_prelude_lowering("aten::acosh", "acosh_"),
      make_prelude_lowering("aten::asin", "asin_"),
      make_prelude_lowering("aten::asinh", "asinh_"),
      make_prelude_lowering("aten::atan", "atan_"),
      make_prelude_lowering("aten::atanh", "atanh_"),
      make_prelude_lowering("aten::cos", "cos_"),
      make_prelude_lowering("aten::cosh", "cosh_"),
      make_prelude_lowering("aten::erf", "erf_"),
      make_prelude_lowering("aten::expm1", "expm1_"),
      make_prelude_lowering("aten::log1p", "log1p_"),
      make_prelude_lowering("aten::sigmoid", "sigmoid_"),
      make_prelude_lowering("aten::sin", "sin_"),
      make_prelude_lowering("aten::sinh", "sinh_"),
      make_prelude_lowering("aten::tan", "tan_"),
      make_prelude_lowering("aten::tanh", "tanh_"),
      make_accurate_lowering("aten::exp", "accurate_exp_"),
      make_accurate_lowering("aten::log", "accurate_log_"),
      make_accurate_lowering("aten::log10", "accurate_log10_"),
      make_accurate_lowering("aten::log2", "accurate_log2_"),
      make_rounding_lowering("aten::ceil", "ceil"),
      make_rounding_lowering("aten::floor", "floor"),
      make_rounding_lowering("aten::round", "roundEven"),
      make_rounding_lowering("aten::trunc", "trunc"),
      make_complex_capable_lowering(make_unary_lowering("aten::abs", compute_abs), lower_complex_abs),
      make_unary_lowering("aten::bitwise_not", [](ExprRef x) { return x->type == ComputeType::Bool ? !x : -1 - x; }),
      make_unary_lowering("aten::hardsigmoid", hardsigmoid),
      make_unary_lowering("aten::hardswish", [](ExprRef x) { return x * hardsigmoid(x); }),
      make_unary_lowering(
          "aten::isinf",
          [](ExprRef x) { return is_float_type(x->type) ? make_call("isinf", ComputeType::Bool, {x}) : Expr(false); }),
      make_unary_lowering("aten::isnan", is_nan),
      make_unary_lowering("aten::logical_not", [](ExprRef x) { return !x; }),
      make_unary_lowering("aten::neg", [](ExprRef x) { return -x; }),
      make_unary_lowering("aten::reciprocal", [](ExprRef x) { return divide_accurately(1.0, x); }),
      make_unary_lowering("aten::relu", [](ExprRef x) { return maximum(x, 0); }),
      make_unary_lowering("aten::rsqrt", [](ExprRef x) { return 1.0 / apply_op("sqrt_", {promote_to_float(x)}); }),
      make_unary_lowering("aten::sign",
                          [](ExprRef x) {
                            const Expr sign = cast(x > 0, ComputeType::Int) - cast(x < 0, ComputeType::Int);
                            return is_float_type(x->type) ? select(is_nan(x), x, cast(sign, x->type)) : sign;
                          }),
      make_unary_lowering("aten::sqrt", compute_sqrt),
      make_unary_lowering("aten::gelu",
                          [](CallRef call, ExprRef x) { return gelu(x, call.get_string("approximate") == "tanh"); }),
      make_unary_lowering(
          "aten::hardshrink",
          [](CallRef call, ExprRef x) { return select(compute_abs(x) <= call.get_scalar_expr("lambd"), 0, x); }),
      make_unary_lowering(
          "aten::leaky_relu",
          [](CallRef call, ExprRef x) { return select(x > 0, x, x * call.get_scalar_expr("negative_slope")); }),
      make_unary_lowering("aten::elu",
                          [](CallRef call, ExprRef x) {
                            const Expr negative_branch =
                                apply_float_function("expm1_", {x * call.get_double("input_scale", 1)}) *
                                call.get_double("alpha");
                            return select(x > 0, x, negative_branch) * call.get_double("scale", 1);
                          }),
      make_unary_lowering("aten::logit",
                          [](CallRef call, ExprRef x) {
                            // This differs from clamp: for eps > 0.5 the bounds cross, and the lower bound takes
                            // precedence.
                            const double eps = call.get_double("eps", 0);
                            const Expr p = call.has_argument("eps") ? select(x < eps, eps, minimum(x, 1 - eps))
                                                                    : promote_to_float(x);
                            return apply_float_function("log_", {p / (1.0 - p)});
                          }),

      make_complex_capable_lowering(
          make_binary_lowering("aten::add",
                               [](CallRef call, ExprRef a, ExprRef b) { return a + scale_by_alpha(call, b); }),
          lower_complex_add),
      make_complex_capable_lowering(
          make_binary_lowering("aten::sub",
                               [](CallRef call, ExprRef a, ExprRef b) { return a - scale_by_alpha(call, b); }),
          lower_complex_sub),
      make_complex_capable_lowering(make_binary_lowering("aten::mul", [](ExprRef a, ExprRef b) { return a * b; }),
                                    lower_complex_mul),
      make_complex_capable_lowering(make_binary_lowering("aten::div", divide_with_rounding_mode), lower_complex_div),
      make_binary_lowering("aten::rsub",
                           [](CallRef call, ExprRef a, ExprRef b) { return b - scale_by_alpha(call, a); }),
      make_binary_lowering("aten::atan2", [](ExprRef a, ExprRef b) { return apply_float_function("atan2_", {a, b}); }),
      make_binary_lowering("aten::bitwise_and", [](ExprRef a, ExprRef b) { return a & b; }),
      make_binary_lowering("aten::bitwise_or", [](ExprRef a, ExprRef b) { return a | b; }),
      make_binary_lowering("aten::bitwise_xor", [](ExprRef a, ExprRef b) { return a ^ b; }),
      make_binary_lowering("aten::bitwise_left_shift",
                           [](ExprRef a, ExprRef b) { return shift_bits(a, b, /*is_left_shift=*/true); }),
      make_binary_lowering("aten::bitwise_right_shift",
                           [](ExprRef a, ExprRef b) { return shift_bits(a, b, /*is_left_shift=*/false); }),
      make_binary_lowering("aten::floor_divide", compute_floor_quotient),
      make_binary_lowering("aten::fmod", compute_fmod),
      make_binary_lowering("aten::remainder", compute_floor_remainder),
      make_binary_lowering("aten::maximum", maximum),
      make_binary_lowering("aten::minimum", minimum),
      make_binary_lowering("aten::logical_and", [](ExprRef a, ExprRef b) { return a && b; }),
      make_binary_lowering("aten::logical_or", [](ExprRef a, ExprRef b) { return a || b; }),
      make_binary_lowering("aten::logical_xor", [](ExprRef a, ExprRef b) { return !equal(!a, !b); }),
      make_comparison_lowering("aten::eq", equal),
      make_comparison_lowering("aten::ne", [](ExprRef a, ExprRef b) { return !equal(a, b); }),
      make_comparison_lowering("aten::ge", [](ExprRef a, ExprRef b) { return a >= b; }),
      make_comparison_lowering("aten::gt", [](ExprRef a, ExprRef b) { return a > b; }),
      make_comparison_lowering("aten::le", [](ExprRef a, ExprRef b) { return a <= b; }),
      make_comparison_lowering("aten::lt", [](ExprRef a, ExprRef b) { return a < b; }),

      {"aten::pow",
       [](Call& call) {
         return map_promoted(call, {"self", "exponent"}, [](Operands x) { return compute_power(x[0], x[1]); });
       }},
      {"aten::clamp", [](Call& call) { return lower_clamp(call, "min", "max"); }},
      {"aten::hardtanh", [](Call& call) { return lower_clamp(call, "min_val", "max_val"); }},
      make_componentwise({"aten::where",
                          [](Call& call) {
                            return map_elements(
                                {call.get_tensor("condition"), call.get_tensor("self"), call.get_tensor("other")},
                                [](Operands x) { return select(x[0], x[1], x[2]); });
                          }}),
      {"aten::masked_fill",
       [](Call& call) {
         return map_elements(call.get_tensor("mask"), call.get_tensor("self"), [&](ExprRef mask, ExprRef x) {
           return select(mask, cast(call.get_scalar_expr("value"), x->type), x);
         });
       }},
      {"aten::glu",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const std::int64_t dim = call.get_int("dim");
         const std::int64_t half_size = x.get_size(dim) / 2;
         return map_elements(slice(x, dim, 0, half_size), slice(x, dim, half_size, half_size),
                             [](ExprRef a, ExprRef b) { return a * apply_float_function("sigmoid_", {b}); });
       }},
  };
}

}  // namespace ptescope::runtime
