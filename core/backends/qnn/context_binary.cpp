#include "core/backends/qnn/context_binary.h"

#include <array>
#include <bit>

#include <schema/qnn_context_generated.h>

#include "core/backends/payload_fields.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::qnn {
namespace {

/// Decodes a `Qnn_DataType_t`. Its low byte is the bit count in binary-coded decimal. Its high byte is the number
/// class: 0 signed, 1 unsigned, 2 floating-point, 3 signed fixed-point, 4 unsigned fixed-point, or 5 Boolean.
DType decode_data_type(std::uint32_t code) {
  using enum DType;
  static constexpr auto kDTypes = std::to_array<std::pair<std::uint32_t, DType>>({{0x008, Int8},
                                                                                  {0x016, Int16},
                                                                                  {0x032, Int32},
                                                                                  {0x064, Int64},
                                                                                  {0x108, UInt8},
                                                                                  {0x116, UInt16},
                                                                                  {0x132, UInt32},
                                                                                  {0x164, UInt64},
                                                                                  {0x216, Float16},
                                                                                  {0x232, Float32},
                                                                                  {0x264, Float64},
                                                                                  {0x308, Int8},
                                                                                  {0x316, Int16},
                                                                                  {0x332, Int32},
                                                                                  {0x408, UInt8},
                                                                                  {0x416, UInt16},
                                                                                  {0x432, UInt32},
                                                                                  {0x508, Bool}});
  for (const auto& [known_code, dtype] : kDTypes) {
    if (known_code == code) return dtype;
  }
  throw_error("a tensor has the unknown data type {:#x}", code);
}

Tensor read_context_tensor(const qnn_context::Tensor& source, format::ReadLimit& read_limit) {
  Tensor tensor = format::make_validated_tensor(decode_data_type(source.data_type()),
                                                read_limit.read_vector<std::int64_t>(source.dimensions()));
  // Many entries may refer to one table with no name and no dimensions, so each entry is charged a minimum size.
  constexpr std::uint64_t kMinTensorBytes = 16;
  read_limit.consume_bytes(kMinTensorBytes);
  tensor.name = read_limit.read_string(source.name());
  if (source.rank() != tensor.sizes.size())
    throw_error("{} has rank {} and {} dimensions", tensor.name, source.rank(), tensor.sizes.size());
  const qnn_context::ScaleOffset* encoding = source.encoding_as_ScaleOffset();
  const std::uint32_t number_class = source.data_type() >> 8;
  const bool is_fixed_point = number_class == 3 || number_class == 4;
  if (is_fixed_point && encoding) {
    tensor.quantization = std::make_shared<const Quantization>(
        Quantization{.bits = static_cast<int>(8 * get_element_bytes(tensor.dtype)),
                     .scale = encoding->scale(),
                     .zero_point = static_cast<std::int32_t>(-std::int64_t{encoding->offset()})});
  }
  return tensor;
}

GraphSignature read_context_graph(const qnn_context::GraphInfo& source, format::ReadLimit& read_limit) {
  const qnn_context::GraphInfoV3& info_v3 = format::require_table(source.info_as_GraphInfoV3(), "a version 3 graph");
  const qnn_context::GraphInfoV1& info =
      format::require_table(format::require_table(info_v3.base(), "a graph").base(), "a graph");
  GraphSignature graph{read_limit.read_string(info.graph_name())};
  for (const qnn_context::Tensor& tensor : format::iterate_tables(info.graph_inputs()))
    graph.inputs.push_back(read_context_tensor(tensor, read_limit));
  for (const qnn_context::Tensor& tensor : format::iterate_tables(info.graph_outputs()))
    graph.outputs.push_back(read_context_tensor(tensor, read_limit));
  if (graph.inputs.size() != info.num_graph_inputs() || graph.outputs.size() != info.num_graph_outputs())
    throw_error("the input and output counts of {} do not match its tensors", graph.name);
  return graph;
}

}  // namespace

ContextMetadata read_context_metadata(const Blob& binary, format::ReadLimit& read_limit) {
  ByteReader reader(binary);
  // The header has four big-endian 32-bit integers, of which the first two are assumed to be the container's version.
  const auto header_words = reader.read<std::array<std::uint32_t, 4>>();
  if (std::byteswap(header_words[0]) != 2 || std::byteswap(header_words[1]) != 3)
    throw_error("the context binary has an unknown header");
  const auto metadata_bytes = reader.read<std::uint64_t>();
  const auto compiled_offset = reader.read<std::uint64_t>(), compiled_bytes = reader.read<std::uint64_t>();
  if (!binary.has_range(compiled_offset, compiled_bytes)) throw_error("the compiled graphs are out of range");
  const Blob flatbuffer = format::ensure_aligned(reader.read_bytes(metadata_bytes));
  const auto& root = read_limit.verify_root<qnn_context::Metadata>(flatbuffer, "the metadata");
  const qnn_context::BinaryInfoV3& info = format::require_table(
      format::require_table(root.binary_info(), "the metadata").info_as_BinaryInfoV3(), "version 3 of the metadata");

  ContextMetadata metadata{.sdk_build = read_limit.read_string(info.build_id()),
                           .soc_model = info.soc_model(),
                           .compiled_bytes = compiled_bytes};
  const Blob htp_metadata = format::get_vector_bytes(flatbuffer, info.context_metadata());
  // The only known form of `htp_metadata` is two 32-bit integers: the value 1, and then the HTP architecture.
  if (htp_metadata.size() == 8 && htp_metadata.read<std::uint32_t>(0) == 1)
    metadata.htp_architecture = htp_metadata.read<std::int32_t>(4);
  for (const qnn_context::GraphInfo& graph : format::iterate_tables(info.graphs()))
    metadata.graphs.push_back(read_context_graph(graph, read_limit));
  if (metadata.graphs.size() != info.num_graphs()) throw_error("the graph count does not match the graphs");
  return metadata;
}

}  // namespace ptescope::backends::qnn
