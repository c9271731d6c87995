#include "core/program/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>

#include <fmt/format.h>

#include "core/program/tensor_encoding.h"

namespace ptescope::inline program {

std::uint64_t get_element_count(const Shape& sizes) {
  return std::ranges::fold_left(sizes, std::uint64_t{1}, std::multiplies<std::uint64_t>());
}

DimOrder make_contiguous_dim_order(std::size_t rank) {
  DimOrder order(rank);
  std::ranges::iota(order, 0);
  return order;
}

Shape compute_dense_strides(const Shape& sizes, const DimOrder& order) {
  Shape strides(sizes.size());
  std::int64_t stride = 1;
  for (const std::uint8_t dim : order | std::views::reverse) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(sizes[dim], 1);
  }
  return strides;
}

std::uint64_t get_outer_size(const Tensor& tensor, int axis) {
  std::uint64_t outer_size = 1;
  for (const int dim : tensor.dim_order) {
    if (dim == axis) break;
    outer_size *= tensor.sizes[dim];
  }
  return outer_size;
}

Tensor Tensor::make_contiguous(DType dtype, Shape sizes) {
  Tensor tensor;
  tensor.dtype = dtype;
  tensor.dim_order = make_contiguous_dim_order(sizes.size());
  tensor.sizes = std::move(sizes);
  return tensor;
}

std::uint64_t Tensor::get_size_bytes() const {
  if (encoding) return encoding->encoded_bytes;
  const std::uint64_t element_count = get_element_count(sizes);
  // Each row of 4-bit elements is padded to whole bytes.
  if (element_count > 0 && quantization && quantization->bits == 4)
    return element_count / sizes.back() * ((sizes.back() + 1) / 2);
  // Rows of 2-bit elements are not padded to whole bytes.
  if (quantization && quantization->bits == 2) return (element_count + 3) / 4;
  return element_count * get_element_bytes(dtype);
}

bool Tensor::is_contiguous() const {
  return std::ranges::is_sorted(dim_order | std::views::filter([&](std::uint8_t dim) { return sizes[dim] != 1; }));
}

std::string describe_stored_type(const Tensor& tensor) {
  if (tensor.encoding) return tensor.encoding->name;
  const int bits = tensor.quantization ? tensor.quantization->bits : 8;
  return bits < 8 ? fmt::format("int{}", bits) : std::string(get_dtype_name(tensor.dtype));
}

bool has_unknown_size(const Tensor& tensor) {
  return tensor.dynamism == ShapeDynamism::Unbounded && std::ranges::contains(tensor.sizes, 0);
}

std::string format_sizes(const Tensor& tensor, std::string_view separator) {
  if (!has_unknown_size(tensor)) return fmt::format("{}", fmt::join(tensor.sizes, separator));
  const auto format_size = [](std::int64_t size) { return size == 0 ? "?" : std::to_string(size); };
  return fmt::format("{}", fmt::join(std::views::transform(tensor.sizes, format_size), separator));
}

std::string describe_tensor(const Tensor& tensor) {
  const bool has_bounds = tensor.dynamism != ShapeDynamism::Static && !has_unknown_size(tensor);
  const std::string shape = fmt::format("[{}]{}", format_sizes(tensor, ", "), has_bounds ? "≤" : "");
  if (tensor.encoding) return fmt::format("{}{} as {}", get_dtype_name(tensor.dtype), shape, tensor.encoding->name);
  return describe_stored_type(tensor) + shape;
}

double read_dequantized_element(const Tensor& tensor, std::uint64_t element_index) {
  const auto read_blob_element = [](DType dtype, const Blob& data, std::uint64_t index) {
    return read_element(dtype, data.slice(index * get_element_bytes(dtype), get_element_bytes(dtype)).data());
  };
  if (!tensor.quantization) return read_blob_element(tensor.dtype, tensor.data, element_index);

  const Quantization& quantization = *tensor.quantization;
  const std::uint64_t column_count = tensor.sizes.empty() ? 1 : tensor.sizes.back();
  const std::uint64_t row = element_index / column_count;
  const std::uint64_t column = element_index % column_count;
  double stored_value = 0;
  if (quantization.bits == 4) {  // The even column is in the low nibble.
    stored_value = tensor.data.read<std::uint8_t>(row * ((column_count + 1) / 2) + column / 2) >> column % 2 * 4 & 15;
  } else if (quantization.bits == 2) {  // Two's complement, from the low bits up.
    stored_value = ((tensor.data.read<std::uint8_t>(element_index / 4) >> element_index % 4 * 2 & 3) ^ 2) - 2;
  } else {
    stored_value = read_blob_element(tensor.dtype, tensor.data, element_index);
  }
  double scale = quantization.scale;
  if (quantization.scheme == Quantization::Scheme::PerChannel) {
    const int dim = quantization.channel_dim;
    const std::uint64_t channel =
        element_index / compute_dense_strides(tensor.sizes, tensor.dim_order)[dim] % tensor.sizes[dim];
    scale = read_blob_element(quantization.scale_dtype, quantization.scales, channel);
  } else if (quantization.scheme == Quantization::Scheme::PerGroup) {
    scale = read_blob_element(quantization.scale_dtype, quantization.scales, element_index / quantization.group_size);
  }
  return (stored_value - quantization.zero_point) * scale;
}

}  // namespace ptescope::inline program
