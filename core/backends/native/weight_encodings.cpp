#include "core/backends/native/weight_encodings.h"

#include <algorithm>
#include <bit>

#include <fmt/ranges.h>

#include "core/support/error.h"

namespace ptescope::backends::native {
namespace {

/// Returns the `bit_count` (at most 8) bits of `bytes` from bit `bit_offset`, counting from the low bit of the first
/// byte.
int read_bits(const std::uint8_t* bytes, std::uint64_t bit_offset, int bit_count) {
  const std::uint8_t* first_byte = bytes + bit_offset / 8;
  const int shift = bit_offset % 8;
  return (first_byte[0] | (shift + bit_count > 8 ? first_byte[1] << 8 : 0)) >> shift & ((1 << bit_count) - 1);
}

Blob decode_affine(const AffineParameters& parameters, int bit_count, const Tensor& tensor) {
  const auto read_parameter = [](const Blob& data, DType dtype, std::uint64_t group_index) {
    const std::uint64_t element_bytes = get_element_bytes(dtype);
    if (!data.has_range(group_index * element_bytes, element_bytes))
      throw_error("the scale or zero point of group {} is missing", group_index);
    return static_cast<float>(read_element(dtype, data.data() + group_index * element_bytes));
  };
  const auto* codes = reinterpret_cast<const std::uint8_t*>(tensor.data.data());
  std::vector<float> values(get_element_count(tensor.sizes));
  for (std::uint64_t index = 0, group_index = 0; index < values.size(); ++group_index) {
    const float scale = read_parameter(parameters.scales, parameters.scale_dtype, group_index);
    const float zero_point =
        parameters.zero_points ? read_parameter(*parameters.zero_points, parameters.zero_point_dtype, group_index) : 0;
    for (const std::uint64_t end = index + parameters.group_size; index < end; ++index)
      values[index] = scale * (read_bits(codes, index * bit_count, bit_count) + parameters.quant_min - zero_point);
  }
  return Blob::from_vector(std::move(values));
}

/// One block of a GGUF tensor.
struct GgufBlock {
  const std::uint8_t* bytes;

  /// Returns the float16 at the byte `offset`.
  float read_half(int offset) const {
    return static_cast<float>(read_element(DType::Float16, reinterpret_cast<const std::byte*>(bytes + offset)));
  }
  /// Returns element `index` of the array of `bit_count`-bit fields that starts at the byte `offset`. The array
  /// consists of runs of `run_bytes` fields. The first run is in the lowest bits of `run_bytes` consecutive bytes,
  /// and each later run is in the next higher bits of the same bytes. When those bytes are full, the next `run_bytes`
  /// bytes are used.
  int read_field(int offset, int run_bytes, int bit_count, int index) const {
    const int run_index = index / run_bytes, runs_per_byte = 8 / bit_count;
    return bytes[offset + run_index / runs_per_byte * run_bytes + index % run_bytes] >>
               run_index % runs_per_byte * bit_count &
           ((1 << bit_count) - 1);
  }
};

/// The value of an element is `scale` times its code, plus `offset`.
struct GgufGroup {
  float scale;
  float offset;
};

/// The block layout of one GGUF quantization type.
struct GgufFormat {
  std::string_view codec;
  int block_size;  ///< Elements per block.
  int block_bytes;
  int group_size;  ///< The number of consecutive elements of a block that share a `GgufGroup`.
  GgufGroup (*read_group)(GgufBlock block, int group_index);
  int (*read_code)(GgufBlock block, int element_index);  ///< Returns the quantized integer of an element.
};

GgufGroup read_gguf_scale(GgufBlock block, int /*group_index*/) { return {block.read_half(0), 0}; }
GgufGroup read_gguf_scale_and_min(GgufBlock block, int /*group_index*/) {
  return {block.read_half(0), block.read_half(2)};
}

/// For q4_k and q5_k, whose 12 bytes at offset 4 hold eight 6-bit scales and eight 6-bit minimums.
GgufGroup read_gguf_6bit_scales(GgufBlock block, int group_index) {
  // As 3 rows of 4 bytes, each column holds the scales and minimums of the groups `i` and `i` + 4.
  const std::uint8_t* column = block.bytes + 4 + group_index % 4;
  const int scale = group_index < 4 ? column[0] & 63 : (column[8] & 15) | column[0] >> 6 << 4;
  const int minimum = group_index < 4 ? column[4] & 63 : column[8] >> 4 | column[4] >> 6 << 4;
  return {block.read_half(0) * scale, -block.read_half(2) * minimum};
}

// The layouts are those of the `block_*` structs in ggml's ggml-common.h. Each row is `{codec, block_size, block_bytes,
// group_size, read_group, read_code}`, and `read_field` takes `(offset, run_bytes, bit_count, index)`.
// clang-format off
constexpr GgufFormat kGgufFormats[] = {
    {"gguf:q4_0", 32, 18, 32, read_gguf_scale,
     [](GgufBlock block, int i) { return block.read_field(2, 16, 4, i) - 8; }},
    {"gguf:q4_1", 32, 20, 32, read_gguf_scale_and_min,
     [](GgufBlock block, int i) { return block.read_field(4, 16, 4, i); }},
    {"gguf:q5_0", 32, 22, 32, read_gguf_scale,
     [](GgufBlock block, int i) { return block.read_field(6, 16, 4, i) + 16 * block.read_field(2, 1, 1, i) - 16; }},
    {"gguf:q5_1", 32, 24, 32, read_gguf_scale_and_min,
     [](GgufBlock block, int i) { return block.read_field(8, 16, 4, i) + 16 * block.read_field(4, 1, 1, i); }},
    {"gguf:q8_0", 32, 34, 32, read_gguf_scale,
     [](GgufBlock block, int i) -> int { return static_cast<std::int8_t>(block.bytes[2 + i]); }},
    {"gguf:q2_k", 256, 84, 16,
     [](GgufBlock block, int i) -> GgufGroup {
       return {block.read_half(80) * (block.bytes[i] & 15), -block.read_half(82) * (block.bytes[i] >> 4)};
     },
     [](GgufBlock block, int i) { return block.read_field(16, 32, 2, i); }},
    {"gguf:q3_k", 256, 110, 16,
     [](GgufBlock block, int i) -> GgufGroup {
       return {block.read_half(108) * (block.read_field(96, 8, 4, i) + 16 * block.read_field(104, 4, 2, i) - 32), 0};
     },
     [](GgufBlock block, int i) { return block.read_field(32, 32, 2, i) + 4 * block.read_field(0, 32, 1, i) - 4; }},
    {"gguf:q4_k", 256, 144, 32, read_gguf_6bit_scales,
     [](GgufBlock block, int i) { return block.read_field(16, 32, 4, i); }},
    {"gguf:q5_k", 256, 176, 32, read_gguf_6bit_scales,
     [](GgufBlock block, int i) { return block.read_field(48, 32, 4, i) + 16 * block.read_field(16, 32, 1, i); }},
    {"gguf:q6_k", 256, 210, 16,
     [](GgufBlock block, int i) -> GgufGroup {
       return {block.read_half(208) * static_cast<std::int8_t>(block.bytes[192 + i]), 0};
     },
     [](GgufBlock block, int i) { return block.read_field(0, 64, 4, i) + 16 * block.read_field(128, 32, 2, i) - 32; }},
};
// clang-format on

Blob decode_gguf(const GgufFormat& format, const Tensor& tensor) {
  std::vector<float> values(get_element_count(tensor.sizes));
  GgufBlock block{reinterpret_cast<const std::uint8_t*>(tensor.data.data())};
  for (auto value = values.begin(); value != values.end(); block.bytes += format.block_bytes) {
    for (int index = 0; index < format.block_size;) {
      const auto [scale, offset] = format.read_group(block, index / format.group_size);
      for (const int end = index + format.group_size; index < end; ++index)
        *value++ = scale * format.read_code(block, index) + offset;
    }
  }
  return Blob::from_vector(std::move(values));
}

}  // namespace

TensorEncoding make_affine_encoding(AffineParameters parameters, const Shape& sizes) {
  const std::int64_t row_size = sizes.empty() ? 1 : sizes.back();
  const std::int64_t max_code = parameters.quant_max - parameters.quant_min;
  if (parameters.group_size == 0) parameters.group_size = std::max<std::int64_t>(row_size, 1);
  if (max_code < 1 || max_code > 255 || parameters.group_size < 0 || row_size % parameters.group_size != 0) {
    throw_error("invalid quantization: range [{}, {}], with groups of {} in rows of {}", parameters.quant_min,
                parameters.quant_max, parameters.group_size, row_size);
  }
  const int bit_count = std::bit_width(static_cast<unsigned>(max_code));
  return {fmt::format("int{}", bit_count), (get_element_count(sizes) * bit_count + 7) / 8,
          [=](const Tensor& tensor) { return decode_affine(parameters, bit_count, tensor); }};
}

std::optional<TensorEncoding> make_gguf_encoding(std::string_view codec, const Shape& sizes) {
  const GgufFormat* format = std::ranges::find(kGgufFormats, codec, &GgufFormat::codec);
  if (format == std::end(kGgufFormats)) return std::nullopt;
  if (sizes.empty() || sizes.back() % format->block_size != 0)
    throw_error("{} requires rows of a multiple of {} elements, got [{}]", codec, format->block_size,
                fmt::join(sizes, ", "));
  return TensorEncoding{std::string(codec), get_element_count(sizes) / format->block_size * format->block_bytes,
                        [format](const Tensor& tensor) { return decode_gguf(*format, tensor); }};
}

}  // namespace ptescope::backends::native
