#pragma once

#include <string>
#include <vector>

#include "core/check/finding.h"

namespace ptescope::check {

/// Formats a finding's method, certainty, cost and location: "in forward, proved, 90.0 MiB, from #63".
std::string describe_finding(const Finding& finding);
/// Counts the occurrences of each severity, for example "1 error and 2 warnings".
std::string format_severity_counts(const std::vector<Severity>& severities);

}  // namespace ptescope::check
