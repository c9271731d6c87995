#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ptescope::inline program {

/// The values are PyTorch's scalar type codes. Codes without a name here are valid too, up to 29.
enum class DType : std::int8_t {
  UInt8 = 0,
  Int8 = 1,
  Int16 = 2,
  Int32 = 3,
  Int64 = 4,
  Float16 = 5,
  Float32 = 6,
  Float64 = 7,
  Complex32 = 8,
  Complex64 = 9,
  Complex128 = 10,
  Bool = 11,
  QInt8 = 12,
  QUInt8 = 13,
  QInt32 = 14,
  BFloat16 = 15,
  UInt16 = 27,
  UInt32 = 28,
  UInt64 = 29,
};

/// Throws if no ExecuTorch release defines the scalar type `code`.
DType decode_dtype(std::int64_t code);

/// Returns PyTorch's name for `dtype`, such as "float32".
std::string_view get_dtype_name(DType dtype);
std::uint64_t get_element_bytes(DType dtype);
/// `is_floating_point` and `is_integer` are both false for bool, and for the complex, quantized and bits types.
bool is_floating_point(DType dtype);
bool is_integer(DType dtype);

/// Converts the element of type `dtype` at the address `element`, which need not be aligned, to a double. Returns the
/// real part of a complex number. An integer above 2^53 is rounded.
double read_element(DType dtype, const std::byte* element);

}  // namespace ptescope::inline program
