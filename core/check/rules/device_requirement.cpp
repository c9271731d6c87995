#include "core/check/device.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// Returns an error for a requirement that `target` does not meet, or a note if `target` omits `comparison.key`.
Finding make_comparison_finding(const std::string& backend, const RequirementComparison& comparison,
                                const Target& target) {
  const std::string subject = fmt::format("{} {}", backend, comparison.key);
  if (comparison.result == RequirementComparison::Result::Unmet) {
    return {.severity = Severity::Error,
            .certainty = Certainty::TargetDependent,
            .subject = subject,
            .message = fmt::format("A payload of {} requires {}, but the target {} has {}.", backend,
                                   comparison.requirement, target.name, comparison.actual),
            .fix = fmt::format("Export again for {}.", comparison.actual)};
  }
  return {
      .severity = Severity::Note,
      .certainty = Certainty::TargetDependent,
      .subject = subject,
      .message = fmt::format("A payload of {} requires {}. That was not examined, since the target {} has no \"{}\".",
                             backend, comparison.requirement, target.name, comparison.key),
      .fix = fmt::format("Add \"{}\" to the target profile.", comparison.key)};
}

/// Appends the findings for `delegate`. If its payload is a nested program, checks that program's delegates instead.
/// `visited_programs` holds the nested programs that were already checked.
void check_delegate_device(const Delegate& delegate, const Target& target, std::set<const Method*>& visited_programs,
                           Findings& findings) {
  if (delegate.graph && delegate.is_nested_program()) {
    if (!visited_programs.insert(delegate.graph.get()).second) return;
    for (const Delegate& nested : delegate.graph->delegates)
      check_delegate_device(nested, target, visited_programs, findings);
    return;
  }
  const std::vector<RequirementComparison> comparisons =
      compare_requirements(delegate.summary ? delegate.summary->requirements : DeviceRequirements(), target);
  for (const RequirementComparison& comparison : comparisons) {
    if (comparison.result != RequirementComparison::Result::Met)
      findings.push_back(make_comparison_finding(delegate.backend, comparison, target));
  }
  if (!comparisons.empty()) return;
  findings.push_back(
      {.severity = Severity::Note,
       .certainty = Certainty::TargetDependent,
       .subject = delegate.backend,
       .message =
           fmt::format("A payload of {} {}, so whether it loads on the target {} was not examined.", delegate.backend,
                       delegate.graph || delegate.summary ? "states no chip, NPU, OS version or CUDA architecture"
                                                          : "cannot be read",
                       target.name),
       .fix = "Load the program on the device."});
}

}  // namespace

void check_device_requirement(const analysis::Analysis& analysis, const Target& target, Findings& findings) {
  if (!target.chip && !target.npu && !target.os && !target.gpu) return;
  // Findings with the same message are merged, and are reported in the first method that has one.
  std::map<std::string, std::size_t> finding_index_by_message;
  std::set<const Method*> visited_programs;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    std::map<DelegateId, std::vector<Location>> call_locations;
    for (const analysis::DelegateBoundary& boundary : method.delegate_boundaries)
      call_locations[boundary.delegate].push_back({boundary.instruction_index});
    // The ExecuTorch runtime loads every delegate of a method, even one that is never called.
    for (const DelegateId id : method.method->delegates.get_ids()) {
      Findings delegate_findings;
      check_delegate_device(method.method->delegates[id], target, visited_programs, delegate_findings);
      for (Finding& finding : delegate_findings) {
        finding.method = method.method->name;
        const auto [index_entry, is_new] = finding_index_by_message.try_emplace(finding.message, findings.size());
        if (is_new) findings.push_back(std::move(finding));
        if (Finding& merged = findings[index_entry->second]; merged.method == method.method->name)
          merged.locations.append_range(call_locations[id]);
      }
    }
  }
}

}  // namespace ptescope::check::rules
