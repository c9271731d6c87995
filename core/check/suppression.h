#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "core/check/finding.h"

namespace ptescope::check {

/// Throws an Error that lists the rules if one of `rule_names` is not a rule.
void require_known_rules(std::span<const std::string> rule_names);

/// Removes the findings of `ignored_rules`. If `baseline_path` is not an empty path, also removes the findings that the
/// baseline file accepts (see `remove_baseline_findings`). Returns the number of findings removed.
std::size_t suppress_findings(std::vector<Finding>& findings, std::span<const std::string> ignored_rules,
                              const std::filesystem::path& baseline_path);

}  // namespace ptescope::check
