#include "core/program/constant_data.h"

#include <algorithm>
#include <cstring>

#include "core/program/tensor_encoding.h"
#include "core/support/error.h"

namespace ptescope::inline program {
namespace {

/// Calls `visit` on the memory-order index of each element of a non-empty `tensor`, in logical order.
template <class Visit>
void for_each_element_index(const Tensor& tensor, Visit visit) {
  if (tensor.sizes.empty()) return visit(0);
  const Shape strides = compute_dense_strides(tensor.sizes, tensor.dim_order);
  const auto visit_axis = [&](this const auto& self, std::size_t axis, std::uint64_t index) -> void {
    const std::int64_t size = tensor.sizes[axis], stride = strides[axis];
    if (axis + 1 == strides.size()) {
      for (std::int64_t i = 0; i < size; ++i) visit(index + i * stride);
    } else {
      for (std::int64_t i = 0; i < size; ++i) self(axis + 1, index + i * stride);
    }
  };
  visit_axis(/*axis=*/0, /*index=*/0);
}

/// Sets the channel axis of `tensor` to `map_axis` of the old one, if the tensor is quantized per channel.
template <class MapAxis>
void move_channel_axis(Tensor& tensor, MapAxis map_axis) {
  if (!tensor.quantization || tensor.quantization->scheme != Quantization::Scheme::PerChannel) return;
  Quantization quantization = *tensor.quantization;
  quantization.channel_dim = map_axis(quantization.channel_dim);
  tensor.quantization = std::make_shared<const Quantization>(std::move(quantization));
}

}  // namespace

Tensor permute_tensor(Tensor tensor, const std::vector<std::int64_t>& dims) {
  const Tensor original = tensor = decode_tensor(std::move(tensor));
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    tensor.sizes[dim] = original.sizes[dims[dim]];
    tensor.dim_order[std::ranges::find(original.dim_order, dims[dim]) - original.dim_order.begin()] = dim;
  }
  move_channel_axis(tensor, [&](int axis) { return std::ranges::find(dims, axis) - dims.begin(); });
  return tensor;
}

Tensor add_leading_axes(Tensor tensor, std::size_t rank) {
  tensor = decode_tensor(std::move(tensor));
  while (tensor.sizes.size() < rank) {
    tensor.sizes.insert(tensor.sizes.begin(), 1);
    for (std::uint8_t& axis : tensor.dim_order) ++axis;
    tensor.dim_order.insert(tensor.dim_order.begin(), 0);
    move_channel_axis(tensor, [](int axis) { return axis + 1; });
  }
  return tensor;
}

Tensor make_contiguous(const Tensor& tensor) {
  Tensor contiguous = decode_tensor(tensor);
  contiguous.data = read_tensor_values(contiguous).data;
  contiguous.dim_order = make_contiguous_dim_order(tensor.sizes.size());
  return contiguous;
}

Blob copy_elements(const Tensor& tensor) {
  if (tensor.encoding) return copy_elements(decode_tensor(tensor));
  const std::uint64_t element_bytes = tensor.quantization ? sizeof(float) : get_element_bytes(tensor.dtype);
  std::vector<std::byte> bytes(get_element_count(tensor.sizes) * element_bytes);
  if (bytes.empty()) return {};
  const std::byte* source = tensor.data.data();
  std::byte* destination = bytes.data();
  const auto append_element = [&](const void* element, std::size_t size_bytes) {
    std::memcpy(destination, element, size_bytes);
    destination += size_bytes;
  };
  if (tensor.quantization) {
    for_each_element_index(tensor, [&](std::uint64_t index) {
      const auto element = static_cast<float>(read_dequantized_element(tensor, index));
      append_element(&element, sizeof element);
    });
  } else if (element_bytes == sizeof(float)) {  // Fast path: a copy of a compile-time size.
    for_each_element_index(tensor,
                           [&](std::uint64_t index) { append_element(source + index * sizeof(float), sizeof(float)); });
  } else {
    for_each_element_index(tensor,
                           [&](std::uint64_t index) { append_element(source + index * element_bytes, element_bytes); });
  }
  return Blob::from_vector(std::move(bytes));
}

Array read_tensor_values(const Tensor& tensor) {
  if (!tensor.has_data() || tensor.is_data_missing())
    throw_error("the data of this {} is not available", describe_tensor(tensor));
  if (tensor.encoding) return read_tensor_values(decode_tensor(tensor));
  if (tensor.quantization) return {DType::Float32, tensor.sizes, copy_elements(tensor)};
  return {tensor.dtype, tensor.sizes, tensor.is_contiguous() ? tensor.data : copy_elements(tensor)};
}

}  // namespace ptescope::inline program
