#include "core/backends/vulkan/operator_aliases.h"

#include <algorithm>
#include <map>

#include "core/ops/operator_def.h"

namespace ptescope::backends::vulkan {
namespace {

/// The operator table entry of a Vulkan operator whose schema cannot be derived from its serialized name.
struct VulkanAlias {
  std::string_view schema_name;
  std::vector<std::size_t> argument_indices = {};  ///< See `VulkanOperator::argument_indices`.
};

const VulkanAlias* find_vulkan_alias(std::string_view name) {
  static const std::map<std::string_view, VulkanAlias> aliases{
      {"add", {"executorch_prim::add.Scalar"}},
      {"sub", {"executorch_prim::sub.Scalar"}},
      {"mul", {"executorch_prim::mul.Scalar"}},
      {"floordiv", {"executorch_prim::floordiv.Scalar"}},
      {"eq", {"executorch_prim::eq.Scalar"}},
      {"ge", {"executorch_prim::ge.Scalar"}},
      {"gt", {"executorch_prim::gt.Scalar"}},
      {"le", {"executorch_prim::le.Scalar"}},
      {"lt", {"executorch_prim::lt.Scalar"}},
      {"sym_size.int", {"aten::sym_size.int"}},
      {"sdpa_with_kv_cache.default", {"llama::sdpa_with_kv_cache.out"}},
      {"update_cache.default", {"llama::update_cache.out"}},
      {"conv_with_clamp.default", {"et_vk::conv_with_clamp.default"}},
      {"aten.any.dim", {"aten::any.out"}},
      {"aten.div.Tensor_mode", {"aten::div.out_mode"}},
      {"aten.max.dim", {"aten::max.dim_max"}},
      {"aten.min.dim", {"aten::min.dim_min"}},
      {"aten.mean.dim", {"aten::mean.out"}},
      {"aten.permute.default", {"aten::permute_copy.out"}},
      {"aten.select.int", {"aten::select_copy.int_out"}},
      {"aten.slice.Tensor", {"aten::slice_copy.Tensor_out"}},
      {"aten.sum.dim_IntList", {"aten::sum.IntList_out"}},
      {"aten.var.dim", {"aten::var.out"}},
      {"quantized_decomposed.choose_qparams.tensor", {"quantized_decomposed::choose_qparams.Tensor_out"}},
      {"quantized_decomposed.dequantize_per_tensor.tensor", {"quantized_decomposed::dequantize_per_tensor.Tensor_out"}},
      {"quantized_decomposed.quantize_per_tensor.tensor", {"quantized_decomposed::quantize_per_tensor.Tensor_out"}},
      {"aten._to_copy.default", {"aten::_to_copy.out", {0, 5, 6}}},
      {"aten.arange.start_step", {"aten::arange.start_out", {0, 1, 2}}},
      {"aten.full.default", {"aten::full.out", {0, 1}}},
      {"aten.full_like.default", {"aten::full_like.out", {0, 1, 6}}},
      {"aten.ones.default", {"aten::ones.out", {0}}},
      {"aten.zeros.default", {"aten::zeros.out", {0}}},
      {"aten.ones_like.default", {"aten::ones_like.default", {0}}},
      {"aten.zeros_like.default", {"aten::zeros_like.default", {0}}},
      {"scalar_tensor.default", {"aten::scalar_tensor.out", {0}}},
      {"aten.scalar_tensor.default", {"aten::scalar_tensor.out", {0}}},
      {"dim_order_ops._to_dim_order_copy.default", {"dim_order_ops::_to_dim_order_copy.out", {0, 5, 6}}},
  };
  const auto it = aliases.find(name);
  return it == aliases.end() ? nullptr : &it->second;
}

/// Returns the schema of the functional operator `name`, or else that of its out variant.
const OperatorSpec* find_functional_schema(const std::string& name) {
  if (const OperatorSpec* functional_variant = ops::find_operator(name)) return functional_variant;
  if (const OperatorSpec* out_variant = ops::find_operator(name + "_out")) return out_variant;
  const Operator parsed = ops::make_operator(name);
  return parsed.overload == "default" || parsed.overload == "Tensor" ? ops::find_operator(parsed.name + ".out")
                                                                     : nullptr;
}

}  // namespace

std::string qualify_vulkan_name(std::string serialized_name) {
  if (std::ranges::count(serialized_name, '.') >= 2) serialized_name.replace(serialized_name.find('.'), 1, "::");
  return serialized_name;
}

VulkanOperator find_vulkan_operator(const std::string& serialized_name) {
  if (const VulkanAlias* alias = find_vulkan_alias(serialized_name))
    return {ops::find_operator(alias->schema_name), alias->argument_indices};
  return {find_functional_schema(qualify_vulkan_name(serialized_name))};
}

}  // namespace ptescope::backends::vulkan
