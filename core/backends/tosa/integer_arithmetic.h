#pragma once

#include "core/runtime/ir/expr.h"

/// The bit-exact integer arithmetic of the TOSA specification. Int and Long are the 32-bit and 64-bit `ComputeType`s.
namespace ptescope::backends::tosa::lowerings {

/// Returns the Long `value * multiplier / 2^shift`, with ties rounded up. If `rounds_twice` is set and `shift` exceeds
/// 31, 2^30 is first added to the product, or subtracted from it if `value` is negative (TOSA's DOUBLE_ROUND).
runtime::Expr apply_scale(const runtime::Expr& value, const runtime::Expr& multiplier, const runtime::Expr& shift,
                          bool rounds_twice = false);
/// Like `apply_scale`, but in float32 and with ties to even. TOSA only bounds the error of INEXACT_ROUND; this is how
/// Arm's reference model computes it.
runtime::Expr apply_scale_inexactly(const runtime::Expr& value, const runtime::Expr& multiplier,
                                    const runtime::Expr& shift);
/// Returns the rounded quotient of `sum` and the positive `count`, computed with a 31-bit reciprocal as in AVG_POOL2D.
runtime::Expr divide_by_reciprocal(const runtime::Expr& sum, const runtime::Expr& count);

/// Clamps `value` to the range of the signed integer type `dtype`, or of the unsigned type of the same width.
runtime::Expr saturate(const runtime::Expr& value, DType dtype, bool is_unsigned = false);
/// Rounds the floating-point `value` to the nearest integer, with ties to even, and saturates it to the signed `dtype`.
runtime::Expr round_to_integer(const runtime::Expr& value, DType dtype);
/// Shifts `value`, an integer of type `dtype`, right by `shift` bits and fills its high bits with zeros. Returns a
/// Long.
runtime::Expr shift_right_logically(const runtime::Expr& value, const runtime::Expr& shift, DType dtype);
/// Returns the number of bits that the non-negative Int `value` needs.
runtime::Expr get_bit_width(const runtime::Expr& value);

}  // namespace ptescope::backends::tosa::lowerings
