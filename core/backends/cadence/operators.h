#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::cadence {

/// Adds the `cadence::` operators that have a kernel in the generic, HiFi, Fusion G3 or Vision library of
/// ExecuTorch 1.7.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::cadence
