#include "core/runtime/lowering/lowering.h"

#include <ranges>
#include <unordered_map>

namespace ptescope::runtime {
namespace {

using LoweringsByName = std::unordered_map<std::string_view, const Lowering*>;

/// Returns `lowerings_by_name` extended with each operator name of `lowerings`. An existing entry takes precedence.
LoweringsByName index_by_name(std::span<const Lowering> lowerings, LoweringsByName lowerings_by_name = {}) {
  for (const Lowering& lowering : lowerings) {
    for (const std::string_view name : lowering.split_operator_names()) lowerings_by_name.emplace(name, &lowering);
  }
  return lowerings_by_name;
}

const LoweringsByName& get_stock_lowerings_by_name() {
  static const LoweringsByName lowerings_by_name = index_by_name(get_stock_lowerings());
  return lowerings_by_name;
}

}  // namespace

std::vector<std::string_view> Lowering::split_operator_names() const {
  std::vector<std::string_view> names;
  for (const auto name : std::views::split(operator_names, ' ')) names.emplace_back(name);
  return names;
}

const Lowering* find_lowering(const Operator& op) {
  static const std::vector<Lowering> backend_lowerings = get_backend_lowerings();
  static const LoweringsByName lowerings_by_name = index_by_name(backend_lowerings, get_stock_lowerings_by_name());
  if (!op.spec) return nullptr;
  // Looks up the name with its overload first, and then without. The name comes from `op.spec`, because `op.name` may
  // be another spelling of the same operator, such as its in-place variant.
  for (const std::string_view name : {op.spec->name, op.spec->name.substr(0, op.spec->name.find('.'))}) {
    if (const auto it = lowerings_by_name.find(name); it != lowerings_by_name.end()) return it->second;
  }
  return nullptr;
}

std::span<const Lowering> get_stock_lowerings() {
  static const auto lowerings = [] {
    std::vector<Lowering> result;
    for (const auto get_family_lowerings :
         {get_attention_lowerings, get_convolution_lowerings, get_creation_lowerings, get_elementwise_lowerings,
          get_indexing_lowerings, get_layout_lowerings, get_matrix_lowerings, get_norm_lowerings, get_pooling_lowerings,
          get_quantization_lowerings, get_reduction_lowerings, get_resampling_lowerings, get_scalar_lowerings,
          get_transform_lowerings}) {
      result.append_range(get_family_lowerings());
    }
    return result;
  }();
  return lowerings;
}

Lowering reuse_stock_lowering(std::string_view operator_names, std::string_view stock_name) {
  const auto it = get_stock_lowerings_by_name().find(stock_name);
  if (it == get_stock_lowerings_by_name().end())
    throw_error("{} cannot reuse the lowering of {}, which has none", operator_names, stock_name);
  return {operator_names, it->second->lower};
}

}  // namespace ptescope::runtime
