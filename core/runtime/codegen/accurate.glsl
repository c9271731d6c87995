// Powers, logarithms, quotients and square roots that are exact wherever the result is representable. Vulkan allows its
// built-in functions an error of a few ULP, which a following floor or cast turns into a wrong integer.
//
// This file is compiled once for float and once for double, with REAL defined as that type, PAIR as its 2-vector and
// MAX_EXPONENT as the magnitude of a binary exponent beyond which a result is infinite or zero.
// A PAIR is an unevaluated sum: x is the rounded value, and y the rounding error.

// Each constant is a PAIR. Its first term is exactly representable in both float and double.
#define ONE_THIRD add_exactly(REAL(0.3333333432674408lf), REAL(-9.934107462565104e-09lf))
#define LN_2 add_exactly(REAL(0.6931471824645996lf), REAL(-1.904654299957768e-09lf))
#define LOG2_E add_exactly(REAL(1.4426950216293335lf), REAL(1.9259629911266175e-08lf))
#define LOG10_2 add_exactly(REAL(0.3010300099849701lf), REAL(-1.4320988897559699e-08lf))

// Knuth's two-sum.
PAIR add_exactly(REAL a, REAL b) {
  precise REAL sum = a + b;
  precise REAL b_part = sum - a;
  precise REAL error = (a - (sum - b_part)) + (b - b_part);
  return PAIR(sum, error);
}

// Dekker's product. A device may round the intermediate product of `fma`, so the factors are instead split into high
// and low halves whose products are exact.
PAIR multiply_exactly(REAL a, REAL b) {
  REAL a_high = round_to_half_width(a), b_high = round_to_half_width(b);
  precise REAL a_low = a - a_high, b_low = b - b_high;
  precise REAL product = a * b;
  precise REAL error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
  return PAIR(product, error);
}

PAIR add_pairs(PAIR a, PAIR b) {
  PAIR sum = add_exactly(a.x, b.x);
  return add_exactly(sum.x, sum.y + a.y + b.y);
}

PAIR multiply_pairs(PAIR a, PAIR b) {
  PAIR product = multiply_exactly(a.x, b.x);
  return add_exactly(product.x, product.y + a.x * b.y + a.y * b.x);
}

// Returns a - b * c without the rounding error of the product. Requires that b * c is close to a.
REAL compute_residual(REAL a, REAL b, REAL c) {
  PAIR product = multiply_exactly(b, c);
  precise REAL residual = a - product.x - product.y;
  return residual;
}

// Returns `estimate` plus the Newton `correction`. Returns `estimate` alone if `correction` has overflowed, or if
// `operand`, the dividend or radicand, is so small that its residual may have underflowed.
REAL apply_correction(REAL estimate, REAL correction, REAL operand) {
  precise REAL corrected = estimate + correction;
  return abs(operand) > 1e-25 && abs(correction) < abs(estimate) ? corrected : estimate;
}

REAL accurate_divide_(REAL a, REAL b) {
  REAL quotient = a / b;
  return apply_correction(quotient, compute_residual(a, quotient, b) / b, a);
}

REAL accurate_sqrt_(REAL x) {
  REAL root = sqrt_(x);
  return apply_correction(root, compute_residual(x, root, root) / (2 * root), x);
}

// Returns log2(x) for a positive, finite x = m * 2^exponent, with m in [sqrt(1/2), sqrt(2)).
// With s = (m - 1) / (m + 1), ln(m) is 2 (s + s^3 / 3 + s^5 / 5 ...).
PAIR compute_log2_pair(REAL x) {
  int exponent;
  REAL m = frexp(x, exponent);
  exponent -= m < 0.70710678 ? 1 : 0;
  m *= m < 0.70710678 ? 2 : 1;
  PAIR divisor = add_exactly(m, REAL(1));
  REAL estimate = (m - 1) / divisor.x;
  PAIR s = add_exactly(estimate, (compute_residual(m - 1, estimate, divisor.x) - estimate * divisor.y) / divisor.x);
  PAIR square = multiply_pairs(s, s);
  REAL q = square.x;
  REAL tail = REAL(1) / 17 + q * (REAL(1) / 19 + q * (REAL(1) / 21 + q * (REAL(1) / 23 + q * (REAL(1) / 25))));
  tail = REAL(1) / 9 + q * (REAL(1) / 11 + q * (REAL(1) / 13 + q * (REAL(1) / 15 + q * tail)));
  tail = q * (REAL(1) / 5 + q * (REAL(1) / 7 + q * tail));
  PAIR series = add_pairs(ONE_THIRD, PAIR(tail, 0));
  series = add_pairs(s, multiply_pairs(multiply_pairs(s, square), series));
  return add_pairs(PAIR(exponent, 0), multiply_pairs(series, 2 * LOG2_E));
}

// Returns 2^(a * b) as 2^n * e^r, where n = round(a * b) and r = (a * b - n) * ln(2). e^r is a Taylor series.
REAL compute_exp2_of_product(PAIR a, PAIR b) {
  REAL estimate = a.x * b.x;
  PAIR exponent = multiply_pairs(a, b);
  REAL n = roundEven(clamp(estimate, -MAX_EXPONENT, MAX_EXPONENT));
  PAIR r = multiply_pairs(add_pairs(exponent, PAIR(-n, 0)), LN_2);
  REAL t = r.x;
  REAL tail = 1 + t * (REAL(1) / 12) * (1 + t * (REAL(1) / 13) * (1 + t * (REAL(1) / 14) * (1 + t * (REAL(1) / 15))));
  tail = 1 + t * (REAL(1) / 8) * (1 + t * (REAL(1) / 9) * (1 + t * (REAL(1) / 10) * (1 + t * (REAL(1) / 11) * tail)));
  tail = 1 + t * (REAL(1) / 4) * (1 + t * (REAL(1) / 5) * (1 + t * (REAL(1) / 6) * (1 + t * (REAL(1) / 7) * tail)));
  PAIR factor = add_exactly(REAL(0.5), t * (REAL(1) / 6) * tail);
  PAIR power = add_pairs(PAIR(1, 0), add_pairs(r, multiply_pairs(multiply_pairs(r, r), factor)));
  // Scaling in two steps keeps ldexp inside its domain, and lets the product overflow or underflow.
  precise REAL scaled = ldexp(power.x, int(n) / 2) * ldexp(REAL(1), int(n) - int(n) / 2);
  return estimate > MAX_EXPONENT ? INF : estimate < -MAX_EXPONENT ? 0
       : isnan(estimate) ? NAN : estimate == 0 ? 1 : scaled;
}

REAL compute_scaled_log2(REAL x, PAIR scale) {
  return x == 0 ? -INF : x < 0 ? NAN : x < INF ? multiply_pairs(compute_log2_pair(x), scale).x : x;
}
REAL accurate_log2_(REAL x) { return compute_scaled_log2(x, PAIR(1, 0)); }
REAL accurate_log_(REAL x) { return compute_scaled_log2(x, LN_2); }
REAL accurate_log10_(REAL x) { return compute_scaled_log2(x, LOG10_2); }

REAL accurate_exp_(REAL x) {
  return compute_exp2_of_product(PAIR(x, 0), LOG2_E);
}

REAL accurate_pow_(REAL x, REAL y) {
  REAL base = abs(x);
  PAIR logarithm = base == 0 ? PAIR(-INF, 0) : base < INF ? compute_log2_pair(base) : PAIR(base, 0);
  REAL magnitude = compute_exp2_of_product(logarithm, PAIR(y, 0));
  bool is_integer = floor(y) == y;
  bool is_odd = is_integer && floor(y * 0.5) != y * 0.5;
  if (y == 0 || x == 1 || (x == -1 && isinf(y))) return 1;
  return x < 0 && !is_integer && !isinf(x) ? NAN : has_sign_bit(x) && is_odd ? -magnitude : magnitude;
}

#undef MAX_EXPONENT
#undef PAIR
#undef REAL
