#include "core/program/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/support/error.h"
#include "core/support/id_vector.h"

namespace ptescope::inline program {
namespace {

template <class T>
T load_unaligned(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

/// Reads an element whose representation is that of the C++ arithmetic type `T`.
template <class T>
double read_native(const std::byte* element) {
  return static_cast<double>(load_unaligned<T>(element));
}

/// As in `read_minifloat`, every NaN is read as the same quiet NaN.
double read_float16(const std::byte* element) {
  const double value = read_native<_Float16>(element);
  return std::isnan(value) ? NAN : value;
}

/// Which bit patterns of a float8 type or of bfloat16 encode NaN and infinity.
enum class NonFiniteEncoding { Ieee, NanIsAllOnes, NanIsNegativeZero };

/// Reads a float that is stored in the unsigned type `Bits`: a sign bit, the exponent, then `kMantissaBits` bits.
template <class Bits, int kMantissaBits, NonFiniteEncoding kNonFiniteEncoding>
double read_minifloat(const std::byte* element) {
  constexpr unsigned kSignMask = 1U << (8 * sizeof(Bits) - 1);
  constexpr int kMaxExponent = (kSignMask - 1) >> kMantissaBits;
  constexpr int kBias = kMaxExponent / 2 + (kNonFiniteEncoding == NonFiniteEncoding::NanIsNegativeZero ? 1 : 0);
  const unsigned bits = load_unaligned<Bits>(element);
  const unsigned magnitude = bits & (kSignMask - 1);
  const int exponent = static_cast<int>(magnitude >> kMantissaBits);
  const unsigned mantissa = magnitude & ((1U << kMantissaBits) - 1);
  const double sign = bits & kSignMask ? -1 : 1;
  if (kNonFiniteEncoding == NonFiniteEncoding::Ieee && exponent == kMaxExponent)
    return mantissa ? NAN : sign * INFINITY;
  if (kNonFiniteEncoding == NonFiniteEncoding::NanIsAllOnes && magnitude == kSignMask - 1) return NAN;
  if (kNonFiniteEncoding == NonFiniteEncoding::NanIsNegativeZero && bits == kSignMask) return NAN;
  const unsigned significand = exponent ? mantissa | 1U << kMantissaBits : mantissa;
  return sign * std::ldexp(significand, std::max(exponent, 1) - kBias - kMantissaBits);
}

enum class NumberClass { Integer, Floating, Other };

struct DTypeInfo {
  std::string_view name;
  std::uint64_t element_bytes;
  NumberClass number_class;
  /// Converts the element at an address to a double. For a complex type, it reads the real part.
  double (*read_function)(const std::byte*);
};

/// Indexed by scalar type code.
constexpr std::array<DTypeInfo, 30> kDTypes{{
    {"uint8", 1, NumberClass::Integer, read_native<std::uint8_t>},
    {"int8", 1, NumberClass::Integer, read_native<std::int8_t>},
    {"int16", 2, NumberClass::Integer, read_native<std::int16_t>},
    {"int32", 4, NumberClass::Integer, read_native<std::int32_t>},
    {"int64", 8, NumberClass::Integer, read_native<std::int64_t>},
    {"float16", 2, NumberClass::Floating, read_float16},
    {"float32", 4, NumberClass::Floating, read_native<float>},
    {"float64", 8, NumberClass::Floating, read_native<double>},
    {"complex32", 4, NumberClass::Other, read_float16},
    {"complex64", 8, NumberClass::Other, read_native<float>},
    {"complex128", 16, NumberClass::Other, read_native<double>},
    {"bool", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"qint8", 1, NumberClass::Other, read_native<std::int8_t>},
    {"quint8", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"qint32", 4, NumberClass::Other, read_native<std::int32_t>},
    {"bfloat16", 2, NumberClass::Floating, read_minifloat<std::uint16_t, 7, NonFiniteEncoding::Ieee>},
    {"quint4x2", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"quint2x4", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"bits1x8", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"bits2x4", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"bits4x2", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"bits8", 1, NumberClass::Other, read_native<std::uint8_t>},
    {"bits16", 2, NumberClass::Other, read_native<std::uint16_t>},
    {"float8_e5m2", 1, NumberClass::Floating, read_minifloat<std::uint8_t, 2, NonFiniteEncoding::Ieee>},
    {"float8_e4m3fn", 1, NumberClass::Floating, read_minifloat<std::uint8_t, 3, NonFiniteEncoding::NanIsAllOnes>},
    {"float8_e5m2fnuz", 1, NumberClass::Floating,
     read_minifloat<std::uint8_t, 2, NonFiniteEncoding::NanIsNegativeZero>},
    {"float8_e4m3fnuz", 1, NumberClass::Floating,
     read_minifloat<std::uint8_t, 3, NonFiniteEncoding::NanIsNegativeZero>},
    {"uint16", 2, NumberClass::Integer, read_native<std::uint16_t>},
    {"uint32", 4, NumberClass::Integer, read_native<std::uint32_t>},
    {"uint64", 8, NumberClass::Integer, read_native<std::uint64_t>},
}};

}  // namespace

DType decode_dtype(std::int64_t code) {
  if (code < 0 || code >= std::ssize(kDTypes)) throw_error("scalar type {} is unknown", code);
  return static_cast<DType>(code);
}

std::string_view get_dtype_name(DType dtype) { return kDTypes[to_index(dtype)].name; }
std::uint64_t get_element_bytes(DType dtype) { return kDTypes[to_index(dtype)].element_bytes; }
bool is_floating_point(DType dtype) { return kDTypes[to_index(dtype)].number_class == NumberClass::Floating; }
bool is_integer(DType dtype) { return kDTypes[to_index(dtype)].number_class == NumberClass::Integer; }
double read_element(DType dtype, const std::byte* element) { return kDTypes[to_index(dtype)].read_function(element); }

}  // namespace ptescope::inline program
