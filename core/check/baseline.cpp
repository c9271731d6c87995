#include "core/check/baseline.h"

#include <set>

#include "core/support/error.h"

namespace ptescope::check {

Json serialize_findings(const std::vector<Finding>& findings) {
  constexpr std::size_t kMaxListedInstructions = 100;
  Json serialized_findings = Json::array();
  for (const Finding& finding : findings) {
    std::set<int> instruction_indices;
    for (const Location& location : finding.locations) {
      if (location.instruction_index && instruction_indices.size() < kMaxListedInstructions)
        instruction_indices.insert(*location.instruction_index);
    }
    serialized_findings.push_back({{"rule", finding.rule},
                                   {"level", get_severity_name(finding.severity)},
                                   {"method", finding.method.empty() ? Json() : Json(finding.method)},
                                   {"message", finding.message},
                                   {"subject", finding.subject},
                                   {"certainty", get_certainty_name(finding.certainty)},
                                   {"effect", get_effect_name(finding.effect)},
                                   {"fix", finding.fix},
                                   {"bytes", finding.bytes},
                                   {"operations", finding.flop_count},
                                   {"time_share", finding.time_fraction ? Json(*finding.time_fraction) : Json()},
                                   {"instructions", instruction_indices}});
  }
  return {{"version", 1}, {"findings", std::move(serialized_findings)}};
}

void remove_baseline_findings(std::vector<Finding>& findings, const std::filesystem::path& baseline_path) {
  const Json baseline = read_json(baseline_path);
  std::set<std::array<std::string, 4>> baseline_keys;
  try {
    if (baseline.value("version", 1) != 1)
      throw_error("{} is from a newer ptescope: expected version 1, got {}", baseline_path.string(),
                  baseline.value("version", 1));
    for (const Json& entry : baseline.at("findings").get_ref<const Json::array_t&>()) {
      const Json& method = entry.at("method");
      baseline_keys.insert({entry.at("rule").get<std::string>(), method.is_null() ? "" : method.get<std::string>(),
                            entry.value("subject", ""), entry.at("level").get<std::string>()});
    }
  } catch (const Json::exception&) {
    throw_error("{} is not the output of `ptescope check --json`", baseline_path.string());
  }
  std::erase_if(findings, [&](const Finding& finding) {
    // A lower `Severity` value is more severe.
    const auto is_in_baseline = [&](Severity severity) {
      return severity <= finding.severity && baseline_keys.contains({finding.rule, finding.method, finding.subject,
                                                                     std::string(get_severity_name(severity))});
    };
    return finding.rule != "budget" &&
           (is_in_baseline(Severity::Error) || is_in_baseline(Severity::Warning) || is_in_baseline(Severity::Note));
  });
}

}  // namespace ptescope::check
