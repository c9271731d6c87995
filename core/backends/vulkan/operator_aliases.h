#pragma once

#include <string>
#include <vector>

#include "core/program/operators.h"

namespace ptescope::backends::vulkan {

/// How a call in a Vulkan payload maps to the operator table.
struct VulkanOperator {
  const OperatorSpec* spec = nullptr;  ///< Null if the operator table has no schema for the call.
  /// The indices of the serialized arguments that correspond to parameters of `spec`. The other serialized arguments,
  /// such as dtype, layout and device, are dropped. An empty list keeps all arguments.
  std::vector<std::size_t> argument_indices = {};
};

/// `serialized_name` is spelled as in the payload: "aten.add.Tensor".
VulkanOperator find_vulkan_operator(const std::string& serialized_name);

/// Converts "aten.add.Tensor" to the operator table's form, "aten::add.Tensor".
std::string qualify_vulkan_name(std::string serialized_name);

}  // namespace ptescope::backends::vulkan
