#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>

#include "core/backends/xnnpack/validation/subgraph.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::xnnpack::validation {
namespace {

/// Only this many of a tensor's group scales are read, since those of a large model take hundreds of megabytes.
constexpr std::uint64_t kMaxScannedGroupScaleCount = 1 << 16;

const xnn::XNNTensorValue* get_tensor_table(const xnn::XValue& value) {
  const xnn::XNNQuantizedTensorValue* quantized = value.xvalue_union_as_XNNQuantizedTensorValue();
  return quantized ? quantized->tensor_value() : value.xvalue_union_as_XNNTensorValue();
}

/// Whether `graph` has an enumerator that is not in the schema, or a value in the form that preceded ExecuTorch 0.2.
bool has_unmodeled_feature(const xnn::XNNGraph& graph) {
  // The verifier does not check the offset of a field that is not in the schema, so only its presence is tested.
  constexpr flatbuffers::voffset_t kDynamicDatatypeField = xnn::XNNTensorValue::VT_ID_OUT + 2;
  for (const xnn::XNode* node : *graph.xnodes()) {
    if (node->xnode_union_type() > xnn::XNodeUnion::MAX) return true;
  }
  for (const xnn::XValue* value : *graph.xvalues()) {
    const xnn::XNNQuantizedTensorValue* quantized = value->xvalue_union_as_XNNQuantizedTensorValue();
    const xnn::XNNTensorValue* tensor = get_tensor_table(*value);
    if (value->xvalue_union_type() > xnn::XValueUnion::MAX ||
        (quantized && quantized->quant_params_type() > xnn::XNNQuantParams::MAX) ||
        (tensor && (tensor->datatype() > Datatype::MAX ||
                    reinterpret_cast<const flatbuffers::Table*>(tensor)->CheckField(kDynamicDatatypeField))))
      return true;
  }
  return false;
}

int get_element_bits(const SubgraphValue& value) {
  if (value.has_datatype(kQcint2)) return 2;
  if (value.has_datatype(kQcint4 | kQbint4)) return 4;
  if (value.has_datatype(kFp16 | kBf16)) return 16;
  return value.has_datatype(kQint8 | kQuint8 | kQcint8 | kQdint8) ? 8 : 32;
}

void require_valid_scale(float scale) {
  if (scale <= 0 || !std::isnormal(scale))
    fail(Problem::Quantization, FailsToLoad, "has the scale {}, which is not a positive normal number", scale);
}

void require_scheme_datatype(const SubgraphValue& value, DatatypeSet datatypes, std::string_view scheme) {
  if (!value.has_datatype(datatypes)) {
    fail(Problem::Datatype, FailsToLoad, "has the datatype {}, but {} quantization parameters",
         get_datatype_name(value.datatype), scheme);
  }
}

class ValueDefiner {
 public:
  ValueDefiner(const Program& program, Subgraph& subgraph) : program_(program), subgraph_(subgraph) {}

  /// Sets the subgraph's `flatbuffer` and `source`. Returns false if the payload is newer than ptescope.
  bool read_container(const Blob& payload) {
    constexpr std::uint64_t kHeaderBytes = 30, kMaxExternalCount = 4096;
    Blob flatbuffer = payload;
    if (payload.size() < kHeaderBytes) fail(Problem::Corrupt, FailsToLoad, "has only {} bytes", payload.size());
    if (format::has_magic(payload, 4, "XH00")) {
      const std::uint64_t offset = payload.read<std::uint32_t>(10), size = payload.read<std::uint32_t>(14),
                          data_offset = payload.read<std::uint32_t>(18), data_size = payload.read<std::uint64_t>(22);
      if (size < 8 || data_offset < offset + size || !payload.has_range(data_offset, data_size))
        fail(Problem::Corrupt, FailsToLoad, "has a header whose ranges overlap or exceed its {} bytes", payload.size());
      flatbuffer = payload.slice(offset, size);
      constant_data_ = payload.slice(data_offset, data_size);
    }
    if (!format::has_magic(flatbuffer, 4, "XN00") && !format::has_magic(flatbuffer, 4, "XN01")) {
      if (format::has_magic(flatbuffer, 4, "XN0") || (!constant_data_ && format::has_magic(payload, 4, "XH0")))
        return false;
      fail(Problem::Corrupt, FailsToLoad, "does not have the identifier of an XNNPACK graph");
    }
    subgraph_.flatbuffer = format::ensure_aligned(flatbuffer);
    try {
      subgraph_.source =
          &format::ReadLimit(flatbuffer.size()).verify_root<xnn::XNNGraph>(subgraph_.flatbuffer, "the graph");
    } catch (const Error&) {
      fail(Problem::Corrupt, FailsToLoad, "has a corrupt or truncated flatbuffer");
    }
    const xnn::XNNGraph& graph = *subgraph_.source;
    if (!graph.xvalues() || !graph.xnodes()) fail(Problem::Corrupt, FailsToLoad, "has no list of values or of nodes");
    if (graph.num_externs() > kMaxExternalCount) {
      fail(Problem::Parameter, FailsToLoad, "has {} inputs and outputs, but the limit is {}", graph.num_externs(),
           kMaxExternalCount);
    }
    return !has_unmodeled_feature(graph);
  }

  void define_value(const xnn::XValue& source, SubgraphValue& value) {
    constexpr std::uint32_t kIsInput = 1, kIsOutput = 2;
    const xnn::XNNTensorValue* tensor = get_tensor_table(source);
    if (!tensor) fail(Problem::Corrupt, FailsToLoad, "is empty");
    value = {.id = tensor->id_out(),
             .datatype = std::max(tensor->datatype(), Datatype::xnn_datatype_invalid),
             .external_id = tensor->external_id(),
             .is_input = (tensor->flags() & kIsInput) != 0,
             .is_output = (tensor->flags() & kIsOutput) != 0,
             .is_constant = tensor->constant_buffer_idx() != 0};
    if (tensor->flags() > (kIsInput | kIsOutput))
      fail(Problem::Corrupt, FailsToLoad, "has the unknown flags {:#x}", tensor->flags());
    if (value.external_id != kInvalidId && value.external_id >= subgraph_.source->num_externs()) {
      fail(Problem::Argument, FailsToLoad, "has the external ID {}, but num_externs is {}", value.external_id,
           subgraph_.source->num_externs());
    }
    if (format::get_vector_size(tensor->dims()) > kMaxRank)
      fail(Problem::Rank, FailsToLoad, "has {} dimensions, but the limit is {}", tensor->dims()->size(), kMaxRank);
    if (tensor->dims()) value.dims.assign(tensor->dims()->begin(), tensor->dims()->end());
    const double size_bits = count_elements(value.dims) * get_element_bits(value);
    if (size_bits >= 0x1p64)
      fail(Problem::Corrupt, FailsToLoad, "has the shape {}, whose size overflows", format_dims(value.dims));
    if (const xnn::XNNQuantizedTensorValue* quantized = source.xvalue_union_as_XNNQuantizedTensorValue()) {
      define_quantization(*quantized, value);
    } else {
      require_scheme_datatype(value, kFp32 | kFp16 | kBf16 | kInt32 | kPfp32, "no");
    }
    if (value.is_constant)
      value.data = get_constant(tensor->constant_buffer_idx(), static_cast<std::uint64_t>(size_bits / 8), "data");
    check_external_id(value);
  }

 private:
  /// Returns the bytes from the start of the constant `index` to the end of its buffer, which must be at least
  /// `size_bytes`. Returns an empty blob if they are named data that is missing, which another rule reports.
  Blob get_constant(std::uint32_t index, std::uint64_t size_bytes, std::string_view description) const {
    const xnn::XNNGraph& graph = *subgraph_.source;
    const std::size_t count = constant_data_ ? format::get_vector_size(graph.constant_data())
                                             : format::get_vector_size(graph.constant_buffer());
    if (index >= count) fail(Problem::Corrupt, FailsToLoad, "references constant {} of {}", index, count);
    Blob bytes;
    if (!constant_data_) {
      bytes = format::get_vector_bytes(subgraph_.flatbuffer, graph.constant_buffer()->Get(index)->storage());
    } else if (const xnn::ConstantDataOffset& entry = *graph.constant_data()->Get(index); entry.named_key()) {
      const auto it = program_.named_data.find(entry.named_key()->string_view());
      // An entry is also empty if the file is truncated.
      if (it == program_.named_data.end() || (it->second.data.empty() && !program_.missing_data.empty())) return {};
      bytes = it->second.data;
    } else if (constant_data_->has_range(entry.offset(), entry.size())) {
      bytes = constant_data_->slice(entry.offset(), constant_data_->size() - entry.offset());
    } else {
      fail(Problem::Corrupt, FailsToLoad, "references a constant that is outside the payload");
    }
    if (bytes.size() < size_bytes)
      fail(Problem::Corrupt, WrongValues, "needs {} bytes of {}, but has {}", size_bytes, description, bytes.size());
    return bytes;
  }

  void define_quantization(const xnn::XNNQuantizedTensorValue& source, SubgraphValue& value) const {
    if (const auto* per_tensor = source.quant_params_as_PerTensorQuant()) {
      require_scheme_datatype(value, kQint8 | kQuint8 | kQint32 | kQcint32, "per-tensor");
      value.scale = per_tensor->scale();
      value.zero_point = per_tensor->zero_point();
      require_valid_scale(value.scale);
      const int min = value.has_datatype(kQint8) ? -128 : 0, max = value.has_datatype(kQint8 | kQuint8) ? min + 255 : 0;
      if (value.zero_point < min || value.zero_point > max) {
        fail(Problem::Quantization, FailsToLoad, "has the zero point {}, which is outside [{}, {}]", value.zero_point,
             min, max);
      }
    } else if (const auto* per_channel = source.quant_params_as_PerChannelQuant()) {
      require_scheme_datatype(value, kQcint2 | kQcint4 | kQcint8 | kQcint32, "per-channel");
      set_channel_dim(value, per_channel->channel_dim());
      define_channel_scales(*per_channel, value);
    } else if (const auto* per_group = source.quant_params_as_PerChannelGroupQuant()) {
      require_scheme_datatype(value, kQbint4, "per-group");
      set_channel_dim(value, per_group->channel_dim());
      define_group_scales(*per_group, value);
    } else if (const auto* dynamic = source.quant_params_as_PerTokenDynamicQuant()) {
      require_scheme_datatype(value, kQdint8, "dynamic");
      value.nonbatch_dim_count = dynamic->num_nonbatch_dims();
      if (static_cast<std::size_t>(value.nonbatch_dim_count) > value.dims.size()) {
        fail(Problem::Quantization, FailsToLoad, "has num_nonbatch_dims {} and rank {}", value.nonbatch_dim_count,
             value.dims.size());
      }
      if (value.is_constant || value.is_input || value.is_output)
        fail(Problem::Quantization, FailsToLoad, "is dynamically quantized, but is a constant, an input or an output");
    } else {
      fail(Problem::Corrupt, FailsToLoad, "has no quantization parameters");
    }
  }

  static void set_channel_dim(SubgraphValue& value, int channel_dim) {
    if (static_cast<std::size_t>(channel_dim) >= value.dims.size())
      fail(Problem::Quantization, FailsToLoad, "has channel_dim {} and rank {}", channel_dim, value.dims.size());
    value.channel_dim = channel_dim;
  }

  void define_channel_scales(const xnn::PerChannelQuant& source, SubgraphValue& value) const {
    const std::uint64_t count = value.dims[value.channel_dim], size_bytes = count * sizeof(float);
    if (source.scale_buffer_idx() == 0 && format::get_vector_size(source.scale()) < count) {
      fail(Problem::Quantization, WrongValues, "has {} channels, but {} scales", count,
           format::get_vector_size(source.scale()));
    }
    const Blob scales = source.scale_buffer_idx() == 0 ? format::get_vector_bytes(subgraph_.flatbuffer, source.scale())
                                                       : get_constant(source.scale_buffer_idx(), size_bytes, "scales");
    if (scales.empty()) return;
    value.channel_scales = scales.slice(0, size_bytes);
    const std::uint64_t read_count = subgraph_.reserve_scale_reads(count);
    for (std::uint64_t index = 0; index < read_count; ++index)
      require_valid_scale(scales.read<float>(index * sizeof(float)));
  }

  void define_group_scales(const xnn::PerChannelGroupQuant& source, SubgraphValue& value) const {
    value.group_size = source.group_size();
    const bool is_inline = source.scale_buffer_idx() == 0;
    const std::uint64_t count = is_inline ? format::get_vector_size(source.scale()) : source.num_scales();
    if (value.dims.size() < 2 || value.group_size <= 0 || count != value.dims[0] * value.dims[1] / value.group_size) {
      fail(Problem::Quantization, FailsToLoad, "has the shape {} and the group size {}, but {} scales",
           format_dims(value.dims), value.group_size, count);
    }
    // Inline scales are float32, and the others are bfloat16.
    const Blob scales = is_inline ? format::get_vector_bytes(subgraph_.flatbuffer, source.scale())
                                  : get_constant(source.scale_buffer_idx(), count * sizeof(std::uint16_t), "scales");
    if (scales.empty()) return;
    const std::uint64_t read_count = subgraph_.reserve_scale_reads(std::min(count, kMaxScannedGroupScaleCount));
    for (std::uint64_t index = 0; index < read_count; ++index) {
      const float scale = is_inline ? scales.read<float>(index * sizeof(float))
                                    : std::bit_cast<float>(scales.read<std::uint16_t>(index * 2) * 0x10000U);
      if (scale != 0) require_valid_scale(scale);
    }
  }

  void check_external_id(const SubgraphValue& value) {
    if (value.is_input || value.is_output) {
      if (value.is_constant) fail(Problem::Argument, FailsToRun, "is both a constant and an argument of the call");
      if (value.external_id == kInvalidId) fail(Problem::Argument, FailsToRun, "is external, but has no external ID");
    }
    // XNNPACK stores a value at the index of its external ID, so this one replaces the earlier one.
    if (value.external_id != kInvalidId && !external_ids_.insert(value.external_id).second)
      fail(Problem::Argument, WrongValues, "has the external ID {}, which an earlier value has", value.external_id);
  }

  const Program& program_;
  Subgraph& subgraph_;
  std::optional<Blob> constant_data_;  ///< Nullopt if the payload has no header: its constants are in the flatbuffer.
  std::unordered_set<std::uint32_t> external_ids_;
};

}  // namespace

std::optional<Subgraph> define_values(const Program& program, const Blob& payload) {
  constexpr std::uint64_t kScaleReadsPerPayloadByte = 1024;
  Subgraph subgraph{.remaining_scale_count = payload.size() * kScaleReadsPerPayloadByte};
  ValueDefiner definer(program, subgraph);
  try {
    if (!definer.read_container(payload)) return std::nullopt;
  } catch (const Violation& violation) {
    subgraph.report("the payload", violation);
    return subgraph;
  }
  subgraph.values.resize(subgraph.source->xvalues()->size());
  for (std::size_t index = 0; index < subgraph.values.size(); ++index) {
    try {
      definer.define_value(*subgraph.source->xvalues()->Get(index), subgraph.values[index]);
    } catch (const Violation& violation) {
      subgraph.report(fmt::format("value {}", subgraph.values[index].id), violation);
    }
  }
  return subgraph;
}

}  // namespace ptescope::backends::xnnpack::validation
