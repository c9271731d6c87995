#pragma once

#include <map>
#include <vector>

#include "core/backends/mlx/node_types.h"
#include "core/program/program.h"

/// A payload declares the dtypes and shapes of its inputs, outputs, constants and buffers, but not of its temporaries.
namespace ptescope::backends::mlx {

/// Returns a tensor whose rank and sizes are unknown.
Tensor make_unknown_tensor();

/// Sets the dtypes of the results of `call`, whose operator has a definition.
void infer_result_dtypes(Method& method, const KernelCall& call, DTypeRule rule);

/// Gives each result the sizes that it has when the inputs are at their upper bounds. `dynamic_axes` lists the dynamic
/// axes of each input tensor. A call becomes opaque if its shape rule does not model its arguments.
void infer_result_shapes(Method& method, const std::map<ValueId, std::vector<std::size_t>>& dynamic_axes);

}  // namespace ptescope::backends::mlx
