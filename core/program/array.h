#pragma once

#include <variant>

#include "core/program/tensor.h"

namespace ptescope::inline program {

/// A tensor's values in CPU memory, dense and in logical order.
struct Array {
  DType dtype = DType::Float32;
  Shape sizes;
  Blob data;

  /// Returns the element at the flat, row-major `index`, converted as `read_element` does.
  double get_element(std::uint64_t index) const {
    return read_element(dtype, data.data() + index * get_element_bytes(dtype));
  }
};

/// A method input or output in CPU memory. `std::monostate` is None.
using HostValue = std::variant<std::monostate, std::int64_t, bool, double, std::string, Array>;

}  // namespace ptescope::inline program
