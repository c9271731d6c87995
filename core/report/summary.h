#pragma once

#include "core/analysis/analysis.h"
#include "core/support/json.h"

namespace ptescope::report {

/// Returns the output of `info --json`. With `include_instructions`, each method also lists its instructions.
Json serialize_summary(const analysis::Analysis& analysis, bool include_instructions = false);

}  // namespace ptescope::report
