#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::coreml {

/// Defines the MIL operations, in the namespace `mil`.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::coreml
