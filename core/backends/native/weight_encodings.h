#pragma once

#include <string_view>

#include "core/program/tensor_encoding.h"

/// The encodings of the quantized constants of a native graph. Each decodes to float32.
namespace ptescope::backends::native {

/// value = scale * (code + quant_min - zero_point). Codes are packed from the low bits up, and rows are not padded.
struct AffineParameters {
  std::int64_t quant_min = 0;
  std::int64_t quant_max = 0;
  std::int64_t group_size = 0;  ///< Elements per scale and zero point, along the last axis. 0 means the entire axis.
  DType scale_dtype = DType::Float32;
  DType zero_point_dtype = DType::Int8;
  Blob scales = {};
  std::optional<Blob> zero_points = std::nullopt;  ///< Nullopt if all are 0.
};

/// Throws an Error if `parameters` are invalid for a tensor of shape `sizes`.
TensorEncoding make_affine_encoding(AffineParameters parameters, const Shape& sizes);

/// `codec` is as in the file: "gguf:q4_k". Returns nullopt if it is unknown. Throws an Error if the rows of a tensor of
/// shape `sizes` are not whole blocks.
std::optional<TensorEncoding> make_gguf_encoding(std::string_view codec, const Shape& sizes);

}  // namespace ptescope::backends::native
