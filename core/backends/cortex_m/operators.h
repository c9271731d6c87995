#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::cortex_m {

/// Adds the kernels of the Cortex-M library, with the signatures of ExecuTorch 1.7.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::cortex_m
