#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::plan {

/// Returns a copy of the program with reduced upper bounds for the shapes of dynamic inputs. Also reduces every shape
/// bound that provably depends on them, and the related metadata. A request is "[METHOD:]INPUT=1x128" for one input by
/// index, or a bare "128" for the sequence axis of every method with a token input. The memory plan's offsets are
/// unchanged, so the caller must replan the result. Appends a user-facing description of each change to `notes`.
Program reduce_shape_bounds(const analysis::Analysis& analysis, std::span<const std::string> requests,
                            std::vector<std::string>& notes);

}  // namespace ptescope::plan
