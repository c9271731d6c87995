#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/check/check.h"

namespace ptescope::app {

/// Prints to stderr the findings that predict a failure or wrong values on a device, if they apply to the whole file or
/// to one of `method_names`. Returns those findings.
std::vector<check::Finding> warn_of_runtime_faults(const analysis::Analysis& analysis,
                                                   const std::set<std::string>& method_names);

}  // namespace ptescope::app
