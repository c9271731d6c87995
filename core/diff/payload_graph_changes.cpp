#include "core/diff/payload_graph_changes.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "core/analysis/describe.h"

namespace ptescope::diff {
namespace {

/// A kernel call inside a payload.
struct PayloadCall {
  const analysis::MethodAnalysis* graph = nullptr;
  const KernelCall* call = nullptr;

  const Operator& get_operator() const { return graph->method->operators[call->op]; }
};

/// Lists the kernel calls of each distinct payload of `method`, in execution order, by backend. A backend that has an
/// opaque payload is omitted.
std::map<std::string, std::vector<PayloadCall>> list_payload_calls(const analysis::MethodAnalysis& method) {
  std::map<std::string, std::vector<PayloadCall>> calls_by_backend;
  std::set<const analysis::MethodAnalysis*> visited;
  for (const analysis::DelegateBoundary& boundary : method.delegate_boundaries) {
    const analysis::MethodAnalysis* graph = method.payloads[boundary.delegate].get();
    if (!graph || !visited.insert(graph).second) continue;
    std::vector<PayloadCall>& calls = calls_by_backend[method.method->delegates[boundary.delegate].backend];
    for (const Instruction& instruction : graph->method->instructions) {
      if (const KernelCall* call = instruction.get_kernel_call()) calls.push_back({graph, call});
    }
  }
  for (const Delegate& delegate : method.method->delegates) {
    if (!delegate.graph) calls_by_backend.erase(delegate.backend);
  }
  return calls_by_backend;
}

/// Counts the calls of each operator that `calls` has in excess of `other_calls`.
analysis::WeightedCounter count_excess_calls(const std::vector<PayloadCall>& calls,
                                             const std::vector<PayloadCall>& other_calls) {
  std::map<std::string_view, std::int64_t> unmatched_counts;
  for (const PayloadCall& call : other_calls) ++unmatched_counts[call.get_operator().name];
  analysis::WeightedCounter excess;
  for (const PayloadCall& call : calls) {
    if (--unmatched_counts[call.get_operator().name] < 0) excess.add(std::string(call.get_operator().get_short_name()));
  }
  return excess;
}

/// Returns the text of the argument at `argument_index`. Returns nullopt if it holds a tensor or a computed scalar, or
/// is a list of more than `kMaxItemCount` integers.
std::optional<std::string> describe_literal_argument(const PayloadCall& call, std::size_t argument_index) {
  constexpr std::size_t kMaxItemCount = 64;
  const Method& method = *call.graph->method;
  const ValueId argument = call.call->args[argument_index];
  const auto* list = method.get_if<IntList>(argument);
  if (method.get_if<TensorList>(argument) || (list && list->items.size() > kMaxItemCount)) return std::nullopt;
  for (const ValueId item : method.get_list_items(argument)) {
    if (method.get_tensor(item) || call.graph->dataflow.get_storage(item)) return std::nullopt;
  }
  return describe_value(method, argument);
}

/// Counts each change of a literal argument, by its description. Returns an empty counter unless both lists call the
/// same operators in the same order.
analysis::WeightedCounter count_changed_arguments(const std::vector<PayloadCall>& old_calls,
                                                  const std::vector<PayloadCall>& new_calls) {
  analysis::WeightedCounter changes;
  const auto get_spec = [](const PayloadCall& call) { return call.get_operator().spec; };
  if (!std::ranges::equal(old_calls, new_calls, {}, get_spec, get_spec)) return changes;
  for (std::size_t call_index = 0; call_index < new_calls.size(); ++call_index) {
    const Operator& op = new_calls[call_index].get_operator();
    for (std::size_t argument_index = 0; op.spec && argument_index < op.spec->parameters.size(); ++argument_index) {
      const auto old_text = describe_literal_argument(old_calls[call_index], argument_index);
      const auto new_text = describe_literal_argument(new_calls[call_index], argument_index);
      if (old_text && new_text && old_text != new_text)
        changes.add(fmt::format("{} of {} from {} to {}", op.spec->parameters[argument_index].name, op.get_short_name(),
                                *old_text, *new_text));
    }
  }
  return changes;
}

}  // namespace

std::vector<DiffChange> find_payload_graph_changes(const analysis::MethodAnalysis& before,
                                                   const analysis::MethodAnalysis& after) {
  std::vector<DiffChange> changes;
  const auto old_calls_by_backend = list_payload_calls(before);
  for (const auto& [backend, new_calls] : list_payload_calls(after)) {
    const auto old_entry = old_calls_by_backend.find(backend);
    if (old_entry == old_calls_by_backend.end()) continue;
    const auto add_change = [&](std::string_view subject, const analysis::WeightedCounter& items) {
      if (items.empty()) return;
      changes.push_back(
          {DiffChange::Kind::Instructions, check::Severity::Note, after.method->name,
           fmt::format("{} inside {}: {}.", subject, backend, items.format_summary(/*max_item_count=*/5))});
    };
    add_change("Operators added", count_excess_calls(new_calls, old_entry->second));
    add_change("Operators removed", count_excess_calls(old_entry->second, new_calls));
    add_change("Arguments changed", count_changed_arguments(old_entry->second, new_calls));
  }
  return changes;
}

}  // namespace ptescope::diff
