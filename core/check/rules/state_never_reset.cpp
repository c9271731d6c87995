#include "core/analysis/recurrence.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_state_never_reset(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  if (is_training_program(*analysis.program)) return;
  std::vector<std::pair<const analysis::MethodAnalysis*, const analysis::StateBuffer*>> accumulated_buffers;
  std::set<int> cleared_ids;  // Shared buffers that some method overwrites regardless of their old value.
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    const std::vector<analysis::Recurrence> recurrences = analysis::find_recurrences(method);
    for (std::size_t state_index = 0; state_index < method.state.size(); ++state_index) {
      const analysis::StateBuffer& buffer = method.state[state_index];
      if (buffer.owner == analysis::StateOwner::Caller || buffer.owner == analysis::StateOwner::Runner ||
          !buffer.is_written())
        continue;
      if (recurrences[state_index] == analysis::Recurrence::Accumulated)
        accumulated_buffers.emplace_back(&method, &buffer);
      if (recurrences[state_index] == analysis::Recurrence::None && buffer.owner == analysis::StateOwner::Shared)
        cleared_ids.insert(buffer.id);
    }
  }
  StateFindingBuilder never_reset;
  for (const auto& [method, buffer] : accumulated_buffers) {
    if (!cleared_ids.contains(buffer->id)) never_reset.add(*method, *buffer);
  }
  if (never_reset.empty()) return;
  findings.push_back(never_reset.make_finding(
      Severity::Note, Certainty::Inferred, /*subject=*/"",
      fmt::format("{} {} across calls. No position selects or gates {}, and no method clears {}, so a new "
                  "sequence inherits the state of the previous one.",
                  never_reset.format_buffers(), never_reset.pluralize("accumulates", "accumulate"),
                  never_reset.pluralize("it", "them"), never_reset.pluralize("it", "them")),
      "Reload the method between sequences, or export a reset method with share_mutable_buffers=True."));
}

}  // namespace ptescope::check::rules
