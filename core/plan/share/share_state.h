#pragma once

#include <string>
#include <vector>

#include "core/plan/share/match_state.h"

namespace ptescope::plan {

/// Throws TransformRejected if any of `matches` is proposed but not confirmed.
void require_confirmed(const std::vector<StateMatch>& matches);

/// Assigns each match one range of arena 2, the arena that ExecuTorch shares between methods, above every other tensor
/// that any method stores there. Verifies the result against the input. `overrides` are those that produced `matches`.
/// The ranges that the state vacates are not reclaimed until the program is replanned. Appends to `notes` what the
/// application that runs the result must do.
std::shared_ptr<const analysis::Analysis> share_state(const analysis::Analysis& analysis,
                                                      const std::vector<StateMatch>& matches,
                                                      std::span<const std::string> overrides,
                                                      std::vector<std::string>& notes);

}  // namespace ptescope::plan
