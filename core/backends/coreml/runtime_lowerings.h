#pragma once

#include "core/runtime/lowering/lowering.h"

namespace ptescope::backends::coreml::lowerings {

std::vector<runtime::Lowering> get_runtime_lowerings();
/// Returns the subset of `get_runtime_lowerings` for the operators that copy elements or compute shapes.
std::vector<runtime::Lowering> get_mil_layout_lowerings();

}  // namespace ptescope::backends::coreml::lowerings
