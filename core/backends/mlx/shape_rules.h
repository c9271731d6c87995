#pragma once

#include "core/ops/operator_def.h"

/// The shape rules of the MLX operators that differ from ATen's. None depends on the declared sizes of a result.
namespace ptescope::backends::mlx {

ops::ShapeRule infer_mlx_arange, infer_mlx_pad, infer_mlx_repeat, infer_mlx_slice, infer_mlx_split, infer_mlx_squeeze;
ops::ShapeRule infer_mlx_gather, infer_take, infer_take_along_axis, infer_tile;
ops::ShapeRule infer_mlx_convolution, infer_dequantize, infer_metal_kernel, infer_scan_output;
/// These infer the product of `mat1` and `mat2`, or of `input` and the packed `weight`. The shapes of `lhs_indices` and
/// `rhs_indices`, if present, replace the batch axes of the left and the right operand.
ops::ShapeRule infer_mlx_matmul, infer_quantized_matmul;

/// Returns the first index and the length of `[start:end:step]` of an axis of `size` elements, for a negative `step`.
std::pair<std::int64_t, std::int64_t> get_reversed_slice(std::int64_t size, std::int64_t start, std::int64_t end,
                                                         std::int64_t step);

}  // namespace ptescope::backends::mlx
