#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void StateFindingBuilder::add(const analysis::MethodAnalysis& analysis, const analysis::StateBuffer& buffer) {
  if (!state_ids.insert(buffer.id).second) return;
  if (buffer_count++ == 0) method = analysis.method->name;
  bytes += buffer.tensor.get_size_bytes();
  shapes.add(describe_tensor(buffer.tensor));
  names.add(buffer.name.empty() ? describe_tensor(buffer.tensor) : buffer.name);
  if (method != analysis.method->name) return;
  const std::vector<int>& accessors = buffer.is_written() ? buffer.writers : buffer.readers;
  locations.push_back({accessors.empty() ? std::nullopt : std::optional(accessors.front()),
                       buffer.delegate ? std::nullopt : std::optional(buffer.storage)});
}

std::string StateFindingBuilder::format_buffers() const {
  if (buffer_count == 1) return "the buffer " + names.format_summary();
  const std::string summary = buffer_count <= 4 ? names.format_summary() : shapes.format_summary();
  const std::string count_prefix = format_thousands(buffer_count) + " × ";
  return summary.starts_with(count_prefix)
             ? fmt::format("{} buffers of {}", format_thousands(buffer_count), summary.substr(count_prefix.size()))
             : fmt::format("{} buffers ({})", format_thousands(buffer_count), summary);
}

Finding StateFindingBuilder::make_finding(Severity severity, Certainty certainty, std::string subject,
                                          std::string message, std::string fix) const {
  return {/*rule=*/{},        severity,       certainty, method,           std::move(subject),
          std::move(message), std::move(fix), bytes,     /*flop_count=*/0, locations};
}

bool is_training_program(const Program& program) {
  return std::ranges::any_of(program.methods,
                             [](const Method& method) { return method.name.starts_with("__et_training_"); });
}

std::vector<std::pair<const analysis::MethodAnalysis*, int>> get_called_payloads(
    const analysis::MethodAnalysis& analysis) {
  std::vector<std::pair<const analysis::MethodAnalysis*, int>> payloads;
  // Null is in the set from the start, so opaque delegates are skipped.
  std::set<const analysis::MethodAnalysis*> seen{nullptr};
  for (const analysis::DelegateBoundary& boundary : analysis.delegate_boundaries) {
    const analysis::MethodAnalysis* payload = analysis.payloads[boundary.delegate].get();
    if (seen.insert(payload).second) payloads.emplace_back(payload, boundary.instruction_index);
  }
  return payloads;
}

}  // namespace ptescope::check::rules
