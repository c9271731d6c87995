#pragma once

#include <string_view>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

/// Returns the index of the method called `name`. Throws an Error that lists the available methods if there is none.
int get_method_index(const Program& program, std::string_view name);

/// Like `get_method_index`, but an empty `name` selects the main method. Throws an Error if there are no methods.
int select_method(const Analysis& analysis, std::string_view name);

}  // namespace ptescope::analysis
