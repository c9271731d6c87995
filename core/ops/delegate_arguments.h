#pragma once

#include <vector>

#include "core/program/program.h"

namespace ptescope::ops {

/// Returns the indices of the inputs of `graph` whose updates are written back to the arguments of its delegate call.
std::vector<std::size_t> find_updated_inputs(const Method& graph);

}  // namespace ptescope::ops
