#include "core/analysis/liveness.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_overlap(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  // `graph` is `method` itself, or the payload that `method` calls at instruction `call_index`.
  const auto report_hazards = [&](const analysis::MethodAnalysis& method, const analysis::MethodAnalysis& graph,
                                  std::optional<int> call_index) {
    if (graph.hazards.empty()) return;
    const analysis::Hazard& first_hazard = graph.hazards.front();
    const bool has_branches = analysis::has_jumps(*graph.method);
    Finding& finding = findings.emplace_back(Finding{
        .severity = Severity::Error,
        .certainty = has_branches ? Certainty::Inferred : Certainty::Proved,
        .method = method.method->name,
        .subject = call_index ? "payload" : "",
        .message = fmt::format(
            "{} {} overwrites the {} while it is still live{}, so results are silently wrong.{}",
            call_index ? fmt::format("Inside the delegate at #{}, the", *call_index) : "The",
            analysis::describe_storage(graph, first_hazard.writer),
            analysis::describe_storage(graph, first_hazard.clobbered), has_branches ? " on some path" : "",
            graph.hazards.size() > 1
                ? fmt::format(" In total, {} are overwritten.", format_count(graph.hazards.size(), "tensor"))
                : ""),
        .fix = has_branches
                   ? "`ptescope replan` separates the overlapping tensors. Exporters from 1.0 on reuse the memory "
                     "of a branch result too early."
                   : "Export again with the default memory planner, or try `ptescope replan`.",
        .effect = RuntimeEffect::WrongValues});
    for (const analysis::Hazard& hazard : graph.hazards) {
      finding.bytes += graph.dataflow.storages[hazard.clobbered].bytes;
      finding.locations.push_back(call_index ? Location{call_index}
                                             : Location{hazard.instruction_index, hazard.clobbered});
    }
  };
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    report_hazards(method, method, std::nullopt);
    for (const auto& [payload, call_index] : get_called_payloads(method)) {
      // Only a payload that is a nested ExecuTorch program is checked. Other backends manage their memory themselves.
      if (method.method->delegates[method.method->instructions[call_index].get_delegate_call()->delegate]
              .is_nested_program()) {
        report_hazards(method, *payload, call_index);
      }
    }
  }
}

}  // namespace ptescope::check::rules
