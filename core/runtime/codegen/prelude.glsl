// Prepended to every generated shader. GLSL leaves results outside a function's domain undefined and guarantees little
// accuracy near zero, so the functions whose names end in an underscore implement the C library's semantics.
#version 450
#extension GL_EXT_samplerless_texture_functions : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

#define INF intBitsToFloat(0x7f800000)
#define NAN intBitsToFloat(0x7fc00000)
const float PI = 3.14159265358979;

// Storage

int64_t pack_long(int low, int high) { return packInt2x32(ivec2(low, high)); }
double pack_double(int low, int high) { return packDouble2x32(uvec2(low, high)); }
int get_low_word(int64_t x) { return unpackInt2x32(x).x; }
int get_high_word(int64_t x) { return unpackInt2x32(x).y; }
int get_low_word(double x) { return int(unpackDouble2x32(x).x); }
int get_high_word(double x) { return int(unpackDouble2x32(x).y); }
float unpack_half(int bits) { return unpackHalf2x16(uint(bits)).x; }
int pack_half(float x) { return int(packHalf2x16(vec2(x, 0))); }

// Rounds away the low `bits` bits of the significand, to nearest even. packHalf2x16 has no specified rounding mode.
float round_significand(float x, int bits) {
  int word = floatBitsToInt(x);
  return isnan(x) ? x : intBitsToFloat((word + (1 << (bits - 1)) - 1 + ((word >> bits) & 1)) & -(1 << bits));
}
float round_bfloat(float x) { return isnan(x) ? NAN : round_significand(x, 16); }
// Rounds to the nearest float16 value. 65520 rounds to infinity; below 2^-14, values are multiples of 2^-24.
float round_half(float x) {
  float normal = abs(x) >= 65520.0 ? (x < 0 ? -INF : INF) : round_significand(x, 13);
  return abs(x) < 6.103515625e-5 ? roundEven(x * 16777216.0) / 16777216.0 : normal;
}

// Returns `x` if it is in [low, end), and 0 otherwise. The first failed check sets `fault.x` to `number`, which
// identifies the check and is nonzero, and `fault.yz` to the low and high words of `x`.
int check_range(int x, int low, int end, int number, inout ivec4 fault) {
  bool is_invalid = x < low || x >= end;
  fault = is_invalid && fault.x == 0 ? ivec4(number, x, x >> 31, 0) : fault;
  return is_invalid ? 0 : x;
}
int check_range(int64_t x, int low, int end, int number, inout ivec4 fault) {
  ivec2 words = unpackInt2x32(x);
  bool is_invalid = words.y != words.x >> 31 || words.x < low || words.x >= end;
  fault = is_invalid && fault.x == 0 ? ivec4(number, words, 0) : fault;
  return is_invalid ? 0 : words.x;
}

// Minimum, maximum and remainder

float maximum(float a, float b) { return a > b || isnan(a) ? a : b; }
float minimum(float a, float b) { return a < b || isnan(a) ? a : b; }
double maximum(double a, double b) { return a > b || isnan(a) ? a : b; }
double minimum(double a, double b) { return a < b || isnan(a) ? a : b; }
float subgroup_maximum(float x) { float max_value = subgroupMax(x); return subgroupAny(isnan(x)) ? NAN : max_value; }
float subgroup_minimum(float x) { float min_value = subgroupMin(x); return subgroupAny(isnan(x)) ? NAN : min_value; }

// The remainder of x / y, with the sign of x. The rounded quotient may be off by one, which is corrected afterward. The
// mask -4096 clears 12 low bits, splitting the quotient and the divisor into halves whose products are exact.
float fmod_(float x, float y) {
  float a = abs(x), b = abs(y), quotient = floor(a / b);
  vec2 high = intBitsToFloat(floatBitsToInt(vec2(quotient, b)) & -4096), low = vec2(quotient, b) - high;
  precise float remainder = a - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
  remainder = a < b ? a : remainder < 0 ? remainder + b : remainder >= b ? remainder - b : remainder;
  return b == 0 || isinf(a) || isnan(y) ? NAN : x < 0 ? -remainder : remainder;
}
double fmod_(double x, double y) {
  double a = abs(x), b = abs(y);
  precise double remainder = a - floor(a / b) * b;
  remainder = a < b ? a : remainder < 0 ? remainder + b : remainder >= b ? remainder - b : remainder;
  return b == 0 || isinf(a) || isnan(y) ? NAN : x < 0 ? -remainder : remainder;
}

// Powers and logarithms

float sqrt_(float x) { return x < 0 ? NAN : sqrt(x); }
double sqrt_(double x) { return x < 0 ? NAN : sqrt(x); }
// 88.7228 and -87.3365 are the natural logarithms of the largest and the smallest normal float.
float exp_(float x) { return x > 88.7228 ? INF : x < -87.3365 ? 0 : isnan(x) ? x : exp(x); }
float log_(float x) { return x == 0 ? -INF : x < 0 ? NAN : x < INF ? log(x) : x; }
float expm1_(float x) {
  return abs(x) < 0.1 ? x * (1 + x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x / 120)))) : exp_(x) - 1;
}
float log1p_(float x) {
  float ratio = x / (2 + x);
  float square = ratio * ratio;
  return abs(x) < 0.25 ? 2 * ratio * (1 + square * (1.0 / 3 + square * (0.2 + square / 7))) : log_(1 + x);
}
float sigmoid_(float x) { return 1 / (1 + exp_(-x)); }

// Per-type helpers for accurate.glsl.
// `round_to_half_width` rounds x to the upper half of its significand bits.
float round_to_half_width(float x) { return intBitsToFloat((floatBitsToInt(x) + 0x800) & -0x1000); }
double round_to_half_width(double x) {
  uvec2 words = unpackDouble2x32(x);
  uint low = words.x + 0x4000000u;
  return packDouble2x32(uvec2(low & 0xf8000000u, words.y + (low < words.x ? 1u : 0u)));
}
bool has_sign_bit(float x) { return floatBitsToInt(x) < 0; }
bool has_sign_bit(double x) { return get_high_word(x) < 0; }

// Hyperbolic functions

// Returns `magnitude`, negated if x is negative.
float apply_sign(float magnitude, float x) { return x < 0 ? -magnitude : magnitude; }
float sinh_(float x) {
  return abs(x) < 1 ? (expm1_(x) - expm1_(-x)) / 2 : apply_sign(exp_(abs(x) - log(2.0)) - exp_(-abs(x)) / 2, x);
}
float cosh_(float x) { return exp_(abs(x) - log(2.0)) + exp_(-abs(x)) / 2; }
float tanh_(float x) {
  float exp_minus_one = expm1_(-2 * abs(x));
  return apply_sign(-exp_minus_one / (exp_minus_one + 2), x);
}
float asinh_(float x) {
  float magnitude = abs(x);
  return apply_sign(magnitude > 1e9 ? log_(magnitude) + log(2.0)
                    : log1p_(magnitude + magnitude * magnitude / (1 + sqrt(1 + magnitude * magnitude))), x);
}
float acosh_(float x) { return x < 1 ? NAN : x > 1e9 ? log_(x) + log(2.0) : log1p_(x - 1 + sqrt((x - 1) * (x + 1))); }
float atanh_(float x) { return (log1p_(x) - log1p_(-x)) / 2; }

// Abramowitz and Stegun, formula 7.1.26 (maximum error 1.5e-7). The Taylor series is used near zero.
float erf_(float x) {
  float t = 1 / (1 + 0.3275911 * abs(x));
  float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  float square = x * x;
  float series = 1.1283791671 * x * (1 + square * (-1.0 / 3 + square * (0.1 - square / 42)));
  return abs(x) < 0.2 ? series : apply_sign(1 - tail * exp_(-square), x);
}

// Trigonometric functions

// Reduces `x` to [-pi, pi], where Vulkan specifies the accuracy of sin and cos. 2 pi is split into three terms. The
// first two have few significant bits, so their products with `periods` are exact.
float reduce_angle(float x) {
  float periods = roundEven(x / (2 * PI));
  precise float remainder = x - periods * 6.28125 - periods * 1.93500518798828125e-3 - periods * 3.01991598195675e-7;
  return remainder;
}
float sin_(float x) { return abs(x) < INF ? sin(reduce_angle(x)) : NAN; }
float cos_(float x) { return abs(x) < INF ? cos(reduce_angle(x)) : NAN; }
float tan_(float x) { return sin_(x) / cos_(x); }
float atan2_(float y, float x) {
  float min_magnitude = min(abs(x), abs(y));
  float max_magnitude = max(abs(x), abs(y));
  float ratio = max_magnitude == 0 ? 0 : isinf(min_magnitude) ? 1 : min_magnitude / max_magnitude;
  // Subtracting pi / 4 from the angle leaves a ratio of at most tan(pi / 8), where the Taylor series converges fast.
  bool is_shifted = ratio > 0.41421356;
  float t = is_shifted ? (ratio - 1) / (ratio + 1) : ratio;
  float s = t * t;
  float angle = t * (1 - s * (1.0 / 3 - s * (0.2 - s * (1.0 / 7 - s * (1.0 / 9 - s * (1.0 / 11 - s / 13))))));
  angle += is_shifted ? PI / 4 : 0;
  angle = abs(y) > abs(x) ? PI / 2 - angle : angle;
  angle = floatBitsToInt(x) < 0 ? PI - angle : angle;
  return isnan(x) || isnan(y) ? NAN : floatBitsToInt(y) < 0 ? -angle : angle;
}
float atan_(float x) { return atan2_(x, 1); }
float asin_(float x) { return atan2_(x, sqrt_((1 - x) * (1 + x))); }
float acos_(float x) { return atan2_(sqrt_((1 - x) * (1 + x)), x); }

// A 32-bit integer hash function.
int hash_int(int x) {
  uint bits = uint(x);
  bits = (bits ^ (bits >> 16)) * 0x7feb352du;
  bits = (bits ^ (bits >> 15)) * 0x846ca68bu;
  return int(bits ^ (bits >> 16));
}
