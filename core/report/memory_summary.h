#pragma once

#include <span>

#include "core/analysis/analysis.h"
#include "core/support/json.h"

namespace ptescope::report {

/// Returns the key `memory` of `info --json`.
Json serialize_memory(const analysis::Analysis& analysis);
/// Returns the result of `analysis::compute_microcontroller_pools` for `methods`, or null if there is none.
Json serialize_microcontroller_pools(std::span<const analysis::MethodAnalysis> methods);

}  // namespace ptescope::report
