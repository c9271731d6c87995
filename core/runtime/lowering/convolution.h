#pragma once

#include "core/runtime/lowering/common.h"

/// The parts of the convolution lowerings that backends use for their own operators.
namespace ptescope::runtime {

/// Returns the sizes of `x` after the batch and channel dimensions. Throws if `x` has fewer than 3 dimensions.
Shape get_spatial_sizes(const LazyTensor& x);
/// Swaps the input and output channels of `weight` within each group, which converts between the weight layouts of a
/// transposed and a regular convolution: [A, B / group_count, ...] becomes [B, A / group_count, ...].
LazyTensor swap_channels(const LazyTensor& weight, std::int64_t group_count);

/// `x` is [N, C, ...] and `weight` is [output_channels, C / group_count, ...].
LazyTensor convolve(const LazyTensor& x, const LazyTensor& weight, const SlidingWindow& window,
                    std::int64_t group_count);
/// Computes a transposed convolution: inserts `stride - 1` zeros between the elements of `x`, and convolves the result
/// with the spatially flipped `weight`. `x` and `weight` are laid out as for `convolve`.
LazyTensor convolve_transposed(LazyTensor x, LazyTensor weight, SlidingWindow window, const Shape& output_padding,
                               std::int64_t group_count);

/// Convolves `input` with `weight`, both laid out as for `convolve`, and applies the call's bias and output clamp.
/// `input` may lack the batch dimension. Without `padding`, the argument `padding` applies to both ends.
LazyTensor lower_convolution(const Call& call, const LazyTensor& input, const LazyTensor& weight, bool is_transposed,
                             const std::optional<WindowPadding>& padding = std::nullopt);
/// Lowers a call that has the arguments of `aten::convolution`.
LazyTensor lower_aten_convolution(const Call& call);

}  // namespace ptescope::runtime
