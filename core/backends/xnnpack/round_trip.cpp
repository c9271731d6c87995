#include "core/backends/xnnpack/round_trip.h"

#include <bit>
#include <cmath>
#include <unordered_map>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/xnnpack/node_types.h"
#include "core/backends/xnnpack/reader.h"
#include "core/backends/xnnpack/serializer.h"

namespace ptescope::backends::xnnpack {
namespace {

/// Returns one character per field of the table of a `type` node: 'i' for a tensor id, 'w' for another 32-bit scalar,
/// 'v' for a vector of 32-bit scalars, and '-' for a field that the runtime does not use for that type.
std::string_view get_node_field_kinds(xnn::XNodeUnion type) {
  using enum xnn::XNodeUnion;
  switch (type) {
    case XNNAdd:
    case XNNBatchMatrixMultiply:
    case XNNDiv:
    case XNNMaximum:
    case XNNMinimum:
    case XNNMultiply:
    case XNNPReLU:
    case XNNSubtract:
      return "iiiw";
    case XNNDepthToSpace2d:
    case XNNELU:
    case XNNLeakyReLU:
      return "wiiw";
    case XNNFullyConnected:
      return "iiiiw";
    case XNNStaticReshape:
    case XNNStaticTranspose:
      return "wviiw";
    case XNNStaticSlice:
      return "wvviiw";
    case XNNStaticResizeBilinear2D:
      return "wwiiw";
    case XNNStaticMax:
    case XNNStaticMean:
      return "viiw";
    case XNNStaticConstantPad:
      return "vvwiiw";
    case XNNConcatenate2:
      return "wii--iw-";
    case XNNConcatenate3:
      return "wiii-iw-";
    case XNNConcatenate4:
      return "wiiiiiw-";
    case XNNConcatenate5:
      return "wiiiiiwi";
    case XNNScaledDotProductAttention:
      return "iiiiiiw";
    case XNNConv2d:
    case XNNConvTranspose2d:
    case XNNDepthwiseConv2d:
      return "wwwwwwwwwwwwwwwiiiiw";
    case XNNAvgPooling2d:
      return "wwwwwwww--iiw";
    case XNNMaxPooling2d:
      return "wwwwwwwwwwiiw";
    case XNNArgMaxPooling2d:
      return "wwwwwwiiiw";
    default:
      return "iiw";
  }
}

/// A payload whose flatbuffer has been verified, or was just serialized.
struct SerializedGraph {
  explicit SerializedGraph(const Blob& payload)
      : sections(split_payload(payload, kHeaderMagic)), root(*xnn::GetXNNGraph(sections.flatbuffer.data())) {}

  PayloadSections sections;
  const xnn::XNNGraph& root;
};

/// Compares an original payload with the serialization of its decoded graph, which has the same tensors and nodes in
/// the same order. It reads the flatbuffers directly, so that it does not share a fault of the reader. Each function
/// returns whether its two arguments are equivalent.
class PayloadComparison {
 public:
  /// `new_data` holds the named data that the serializer added for `copy`.
  PayloadComparison(const Blob& original, const Blob& copy, const format::NamedDataMap& new_data)
      : original_(original), copy_(copy), new_data_(new_data) {}

  std::optional<std::string> find_difference() && {
    if (format::has_field_at_or_after(&original_.root, 9)) return "the graph has a field that is not in the schema";
    if (original_.root.num_externs() < copy_.root.num_externs()) return "an external id exceeds num_externs";
    for (std::size_t index = 0; index < format::get_vector_size(original_.root.xvalues()); ++index) {
      if (!compare_values(*original_.root.xvalues()->Get(index), *copy_.root.xvalues()->Get(index)))
        return fmt::format("tensor {} has a field that ptescope does not retain", index);
    }
    for (std::size_t index = 0; index < format::get_vector_size(original_.root.xnodes()); ++index) {
      if (!compare_nodes(*original_.root.xnodes()->Get(index), *copy_.root.xnodes()->Get(index)))
        return fmt::format("node {} has a field that ptescope does not retain", index);
    }
    return std::nullopt;
  }

 private:
  /// Compares two tables field by field. `field_kinds` is as for `get_node_field_kinds`. `original` must have no
  /// further field.
  bool compare_tables(const void* original, const void* copy, std::string_view field_kinds) const {
    const auto* original_table = static_cast<const flatbuffers::Table*>(original);
    const auto* copy_table = static_cast<const flatbuffers::Table*>(copy);
    for (std::size_t index = 0; index < field_kinds.size(); ++index) {
      const flatbuffers::voffset_t field = flatbuffers::FieldIndexToOffset(index);
      if (field_kinds[index] == '-') continue;
      if (field_kinds[index] == 'v') {
        using Words = const flatbuffers::Vector<std::uint32_t>*;
        if (format::get_vector_bytes(original_.sections.flatbuffer, original_table->GetPointer<Words>(field))
                .as_string_view() !=
            format::get_vector_bytes(copy_.sections.flatbuffer, copy_table->GetPointer<Words>(field)).as_string_view())
          return false;
        continue;
      }
      const auto word = original_table->GetField<std::uint32_t>(field, 0);
      const auto new_id = field_kinds[index] == 'i' ? new_ids_.find(word) : new_ids_.end();
      if ((new_id == new_ids_.end() ? word : new_id->second) != copy_table->GetField<std::uint32_t>(field, 0))
        return false;
    }
    return !format::has_field_at_or_after(original, field_kinds.size());
  }

  /// Compares `original_bytes` with the named data that constant `copy_index` references.
  bool compare_moved_data(const Blob& original_bytes, std::uint32_t copy_index) const {
    const auto entry = new_data_.find(copy_.root.constant_data()->Get(copy_index)->named_key()->string_view());
    return entry != new_data_.end() && entry->second.data.as_string_view() == original_bytes.as_string_view();
  }

  /// Compares the constants that two indices select. An index of 0 selects none.
  bool compare_constants(std::uint32_t original_index, std::uint32_t copy_index) const {
    if (original_index == 0 || copy_index == 0) return original_index == copy_index;
    if (format::get_vector_size(original_.root.constant_data()) == 0) {
      const xnn::Buffer& buffer = format::get_table_at(original_.root.constant_buffer(), original_index, "constant");
      return compare_moved_data(format::get_vector_bytes(original_.sections.flatbuffer, buffer.storage()), copy_index);
    }
    const auto& constant = format::get_table_at(original_.root.constant_data(), original_index, "constant");
    if (format::has_field_at_or_after(&constant, 3)) return false;
    if (!constant.named_key())
      return compare_moved_data(original_.sections.constant_data.slice(constant.offset(), constant.size()), copy_index);
    return constant.named_key()->string_view() ==
           copy_.root.constant_data()->Get(copy_index)->named_key()->string_view();
  }

  /// `Table` is PerChannelQuant or PerChannelGroupQuant.
  template <class Table>
  bool compare_scales(const Table& original, const Table& copy) const {
    if (original.scale_buffer_idx() != 0)
      return compare_constants(original.scale_buffer_idx(), copy.scale_buffer_idx());
    const Blob scales = format::get_vector_bytes(original_.sections.flatbuffer, original.scale());
    if (copy.scale_buffer_idx() != 0) return compare_moved_data(scales, copy.scale_buffer_idx());
    return scales.as_string_view() ==
           format::get_vector_bytes(copy_.sections.flatbuffer, copy.scale()).as_string_view();
  }

  bool compare_quantizations(const xnn::XNNQuantizedTensorValue& original,
                             const xnn::XNNQuantizedTensorValue& copy) const {
    if (original.quant_params_type() != copy.quant_params_type() || format::has_field_at_or_after(&original, 3))
      return false;
    if (const auto* per_channel = original.quant_params_as_PerChannelQuant())
      return compare_tables(per_channel, copy.quant_params(), "-w--") &&
             compare_scales(*per_channel, *copy.quant_params_as_PerChannelQuant());
    if (const auto* per_group = original.quant_params_as_PerChannelGroupQuant())
      return compare_tables(per_group, copy.quant_params(), per_group->scale_buffer_idx() == 0 ? "-ww---" : "-ww--w") &&
             compare_scales(*per_group, *copy.quant_params_as_PerChannelGroupQuant());
    return compare_tables(original.quant_params(), copy.quant_params(),
                          original.quant_params_as_PerTensorQuant() ? "ww" : "w");
  }

  /// Also records the new id of the tensor.
  bool compare_values(const xnn::XValue& original, const xnn::XValue& copy) {
    if (original.xvalue_union_type() != copy.xvalue_union_type() || format::has_field_at_or_after(&original, 2))
      return false;
    const auto* original_quantized = original.xvalue_union_as_XNNQuantizedTensorValue();
    const auto* copy_quantized = copy.xvalue_union_as_XNNQuantizedTensorValue();
    const xnn::XNNTensorValue& original_tensor =
        original_quantized ? *original_quantized->tensor_value() : *original.xvalue_union_as_XNNTensorValue();
    const xnn::XNNTensorValue& copy_tensor =
        copy_quantized ? *copy_quantized->tensor_value() : *copy.xvalue_union_as_XNNTensorValue();
    return new_ids_.emplace(original_tensor.id_out(), copy_tensor.id_out()).second &&
           original_tensor.datatype() == copy_tensor.datatype() &&
           compare_tables(&original_tensor, &copy_tensor, "-wv-wwi") &&
           compare_constants(original_tensor.constant_buffer_idx(), copy_tensor.constant_buffer_idx()) &&
           (!original_quantized || compare_quantizations(*original_quantized, *copy_quantized));
  }

  bool compare_nodes(const xnn::XNode& original, const xnn::XNode& copy) const {
    const auto get_clamp_bits = [](const xnn::OutputMinMax* clamp) {
      return std::pair(std::bit_cast<std::uint32_t>(clamp ? clamp->output_min() + 0.F : -INFINITY),
                       std::bit_cast<std::uint32_t>(clamp ? clamp->output_max() + 0.F : INFINITY));
    };
    const xnn::OutputMinMax* clamp = original.output_min_max();
    return original.xnode_union_type() == copy.xnode_union_type() && compare_tables(&original, &copy, "--w-") &&
           get_clamp_bits(clamp) == get_clamp_bits(copy.output_min_max()) &&
           !(clamp && format::has_field_at_or_after(clamp, 2)) &&
           compare_tables(original.xnode_union(), copy.xnode_union(),
                          get_node_field_kinds(original.xnode_union_type()));
  }

  const SerializedGraph original_;
  const SerializedGraph copy_;
  const format::NamedDataMap& new_data_;
  std::unordered_map<std::uint32_t, std::uint32_t> new_ids_;  ///< Maps a tensor id of `original_` to that of `copy_`.
};

}  // namespace

std::optional<std::string> find_round_trip_loss(const Delegate& delegate) try {
  if (delegate.backend != kBackendId) return "it is not an XNNPACK payload";
  if (!delegate.graph) return "the payload cannot be read: " + delegate.opaque_reason;
  format::NamedDataMap new_data;
  const Blob copy = serialize_graph(*delegate.graph, new_data);
  return PayloadComparison(delegate.payload, copy, new_data).find_difference();
} catch (const Error& error) {
  return error.what();
}

}  // namespace ptescope::backends::xnnpack
