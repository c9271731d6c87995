#include "core/decode/arrays.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <random>

#include "core/decode/tokenizer/strings.h"
#include "core/format/npy.h"
#include "core/runtime/inputs.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

template <class T, class Convert>
Blob convert_elements(std::span<const double> values, Convert convert) {
  std::vector<T> elements(values.size());
  std::ranges::transform(values, elements.begin(), [&](double value) { return static_cast<T>(convert(value)); });
  return Blob::from_vector(std::move(elements));
}

/// Returns 0 for NaN and for a value outside the range of int64.
std::int64_t truncate_to_int64(double value) { return std::abs(value) < 0x1p63 ? static_cast<std::int64_t>(value) : 0; }

/// Parses numbers that are separated by spaces, commas or square brackets.
std::vector<double> parse_numbers(std::string_view text) {
  std::vector<double> numbers;
  for (std::size_t offset = 0; (offset = text.find_first_not_of(" ,[]", offset)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(&text[offset], text.data() + text.size(), numbers.emplace_back());
    if (error != std::errc()) throw_error("'{}' is not zeros, ones, random, numbers or a .npy file", text);
    offset = end - text.data();
  }
  return numbers;
}

Blob encode_elements(DType dtype, std::span<const double> values) {
  if (dtype == DType::Bool) return convert_elements<std::uint8_t>(values, [](double value) { return value != 0; });
  if (dtype == DType::Float64) return convert_elements<double>(values, std::identity());
  if (dtype == DType::Float32) return convert_elements<float>(values, std::identity());
  if (dtype == DType::Float16) return convert_elements<_Float16>(values, std::identity());
  if (dtype == DType::BFloat16) {
    // A bfloat16 is the upper 16 bits of a float32. The lower bits are truncated, not rounded.
    return convert_elements<std::uint16_t>(values,
                                           [](float value) { return std::bit_cast<std::uint32_t>(value) >> 16; });
  }
  switch (is_integer(dtype) ? get_element_bytes(dtype) : 0) {
    case 1:
      return convert_elements<std::uint8_t>(values, truncate_to_int64);
    case 2:
      return convert_elements<std::uint16_t>(values, truncate_to_int64);
    case 4:
      return convert_elements<std::uint32_t>(values, truncate_to_int64);
    case 8:
      return convert_elements<std::uint64_t>(values, truncate_to_int64);
    default:
      throw_error("cannot generate an input of dtype {}", get_dtype_name(dtype));
  }
}

}  // namespace

std::vector<float> read_floats(DType dtype, std::span<const std::byte> elements) {
  const std::uint64_t element_bytes = get_element_bytes(dtype);
  std::vector<float> values(elements.size() / element_bytes);
  if (dtype == DType::Float32 && !values.empty()) {
    std::memcpy(values.data(), elements.data(), values.size() * element_bytes);
    return values;
  }
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = static_cast<float>(read_element(dtype, &elements[index * element_bytes]));
  }
  return values;
}

std::vector<float> read_floats(const Array& array) { return read_floats(array.dtype, array.data.as_bytes()); }

std::vector<float> read_floats(const Array& array, std::uint64_t first_index, std::uint64_t element_count) {
  const std::uint64_t element_bytes = get_element_bytes(array.dtype);
  return read_floats(array.dtype,
                     array.data.slice(first_index * element_bytes, element_count * element_bytes).as_bytes());
}

Array make_array(DType dtype, Shape sizes, std::span<const double> values) {
  return {dtype, std::move(sizes), encode_elements(dtype, values)};
}

Array make_zero_array(DType dtype, Shape sizes) {
  Blob zeros = Blob::from_vector(std::vector<std::byte>(get_element_count(sizes) * get_element_bytes(dtype)));
  return {dtype, std::move(sizes), std::move(zeros)};
}

HostValue parse_input(const Value& declared_input, std::string_view input_spec) {
  input_spec = strip_right(strip_left(input_spec));
  const auto* tensor = std::get_if<Tensor>(&declared_input);
  if (!tensor && input_spec.empty()) return runtime::to_host_value(declared_input);
  if (std::holds_alternative<std::string>(declared_input)) return std::string(input_spec);
  if (input_spec.ends_with(".npy")) return format::read_npy(input_spec);
  if (input_spec.empty()) input_spec = is_floating_point(tensor->dtype) ? "random" : "zeros";

  Shape sizes = tensor ? tensor->sizes : Shape();
  std::vector<double> values;
  if (input_spec == "random") {
    std::mt19937 generator;
    values.resize(get_element_count(sizes));
    std::ranges::generate(values, [&, normal = std::normal_distribution()]() mutable { return normal(generator); });
  } else {
    values = parse_numbers(input_spec == "zeros" || input_spec == "false" ? "0"
                           : input_spec == "ones" || input_spec == "true" ? "1"
                                                                          : input_spec);
  }
  if (values.size() == 1) values.resize(get_element_count(sizes), values.front());
  // If too few values are given for a dynamic tensor whose other axes all have size 1, its last axis shrinks to fit.
  if (!sizes.empty() && tensor->dynamism != ShapeDynamism::Static && values.size() < get_element_count(sizes) &&
      get_element_count(sizes) == sizes.back()) {
    sizes.back() = std::ssize(values);
  }
  if (values.size() != get_element_count(sizes))
    throw_error("expected {} input values, got {}", get_element_count(sizes), values.size());
  if (tensor) return make_array(tensor->dtype, std::move(sizes), values);
  if (std::holds_alternative<double>(declared_input)) return values.front();
  if (std::holds_alternative<bool>(declared_input)) return values.front() != 0;
  return truncate_to_int64(values.front());
}

}  // namespace ptescope::decode
