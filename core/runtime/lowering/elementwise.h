#pragma once

#include "core/runtime/lowering/common.h"

/// The parts of the elementwise lowerings that backends use for their own operators.
namespace ptescope::runtime {

using UnaryFunction = std::function<Expr(const Call&, const Expr&)>;
using BinaryFunction = std::function<Expr(const Call&, const Expr&, const Expr&)>;

/// Returns a lowering of `operator_names` (see `Lowering`) that applies `function` to each element of `self`.
Lowering make_unary_lowering(std::string_view operator_names, const UnaryFunction& function);
Lowering make_unary_lowering(std::string_view operator_names, Expr (*function)(const Expr&));
/// Returns a lowering of `operator_names` that applies `function` to the arguments `self` and `other`, broadcast and
/// promoted to a common type, and then calls `apply_output_clamp`.
Lowering make_binary_lowering(std::string_view operator_names, const BinaryFunction& function);
Lowering make_binary_lowering(std::string_view operator_names, Expr (*function)(const Expr&, const Expr&));

/// Returns `a / b` rounded toward zero. Execution fails if an integer `b` is 0.
Expr compute_trunc_quotient(const Expr& a, const Expr& b);
/// Uses the tanh approximation if `approximate` is set, and the error function otherwise.
Expr gelu(const Expr& x, bool approximate);

}  // namespace ptescope::runtime
