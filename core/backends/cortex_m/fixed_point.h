#pragma once

#include "core/runtime/ir/expr.h"

/// The fixed-point arithmetic of CMSIS-NN, with the same rounding. Qm.n denotes an int32 with m integer bits and n
/// fraction bits.
namespace ptescope::backends::cortex_m::lowerings {

using runtime::Expr;

/// Returns `a * b / 2^31`, with ties rounded up.
Expr multiply_q31(const Expr& a, const Expr& b);
/// Returns `value / 2^exponent`, with ties rounded away from zero. `exponent` must be in [0, 31].
Expr divide_by_power_of_two(const Expr& value, const Expr& exponent);
/// Scales `value` by the Q0.31 `multiplier` and by `2^shift`. The product and the right shift are rounded separately.
Expr requantize(const Expr& value, const Expr& multiplier, const Expr& shift);

/// Returns exp(`x`) in Q0.31, for a Q5.26 `x` that is at most 0.
Expr compute_fixed_point_exp(const Expr& x);
/// Returns 1 / (1 + `x`) in Q0.31, for a Q0.31 `x` in [0, 1).
Expr compute_fixed_point_reciprocal(const Expr& x);

}  // namespace ptescope::backends::cortex_m::lowerings
