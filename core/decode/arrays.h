#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/program/array.h"
#include "core/program/program.h"

namespace ptescope::decode {

/// Converts `elements` of any dtype to float.
std::vector<float> read_floats(DType dtype, std::span<const std::byte> elements);
std::vector<float> read_floats(const Array& array);
/// Reads `element_count` elements starting at `first_index`, as floats. Throws if the range is out of bounds.
std::vector<float> read_floats(const Array& array, std::uint64_t first_index, std::uint64_t element_count);

/// Converts `values` to `dtype`, which must be bool, an integer (rounding toward zero) or a float of 16 bits or more.
Array make_array(DType dtype, Shape sizes, std::span<const double> values);
Array make_zero_array(DType dtype, Shape sizes);
/// Builds a value for the method input `declared_input` from `input_spec`: "zeros" or "false", "ones" or "true",
/// "random" (normal distribution, fixed seed), a list such as "1, 2, 3", or the path of a .npy file. A single number
/// fills the tensor. A string input takes `input_spec` literally. An empty `input_spec` yields random values for a
/// float tensor, zeros for any other tensor, and the value that was traced at export for a non-tensor input.
HostValue parse_input(const Value& declared_input, std::string_view input_spec);

}  // namespace ptescope::decode
