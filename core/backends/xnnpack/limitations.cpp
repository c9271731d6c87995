#include "core/backends/xnnpack/limitations.h"

#include <algorithm>
#include <ranges>

#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack {

bool may_have_empty_operand(const partition::PartitionContext& context, int instruction_index) {
  const ValueId first_result = context.get_results(instruction_index).front();
  return std::ranges::any_of(context.dataflow.get_accesses(instruction_index), [&](const analysis::Access& access) {
    return context.method.get_tensor(access.value) && (access.is_read() || access.value == first_result) &&
           context.may_be_empty(access.value);
  });
}

bool mishandles_empty_input(const partition::PartitionContext& context, int instruction_index) {
  if (context.has_nonempty_inputs) return false;
  const KernelCall& call = *context.method.instructions[instruction_index].get_kernel_call();
  const Operator& op = context.method.operators[call.op];
  // Returns whether one of the last `axis_count` axes of the argument `parameter` can have size 0. Returns false if the
  // operator has no such tensor argument.
  const auto may_have_empty_trailing_axis = [&](std::string_view parameter, std::size_t axis_count) {
    const ValueId value = context.method.find_argument(call, parameter);
    return context.method.get_tensor(value) &&
           std::ranges::any_of(context.shapes.get_shape(value) | std::views::reverse | std::views::take(axis_count),
                               [&](const ops::SymbolicDim& size) { return context.shapes.get_range(size).min < 1; });
  };
  switch (op.get_kind()) {
    case OperatorKind::MatMul:
      return may_have_empty_trailing_axis("mat2", 2) || may_have_empty_trailing_axis("weight", 2) ||
             (ops::get_def(op).has(ops::Trait::BatchedMatMul) && may_have_empty_trailing_axis("self", 2));
    case OperatorKind::Softmax:
      return may_have_empty_trailing_axis("self", 1);
    case OperatorKind::Convolution:
    case OperatorKind::Pooling:
      // For an empty batch, XNNPACK's convolution and pooling leave the result's height and width uninitialized.
      return may_have_empty_trailing_axis("self", 4) || may_have_empty_trailing_axis("input", 4);
    case OperatorKind::Reduction:
      return may_have_empty_trailing_axis(
          "self", context.method.get_list_items(context.method.find_argument(call, "dim")).size());
    default:
      return false;
  }
}

bool may_have_partial_window(const partition::PartitionContext& context, const KernelCall& call) {
  const ops::SymbolicShapes& shapes = context.shapes;
  const ops::SymbolicDims shape = shapes.get_shape(context.method.find_argument(call, "self"));
  const Shape window_sizes = shapes.get_literals(context.method.find_argument(call, "kernel_size")).value_or(Shape());
  const Shape padding = shapes.get_literals(context.method.find_argument(call, "padding")).value_or(Shape());
  if (shape.size() < 2 || window_sizes.empty() || padding.empty()) return true;
  return shapes.get_range(shape[shape.size() - 2]).min + 2 * double(padding.front()) < double(window_sizes.front()) ||
         shapes.get_range(shape.back()).min + 2 * double(padding.back()) < double(window_sizes.back());
}

std::optional<Shape> find_upsampling_factors(const partition::PartitionContext& context, const KernelCall& call) {
  constexpr std::int64_t kMaxFactor = 5;  // The number of inputs of XNNPACK's largest concatenation.
  const ops::SymbolicDims input_shape = context.shapes.get_shape(context.method.find_argument(call, "input")),
                          output_shape = context.shapes.get_shape(context.method.find_argument(call, "out"));
  if (input_shape.size() != 4 || output_shape.size() != 4 || !output_shape[1].is_fixed()) return std::nullopt;
  const auto* scales = context.method.get_if<std::vector<double>>(context.method.find_argument(call, "scale_factors"));
  Shape factors;
  for (std::size_t axis = 2; axis < 4; ++axis) {
    if (!input_shape[axis].is_fixed() || !output_shape[axis].is_fixed() || input_shape[axis].factor <= 0)
      return std::nullopt;
    const std::int64_t factor = factors.emplace_back(output_shape[axis].factor / input_shape[axis].factor);
    if (factor < 1 || factor > kMaxFactor || factor * input_shape[axis].factor != output_shape[axis].factor ||
        (scales && (scales->size() != 2 || (*scales)[axis - 2] != double(factor))))
      return std::nullopt;
  }
  return factors;
}

}  // namespace ptescope::backends::xnnpack
