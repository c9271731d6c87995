#pragma once

#include <optional>
#include <string_view>

#include "core/program/tensor.h"

namespace ptescope::backends::openvino {

/// Returns a tensor with the element type of a port's `precision`, such as "FP32". In `sizes`, -1 is an unknown size.
/// If no `DType` describes the element type, the tensor has a `TensorEncoding`. Its `encoded_bytes` is set only for
/// int4 and uint4, and is otherwise 0. Returns nullopt for the precision "UNSPECIFIED", which marks an absent operand.
std::optional<Tensor> make_port_tensor(std::string_view precision, Shape sizes);

}  // namespace ptescope::backends::openvino
