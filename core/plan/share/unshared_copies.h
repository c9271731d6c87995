#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/plan/share/match_state.h"

namespace ptescope::plan {

/// Throws TransformRejected, naming the first constant or delegate-owned buffer of `shared` that may be an unshared
/// copy of some state. `original` and `shared` are the program before and after state sharing, with the same value IDs.
/// The `overrides` "LABEL=none" and "METHOD:unmatched=none" exempt one constant and an entire method, respectively.
/// Appends a note to `notes` for each searched method that calls an opaque payload, which cannot be searched.
void require_no_unshared_copy(const analysis::Analysis& original, const analysis::Analysis& shared,
                              const std::vector<StateMatch>& matches, std::span<const std::string> overrides,
                              std::vector<std::string>& notes);

}  // namespace ptescope::plan
