#include "core/diff/arithmetic_changes.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/analysis/inlined_graph.h"
#include "core/support/text.h"

namespace ptescope::diff {
namespace {

/// Returns the number of calls of each operator that does arithmetic outside delegates, by its short name. Counts only
/// matmuls and convolutions if `only_contractions` is true.
std::map<std::string_view, int> count_cpu_calls(const analysis::MethodAnalysis& analysis, bool only_contractions) {
  std::map<std::string_view, int> call_counts;
  for (std::size_t index = 0; index < analysis.costs.size(); ++index) {
    const KernelCall* call = analysis.method->instructions[index].get_kernel_call();
    if (!call || analysis.costs[index].flop_count == 0) continue;
    const Operator& op = analysis.method->operators[call->op];
    if (only_contractions ? is_contraction(op.get_kind()) : op.get_kind() != OperatorKind::Attention)
      ++call_counts[op.get_short_name()];
  }
  return call_counts;
}

/// The calls of one precision.
struct PrecisionUse {
  int call_count = 0;
  double flop_fraction = 0;  ///< Of the FLOPs of all matmuls and convolutions.
};

/// Returns the uses of each precision, by a description such as "float32" or "int4 weights with int8 activations".
std::map<std::string, PrecisionUse> find_precisions(const analysis::MethodAnalysis& analysis) {
  const analysis::InlinedGraph graph(analysis);
  std::map<std::string, PrecisionUse> precisions;
  double total_flop_count = 0;
  for (const analysis::InlinedOperation& operation : graph.operations) {
    const auto find_stored_tensor = [&](ValueId operand) -> const Tensor* {
      const std::optional<analysis::DefinitionId> id = operation.find_definition(operand);
      return id ? graph.definitions[find_quantized_source(graph, *id).value_or(*id)].tensor : nullptr;
    };
    const Tensor *weight = find_stored_tensor(find_weight_operand(operation)),
                 *input = find_stored_tensor(find_activation_operand(operation));
    if (!weight || !input) continue;
    // A backend converts plain floating-point weights to the type of floating-point activations.
    const bool is_weight_converted =
        !weight->encoding && is_floating_point(weight->dtype) && is_floating_point(input->dtype);
    const std::string activations = describe_stored_type(*input),
                      weights = is_weight_converted ? activations : describe_stored_type(*weight);
    PrecisionUse& use =
        precisions[weights == activations ? weights
                                          : fmt::format("{} weights with {} activations", weights, activations)];
    ++use.call_count;
    use.flop_fraction += operation.graph->costs[operation.instruction_index].flop_count;
    total_flop_count += operation.graph->costs[operation.instruction_index].flop_count;
  }
  for (auto& [description, use] : precisions) use.flop_fraction /= std::max(total_flop_count, 1.0);
  return precisions;
}

/// "int8", or "int8 (92% of the FLOPs) and float32 (8%)".
std::string describe_precisions(const std::map<std::string, PrecisionUse>& precisions) {
  if (precisions.size() == 1) return precisions.begin()->first;
  std::multimap<double, std::string_view, std::greater<>> descriptions_by_fraction;
  for (const auto& [description, use] : precisions) descriptions_by_fraction.emplace(use.flop_fraction, description);
  std::vector<std::string> entries;
  for (const auto& [fraction, description] : descriptions_by_fraction)
    entries.push_back(
        fmt::format("{} ({}{})", description, format_percent(fraction), entries.empty() ? " of the FLOPs" : ""));
  return analysis::format_truncated_list(entries);
}

}  // namespace

std::optional<DiffChange> find_lost_delegation(const analysis::MethodAnalysis& before,
                                               const analysis::MethodAnalysis& after, check::Severity severity) {
  constexpr double kMaxLostFraction = 0.01;
  if (before.delegate_boundaries.empty()) return std::nullopt;
  const auto make_change = [&](std::string message) {
    return DiffChange{DiffChange::Kind::Delegation, severity, after.method->name, std::move(message)};
  };
  // The method of a .ptn package has no delegate calls, because a backend runs all of it.
  if (after.method->graph_traits.is_backend_graph) return std::nullopt;
  if (after.delegate_boundaries.empty()) {
    return make_change(fmt::format("Delegation is lost: the method had {}, and now runs entirely on CPU kernels.",
                                   format_count(before.delegate_boundaries.size(), "delegate call")));
  }
  const bool is_opaque = before.has_opaque_delegate() || after.has_opaque_delegate();
  std::map<std::string_view, int> old_call_counts = count_cpu_calls(before, is_opaque);
  analysis::WeightedCounter moved_operators;
  for (const auto& [name, call_count] : count_cpu_calls(after, is_opaque)) {
    for (int count = old_call_counts[name]; count < call_count; ++count) moved_operators.add(std::string(name));
  }
  if (moved_operators.empty()) return std::nullopt;
  const auto get_fraction = [](const analysis::MethodAnalysis& analysis) {
    return analysis.flops.delegated / std::max(analysis.flops.delegated + count_delegable_cpu_flops(analysis), 1.0);
  };
  if (is_opaque ? count_delegable_cpu_flops(after) <= count_delegable_cpu_flops(before)
                : get_fraction(before) - get_fraction(after) <= kMaxLostFraction)
    return std::nullopt;
  return make_change(fmt::format(
      "Delegation is lost: the CPU now also runs {}{}. `ptescope check` reports why.", moved_operators.format_summary(),
      is_opaque ? ""
                : fmt::format(", and the delegated FLOPs fell from {} to {}", format_percent(get_fraction(before)),
                              format_percent(get_fraction(after)))));
}

std::optional<DiffChange> find_precision_change(const analysis::MethodAnalysis& before,
                                                const analysis::MethodAnalysis& after) {
  constexpr double kMaxShiftedFraction = 0.05;
  const auto has_opaque_payload = [](const analysis::MethodAnalysis& analysis) {
    return std::ranges::contains(analysis.payloads, nullptr);
  };
  if (has_opaque_payload(before) || has_opaque_payload(after)) return std::nullopt;
  const std::map<std::string, PrecisionUse> old_precisions = find_precisions(before),
                                            new_precisions = find_precisions(after);
  if (old_precisions.empty() || new_precisions.empty()) return std::nullopt;
  // Other shapes also shift the FLOPs between the precisions, but they leave the number of calls as it is.
  const auto is_unchanged = [&](const auto& old_entry, const auto& new_entry) {
    return old_entry.first == new_entry.first &&
           (old_entry.second.call_count == new_entry.second.call_count ||
            std::abs(old_entry.second.flop_fraction - new_entry.second.flop_fraction) <= kMaxShiftedFraction);
  };
  if (std::ranges::equal(old_precisions, new_precisions, is_unchanged)) return std::nullopt;
  return DiffChange{DiffChange::Kind::Precision, check::Severity::Warning, after.method->name,
                    fmt::format("The precision of the matmuls and convolutions changed from {} to {}.",
                                describe_precisions(old_precisions), describe_precisions(new_precisions))};
}

}  // namespace ptescope::diff
