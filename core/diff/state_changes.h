#pragma once

#include "core/diff/diff.h"

namespace ptescope::diff {

/// Reports state buffers that were added, removed or frozen (turned into constants), that are no longer written, that
/// lost their initial value, or whose owner or type changed. Buffers with the same change are reported together.
std::vector<DiffChange> find_state_changes(const analysis::MethodAnalysis& before,
                                           const analysis::MethodAnalysis& after, const MethodMatch& match);

}  // namespace ptescope::diff
