#include "core/backends/cortex_m/fixed_point.h"

#include <array>

namespace ptescope::backends::cortex_m::lowerings {
namespace {

using runtime::ComputeType;

Expr widen_to_long(const Expr& value) { return cast(value, ComputeType::Long); }

Expr shift_left_saturating(const Expr& value, int bit_count) {
  return cast(clamp(widen_to_long(value) << bit_count, INT32_MIN, INT32_MAX), ComputeType::Int);
}

}  // namespace

Expr multiply_q31(const Expr& a, const Expr& b) {
  return cast((widen_to_long(a) * widen_to_long(b) + (1 << 30)) >> 31, ComputeType::Int);
}

Expr divide_by_power_of_two(const Expr& value, const Expr& exponent) {
  const Expr rounding_offset = ((widen_to_long(1) << exponent) - select(value < 0, 1, 0)) >> 1;
  return cast((widen_to_long(value) + rounding_offset) >> exponent, ComputeType::Int);
}

Expr requantize(const Expr& value, const Expr& multiplier, const Expr& shift) {
  return divide_by_power_of_two(multiply_q31(value << clamp(shift, 0, 31), multiplier), clamp(-shift, 0, 31));
}

Expr compute_fixed_point_exp(const Expr& x) {
  constexpr int kQuarterBit = 24;  // The index of the bit whose value is 1/4 in Q5.26.
  // These constants and `kExpOfBit` are Q0.31.
  constexpr std::int32_t kOneEighth = 1 << 28, kOneThird = 715827883, kExpMinusOneEighth = 1895147668;
  // exp(-1/4), exp(-1/2), exp(-1), ..., exp(-16).
  constexpr std::array kExpOfBit{1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};

  // `x` is `fraction`, which is in [-1/4, 0), minus `quarters`, which is a multiple of 1/4.
  const Expr fraction = (x & ((1 << kQuarterBit) - 1)) - (1 << kQuarterBit);
  const Expr quarters = fraction - x;
  // exp(`fraction`) is its Taylor polynomial of degree 4 at -1/8. The shift by 5 converts Q5.26 to Q0.31.
  const Expr delta = (fraction << 5) + kOneEighth;
  const Expr square = multiply_q31(delta, delta);
  const Expr higher_terms =
      multiply_q31(divide_by_power_of_two(multiply_q31(square, square), 2) + multiply_q31(square, delta), kOneThird);
  Expr result =
      kExpMinusOneEighth + multiply_q31(kExpMinusOneEighth, delta + divide_by_power_of_two(higher_terms + square, 1));
  for (int bit = kQuarterBit; const std::int32_t factor : kExpOfBit)
    result = select(quarters & (1 << bit++), multiply_q31(result, factor), result);
  return select(equal(x, 0), INT32_MAX, result);
}

Expr compute_fixed_point_reciprocal(const Expr& x) {
  // The Q2.29 constants 1, 48/17 and -32/17. The last two give the initial estimate of Newton's method.
  constexpr std::int32_t kOne = 1 << 29, kIntercept = 1515870810, kSlope = -1010580540;
  constexpr int kIterationCount = 3;
  const Expr half_denominator = (x >> 1) + (1 << 30);
  Expr estimate = kIntercept + multiply_q31(half_denominator, kSlope);
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    const Expr residual = kOne - multiply_q31(half_denominator, estimate);
    estimate = estimate + shift_left_saturating(multiply_q31(estimate, residual), 2);
  }
  return shift_left_saturating(estimate, 1);
}

}  // namespace ptescope::backends::cortex_m::lowerings
