#include "core/ops/axes.h"

#include <algorithm>

#include "core/ops/tile_rules.h"

namespace ptescope::ops {

std::vector<Operand> get_tensor_operands(const Method& method, const KernelCall& call) {
  const std::vector<Parameter>& parameters = method.operators[call.op].spec->parameters;
  std::vector<Operand> operands;
  operands.reserve(4);
  for (int argument_index = 0; argument_index < int(parameters.size()); ++argument_index) {
    const auto add_operand = [&](ValueId value) {
      if (method.get_tensor(value))
        operands.push_back({value, parameters[argument_index].access, parameters[argument_index].name, argument_index});
    };
    add_operand(call.args[argument_index]);
    if (const auto* list = method.get_if<TensorList>(call.args[argument_index]))
      std::ranges::for_each(list->items, add_operand);
  }
  return operands;
}

std::optional<std::vector<int>> find_parallel_axes(const SymbolicShapes& shapes, const KernelCall& call,
                                                   const std::vector<Operand>& operands, int axis) {
  const Method& method = shapes.get_method();
  // The tile rule sets `operand_axes` for the inputs. Each nonempty result starts with `axis`.
  TileRule* const rule = get_def(method, call).map_tiled_axis;
  const auto out = std::ranges::find(operands, AccessKind::Write, &Operand::access_kind);
  if (!rule || out == operands.end() || out == operands.begin()) return std::nullopt;
  const Tensor& result = *method.get_tensor(out->value);
  if (axis < 0 || axis >= int(result.sizes.size()) || result.sizes[axis] <= 1) return std::nullopt;

  TileContext context{
      shapes, call, operands, result, int(result.sizes.size()), axis, std::vector(operands.size(), kReplicatedAxis)};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].access_kind == AccessKind::ReadWrite) return std::nullopt;
    if (operands[i].access_kind == AccessKind::Write && context.get_tensor(i).get_size_bytes() > 0)
      context.operand_axes[i] = axis;
  }
  if (!rule(context)) return std::nullopt;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const int operand_axis = context.operand_axes[i];
    if (operand_axis == kReplicatedAxis) continue;
    const Shape& sizes = context.get_tensor(i).sizes;
    if (operand_axis >= std::ssize(sizes) || sizes[operand_axis] != result.sizes[axis]) return std::nullopt;
  }
  return std::move(context.operand_axes);
}

std::optional<int> wrap_axis(std::int64_t axis, std::size_t rank) {
  const auto signed_rank = static_cast<std::int64_t>(rank);
  if (axis < -signed_rank || axis >= signed_rank) return std::nullopt;
  return axis < 0 ? axis + signed_rank : axis;
}

}  // namespace ptescope::ops
