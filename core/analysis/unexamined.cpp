#include "core/analysis/unexamined.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

/// Counts by kind, backend, and the operator's name or the reason that the payload is unreadable.
using UnexaminedCounts = std::map<std::tuple<UnexaminedPart::Kind, std::string, std::string>, std::uint64_t>;

/// Adds the unreadable payloads and unknown operators of `delegate` and its nested delegates to `counts`.
/// `visited_graphs` prevents a nested program that many delegates share from being traversed more than once.
void count_unexamined(const Delegate& delegate, UnexaminedCounts& counts, std::set<const Method*>& visited_graphs) {
  using enum UnexaminedPart::Kind;
  if (!delegate.opaque_reason.empty()) ++counts[{Payload, delegate.backend, delegate.opaque_reason}];
  if (!delegate.graph || !visited_graphs.insert(delegate.graph.get()).second) return;
  const Method& graph = *delegate.graph;
  for (const Delegate& nested_delegate : graph.delegates) count_unexamined(nested_delegate, counts, visited_graphs);
  // In a nested program, as in any method, an operator with no schema is a custom kernel and is not counted.
  if (delegate.is_nested_program()) return;
  for (const Instruction& instruction : graph.instructions) {
    const KernelCall* call = instruction.get_kernel_call();
    if (call && !graph.operators[call->op].spec)
      ++counts[{Operator, delegate.backend, graph.operators[call->op].get_full_name()}];
  }
}

void append_method_parts(const Method& method, std::vector<UnexaminedPart>& parts) {
  IdVector<DelegateId, std::vector<int>> call_indices_by_delegate(method.delegates.size());
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    if (const DelegateCall* call = method.instructions[index].get_delegate_call())
      call_indices_by_delegate[call->delegate].push_back(index);
  }
  UnexaminedCounts totals;
  std::map<UnexaminedCounts::key_type, std::vector<int>> call_indices_by_key;
  for (const DelegateId id : method.delegates.get_ids()) {
    UnexaminedCounts counts;
    std::set<const Method*> visited_graphs;
    count_unexamined(method.delegates[id], counts, visited_graphs);
    for (const auto& [key, count] : counts) {
      totals[key] += count;
      call_indices_by_key[key].append_range(call_indices_by_delegate[id]);
    }
  }
  for (const auto& [key, count] : totals) {
    const auto& [kind, backend, detail] = key;
    parts.push_back({kind, method.name,
                     kind == UnexaminedPart::Kind::Operator
                         ? fmt::format("{} of {} in {}", format_count(count, "call"), detail, backend)
                         : fmt::format("{} of {} ({})", format_count(count, "payload"), backend, detail),
                     std::move(call_indices_by_key[key])});
  }
}

}  // namespace

std::string_view get_kind_name(UnexaminedPart::Kind kind) {
  switch (kind) {
    case UnexaminedPart::Kind::Field:
      return "field";
    case UnexaminedPart::Kind::Operator:
      return "operator";
    case UnexaminedPart::Kind::Payload:
      return "payload";
  }
  std::unreachable();
}

std::vector<UnexaminedPart> find_unexamined_parts(const Program& program) {
  std::vector<UnexaminedPart> parts;
  parts.reserve(program.unknown_fields.size());
  for (const std::string& field : program.unknown_fields) parts.push_back({UnexaminedPart::Kind::Field, "", field});
  for (const Method& method : program.methods) append_method_parts(method, parts);
  return parts;
}

bool is_newer_than_tool(const std::vector<UnexaminedPart>& parts) {
  return std::ranges::any_of(parts,
                             [](const UnexaminedPart& part) { return part.kind != UnexaminedPart::Kind::Payload; });
}

std::string describe_unexamined_parts(const std::vector<UnexaminedPart>& parts) {
  std::vector<std::string> descriptions;
  for (const UnexaminedPart& part : parts) {
    if (!std::ranges::contains(descriptions, part.description)) descriptions.push_back(part.description);
  }
  return fmt::format(
      "The file is {}newer than this version of ptescope, which reads ExecuTorch up to 1.7. Not examined: {}.",
      is_newer_than_tool(parts) ? "" : "corrupt, or ", format_truncated_list(descriptions, 10));
}

}  // namespace ptescope::analysis
