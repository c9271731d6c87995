#pragma once

#include "core/runtime/lowering/common.h"

/// The parts of the pooling lowerings that backends use for their own operators.
namespace ptescope::runtime {

/// How the position of a maximum is encoded as an index. `RowMajorInImage` is PyTorch's `row * input width + column`.
/// `ColumnMajorInWindow` is XNNPACK's `column * window height + row`, with both coordinates relative to the window.
enum class MaxPoolIndexing { RowMajorInImage, ColumnMajorInWindow };

/// Pools the last two dimensions of `x`. Returns the maxima and their indices if the call has the output `indices`,
/// and otherwise only the maxima, after `apply_output_clamp`. `padding` overrides the argument `padding`.
OutputTensors compute_max_pool(const Call& call, const LazyTensor& x, MaxPoolIndexing indexing,
                               const std::optional<WindowPadding>& padding = std::nullopt);
/// Averages windows over the last `dim_count` dimensions of `x`, then calls `apply_output_clamp`.
LazyTensor compute_average_pool(const Call& call, const LazyTensor& x, int dim_count,
                                const std::optional<WindowPadding>& padding = std::nullopt);

}  // namespace ptescope::runtime
