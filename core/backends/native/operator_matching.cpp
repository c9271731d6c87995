#include "core/backends/native/operator_matching.h"

#include <algorithm>
#include <array>
#include <map>

namespace ptescope::backends::native {
namespace {

constexpr std::string_view kPythonNamespace = "python::";

/// The parameters of ATen operators that only describe the result. They are ignored if a definition lacks them, because
/// the graph declares the dtype and dim order of each result.
constexpr std::array<std::string_view, 5> kResultOptions{"dtype", "layout", "device", "pin_memory", "memory_format"};

std::string_view remove_overload(std::string_view full_name) { return full_name.substr(0, full_name.find('.')); }

/// Appends to `candidates` the definitions of the operator `name` that may be the out variant of its overload
/// `overload`.
void append_overloads(const std::string& name, const std::string& overload,
                      std::vector<const ops::OperatorDef*>& candidates) {
  static const auto definitions_by_name = [] {
    std::multimap<std::string_view, const ops::OperatorDef*> index;
    for (const ops::OperatorDef& def : ops::get_operator_table()) index.emplace(remove_overload(def.name), &def);
    return index;
  }();
  for (const std::string& suffix : {overload, overload + "_out", std::string("out")}) {
    if (const ops::OperatorDef* def = ops::find_operator(fmt::format("{}.{}", name, suffix))) candidates.push_back(def);
  }
  // Any other overload is a candidate too, since `match_arguments` rejects a wrong one by its parameter names. Scalar
  // overloads are excluded, because they have the same parameter names as the Tensor overloads.
  for (auto [entry, end] = definitions_by_name.equal_range(name); entry != end; ++entry) {
    if (!entry->second->name.contains("Scalar")) candidates.push_back(entry->second);
  }
}

}  // namespace

std::string qualify_target(std::string_view target) {
  constexpr std::string_view kOperatorPrefix = "torch.ops.";
  if (!target.starts_with(kOperatorPrefix))
    return std::string(kPythonNamespace).append(target.substr(target.rfind('.') + 1));
  std::string name(target.substr(kOperatorPrefix.size()));
  return name.contains('.') ? name.replace(name.find('.'), 1, "::") : name;
}

std::vector<const ops::OperatorDef*> list_candidate_definitions(std::string_view qualified_name) {
  std::vector<const ops::OperatorDef*> candidates;
  const Operator op = ops::make_operator(qualified_name);
  if (op.name.starts_with(kPythonNamespace)) {
    append_overloads("executorch_prim::" + std::string(op.get_short_name()), "Scalar", candidates);
    return candidates;
  }
  append_overloads(op.name, op.overload, candidates);
  // An in-place operator computes the values of its functional variant, and a view those of its `_copy` variant.
  append_overloads(op.name.ends_with('_') ? op.name.substr(0, op.name.size() - 1) : op.name + "_copy", op.overload,
                   candidates);
  return candidates;
}

std::optional<std::vector<std::optional<std::size_t>>> match_arguments(
    const ops::OperatorDef& def, std::span<const std::string_view> argument_names) {
  const bool uses_runner_cache = def.has(ops::Trait::UsesRunnerCache);
  std::vector<std::optional<std::size_t>> argument_indices(def.parameters.size());
  for (std::size_t index = 0; index < argument_names.size(); ++index) {
    // `update_and_attend`, the operator with the trait `UsesRunnerCache`, is matched by index: its definition has the
    // argument order of the node, but other parameter names.
    const auto parameter_index = argument_names[index].empty() || uses_runner_cache
                                     ? std::optional(index)
                                     : def.find_parameter_index(argument_names[index]);
    if (!parameter_index && std::ranges::contains(kResultOptions, argument_names[index])) continue;
    if (!parameter_index || *parameter_index >= argument_indices.size()) return std::nullopt;
    argument_indices[*parameter_index] = index;
  }
  // The node does not pass `key_cache` or the inputs after it. `format::bind_runner_cache` supplies those.
  const std::size_t required_count = uses_runner_cache ? *def.find_parameter_index("key_cache") : def.parameters.size();
  if (uses_runner_cache && argument_names.size() != required_count) return std::nullopt;
  for (std::size_t index = 0; index < required_count; ++index) {
    if (!argument_indices[index] && def.parameters[index].access != AccessKind::Write) return std::nullopt;
  }
  return argument_indices;
}

}  // namespace ptescope::backends::native
