#pragma once

#include <vector>

#include "core/runtime/lowering/lowering.h"

/// The lowerings through which ptescope's runtime executes MLX graphs.
namespace ptescope::backends::mlx::lowerings {

/// Returns all MLX lowerings, including those that the next two functions return.
std::vector<runtime::Lowering> get_runtime_lowerings();
std::vector<runtime::Lowering> get_layout_and_index_lowerings();
std::vector<runtime::Lowering> get_matmul_lowerings();

/// Returns the entries of `x` along `dim` that `indices` selects. As in MLX, each index is clamped to the axis.
runtime::LazyTensor take_entries(const runtime::LazyTensor& x, const runtime::LazyTensor& indices, std::int64_t dim);

/// Returns the results of the stock lowering `stock_name` for `call`, whose operator must have the parameter names
/// that this lowering reads.
runtime::OutputTensors apply_stock_lowering(std::string_view stock_name, runtime::Call& call);

}  // namespace ptescope::backends::mlx::lowerings
