#pragma once

#include "core/diff/diff.h"

namespace ptescope::diff {

/// Reports, for each backend whose payloads are graphs in both methods, the operators that were added or removed and
/// the literal arguments that changed. An operator that only moved to another call of the backend is not a change.
std::vector<DiffChange> find_payload_graph_changes(const analysis::MethodAnalysis& before,
                                                   const analysis::MethodAnalysis& after);

}  // namespace ptescope::diff
