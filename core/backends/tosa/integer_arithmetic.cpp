#include "core/backends/tosa/integer_arithmetic.h"

#include <cmath>

namespace ptescope::backends::tosa::lowerings {

using namespace runtime;

namespace {

Expr to_long(const Expr& value) { return cast(value, ComputeType::Long); }
int get_bit_count(DType dtype) { return 8 * static_cast<int>(get_element_bytes(dtype)); }
std::int64_t get_max_signed_value(DType dtype) { return INT64_MAX >> (64 - get_bit_count(dtype)); }

}  // namespace

Expr apply_scale(const Expr& value, const Expr& multiplier, const Expr& shift, bool rounds_twice) {
  Expr rounding_offset = to_long(1) << shift >> 1;
  if (rounds_twice) rounding_offset = rounding_offset + select(shift > 31, select(value < 0, -(1 << 30), 1 << 30), 0);
  return (to_long(value) * multiplier + rounding_offset) >> shift;
}

Expr apply_scale_inexactly(const Expr& value, const Expr& multiplier, const Expr& shift) {
  const Expr scale =
      make_call("ldexp", ComputeType::Float, {cast(multiplier, ComputeType::Float), -cast(shift, ComputeType::Int)});
  return to_long(round_to_integer(cast(value, ComputeType::Float) * scale, DType::Int32));
}

Expr divide_by_reciprocal(const Expr& sum, const Expr& count) {
  const Expr exponent = get_bit_width(count - 1);
  return apply_scale(sum, apply_op("/", {to_long((1 << 30) + 1) << exponent, count}), exponent + 30);
}

Expr saturate(const Expr& value, DType dtype, bool is_unsigned) {
  if (get_bit_count(dtype) == 64) return value;
  const std::int64_t max_value = get_max_signed_value(dtype);
  return is_unsigned ? clamp(value, 0, 2 * max_value + 1) : clamp(value, -max_value - 1, max_value);
}

Expr round_to_integer(const Expr& value, DType dtype) {
  // A float cannot represent INT32_MAX, so the upper limit is applied after the conversion.
  const double limit = std::ldexp(1.0, get_bit_count(dtype) - 1);
  const Expr rounded = maximum(apply_op("roundEven", {value}), -limit);
  return select(rounded >= limit, get_max_signed_value(dtype), cast(rounded, get_compute_type(dtype)));
}

Expr shift_right_logically(const Expr& value, const Expr& shift, DType dtype) {
  const Expr high_bits_mask = to_long(-2) << (get_bit_count(dtype) - 1 - shift);
  return to_long(value) >> shift & (high_bits_mask ^ -1);
}

Expr get_bit_width(const Expr& value) { return make_call("findMSB", ComputeType::Int, {value}) + 1; }

}  // namespace ptescope::backends::tosa::lowerings
