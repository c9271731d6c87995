#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::tosa {

/// Adds the operators that TOSA and VGF graphs are imported as.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::tosa
