#pragma once

#include "core/runtime/ir/expr.h"

/// The cost model shared by fusion and tiling. One unit is one addition in one shader invocation.
namespace ptescope::runtime {

inline constexpr double kFetchCost = 20;          ///< Per texel read from an operand.
inline constexpr double kStoreCost = 60;          ///< Per texel written to the result.
inline constexpr double kLoopCost = 12;           ///< Per iteration.
inline constexpr double kDispatchCost = 400'000;  ///< The fixed overhead of launching one GPU kernel.

/// Returns the cost of the operation of `term`, excluding its arguments.
inline double get_operation_cost(const Term& term) {
  switch (term.op) {
    case Op::Constant:
    case Op::Variable:
      return 0;
    case Op::Div:
    case Op::Mod:
      return 6;
    case Op::Read:
      return kFetchCost;
    case Op::Apply:
      if (term.name.starts_with("accurate_"))
        return term.name.contains("divide") || term.name.contains("sqrt") ? 20 : 200;
      // A name that ends in '_' is a math function of prelude.glsl. Any other name of more than 3 characters is usually
      // a GLSL built-in, and costs as much as a division. The rest are operator symbols or short names such as "min".
      return term.name.ends_with('_') ? 25 : term.name.size() > 3 || term.name == "/" ? 4 : 1;
    default:
      return 1;
  }
}

}  // namespace ptescope::runtime
