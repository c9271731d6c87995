#pragma once

#include <vector>

#include "core/backends/backend.h"

namespace ptescope::backends::native {

/// Defines the operators that a native graph keeps and that a .pte method has only in decomposed form.
void add_operators(ops::OperatorTable& table);
std::vector<runtime::Lowering> get_runtime_lowerings();

}  // namespace ptescope::backends::native
