#include "core/ops/operator_table.h"

#include <algorithm>

#include "core/ops/cost_rules.h"
#include "core/support/overloaded.h"

namespace ptescope::ops {
namespace {

std::vector<Parameter> parse_parameters(std::string_view text) {
  std::vector<Parameter> parameters;
  while (!text.empty()) {
    std::string_view name = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(name.size() + 1, text.size()));
    const char suffix = name.back();
    const AccessKind access = suffix == '='   ? AccessKind::Write
                              : suffix == '!' ? AccessKind::ReadWrite
                              : suffix == '#' ? AccessKind::ShapeOnly
                                              : AccessKind::Read;
    if (access != AccessKind::Read) name.remove_suffix(1);
    parameters.push_back({name, access});
  }
  return parameters;
}

ForbiddenOverlap get_default_forbidden_overlap(OperatorKind kind) {
  if (kind == OperatorKind::Elementwise) return ForbiddenOverlap::Partial;
  const bool reads_inputs_repeatedly =
      is_contraction(kind) || kind == OperatorKind::Pooling || kind == OperatorKind::Attention;
  return reads_inputs_repeatedly ? ForbiddenOverlap::Any : ForbiddenOverlap::Unknown;
}

void apply_properties(OperatorDef& def, std::initializer_list<Property> properties) {
  const Overloaded set_field{
      [&](InPlaceSafety value) { def.in_place = value; },
      [&](ForbiddenOverlap value) { def.constraints.forbidden_overlap = value; },
      [&](DimOrderSupport value) { def.constraints.dim_orders = value; },
      [&](DimOrderIndexing value) { def.constraints.indexing = value; },
      [&](DataRejection value) { def.constraints.data_rejection = value; },
      [&](IndexCheckKind value) { def.constraints.index_checks = value; },
      [&](CopyKind value) { def.copy_kind = value; },
      [&](Trait trait) { def.traits.set(std::to_underlying(trait)); },
      [&](ShapeRule* rule) { def.infer_shape = rule; },
      [&](TileRule* rule) { def.map_tiled_axis = rule; },
      [&](WindowRule* rule) { def.map_window = rule; },
      [&](CostRule* rule) { def.count_flops = rule; },
      [&](Requires preconditions) { def.preconditions.push_back(preconditions); },
      [&](ValidationRule* rule) { def.validate_call = rule; },
  };
  for (const Property& property : properties) std::visit(set_field, property);
}

}  // namespace

void OperatorTable::add_group(OperatorKind kind, KernelLibrary library,
                              std::initializer_list<Property> shared_properties,
                              std::initializer_list<OperatorRow> rows) {
  OperatorDef prototype(kind, library);
  prototype.constraints.forbidden_overlap = get_default_forbidden_overlap(kind);
  prototype.count_flops = get_default_cost_rule(kind);
  apply_properties(prototype, shared_properties);
  for (const OperatorRow& row : rows) {
    OperatorDef& def = definitions_.emplace_back(prototype);
    def.name = row.name;
    def.parameters = parse_parameters(row.parameters);
    apply_properties(def, row.properties);
  }
}

}  // namespace ptescope::ops
