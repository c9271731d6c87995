#pragma once

#include <string>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

/// Returns the figures that supplement the memory budget, one paragraph each, where they apply: the RAM with the
/// weights cache, if that is less; the allocator pools, if the program could run on a microcontroller; and the memory
/// as a function of the context length. Names from the file are not escaped.
std::vector<std::string> describe_memory_notes(const Analysis& analysis);

}  // namespace ptescope::analysis
