#pragma once

#include <string>

#include "core/analysis/analysis.h"

namespace ptescope::app {

/// Returns the default output of the `info` command.
std::string format_program_summary(const analysis::Analysis& analysis);

}  // namespace ptescope::app
