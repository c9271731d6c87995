#include "core/ops/tile_rules.h"

#include <algorithm>

#include "core/ops/copy_rules.h"

namespace ptescope::ops {
namespace {

bool tile_pool(TileContext& context, int spatial_rank) {
  return context.axis < context.rank - spatial_rank &&
         std::ranges::count(context.operands, AccessKind::Read, &Operand::access_kind) == 1 &&
         context.map_operand(context.operands[0].parameter_name, context.axis);
}

}  // namespace

bool TileContext::differs_from_axis(std::string_view parameter) const {
  const auto parameter_axis = shapes.get_axis(call, parameter, rank);
  return parameter_axis && *parameter_axis != axis;
}

bool TileContext::map_operand(std::string_view parameter, int operand_axis) {
  bool is_found = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].parameter_name != parameter) continue;
    operand_axes[i] = operand_axis;
    is_found = true;
  }
  return is_found;
}

void TileContext::map_broadcast_operand(std::string_view parameter) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].access_kind == AccessKind::Write || (!parameter.empty() && operands[i].parameter_name != parameter))
      continue;
    const int operand_axis = axis - rank + int(get_tensor(i).sizes.size());
    if (operand_axis >= 0 && get_tensor(i).sizes[operand_axis] != 1) operand_axes[i] = operand_axis;
  }
}

bool tile_elementwise(TileContext& context) {
  context.map_broadcast_operand(/*parameter=*/{});  // Every input.
  return true;
}

bool tile_except_dim(TileContext& context) {
  return context.differs_from_axis("dim") && context.map_operand("self", context.axis);
}

bool tile_reduction(TileContext& context) {
  const auto* keepdim = context.shapes.get_method().get_if<bool>(context.get_argument("keepdim"));
  const auto dims = context.shapes.get_literals(context.get_argument("dim"));
  if (!keepdim || !dims || dims->empty()) return false;
  const int input_rank = context.get_tensor(0).sizes.size();
  for (int input_axis = 0, result_axis = 0; input_axis < input_rank; ++input_axis) {
    const bool is_reduced =
        std::ranges::any_of(*dims, [&](std::int64_t dim) { return wrap_axis(dim, input_rank) == input_axis; });
    if ((!is_reduced || *keepdim) && result_axis++ == context.axis)
      return !is_reduced && context.map_operand("self", input_axis);
  }
  return false;
}

bool tile_pool2d(TileContext& context) { return tile_pool(context, /*spatial_rank=*/2); }
bool tile_pool3d(TileContext& context) { return tile_pool(context, /*spatial_rank=*/3); }

bool tile_permutation(TileContext& context) {
  const auto permutation = get_permutation(context.shapes, context.call);
  return permutation && context.map_operand("self", (*permutation)[context.axis]);
}

bool tile_concatenation(TileContext& context) {
  return context.differs_from_axis("dim") && context.map_operand("tensors", context.axis);
}

bool tile_select(TileContext& context) {
  const auto removed_axis = context.shapes.get_axis(context.call, "dim", context.rank + 1);
  return removed_axis && context.map_operand("self", context.axis < *removed_axis ? context.axis : context.axis + 1);
}

bool tile_squeeze(TileContext& context) {
  // Axes whose size is not 1 keep their relative order, so the input axis is the one that has as many such axes before
  // it as `context.axis` has in the result.
  const auto is_non_unit = [](std::int64_t size) { return size != 1; };
  const Shape& result_sizes = context.result.sizes;
  auto preceding_axis_count = std::count_if(result_sizes.begin(), result_sizes.begin() + context.axis, is_non_unit);
  const Shape& input_sizes = context.get_tensor(0).sizes;
  for (std::size_t input_axis = 0; input_axis < input_sizes.size(); ++input_axis) {
    if (is_non_unit(input_sizes[input_axis]) && preceding_axis_count-- == 0)
      return context.map_operand("self", input_axis);
  }
  return false;
}

bool tile_convolution(TileContext& context) {
  // Axis 0 is the batch. Axis 1, the output channels, can be tiled if there is one group, or one group per channel.
  if (context.axis == 0) return context.map_operand("input", 0);
  const auto* transposed = context.shapes.get_method().get_if<bool>(context.get_argument("transposed"));
  const auto group_count = context.shapes.get_literal(context.get_argument("groups"));
  if (context.axis != 1 || !transposed || *transposed || (group_count != 1 && group_count != context.result.sizes[1]))
    return false;
  context.map_operand("bias", 0);
  return context.map_operand("weight", 0) && (group_count == 1 || context.map_operand("input", 1));
}

bool tile_mm(TileContext& context) {
  return context.axis == 0 ? context.map_operand("self", 0) : context.map_operand("mat2", 1);
}

bool tile_addmm(TileContext& context) {
  context.map_broadcast_operand("self");
  return context.axis == 0 ? context.map_operand("mat1", 0) : context.map_operand("mat2", 1);
}

bool tile_bmm(TileContext& context) {
  // The result's axes are 0 (batch), 1 (rows, which `mat2` lacks) and 2 (columns, which `self` lacks).
  const int axis = context.axis;
  return (axis == 2 || context.map_operand("self", axis)) && (axis == 1 || context.map_operand("mat2", axis));
}

bool tile_linear(TileContext& context) {
  if (context.axis < context.rank - 1) return context.map_operand("input", context.axis);
  context.map_broadcast_operand("bias");
  return context.map_operand("weight", 0);
}

bool tile_layer_norm(TileContext& context) {
  const int normalized_rank =
      context.shapes.get_method().get_list_items(context.get_argument("normalized_shape")).size();
  return context.axis < context.rank - normalized_rank && context.map_operand("input", context.axis);
}

bool tile_batch_norm(TileContext& context) {
  // Axis 1 holds the channels, and each parameter has one element per channel.
  if (context.axis == 1) {
    for (const auto* parameter : {"weight", "bias", "running_mean", "running_var"}) context.map_operand(parameter, 0);
  }
  return context.map_operand("input", context.axis);
}

bool tile_index_select(TileContext& context) {
  // `index` is one-dimensional, and its axis becomes the axis `dim` of the result.
  return context.differs_from_axis("dim") ? context.map_operand("self", context.axis) : context.map_operand("index", 0);
}

bool tile_embedding(TileContext& context) {
  return context.axis == context.rank - 1 ? context.map_operand("weight", 1) : tile_packed_embedding(context);
}

bool tile_packed_embedding(TileContext& context) {
  return context.axis < context.rank - 1 && context.map_operand("indices", context.axis);
}

}  // namespace ptescope::ops
