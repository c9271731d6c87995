#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::vulkan {

/// Adds the Vulkan delegate's operators for which ExecuTorch has no CPU kernel with the same arguments.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::vulkan
