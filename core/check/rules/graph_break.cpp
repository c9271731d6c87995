#include <ranges>

#include "core/check/measured_time.h"
#include "core/check/rules/delegation_advice.h"
#include "core/check/rules/rules.h"
#include "core/ops/naming_conventions.h"

namespace ptescope::check::rules {
namespace {

/// A few CPU operators between two calls of the same backend, which keep the calls from being one partition.
struct GraphBreak {
  std::vector<std::string> operators;  ///< The distinct short names of the operators.
  std::vector<int> instructions;       ///< The indices of the instructions that call the operators.
  std::uint64_t bytes = 0;  ///< The size of the tensors that pass between the delegate calls and these operators.
  bool has_dequantize = false, has_requantize = false;  ///< To requantize is to quantize after a dequantization.
  /// Whether an operator that neither quantizes nor dequantizes follows the dequantization.
  bool has_dequantized_operator = false;

  /// Whether a quantized model leaves the backend for a floating-point operator. That is costly at any tensor size: the
  /// device may lack a floating-point unit, and the build must link the kernels.
  bool is_float_fallback() const { return has_requantize && has_dequantized_operator; }
};

/// Returns the CPU operators on the data path between the delegate calls at `previous_call_index` and
/// `next_call_index`. Returns nullopt if there is no such path, if the path has too many operators, an LLM kernel or a
/// cache update, or if an instruction between the two calls is not a kernel call.
std::optional<GraphBreak> find_graph_break(const analysis::MethodAnalysis& method, int previous_call_index,
                                           int next_call_index) {
  constexpr std::size_t kMaxOperatorCount = 4;
  // The limit for a float fallback is higher: each operand needs a dequantization, and a normalization is decomposed.
  constexpr std::size_t kMaxFallbackOperatorCount = 16;
  const analysis::Dataflow& dataflow = method.dataflow;
  std::set<analysis::StorageId> delegate_outputs, cpu_outputs, boundary_storages;
  for (const analysis::Access& access : dataflow.get_accesses(previous_call_index)) {
    if (access.is_write()) delegate_outputs.insert(access.storage);
  }
  GraphBreak graph_break;
  for (int index = previous_call_index + 1; index < next_call_index; ++index) {
    const KernelCall* call = method.method->instructions[index].get_kernel_call();
    if (!call) return std::nullopt;
    const Operator& op = method.method->operators[call->op];
    bool is_on_path = false;
    for (const analysis::Access& access : dataflow.get_accesses(index)) {
      if (access.kind == AccessKind::Read && delegate_outputs.contains(access.storage))
        boundary_storages.insert(access.storage);
      is_on_path |= access.kind == AccessKind::Read &&
                    (delegate_outputs.contains(access.storage) || cpu_outputs.contains(access.storage));
      if (is_on_path && access.is_write()) cpu_outputs.insert(access.storage);
    }
    if (!is_on_path || op.get_kind() == OperatorKind::Scalar) continue;
    // Fused attention, the other LLM kernels and cache updates are undelegated by design.
    if (op.get_kind() == OperatorKind::Attention || op.get_kind() == OperatorKind::Update ||
        ops::get_def(op).library == ops::KernelLibrary::Llm ||
        graph_break.instructions.size() == kMaxFallbackOperatorCount)
      return std::nullopt;
    if (ops::guess_trait(op, ops::Trait::Dequantizes)) {
      graph_break.has_dequantize = true;
    } else if (graph_break.has_dequantize) {
      (ops::guess_trait(op, ops::Trait::Quantizes) ? graph_break.has_requantize
                                                   : graph_break.has_dequantized_operator) = true;
    }
    graph_break.instructions.push_back(index);
    if (!std::ranges::contains(graph_break.operators, op.get_short_name()))
      graph_break.operators.emplace_back(op.get_short_name());
  }
  if (graph_break.instructions.size() > kMaxOperatorCount && !graph_break.is_float_fallback()) return std::nullopt;
  bool reaches_next_call = false;
  for (const analysis::Access& access : dataflow.get_accesses(next_call_index)) {
    if (!access.is_read() || !cpu_outputs.contains(access.storage)) continue;
    boundary_storages.insert(access.storage);
    reaches_next_call = true;
  }
  for (const analysis::StorageId id : boundary_storages) graph_break.bytes += dataflow.storages[id].bytes;
  return reaches_next_call ? std::optional(graph_break) : std::nullopt;
}

}  // namespace

void check_graph_break(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  constexpr std::size_t kMaxGraphBreakFindingCount = 3;
  constexpr double kMinCostlyTimeFraction = 0.05;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    // The key is the backend and the list of operator names.
    std::map<std::pair<std::string, std::string>, std::vector<GraphBreak>> breaks_by_key;
    for (std::size_t i = 1; i < method.delegate_boundaries.size(); ++i) {
      const std::string& backend = method.method->delegates[method.delegate_boundaries[i].delegate].backend;
      if (backend != method.method->delegates[method.delegate_boundaries[i - 1].delegate].backend) continue;
      const auto graph_break = find_graph_break(method, method.delegate_boundaries[i - 1].instruction_index,
                                                method.delegate_boundaries[i].instruction_index);
      if (graph_break)
        breaks_by_key[{backend, analysis::format_truncated_list(graph_break->operators, /*max_item_count=*/4)}]
            .push_back(*graph_break);
    }
    const MeasuredTime measured_time(*method.method);
    // The cost of a finding is its fraction of the measured time, or else its bytes. Each entry also has its backend.
    std::multimap<double, std::pair<Finding, const std::string*>, std::greater<>> findings_by_cost;
    for (const auto& [key, breaks] : breaks_by_key) {
      const auto& [backend, operators] = key;
      Finding finding{.method = method.method->name, .subject = operators};
      for (const GraphBreak& graph_break : breaks) {
        finding.bytes += graph_break.bytes;
        for (const int index : graph_break.instructions) finding.locations.push_back({index});
      }
      finding.time_fraction = measured_time.compute_fraction(finding.locations);
      const bool is_costly = finding.bytes >= 64 * kKiB || finding.time_fraction.value_or(0) >= kMinCostlyTimeFraction;
      if (!is_costly && !breaks[0].is_float_fallback()) continue;
      finding.message =
          fmt::format("{} on the CPU {} {} {}, with up to {} crossing the delegate boundary{}.{}", operators,
                      breaks[0].operators.size() == 1 ? "splits" : "split", backend,
                      breaks.size() == 1 ? "in two" : fmt::format("at {} locations", format_thousands(breaks.size())),
                      format_bytes(finding.bytes), breaks.size() == 1 ? "" : " in total",
                      breaks[0].has_requantize ? " The data is dequantized before it and requantized after it." : "");
      finding.fix = breaks[0].has_requantize
                        ? "Replace the operator with one that the quantizer and the partitioner support."
                        : "Express it with operators, shapes and dtypes that the backend supports, or move it to the "
                          "start or the end of the model.";
      const double cost = finding.time_fraction.value_or(static_cast<double>(finding.bytes));
      findings_by_cost.emplace(cost, std::pair(std::move(finding), &backend));
    }
    DelegationAdvisor advisor(method);
    for (auto& [cost, entry] : findings_by_cost | std::views::take(kMaxGraphBreakFindingCount)) {
      // Omit a finding that has less than 5% of the cost of the largest finding.
      if (cost * 20 < findings_by_cost.begin()->first) break;
      auto& [finding, backend] = entry;
      const DelegationAdvice advice = advisor.explain_calls(finding.locations, *backend);
      finding.message += advice.explanation;
      if (!advice.fix.empty()) finding.fix = advice.fix;
      // Every export of a decoder has such breaks, since its architecture dictates the operators.
      if (analysis.decoder && !advice.may_be_avoidable && finding.time_fraction.value_or(0) < kMinCostlyTimeFraction)
        finding.severity = Severity::Note;
      findings.push_back(std::move(finding));
    }
  }
}

}  // namespace ptescope::check::rules
