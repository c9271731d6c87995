#include "core/ops/naming_conventions.h"

#include <algorithm>

namespace ptescope::ops {

bool is_in_place(const Operator& op) {
  if (op.spec) return get_def(op).has(Trait::UpdatesSelf);
  const bool is_python_operator = op.name.ends_with("__") && !op.get_short_name().starts_with("__i");
  return op.name.ends_with('_') && !is_python_operator && !op.overload.ends_with("out");
}

bool is_aten_operator(const Operator& op) { return op.name.starts_with("aten::"); }

bool is_prim_operator(std::string_view full_name) { return full_name.starts_with("executorch_prim::"); }

bool forbids_operand_overlap(const Method& method) {
  return std::ranges::any_of(method.operators, [](const Operator& op) { return op.name.starts_with("cadence::"); });
}

bool is_planned_no_op(const Operator& op) { return !op.spec && op.name.ends_with("_nop"); }

bool guess_trait(const Operator& op, Trait trait) {
  if (op.spec) return get_def(op).has(trait);
  switch (trait) {
    case Trait::EmbeddingLookup:
      return op.name.contains("embedding");
    case Trait::Quantizes:
      return op.get_short_name().starts_with("quantize");
    case Trait::Dequantizes:
      return op.get_short_name().starts_with("dequantize");
    default:
      return false;
  }
}

}  // namespace ptescope::ops
