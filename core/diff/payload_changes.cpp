#include "core/diff/payload_changes.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/analysis/describe_payload.h"
#include "core/support/text.h"

namespace ptescope::diff {
namespace {

void append_property_changes(const Method& before, const Method& after, std::vector<DiffChange>& changes) {
  const auto old_properties = analysis::describe_payloads_by_backend(before);
  for (const auto& [backend, new_properties] : analysis::describe_payloads_by_backend(after)) {
    if (!old_properties.contains(backend)) continue;
    std::map<std::string, std::array<std::string, 2>> values;  // The old and the new value, by property name.
    for (const PayloadProperty& property : old_properties.at(backend)) values[property.name][0] = property.value;
    for (const PayloadProperty& property : new_properties) values[property.name][1] = property.value;
    for (const auto& [name, value] : values) {
      if (value[0] == value[1]) continue;
      const bool is_target = name == analysis::kTargetPropertyName;
      changes.push_back({is_target ? DiffChange::Kind::Requirements : DiffChange::Kind::Metadata,
                         is_target ? check::Severity::Warning : check::Severity::Note, after.name,
                         fmt::format("{} of {} changed from {} to {}.", name, backend,
                                     value[0].empty() ? "none" : value[0], value[1].empty() ? "none" : value[1])});
    }
  }
}

/// Returns the declared tensors under the key "BACKEND ROLE NAME". Tensors with the same key are in delegate order.
std::map<std::string, std::vector<const Tensor*>> index_declared_tensors(const Method& method) {
  std::map<std::string, std::vector<const Tensor*>> tensors;
  std::set<const PayloadSummary*> visited;
  for (const Delegate& delegate : method.delegates) {
    if (!visited.insert(delegate.summary.get()).second) continue;
    for (const auto& [role, tensor] : analysis::list_declared_tensors(delegate))
      tensors[fmt::format("{} {} {}", delegate.backend, role, tensor->name)].push_back(tensor);
  }
  return tensors;
}

/// Describes the first difference in type, quantization or values, or returns an empty string if there is none. Values
/// are compared only if the data of both tensors is loaded.
std::string describe_declared_tensor_change(const Tensor& before, const Tensor& after) {
  if (before.dtype != after.dtype || before.sizes != after.sizes)
    return describe_tensor(before) + " → " + describe_tensor(after);
  const auto describe_quantization = [](const Tensor& tensor) {
    return tensor.quantization ? analysis::describe_quantization(tensor) : "unquantized";
  };
  if (describe_quantization(before) != describe_quantization(after))
    return describe_quantization(before) + " → " + describe_quantization(after);
  const bool are_loaded = !before.data.empty() && !after.data.empty();
  return are_loaded && before.data.as_string_view() != after.data.as_string_view() ? "values" : "";
}

void append_declared_tensor_changes(const Method& before, const Method& after, std::vector<DiffChange>& changes) {
  auto old_tensors = index_declared_tensors(before);
  std::vector<std::string> descriptions;
  for (const auto& [key, new_tensors] : index_declared_tensors(after)) {
    const std::vector<const Tensor*>& counterparts = old_tensors[key];
    for (std::size_t i = 0; i < std::min(counterparts.size(), new_tensors.size()); ++i) {
      const std::string change = describe_declared_tensor_change(*counterparts[i], *new_tensors[i]);
      if (!change.empty()) descriptions.push_back(fmt::format("{} ({})", key, change));
    }
  }
  if (descriptions.empty()) return;
  changes.push_back({DiffChange::Kind::Constants, check::Severity::Note, after.name,
                     fmt::format("{} changed in compiled payloads: {}.", format_count(descriptions.size(), "tensor"),
                                 analysis::format_truncated_list(descriptions))});
}

}  // namespace

std::vector<DiffChange> find_payload_changes(const Method& before, const Method& after) {
  std::vector<DiffChange> changes;
  append_property_changes(before, after, changes);
  append_declared_tensor_changes(before, after, changes);
  return changes;
}

}  // namespace ptescope::diff
