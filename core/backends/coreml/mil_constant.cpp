#include "core/backends/coreml/mil_constant.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include <fmt/ranges.h>

#include "core/ops/axes.h"
#include "core/program/tensor_encoding.h"
#include "core/support/error.h"

namespace ptescope::backends::coreml {
namespace {

/// Decoded elements in row-major order. A float represents every type that a `constexpr_*` operation computes on.
struct DenseArray {
  Shape sizes;
  std::vector<float> elements;
};

DenseArray evaluate_constant(const MilConstant& constant);

const MilConstant& get_constant_operand(const MilConstant& constant, std::string_view name) {
  const auto it = constant.operands.find(name);
  if (it == constant.operands.end()) throw_error("{} has no operand '{}'", constant.operation, name);
  return *it->second;
}

DenseArray evaluate_operand(const MilConstant& constant, std::string_view name) {
  return evaluate_constant(get_constant_operand(constant, name));
}

DenseArray unpack_elements(const Blob& data, const TensorType& type) {
  if (data.size() < type.get_size_bytes())
    throw_error("a constant of shape [{}] needs {} bytes, got {}", fmt::join(type.sizes, ", "), type.get_size_bytes(),
                data.size());
  DenseArray array{type.sizes, std::vector<float>(get_element_count(type.sizes))};
  const std::uint64_t element_bytes = get_element_bytes(type.dtype);
  const int bit_count = type.packed_bit_count;
  const int sign_bit = bit_count > 0 && type.dtype == DType::Int8 ? 1 << (bit_count - 1) : 0;
  for (std::uint64_t index = 0; index < array.elements.size(); ++index) {
    if (bit_count == 0) {
      array.elements[index] = read_element(type.dtype, data.data() + index * element_bytes);
      continue;
    }
    // An element may span two bytes.
    const std::uint64_t first_bit = index * bit_count, last_bit = first_bit + bit_count - 1;
    const int word = std::to_integer<int>(data.data()[first_bit / 8]) | std::to_integer<int>(data.data()[last_bit / 8])
                                                                            << 8;
    array.elements[index] = ((word >> first_bit % 8 & ((1 << bit_count) - 1)) ^ sign_bit) - sign_bit;
  }
  return array;
}

/// Before iOS 18, packed operands are byte vectors, and their elements have the shape of the result.
DenseArray unpack_operand(const MilConstant& constant, std::string_view name, int bit_count) {
  return unpack_elements(get_constant_operand(constant, name).data, {DType::UInt8, bit_count, constant.type.sizes});
}

int evaluate_axis(const MilConstant& constant, std::string_view name, std::size_t rank) {
  const std::vector<float> values = evaluate_operand(constant, name).elements;
  const auto axis = values.size() == 1 && std::abs(values[0]) <= rank ? ops::wrap_axis(values[0], rank) : std::nullopt;
  if (!axis) throw_error("{} of {} must be an axis of a tensor of rank {}", name, constant.operation, rank);
  return *axis;
}

/// Divides a tensor into a grid of equal blocks, and visits its elements in row-major order.
class BlockIterator {
 public:
  BlockIterator(const Shape& sizes, const Shape& block_counts) {
    const auto is_divisible = [](std::int64_t size, std::int64_t count) { return count > 0 && size % count == 0; };
    if (!std::ranges::equal(sizes, block_counts, is_divisible))
      throw_error("shape [{}] cannot be divided into [{}] blocks", fmt::join(sizes, ", "),
                  fmt::join(block_counts, ", "));
    std::int64_t stride = 1;
    for (std::size_t axis = sizes.size(); axis-- > 0; stride *= block_counts[axis]) {
      counters_.push_back({sizes[axis] / block_counts[axis], /*stride=*/0});
      counters_.push_back({block_counts[axis], stride});
    }
  }

  /// Returns the row-major index of the block that contains the current element, and advances to the next element.
  std::int64_t get_next_block_index() {
    const std::int64_t current_index = block_index_;
    for (Counter& counter : counters_) {
      block_index_ += counter.stride;
      if (++counter.value < counter.limit) break;
      block_index_ -= counter.stride * std::exchange(counter.value, 0);
    }
    return current_index;
  }

 private:
  struct Counter {
    std::int64_t limit;
    std::int64_t stride;
    std::int64_t value = 0;
  };
  /// Two counters for each axis, innermost axis first: the element's index within its block, then the block's index.
  std::vector<Counter> counters_;
  std::int64_t block_index_ = 0;
};

/// Computes (data - offset) * scale. `scale` and `offset` have one element per block of `data`.
DenseArray dequantize_blocks(DenseArray data, const DenseArray& scale, const DenseArray& offset) {
  BlockIterator scale_blocks(data.sizes, scale.sizes), offset_blocks(data.sizes, offset.sizes);
  for (float& element : data.elements) {
    element = (element - offset.elements[offset_blocks.get_next_block_index()]) *
              scale.elements[scale_blocks.get_next_block_index()];
  }
  return data;
}

/// Dequantizes `data` with the operands `scale` and `offset` of `constant`.
/// An absent `offset` is 0.
DenseArray apply_shift_and_scale(const MilConstant& constant, DenseArray data) {
  const DenseArray offset = constant.operands.contains("offset") ? evaluate_operand(constant, "offset")
                                                                 : DenseArray{Shape(data.sizes.size(), 1), {0}};
  return dequantize_blocks(std::move(data), evaluate_operand(constant, "scale"), offset);
}

DenseArray decode_affine(const MilConstant& constant) {
  DenseArray data = evaluate_operand(constant, "quantized_data");
  const std::size_t rank = data.sizes.size();
  const auto evaluate_per_channel = [&](std::string_view name) {
    DenseArray operand = evaluate_operand(constant, name);
    operand.sizes = Shape(rank, 1);
    if (operand.elements.size() != 1) operand.sizes[evaluate_axis(constant, "axis", rank)] = operand.elements.size();
    return operand;
  };
  return dequantize_blocks(std::move(data), evaluate_per_channel("scale"), evaluate_per_channel("zero_point"));
}

/// The shape of `lut` is the number of blocks along each axis of `indices`, followed by the palette size and the vector
/// size. Each element of `indices` selects a vector from its block's palette. The vector extends along `vector_axis`.
DenseArray look_up_palette(const MilConstant& constant, const DenseArray& indices, const DenseArray& lut) {
  const std::size_t rank = indices.sizes.size();
  if (lut.sizes.size() != rank + 2) throw_error("lut must have rank {}, got {}", rank + 2, lut.sizes.size());
  const std::int64_t palette_size = lut.sizes[rank], vector_size = lut.sizes[rank + 1];
  DenseArray result{indices.sizes, {}};
  std::uint64_t vector_stride = 1;
  if (vector_size != 1) {
    const int axis = evaluate_axis(constant, "vector_axis", rank);
    vector_stride = compute_dense_strides(indices.sizes, make_contiguous_dim_order(rank))[axis];
    // The limits on `vector_size` and `constant.depth` bound the ratio of the result's size to the stored size.
    constexpr std::int64_t kMaxVectorSize = 64;
    if (vector_size > kMaxVectorSize || constant.depth > 2)
      throw_error("a palette with vector size {} at depth {} is not supported", vector_size, constant.depth);
    result.sizes[axis] *= vector_size;
  }
  result.elements.resize(indices.elements.size() * vector_size);
  BlockIterator blocks(indices.sizes, Shape(lut.sizes.begin(), lut.sizes.end() - 2));
  for (std::uint64_t index = 0; index < indices.elements.size(); ++index) {
    const float palette_index = indices.elements[index];
    if (!(palette_index >= 0 && palette_index < palette_size))
      throw_error("index {} is out of range for a palette of size {}", palette_index, palette_size);
    const std::int64_t lut_offset =
        (blocks.get_next_block_index() * palette_size + std::int64_t(palette_index)) * vector_size;
    const std::uint64_t result_offset = index / vector_stride * vector_stride * vector_size + index % vector_stride;
    for (std::int64_t lane = 0; lane < vector_size; ++lane)
      result.elements[result_offset + lane * vector_stride] = lut.elements[lut_offset + lane];
  }
  return result;
}

/// Returns the width in bits of the indices of a palettized constant, or 0 if `constant` has no palette.
int get_palette_bit_count(const MilConstant& constant) {
  const auto lut = constant.operands.find("lut");
  if (lut == constant.operands.end()) return 0;
  const Shape& sizes = lut->second->type.sizes;
  const std::uint64_t palette_size = sizes.size() < 2 ? get_element_count(sizes) : sizes[sizes.size() - 2];
  return std::clamp<int>(std::bit_width(palette_size) - 1, 1, 8);
}

/// Before iOS 18, the operation has the operand `shape`, and `lut` is one palette of scalars.
DenseArray decode_palette(const MilConstant& constant) {
  DenseArray lut = evaluate_operand(constant, "lut");
  if (!constant.operands.contains("shape"))
    return look_up_palette(constant, evaluate_operand(constant, "indices"), lut);
  lut.sizes = Shape(constant.type.sizes.size() + 2, 1);
  lut.sizes[constant.type.sizes.size()] = lut.elements.size();
  return look_up_palette(constant, unpack_operand(constant, "indices", get_palette_bit_count(constant)), lut);
}

DenseArray expand_sparse(DenseArray mask, const DenseArray& nonzeros) {
  const std::size_t count = mask.elements.size() - std::ranges::count(mask.elements, 0.0F);
  if (count != nonzeros.elements.size())
    throw_error("a sparsity mask selects {} elements, but {} are stored", count, nonzeros.elements.size());
  for (auto next = nonzeros.elements.begin(); float& element : mask.elements) {
    if (element != 0) element = *next++;
  }
  return mask;
}

DenseArray decode_sparse(const MilConstant& constant) {
  return expand_sparse(constant.operands.contains("shape") ? unpack_operand(constant, "mask", /*bit_count=*/1)
                                                           : evaluate_operand(constant, "mask"),
                       evaluate_operand(constant, "nonzero_data"));
}

/// If `constant.result_index` is 0, returns `mask` with the shape of `dense`. Otherwise returns the elements of `dense`
/// that `mask` selects, as a vector.
DenseArray select_sparse_result(const MilConstant& constant, const DenseArray& mask, const DenseArray& dense) {
  DenseArray result{dense.sizes, {}};
  // A vector palette repeats each element of the mask along one axis.
  BlockIterator mask_blocks(dense.sizes, mask.sizes);
  for (const float element : dense.elements) {
    const float mask_element = mask.elements[mask_blocks.get_next_block_index()];
    if (constant.result_index == 0 || mask_element != 0)
      result.elements.push_back(constant.result_index == 0 ? mask_element : element);
  }
  if (constant.result_index > 0) result.sizes = {std::ssize(result.elements)};
  return result;
}

DenseArray decode_sparse_palette(const MilConstant& constant) {
  const DenseArray mask = evaluate_operand(constant, "indices_mask");
  const DenseArray indices = expand_sparse(mask, evaluate_operand(constant, "indices_nonzero_data"));
  return select_sparse_result(constant, mask, look_up_palette(constant, indices, evaluate_operand(constant, "lut")));
}

DenseArray decode_sparse_blockwise(const MilConstant& constant) {
  const DenseArray mask = evaluate_operand(constant, "data_mask");
  return select_sparse_result(
      constant, mask, apply_shift_and_scale(constant, expand_sparse(mask, evaluate_operand(constant, "nonzero_data"))));
}

struct Compression {
  std::string_view operation;
  std::string_view data_operand;  ///< The operand that has the weight's elements or their indices.
  std::string_view description;
  DenseArray (*decode)(const MilConstant& constant);
};

const Compression* find_compression(std::string_view operation) {
  static constexpr Compression kCompressions[] = {
      {"constexpr_affine_dequantize", "quantized_data", "affine", decode_affine},
      {"constexpr_blockwise_shift_scale", "data", "blockwise",
       [](const MilConstant& constant) { return apply_shift_and_scale(constant, evaluate_operand(constant, "data")); }},
      {"constexpr_cast", "source_val", "cast",
       [](const MilConstant& constant) { return evaluate_operand(constant, "source_val"); }},
      {"constexpr_lut_to_dense", "indices", "palette", decode_palette},
      {"constexpr_lut_to_sparse", "indices_nonzero_data", "palette", decode_sparse_palette},
      {"constexpr_sparse_blockwise_shift_scale", "nonzero_data", "blockwise", decode_sparse_blockwise},
      {"constexpr_sparse_to_dense", "nonzero_data", "sparse", decode_sparse},
  };
  const auto* it = std::ranges::find(kCompressions, operation, &Compression::operation);
  return it == std::ranges::end(kCompressions) ? nullptr : it;
}

DenseArray evaluate_constant(const MilConstant& constant) {
  if (constant.operation.empty()) return unpack_elements(constant.data, constant.type);
  DenseArray result = find_compression(constant.operation)->decode(constant);
  if (result.sizes != constant.type.sizes)
    throw_error("{} yields shape [{}], but is declared as [{}]", constant.operation, fmt::join(result.sizes, ", "),
                fmt::join(constant.type.sizes, ", "));
  if (constant.type.dtype == DType::Float16) {
    for (float& element : result.elements) element = static_cast<_Float16>(element);
  }
  return result;
}

Blob convert_elements(std::vector<float> elements, DType dtype) {
  if (dtype == DType::Float32) return Blob::from_vector(std::move(elements));
  if (dtype == DType::Float16) {
    std::vector<_Float16> halves(elements.size());
    std::ranges::transform(elements, halves.begin(), [](float element) { return static_cast<_Float16>(element); });
    return Blob::from_vector(std::move(halves));
  }
  if (dtype != DType::Int8 && dtype != DType::UInt8)
    throw_error("a compressed constant of dtype {} is not supported", get_dtype_name(dtype));
  std::vector<std::uint8_t> bytes(elements.size());
  std::ranges::transform(elements, bytes.begin(), [](float element) { return std::lround(element); });
  return Blob::from_vector(std::move(bytes));
}

/// Returns the stored type and the operations that decode it: "int4 blockwise", "4-bit palette sparse".
std::string describe_encoding(const MilConstant& constant) {
  const TensorType& type = constant.type;
  if (constant.operation.empty()) {
    return type.packed_bit_count == 0
               ? std::string(get_dtype_name(type.dtype))
               : fmt::format("{}int{}", type.dtype == DType::Int8 ? "" : "u", type.packed_bit_count);
  }
  const Compression& compression = *find_compression(constant.operation);
  if (const int bit_count = get_palette_bit_count(constant))
    return fmt::format("{}-bit {}", bit_count, compression.description);
  return fmt::format("{} {}", describe_encoding(get_constant_operand(constant, compression.data_operand)),
                     compression.description);
}

void collect_stored_data(const MilConstant& constant, std::vector<Blob>& parts) {
  if (constant.operation.empty()) parts.push_back(constant.data);
  for (const auto& operand : constant.operands) collect_stored_data(*operand.second, parts);
}

/// Returns the largest stored operand of `constant`, extended over the other operands that are adjacent to it in
/// `weight_file`. The exporter writes the data, scales and palette of a weight consecutively.
Blob find_encoded_range(const MilConstant& constant, const Blob& weight_file) {
  constexpr std::int64_t kMaxGapBytes = 127;  // Alignment padding, and the 64-byte record of the next blob.
  std::vector<Blob> parts;
  collect_stored_data(constant, parts);
  Blob largest = std::ranges::max(parts, {}, &Blob::size);
  if (!weight_file.contains_slice(largest)) return largest;
  std::erase_if(parts, [&](const Blob& part) { return !weight_file.contains_slice(part); });
  std::ranges::sort(parts, {}, &Blob::data);
  const std::byte *begin = largest.data(), *end = begin + largest.size();
  for (const Blob& part : parts) {
    if (part.data() - end <= kMaxGapBytes) end = std::max(end, part.data() + part.size());
  }
  for (const Blob& part : parts | std::views::reverse) {
    if (begin - (part.data() + part.size()) <= kMaxGapBytes) begin = std::min(begin, part.data());
  }
  return weight_file.slice(begin - weight_file.data(), end - begin);
}

}  // namespace

std::uint64_t TensorType::get_size_bytes() const {
  const std::uint64_t count = get_element_count(sizes);
  return packed_bit_count > 0 ? (count * packed_bit_count + 7) / 8 : count * get_element_bytes(dtype);
}

bool is_known_compression(std::string_view operation) { return find_compression(operation) != nullptr; }

Tensor import_constant(const std::shared_ptr<const MilConstant>& constant, const Blob& weight_file) {
  Tensor tensor = Tensor::make_contiguous(constant->type.dtype, constant->type.sizes);
  tensor.source = DataSource::Embedded;
  tensor.data = constant->data;
  if (constant->is_plain()) return tensor;
  tensor.data = find_encoded_range(*constant, weight_file);
  tensor.encoding = std::make_shared<const TensorEncoding>(
      describe_encoding(*constant), tensor.data.size(), [constant](const Tensor&) {
        return convert_elements(evaluate_constant(*constant).elements, constant->type.dtype);
      });
  return tensor;
}

}  // namespace ptescope::backends::coreml
