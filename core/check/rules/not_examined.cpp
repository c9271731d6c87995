#include "core/analysis/unexamined.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_not_examined(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  // The key is the method name and the kind of part.
  std::map<std::pair<std::string, analysis::UnexaminedPart::Kind>, std::vector<analysis::UnexaminedPart>> groups;
  for (const analysis::UnexaminedPart& part : analysis::find_unexamined_parts(*analysis.program))
    groups[{part.method, part.kind}].push_back(part);
  for (const auto& [key, parts] : groups) {
    std::set<int> instruction_indices;
    for (const analysis::UnexaminedPart& part : parts) instruction_indices.insert_range(part.instructions);
    Finding& finding = findings.emplace_back(Finding{
        .certainty = Certainty::Proved,
        .method = key.first,
        .subject = std::string(analysis::get_kind_name(key.second)),
        .message = analysis::describe_unexamined_parts(parts) + " The other rules may miss problems in these parts.",
        .fix = analysis::is_newer_than_tool(parts) ? "Update ptescope."
                                                   : "Update ptescope. If that does not help, export the file again."});
    for (const int instruction_index : instruction_indices) finding.locations.push_back({instruction_index});
  }
}

}  // namespace ptescope::check::rules
