#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/program/tensor.h"

namespace ptescope::inline program {

/// A backend's storage format for a tensor, such as the compression of a constant. The tensor's dtype and sizes
/// describe the decoded elements, and its `data`, if any, holds the encoded bytes.
struct TensorEncoding {
  std::string name;                 ///< For display: "4-bit palette".
  std::uint64_t encoded_bytes = 0;  ///< The size of the tensor's encoded `data`.
  /// Returns the elements in the tensor's dtype and dim order, or throws an Error if `tensor.data` is corrupt. Null if
  /// the encoding cannot be decoded.
  std::function<Blob(const Tensor& tensor)> decode = nullptr;
};

/// Returns `tensor` with its data decoded and no encoding. Missing data stays missing. Throws an Error if the encoding
/// has no decoder or the data is corrupt.
Tensor decode_tensor(Tensor tensor);
/// Like `decode_tensor`, but returns `tensor` unchanged if its encoding has no decoder or its data is corrupt.
Tensor decode_tensor_if_possible(const Tensor& tensor);

}  // namespace ptescope::inline program
