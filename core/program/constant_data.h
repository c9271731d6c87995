#pragma once

#include <cstdint>
#include <vector>

#include "core/program/array.h"

/// Reads and rearranges the data of constant tensors. Constant folding evaluates layout operators with these functions.
/// Each function first decodes a tensor that has a `TensorEncoding`.
namespace ptescope::inline program {

/// Returns `tensor` with its dimensions permuted: dimension `i` of the result is dimension `dims[i]` of `tensor`.
/// Changes only the sizes, the dim order and the channel axis of the quantization, not the data.
Tensor permute_tensor(Tensor tensor, const std::vector<std::int64_t>& dims);
/// Returns `tensor` with axes of size 1 prepended until it has `rank` dimensions. Does not copy the data.
Tensor add_leading_axes(Tensor tensor, std::size_t rank);
/// Returns `tensor` with a contiguous dim order. Copies the data unless it is already contiguous. `tensor` must have
/// data and no `quantization`.
Tensor make_contiguous(const Tensor& tensor);

/// Returns a new blob with the elements of `tensor` in logical order, dequantized to float32 if quantized.
/// `tensor.data` must be present.
Blob copy_elements(const Tensor& tensor);

/// Returns the elements of a constant or an initial value as `copy_elements` does, but shares the data if it needs no
/// conversion. Throws Error if the data of `tensor` is missing.
Array read_tensor_values(const Tensor& tensor);

}  // namespace ptescope::inline program
