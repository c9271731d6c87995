#pragma once

#include <optional>
#include <string>

#include "core/analysis/analysis.h"

namespace ptescope::check {

/// Returns a description of the first error that `ptescope check` reports for a transformed program, if there is one.
/// `result` is the analysis of that program. Ignores the errors about `kEncodingSubject`, since saving corrects them.
std::optional<std::string> find_remaining_error(const analysis::Analysis& result);

/// Throws TransformRejected if `find_remaining_error` finds an error in the transformed program `result`, even if the
/// program had the same error before the transformation.
void require_no_errors(const Program& result);
void require_no_errors(const analysis::Analysis& result);

}  // namespace ptescope::check
