#pragma once

#include <vector>

#include "core/plan/share/match_state.h"

namespace ptescope::plan {

/// Returns the constants that `match_state` would consider as frozen copies of another method's state (see
/// `StateCopy::is_frozen`). A rewrite must not fold or slice them, or a later `share_state` would miss them.
std::vector<StateCopy> list_frozen_candidates(const analysis::Analysis& analysis);

}  // namespace ptescope::plan
