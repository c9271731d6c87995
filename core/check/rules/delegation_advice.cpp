#include "core/check/rules/delegation_advice.h"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include "core/analysis/describe.h"
#include "core/check/exporter_constraints.h"
#include "core/support/text.h"

namespace ptescope::check::rules {
namespace {

/// Returns, for example, " (model.py:12: `x = self.pool(x)`)", or an empty string if `instruction` has no origin.
std::string format_origin_suffix(const Instruction& instruction) {
  constexpr std::size_t kMaxCodeLength = 120;
  if (!instruction.origin) return {};
  const SourceFrame* frame = analysis::find_model_frame(instruction);
  if (!frame) return instruction.origin->module.empty() ? "" : fmt::format(" (in {})", instruction.origin->module);
  const bool has_code = !frame->code.empty() && frame->code.size() <= kMaxCodeLength;
  return fmt::format(" ({}{})", analysis::format_source_line(instruction),
                     has_code ? fmt::format(": `{}`", frame->code) : "");
}

/// Calls of one operator that violate the same constraint.
struct RejectedCallGroup {
  int first_instruction_index = 0;  ///< The most expensive of the calls.
  PartitionerRejection rejection;   ///< That of the first call.
  std::size_t call_count = 0;
};

}  // namespace

struct DelegationAdvisor::MethodGraph {
  explicit MethodGraph(const analysis::MethodAnalysis& method)
      : graph(method),
        source_constants(analysis::find_source_constants(graph)),
        is_in_control_flow(analysis::find_control_flow_instructions(*method.method)) {}

  const analysis::InlinedGraph graph;
  const IdVector<analysis::DefinitionId, std::optional<analysis::DefinitionId>> source_constants;
  const std::vector<bool> is_in_control_flow;
};

DelegationAdvisor::DelegationAdvisor(const analysis::MethodAnalysis& method) : method_(method) {}
DelegationAdvisor::~DelegationAdvisor() = default;

DelegationAdvice DelegationAdvisor::explain_calls(const std::vector<Location>& locations, const std::string& backend) {
  constexpr std::size_t kMaxExplainedGroupCount = 3;
  const Method& method = *method_.method;
  const auto get_operator = [&](int index) -> const Operator& {
    return method.operators[method.instructions[index].get_kernel_call()->op];
  };
  // Quantization operators stay on the CPU because the operator between them does, so only that one is explained.
  std::vector<int> instruction_indices;
  for (const Location& location : locations) {
    if (get_operator(*location.instruction_index).get_kind() != OperatorKind::Quantize)
      instruction_indices.push_back(*location.instruction_index);
  }
  std::ranges::stable_sort(instruction_indices, std::greater(), [&](int index) {
    return std::pair(method.instructions[index].mean_seconds.value_or(0), method_.costs[index].flop_count);
  });

  const ExporterConstraints* constraints = find_exporter_constraints(backend);
  if (constraints && !graph_) graph_ = std::make_unique<MethodGraph>(method_);
  std::vector<RejectedCallGroup> groups;
  std::map<std::pair<const Operator*, std::string_view>, std::size_t> group_indices;
  for (const int index : instruction_indices) {
    PartitionerRejection rejection;
    if (constraints) {
      rejection = constraints->explain_rejection({graph_->graph, graph_->graph.get_operation(index),
                                                  graph_->source_constants, graph_->is_in_control_flow[index]});
    }
    const auto [entry, is_new] = group_indices.try_emplace({&get_operator(index), rejection.cause}, groups.size());
    if (is_new) groups.push_back({index, std::move(rejection)});
    ++groups[entry->second].call_count;
  }

  DelegationAdvice advice;
  advice.may_be_avoidable = groups.empty() || std::ranges::any_of(groups, [](const RejectedCallGroup& group) {
                              return !group.rejection.is_inherent;
                            });
  groups.resize(std::min(groups.size(), kMaxExplainedGroupCount));
  std::vector<std::string> fixes;
  for (const auto& [index, rejection, call_count] : groups) {
    const std::string origin = format_origin_suffix(method.instructions[index]);
    if (origin.empty() && rejection.reason.empty()) continue;
    advice.explanation +=
        fmt::format(" {} #{}{}{}{}.", get_operator(index).get_short_name(), index, origin,
                    call_count > 1 ? fmt::format(" and {} more", format_thousands(call_count - 1)) : "",
                    rejection.reason.empty() ? "" : ": " + rejection.reason);
    const std::string fix = groups.size() == 1 ? rejection.fix : fmt::format("For #{}: {}", index, rejection.fix);
    const bool is_repeated =
        std::ranges::any_of(fixes, [&](const std::string& other) { return other.ends_with(rejection.fix); });
    if (!rejection.fix.empty() && !is_repeated) fixes.push_back(fix);
  }
  advice.fix = fmt::format("{}", fmt::join(fixes, " "));
  return advice;
}

}  // namespace ptescope::check::rules
