#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/diff/diff.h"
#include "core/plan/replan.h"

namespace ptescope::report {

/// The analysis results that a report presents.
struct ReportData {
  std::shared_ptr<const analysis::Analysis> analysis;
  std::shared_ptr<const analysis::Analysis> base;  ///< The analysis of the file before a change, or null.
  std::vector<check::Finding> findings;
  std::optional<diff::Diff> diff;  ///< From `base` to `analysis`. Set if and only if `base` is not null.
  /// The result of replanning each method, or the reason that the program cannot be replanned.
  std::expected<std::vector<plan::MethodReplan>, std::string> savings;
};

/// Checks and replans `analysis`, and compares it with `base` unless that is null.
ReportData collect_report_data(std::shared_ptr<const analysis::Analysis> analysis,
                               std::shared_ptr<const analysis::Analysis> base, const std::stop_token& stop_token = {});

}  // namespace ptescope::report
