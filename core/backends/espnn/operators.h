#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::espnn {

/// Defines the operators in the namespace `espnn`. They have no shape rules and no lowerings.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::espnn
