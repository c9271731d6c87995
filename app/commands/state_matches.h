#pragma once

#include <string>
#include <vector>

#include "app/command_line/options.h"
#include "core/plan/share/match_state.h"

namespace ptescope::app {

/// Declares --accept-matches and --match.
void declare_match_options(Options& options, bool& accept_matches, std::vector<std::string>& match_overrides);
/// Throws an Error if one of those options was given without --share-state.
void validate_match_options(bool share_state, bool accept_matches, const std::vector<std::string>& match_overrides);

/// Formats a table of the state buffers that match across methods, with the reason for each match. A buffer with no
/// match also gets a row. Returns "" if `matches` is empty.
std::string format_matches(const std::vector<plan::StateMatch>& matches);

}  // namespace ptescope::app
