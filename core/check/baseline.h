#pragma once

#include <filesystem>
#include <vector>

#include "core/check/finding.h"
#include "core/support/json.h"

/// Findings as `check --json` prints them, and as `--baseline` reads them back.
namespace ptescope::check {

Json serialize_findings(const std::vector<Finding>& findings);

/// Removes each finding that the file at `baseline_path` has with the same rule, method and subject, and at least the
/// same severity. Findings of the `budget` rule are never removed.
void remove_baseline_findings(std::vector<Finding>& findings, const std::filesystem::path& baseline_path);

}  // namespace ptescope::check
