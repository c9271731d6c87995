#include "core/ops/operator_def.h"

#include <algorithm>
#include <unordered_map>

#include "core/ops/operator_table.h"

namespace ptescope::ops {

std::span<const OperatorDef> get_operator_table() {
  static const std::vector<OperatorDef> definitions = [] {
    OperatorTable table;
    add_aten_operators(table);
    add_executorch_operators(table);
    add_quantized_operators(table);
    add_llm_operators(table);
    add_backend_operators(table);
    return std::move(table).take_definitions();
  }();
  return definitions;
}

const OperatorDef* find_operator(std::string_view full_name) {
  static const auto definitions_by_name = [] {
    std::unordered_map<std::string_view, const OperatorDef*> index;
    for (const OperatorDef& def : get_operator_table()) index.emplace(def.name, &def);
    return index;
  }();
  const auto it = definitions_by_name.find(full_name);
  return it == definitions_by_name.end() ? nullptr : it->second;
}

const OperatorDef& get_def(const Operator& op) {
  // `OperatorDef` is the only class that constructs an `OperatorSpec`.
  if (op.spec) return static_cast<const OperatorDef&>(*op.spec);
  static const OperatorDef unknown(OperatorKind::Other, KernelLibrary::None);
  return unknown;
}

Operator make_operator(std::string_view full_name) {
  const std::size_t dot_index = std::min(full_name.find('.'), full_name.size());
  return {std::string(full_name.substr(0, dot_index)),
          std::string(full_name.substr(std::min(dot_index + 1, full_name.size()))), find_operator(full_name)};
}

OperatorId get_or_add_operator(Method& method, std::string_view full_name) {
  Operator requested = make_operator(full_name);
  for (const OperatorId id : method.operators.get_ids()) {
    const Operator& existing = method.operators[id];
    if (existing.spec == requested.spec && existing.name == requested.name && existing.overload == requested.overload)
      return id;
  }
  return method.operators.add(std::move(requested));
}

}  // namespace ptescope::ops
