#include <algorithm>
#include <ranges>

#include "core/ops/shape_rules.h"
#include "core/support/error.h"

namespace ptescope::ops {

void infer_same_shape(ShapeContext& context) { context.set_result(context.get_first_operand_shape()); }

void infer_same_shape_may_reject(ShapeContext& context) {
  context.mark_may_reject();
  infer_same_shape(context);
}

void infer_same_shape_two_results(ShapeContext& context) {
  infer_same_shape(context);
  context.set_result(context.get_first_operand_shape(), /*index=*/1);
}

void infer_broadcast(ShapeContext& context) {
  SymbolicDims shape;
  for (const Operand& operand : context.operands) {
    if (operand.access_kind != AccessKind::Write)
      shape = context.broadcast(std::move(shape), context.get_shape(operand.value));
  }
  context.set_result(std::move(shape));
}

void infer_unresized_results(ShapeContext& context) {
  context.mark_may_reject();
  for (std::size_t index = 0; index < context.results.size(); ++index) {
    SymbolicDims shape;
    for (const std::int64_t size : context.get_declared_result(index).sizes) shape.push_back({size});
    context.set_result(std::move(shape), index);
  }
  for (const Operand& operand : context.operands) {
    const Shape& declared_sizes = context.method.get_tensor(operand.value)->sizes;
    for (const auto [dim, declared_size] : std::views::zip(context.get_shape(operand.value), declared_sizes)) {
      if (context.is_concrete(dim) && dim.factor != declared_size)
        throw_error("the kernel does not resize its result, so {} must keep the size {}, got {}",
                    operand.parameter_name, declared_size, dim.factor);
    }
  }
}

void infer_copy(ShapeContext& context) {
  const SymbolicDims shape = context.get_first_operand_shape();
  context.require_broadcastable(context.get_shape("src"), shape);
  if (!context.results.empty()) context.set_result(shape);
}

void check_feature_count(ShapeContext& context, std::size_t axis) {
  if (!context.symbols.is_concrete() || !context.method.get_tensor(context.get_argument("weight"))) return;
  const SymbolicDim size = context.get_shape("input").at(axis);
  if (context.shapes.has_fixed_shape(context.get_argument("weight")))
    context.require_equal(size, {context.method.get_tensor(context.get_argument("input"))->sizes.at(axis)});
}

void infer_factory(ShapeContext& context) {
  SymbolicDims shape = context.get_scalars("size");
  for (const SymbolicDim& size : shape) context.require_at_least(size, 0);
  context.set_result(std::move(shape));
}

void infer_arange(ShapeContext& context) {
  const bool has_start = context.get_argument("start") != kNoValue;
  const auto is_double = [&](ValueId value) { return context.method.get_if<double>(value) != nullptr; };
  // Only an integer `start` and `end` and a `step` of 1 are modeled.
  if (std::ranges::any_of(context.call->args, is_double) ||
      (has_start && context.get_literals("step", /*length=*/1)[0] != 1))
    throw UnsupportedArguments();
  const SymbolicDim length =
      context.symbols.subtract(context.get_scalar("end"), has_start ? context.get_scalar("start") : SymbolicDim{0});
  context.require_at_least(length, 0);
  context.set_result({length});
}

}  // namespace ptescope::ops
