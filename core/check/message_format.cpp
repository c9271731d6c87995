#include "core/check/message_format.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/support/text.h"

namespace ptescope::check {

std::string describe_finding(const Finding& finding) {
  std::vector<std::string> attributes;
  if (!finding.method.empty()) attributes.push_back("in " + finding.method);
  attributes.emplace_back(get_certainty_name(finding.certainty));
  if (finding.time_fraction) attributes.push_back(format_percent(*finding.time_fraction) + " of the time");
  if (finding.bytes > 0) attributes.push_back(format_bytes(finding.bytes));
  if (finding.flop_count > 0) attributes.push_back(format_si_number(finding.flop_count) + " FLOPs");
  const auto location = std::ranges::find_if(
      finding.locations, [](const Location& candidate) { return candidate.instruction_index.has_value(); });
  if (location != finding.locations.end())
    attributes.push_back(
        fmt::format("{} #{}", finding.locations.size() > 1 ? "from" : "at", *location->instruction_index));
  return fmt::format("{}", fmt::join(attributes, ", "));
}

std::string format_severity_counts(const std::vector<Severity>& severities) {
  std::vector<std::string> counts;
  for (const Severity severity : {Severity::Error, Severity::Warning, Severity::Note}) {
    if (const auto count = std::ranges::count(severities, severity))
      counts.push_back(format_count(count, get_severity_name(severity)));
  }
  return analysis::format_truncated_list(counts);
}

}  // namespace ptescope::check
