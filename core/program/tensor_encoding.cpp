#include "core/program/tensor_encoding.h"

#include <utility>

#include "core/support/error.h"

namespace ptescope::inline program {

Tensor decode_tensor(Tensor tensor) {
  if (!tensor.encoding) return tensor;
  if (!tensor.encoding->decode) throw_error("weights in the encoding '{}' cannot be decoded", tensor.encoding->name);
  const bool is_missing = tensor.is_data_missing();
  tensor.data = is_missing ? Blob() : tensor.encoding->decode(tensor);
  const std::shared_ptr<const TensorEncoding> encoding = std::exchange(tensor.encoding, nullptr);
  if (!is_missing && tensor.data.size() != tensor.get_size_bytes()) {
    throw_error("the {} data of {} decodes to {} bytes, expected {}", encoding->name, describe_tensor(tensor),
                tensor.data.size(), tensor.get_size_bytes());
  }
  return tensor;
}

Tensor decode_tensor_if_possible(const Tensor& tensor) {
  if (!tensor.encoding || !tensor.encoding->decode) return tensor;
  try {
    return decode_tensor(tensor);
  } catch (const Error&) {
    return tensor;
  }
}

}  // namespace ptescope::inline program
