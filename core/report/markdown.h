#pragma once

#include <string>

#include "core/report/report.h"

namespace ptescope::report {

/// Returns `report` without its charts, short enough for a pull request comment.
std::string format_report_markdown(const Report& report);

}  // namespace ptescope::report
