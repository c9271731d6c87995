#pragma once

#include "core/ops/operator_table.h"

namespace ptescope::backends::mlx {

/// Returns the operator `name`, such as "mlx::add". If it is equivalent to an ATen or `executorch_prim` operator, it
/// keeps its name and has that operator's definition.
Operator make_mlx_operator(std::string_view name);

/// Defines the operators in the namespace `mlx` that have no such equivalent.
void add_operators(ops::OperatorTable& table);

}  // namespace ptescope::backends::mlx
