#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/plan/share/match_state.h"

namespace ptescope::plan {

/// Checks `shared`, a result of `share_state`, against its input `original`, from their addresses and data alone.
/// Describes the first violation of these rules, or returns nullopt if there is none:
/// - The copies in a match occupy the same range of arena 2 (the arena that ExecuTorch's `Module` shares between
///   methods), and no other tensor of any method overlaps that range.
/// - Each copy in a match is its first copy, or is confirmed, or already has the same range of arena 2 as such a copy
///   in `original`.
/// - State keeps its initial value, and the initial values in one match are equal.
/// - A frozen copy (one that is a constant in `original`) is memory-planned and has no data in `shared`.
std::optional<std::string> find_sharing_violation(const analysis::Analysis& original, const analysis::Analysis& shared,
                                                  const std::vector<StateMatch>& matches);

}  // namespace ptescope::plan
