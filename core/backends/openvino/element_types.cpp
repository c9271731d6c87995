#include "core/backends/openvino/element_types.h"

#include <algorithm>
#include <array>

#include "core/format/flatbuffer_reader.h"
#include "core/program/tensor_encoding.h"

namespace ptescope::backends::openvino {
namespace {

/// Unpacks two elements from each byte, the low nibble first. Rows are not padded.
Blob unpack_nibbles(const Tensor& tensor) {
  std::vector<std::int8_t> elements(get_element_count(tensor.sizes));
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const int nibble = tensor.data.read<std::uint8_t>(i / 2) >> (i % 2 * 4) & 0xF;
    elements[i] = static_cast<std::int8_t>(tensor.dtype == DType::Int8 && nibble >= 8 ? nibble - 16 : nibble);
  }
  return Blob::from_vector(std::move(elements));
}

struct ElementType {
  std::string_view precision;  ///< The value of a port's `precision` attribute.
  DType dtype;
  const char* encoding_name = nullptr;  ///< Set if the elements are not stored as `dtype`.
  bool has_nibbles = false;             ///< Whether the elements are 4-bit integers, the only encoding that is decoded.
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"FP32", DType::Float32},
    {"FP16", DType::Float16},
    {"BF16", DType::BFloat16},
    {"FP64", DType::Float64},
    {"I8", DType::Int8},
    {"I16", DType::Int16},
    {"I32", DType::Int32},
    {"I64", DType::Int64},
    {"U8", DType::UInt8},
    {"U16", DType::UInt16},
    {"U32", DType::UInt32},
    {"U64", DType::UInt64},
    {"BOOL", DType::Bool},
    {"I4", DType::Int8, "int4", /*has_nibbles=*/true},
    {"U4", DType::UInt8, "uint4", /*has_nibbles=*/true},
    {"BIN", DType::UInt8, "uint1"},
    {"U2", DType::UInt8, "uint2"},
    {"NF4", DType::Float32, "nf4"},
    {"F4E2M1", DType::Float32, "f4e2m1"},
    {"F8E4M3", DType::Float32, "f8e4m3"},
    {"F8E5M2", DType::Float32, "f8e5m2"},
    {"F8E8M0", DType::Float32, "f8e8m0"},
});

}  // namespace

std::optional<Tensor> make_port_tensor(std::string_view precision, Shape sizes) {
  if (precision == "UNSPECIFIED") return std::nullopt;
  const auto entry = std::ranges::find(kElementTypes, precision, &ElementType::precision);
  const ElementType type = entry == kElementTypes.end() ? ElementType{precision, DType::UInt8, "unknown type"} : *entry;
  const bool is_dynamic = std::ranges::contains(sizes, -1);
  std::ranges::replace(sizes, -1, 0);
  Tensor tensor = format::make_validated_tensor(type.dtype, std::move(sizes));
  if (is_dynamic) tensor.dynamism = ShapeDynamism::Unbounded;
  if (type.encoding_name) {
    TensorEncoding encoding{type.encoding_name};
    if (type.has_nibbles) encoding = {type.encoding_name, (get_element_count(tensor.sizes) + 1) / 2, unpack_nibbles};
    tensor.encoding = std::make_shared<const TensorEncoding>(std::move(encoding));
  }
  return tensor;
}

}  // namespace ptescope::backends::openvino
