#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::ethos_u {

/// Adds the NPU's operations, in the namespace `ethos_u`.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::ethos_u
