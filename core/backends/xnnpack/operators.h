#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::xnnpack {

/// Adds the operators that XNNPACK nodes are imported as.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::xnnpack
