#include "core/ops/in_place.h"

#include <algorithm>

#include "core/ops/operator_def.h"

namespace ptescope::ops {

bool may_overwrite(const SymbolicShapes& shapes, const KernelCall& call, const std::vector<Operand>& operands,
                   const Operand& operand) {
  const Method& method = shapes.get_method();
  const Operator& op = method.operators[call.op];
  const auto out = std::ranges::find(operands, AccessKind::Write, &Operand::access_kind);
  if (out == operands.end() || operand.access_kind != AccessKind::Read || get_def(op).in_place == InPlaceSafety::Unsafe)
    return false;
  const Tensor& source = *method.get_tensor(operand.value);
  const Tensor& result = *method.get_tensor(out->value);
  if (source.dtype != result.dtype || source.dim_order != result.dim_order) return false;
  // Of the in-place-safe operators, only elementwise ones broadcast. The others keep the shape of their first operand.
  if (op.get_kind() != OperatorKind::Elementwise) return operand.argument_index == 0 && source.sizes == result.sizes;
  return shapes.have_equal_shapes(operand.value, out->value);
}

}  // namespace ptescope::ops
