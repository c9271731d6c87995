#include "core/check/suppression.h"

#include <algorithm>

#include "core/check/baseline.h"
#include "core/check/check.h"
#include "core/support/error.h"

namespace ptescope::check {

void require_known_rules(std::span<const std::string> rule_names) {
  std::vector<std::string_view> known_names;
  for (const Rule& rule : get_all_rules()) known_names.push_back(rule.name);
  for (const std::string& name : rule_names) {
    if (!std::ranges::contains(known_names, name))
      throw_error("unknown rule '{}'; expected one of {}", name, fmt::join(known_names, ", "));
  }
}

std::size_t suppress_findings(std::vector<Finding>& findings, std::span<const std::string> ignored_rules,
                              const std::filesystem::path& baseline_path) {
  const std::size_t total_count = findings.size();
  std::erase_if(findings, [&](const Finding& finding) { return std::ranges::contains(ignored_rules, finding.rule); });
  if (!baseline_path.empty()) remove_baseline_findings(findings, baseline_path);
  return total_count - findings.size();
}

}  // namespace ptescope::check
