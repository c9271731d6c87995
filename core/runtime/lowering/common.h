#pragma once

#include "core/runtime/lowering/lowering.h"

/// Helpers that several operator families use.
namespace ptescope::runtime {

/// Clamps `x` to the arguments `min` and `max`, each of which is optional.
LazyTensor apply_output_clamp(const Call& call, const LazyTensor& x);
/// Adds the optional argument `bias` to `x` along `dim`.
LazyTensor add_bias(const Call& call, const LazyTensor& x, std::int64_t dim);
/// Reshapes `vector` to `rank` dimensions, with its elements along `dim` and size 1 elsewhere.
LazyTensor broadcast_along_dim(const LazyTensor& vector, std::int64_t dim, int rank);
/// Returns `x`. Throws unless it has `rank` dimensions.
const LazyTensor& require_rank(const LazyTensor& x, int rank);
/// Like `slice`, but throws unless the range lies inside `x`.
LazyTensor narrow(const LazyTensor& x, std::int64_t dim, std::int64_t start, std::int64_t length);
/// Checks that the scalar argument `name` is in [-size, size), and returns it, plus `size` if it is negative.
Expr get_wrapped_index(const Call& call, Call::Name name, std::int64_t size);
/// Checks on the device that `index` is in [-size, size), and returns it, plus `size` if it is negative.
Expr wrap_index(const Expr& index, std::int64_t size);
/// Returns the slices of `x` along `dim` that `indices` selects. In the result, the dimensions of `indices` replace
/// `dim`. `normalize_index` must map each index to [0, size), where `size` is that of `dim`.
LazyTensor gather_slices(const LazyTensor& x, const LazyTensor& indices, std::int64_t dim,
                         Expr (*normalize_index)(const Expr& index, std::int64_t size));
/// Returns `x` with each `values[i]` added to the element at `get_target(i)`. Two indices of `values` may have the
/// same target only if they differ in `dim` alone.
LazyTensor scatter_accumulate(LazyTensor x, const LazyTensor& values, int dim,
                              const std::function<Index(const Index&)>& get_target);
/// `padding` has a (before, after) pair per dimension, starting from the last one.
LazyTensor pad_trailing_dims(const LazyTensor& x, const Shape& padding, const Expr& value);
/// Returns the dimensions that the argument `dim` lists. None or an empty list selects all dimensions of `self`.
Shape get_reduced_dims(const Call& call);
/// Removes the dimensions that `get_reduced_dims` returns from `reduced`, unless the argument `keepdim` is true.
LazyTensor apply_keepdim(const Call& call, const LazyTensor& reduced);
/// Normalizes `x` over `dims` with the argument `eps`. Returns `(x - mean) * rstd`, `mean` and `rstd`, in that order.
OutputTensors normalize_dims(const Call& call, const LazyTensor& x, const Shape& dims);
/// Returns the reciprocal standard deviation (rstd): 1 / sqrt(`variance` + the argument `eps`).
LazyTensor compute_rstd(const Call& call, const LazyTensor& variance);
Expr silu(const Expr& x);
/// Returns the indices of the `count` largest elements of the last dimension, largest first.
LazyTensor find_top_k_indices(const LazyTensor& x, std::int64_t count);

/// Computes `pixel_shuffle` if `is_upscale` is set, and `pixel_unshuffle` otherwise.
LazyTensor shuffle_pixels(const LazyTensor& x, std::int64_t factor, bool is_upscale);

/// Swaps the last two dimensions.
LazyTensor transpose(const LazyTensor& x);
/// Returns `x` times the transpose of `weight`.
LazyTensor linear(const LazyTensor& x, const LazyTensor& weight);
/// Like `linear`, but `quantized_weight` is [output features, input features] integers. `scales` is a single value, or
/// [output features, groups] for equally sized groups of input features.
LazyTensor compute_quantized_linear(const LazyTensor& x, const LazyTensor& quantized_weight, const LazyTensor& scales);

/// Unpacks values of `bits` bits each from the last dimension of `bytes`, and subtracts 2^(bits - 1) from each.
LazyTensor unpack_subbyte_values(const LazyTensor& bytes, int bits, bool low_bits_first);
LazyTensor quantize(const LazyTensor& x, const LazyTensor& scale, const LazyTensor& zero_point, std::int64_t quant_min,
                    std::int64_t quant_max);
LazyTensor dequantize(const LazyTensor& quantized_values, const LazyTensor& scale, const LazyTensor& zero_point);
/// Dequantizes the argument `name` with the arguments `<name>_scale` and `<name>_zero_point`.
LazyTensor dequantize_argument(const Call& call, const std::string& name);
/// Returns the rows of the argument `weight` that the argument `indices` selects, dequantized with `weight_scales` and
/// the optional `weight_zero_points`. Each value of `weight` has `bits` bits; see `unpack_subbyte_values`.
OutputTensors lower_quantized_embedding(Call& call, int bits, bool low_bits_first);

/// Conversions for the quantized tensor `declared` of a delegate payload, whose elements `CallFrame::read_tensor`
/// returned as `stored`. `get_quantized_values` unpacks 4-bit values and subtracts the zero point, and
/// `dequantize_tensor` multiplies that result by `get_scales`. A per-token tensor is stored dequantized: for it,
/// `quantize_tensor` quantizes and dequantizes `values`, and `dequantize_tensor` returns `stored`.
LazyTensor get_quantized_values(const LazyTensor& stored, const Tensor& declared);
LazyTensor get_scales(const Tensor& declared);
LazyTensor dequantize_tensor(const LazyTensor& stored, const Tensor& declared);
LazyTensor quantize_tensor(Trace& trace, const LazyTensor& values, const Tensor& declared);

/// The number of padding elements at the start and at the end of each spatial dimension.
struct WindowPadding {
  Shape before;
  Shape after;
};

/// A convolution or pooling window over the last dimensions of a tensor. Each member has one entry per such dimension.
struct SlidingWindow {
  Shape kernel;  ///< The window sizes, before dilation.
  Shape stride;
  Shape dilation;
  Shape padding_before;
  Shape padding_after;

  /// Reads the arguments `stride` and `dilation`. Without `padding`, the argument `padding` applies to both ends.
  SlidingWindow(const Call& call, Shape kernel, const Shape& default_stride,
                const std::optional<WindowPadding>& padding = std::nullopt);

  /// Returns the number of windows along spatial dimension `dim`, whose unpadded size is `size`.
  std::int64_t count_windows(int dim, std::int64_t size, bool ceil_mode = false) const;
  /// Returns the position in the padded tensor of element `kernel_index` of window `window_index`.
  Expr get_padded_position(int dim, const Expr& window_index, const Expr& kernel_index) const;
  /// Reduces `element(kernel_index)` over every position `kernel_index` within one window.
  Expr reduce_window(ReduceOp reduce_op, const ElementFunction& element) const;
  /// Reduces each window of `padded`, which is [N, C, H, W], and returns the result as [N, `height`, `width`, C].
  LazyTensor pool_to_channels_last(ReduceOp reduce_op, const LazyTensor& padded, std::int64_t height,
                                   std::int64_t width) const;
  /// Pads the last dimensions of `x` with `value`, by `padding_before` and `padding_after`.
  LazyTensor pad_tensor(const LazyTensor& x, const Expr& value) const;
};

}  // namespace ptescope::runtime
