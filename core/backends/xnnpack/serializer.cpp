#include "core/backends/xnnpack/serializer.h"

#include <array>
#include <cmath>
#include <cstring>
#include <map>

#include <fmt/format.h>
#include <schema/xnnpack_generated.h>
#include <xxhash.h>

#include "core/backends/xnnpack/node_types.h"
#include "core/support/error.h"

namespace ptescope::backends::xnnpack {
namespace {

/// Throws TransformRejected if XNNPACK has no datatype for the dtype and the quantization of `tensor`.
xnn::XNNDatatype get_serialized_datatype(const Tensor& tensor) {
  using enum xnn::XNNDatatype;
  using enum Quantization::Scheme;
  struct Row {
    DType dtype;
    std::optional<Quantization::Scheme> scheme;
    int bits;
    xnn::XNNDatatype datatype;
  };
  static constexpr auto kRows = std::to_array<Row>({
      {DType::Float32, std::nullopt, 8, xnn_datatype_fp32},
      {DType::Float16, std::nullopt, 8, xnn_datatype_fp16},
      {DType::BFloat16, std::nullopt, 8, xnn_datatype_bf16},
      {DType::Int32, std::nullopt, 8, xnn_datatype_int32},
      {DType::Int8, PerTensor, 8, xnn_datatype_qint8},
      {DType::UInt8, PerTensor, 8, xnn_datatype_quint8},
      {DType::Int32, PerTensor, 8, xnn_datatype_qint32},
      {DType::Int8, PerChannel, 8, xnn_datatype_qcint8},
      {DType::Int32, PerChannel, 8, xnn_datatype_qcint32},
      {DType::UInt8, PerChannel, 4, xnn_datatype_qcint4},
      {DType::UInt8, PerChannel, 2, xnn_datatype_qcint2},
      {DType::UInt8, PerGroup, 4, xnn_datatype_qbint4},
      {DType::Int8, PerToken, 8, xnn_datatype_qdint8},
  });
  const Quantization* quantization = tensor.quantization.get();
  for (const Row& row : kRows) {
    if (row.dtype == tensor.dtype &&
        (quantization ? row.scheme == quantization->scheme && row.bits == quantization->bits : !row.scheme))
      return row.datatype;
  }
  throw_rejected("XNNPACK has no datatype for a {} tensor with this quantization", describe_tensor(tensor));
}

class XnnpackWriter {
 public:
  XnnpackWriter(const Method& graph, format::NamedDataMap& named_data)
      : graph_(graph), named_data_(named_data), serialized_ids_(graph.values.size(), kInvalidValueId) {}

  Blob write() && {
    // ExecuTorch rejects a payload with a larger `num_externs`.
    constexpr std::size_t kMaxArgumentCount = 4096;
    std::vector<ValueId> arguments = graph_.inputs;
    arguments.append_range(graph_.outputs);
    if (arguments.size() > kMaxArgumentCount)
      throw_rejected("an XNNPACK call has {} arguments, which exceeds the limit of {}", arguments.size(),
                     kMaxArgumentCount);
    std::map<ValueId, std::uint32_t> external_ids;
    for (std::uint32_t index = 0; index < arguments.size(); ++index) {
      if (graph_.get_tensor(arguments[index]) && !external_ids.emplace(arguments[index], index).second)
        throw_rejected("argument {} of an XNNPACK graph repeats an earlier argument", index);
    }
    constants_.push_back(xnn::CreateConstantDataOffset(builder_));  // Index 0 is reserved for "not a constant".
    std::vector<flatbuffers::Offset<xnn::XValue>> values;
    for (const ValueId id : graph_.values.get_ids()) {
      if (!graph_.get_tensor(id)) continue;
      serialized_ids_[id] = values.size();
      const auto external_id = external_ids.find(id);
      values.push_back(write_value(id, external_id == external_ids.end() ? kInvalidValueId : external_id->second));
    }
    std::vector<flatbuffers::Offset<xnn::XNode>> nodes;
    nodes.reserve(graph_.instructions.size());
    for (const Instruction& instruction : graph_.instructions) nodes.push_back(write_node(instruction));
    const std::vector<std::uint32_t> input_ids = list_serialized_ids(graph_.inputs),
                                     output_ids = list_serialized_ids(graph_.outputs);
    xnn::FinishXNNGraphBuffer(
        builder_,
        xnn::CreateXNNGraphDirect(builder_, /*version=*/"0", &nodes, &values, arguments.size(), &input_ids, &output_ids,
                                  /*constant_buffer=*/nullptr, /*mem_buffer_sizes=*/nullptr, &constants_));
    return add_header();
  }

 private:
  /// Returns the serialized ids of the tensors among `ids`.
  std::vector<std::uint32_t> list_serialized_ids(const std::vector<ValueId>& ids) const {
    std::vector<std::uint32_t> serialized_ids;
    for (const ValueId id : ids) {
      if (graph_.get_tensor(id)) serialized_ids.push_back(serialized_ids_[id]);
    }
    return serialized_ids;
  }

  /// Adds a reference to named data to `constants_`, and returns its index. The reference uses `key` unless `key` is
  /// empty or names other memory than `bytes`; then `bytes` becomes a new entry, keyed by its hash. ExecuTorch frees a
  /// payload after loading it, so constants that XNNPACK does not repack must not be stored inside the payload.
  /// `bytes` is empty if the data is in a .ptd that was not supplied.
  std::uint32_t add_constant(const Blob& bytes, std::uint64_t size_bytes, std::string key) {
    const auto entry = named_data_.find(key);
    if (key.empty() || (!bytes.empty() && entry != named_data_.end() && entry->second.data.data() != bytes.data())) {
      if (bytes.size() != size_bytes) throw_rejected("the data of a constant of {} bytes is missing", size_bytes);
      const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
      key = fmt::format("ptescope_{:016x}{:016x}", hash.high64, hash.low64);
      named_data_.try_emplace(key, NamedData{bytes});
    }
    // An offset of UINT64_MAX marks the constant as named data.
    constants_.push_back(
        xnn::CreateConstantDataOffset(builder_, ~std::uint64_t{0}, size_bytes, builder_.CreateString(key)));
    return constants_.size() - 1;
  }

  /// Writes the quantization of `tensor`, and returns its table type and offset.
  std::pair<xnn::XNNQuantParams, flatbuffers::Offset<void>> write_quantization(const Tensor& tensor) {
    using enum Quantization::Scheme;
    const Quantization& quantization = *tensor.quantization;
    if (quantization.scheme == PerTensor) {
      return {xnn::XNNQuantParams::PerTensorQuant,
              xnn::CreatePerTensorQuant(builder_, quantization.scale, quantization.zero_point).Union()};
    }
    if (quantization.scheme == PerToken) {
      return {xnn::XNNQuantParams::PerTokenDynamicQuant,
              xnn::CreatePerTokenDynamicQuant(builder_, quantization.token_dim_count).Union()};
    }
    const bool is_per_group = quantization.scheme == PerGroup;
    const std::uint64_t scale_count = is_per_group ? get_element_count(tensor.sizes) / quantization.group_size
                                                   : tensor.sizes.at(quantization.channel_dim);
    // The runtime reads group scales from a constant as bfloat16, and rounds inline float32 scales to bfloat16 itself.
    // It dereferences the inline vector even if it is unused.
    std::vector<float> inline_scales;
    std::uint32_t constant_index = 0;
    if (is_per_group && quantization.scale_dtype == DType::Float32) {
      for (std::uint64_t index = 0; index < scale_count; ++index)
        inline_scales.push_back(quantization.scales.read<float>(index * sizeof(float)));
    } else if (quantization.scale_dtype == (is_per_group ? DType::BFloat16 : DType::Float32)) {
      constant_index = add_constant(quantization.scales, scale_count * get_element_bytes(quantization.scale_dtype),
                                    quantization.scales_key);
    } else {
      throw_rejected("XNNPACK does not support {} scales", get_dtype_name(quantization.scale_dtype));
    }
    if (is_per_group) {
      return {xnn::XNNQuantParams::PerChannelGroupQuant,
              xnn::CreatePerChannelGroupQuantDirect(builder_, &inline_scales, quantization.channel_dim,
                                                    quantization.group_size, /*scale_bf16=*/nullptr, constant_index,
                                                    scale_count)
                  .Union()};
    }
    return {xnn::XNNQuantParams::PerChannelQuant,
            xnn::CreatePerChannelQuantDirect(builder_, &inline_scales, quantization.channel_dim, constant_index,
                                             scale_count)
                .Union()};
  }

  /// `external_id` is the index of the tensor `id` among the call's arguments, or kInvalidValueId.
  flatbuffers::Offset<xnn::XValue> write_value(ValueId id, std::uint32_t external_id) {
    const Tensor& tensor = *graph_.get_tensor(id);
    if (!tensor.is_contiguous())
      throw_rejected("a {} tensor of an XNNPACK graph is not contiguous", describe_tensor(tensor));
    const std::uint32_t flags = external_id == kInvalidValueId       ? 0
                                : external_id < graph_.inputs.size() ? kExternalInputFlag
                                                                     : kExternalOutputFlag;
    const std::vector<std::uint32_t> dims(tensor.sizes.begin(), tensor.sizes.end());
    const std::uint32_t constant_index =
        tensor.has_data() ? add_constant(tensor.data, tensor.get_size_bytes(), tensor.data_key ? *tensor.data_key : "")
                          : 0;
    const auto tensor_offset =
        xnn::CreateXNNTensorValueDirect(builder_, get_serialized_datatype(tensor), dims.size(), &dims, constant_index,
                                        external_id, flags, serialized_ids_[id]);
    if (!tensor.quantization)
      return xnn::CreateXValue(builder_, xnn::XValueUnion::XNNTensorValue, tensor_offset.Union());
    const auto [type, parameters] = write_quantization(tensor);
    return xnn::CreateXValue(builder_, xnn::XValueUnion::XNNQuantizedTensorValue,
                             xnn::CreateXNNQuantizedTensorValue(builder_, tensor_offset, type, parameters).Union());
  }

  /// Returns kInvalidValueId if the current call has no tensor argument `parameter`.
  std::uint32_t get_tensor_id(std::string_view parameter) const {
    const ValueId id = graph_.find_argument(*call_, parameter);
    return id == kNoValue ? kInvalidValueId : serialized_ids_[id];
  }
  template <class T>
  T get_literal(std::string_view parameter, T fallback = {}) const {
    const T* value = graph_.get_if<T>(graph_.find_argument(*call_, parameter));
    return value ? *value : fallback;
  }
  float get_float(std::string_view parameter, double fallback = 0) const {
    return static_cast<float>(get_literal(parameter, fallback));
  }
  std::vector<std::uint32_t> get_integers(std::string_view parameter) const {
    std::vector<std::uint32_t> integers;
    for (const ValueId item : graph_.get_list_items(graph_.find_argument(*call_, parameter)))
      integers.push_back(*graph_.get_if<std::int64_t>(item));
    return integers;
  }

  /// Returns `KernelCall::backend_flags` of the current call, plus the flags that its arguments represent.
  std::uint32_t get_flags() const {
    return call_->backend_flags | (get_literal<bool>("transposed") ? kTransposeFlag : 0) |
           (get_literal<bool>("align_corners") ? kAlignCornersFlag : 0) |
           (get_literal<bool>("keepdim") ? kKeepDimsFlag : 0);
  }

  flatbuffers::Offset<void> write_convolution(bool is_depthwise) {
    const auto padding = get_integers("padding"), stride = get_integers("stride"), dilation = get_integers("dilation"),
               output_padding = get_integers("output_padding");
    // The weight's shape is [output channels, height, width, input channels per group], or [1, height, width, output
    // channels] if `is_depthwise`.
    const Shape& weight_sizes = graph_.get_tensor(graph_.find_argument(*call_, "weight"))->sizes;
    const auto groups = get_literal<std::int64_t>("groups");
    if (weight_sizes.size() != 4 || groups <= 0)
      throw_rejected("a convolution has a weight of rank {} and {} groups", weight_sizes.size(), groups);
    return xnn::Create_XNNNodeConv(builder_, padding[0], padding[1], padding[2], padding[3], weight_sizes[1],
                                   weight_sizes[2], stride[0], stride[1], dilation[0], dilation[1],
                                   weight_sizes[is_depthwise ? 0 : 3], weight_sizes[is_depthwise ? 3 : 0] / groups,
                                   groups, output_padding[0], output_padding[1], get_tensor_id("input"),
                                   get_tensor_id("weight"), get_tensor_id("bias"), get_tensor_id("out"), get_flags())
        .Union();
  }

  /// Writes the current call as the flatbuffer table that holds the parameters of a node of type `node_type`.
  flatbuffers::Offset<void> write_operation(xnn::XNodeUnion node_type) {
    using enum xnn::XNodeUnion;
    const std::uint32_t self = get_tensor_id("self"), out = get_tensor_id("out"), flags = get_flags();
    switch (node_type) {
      case XNNFullyConnected:
        return xnn::CreateXNNFullyConnected(builder_, get_tensor_id("input"), get_tensor_id("weight"),
                                            get_tensor_id("bias"), out, flags)
            .Union();
      case XNNBatchMatrixMultiply:
        return xnn::Create_XNNNode2x1(builder_, self, get_tensor_id("mat2"), out, flags).Union();
      case XNNScaledDotProductAttention:
        return xnn::CreateXNNScaledDotProductAttention(builder_, get_tensor_id("query"), get_tensor_id("key"),
                                                       get_tensor_id("value"), get_tensor_id("scale"),
                                                       get_tensor_id("attn_mask"), out, flags)
            .Union();
      case XNNConv2d:
      case XNNConvTranspose2d:
      case XNNDepthwiseConv2d:
        return write_convolution(node_type == XNNDepthwiseConv2d);
      case XNNAvgPooling2d:
      case XNNMaxPooling2d: {
        const auto padding = get_integers("padding"), window_size = get_integers("kernel_size"),
                   stride = get_integers("stride"), dilation = get_integers("dilation");
        return xnn::Create_XNNPooling2D(builder_, padding[0], padding[1], padding[2], padding[3], window_size[0],
                                        window_size[1], stride[0], stride[1], dilation[0], dilation[1], self, out,
                                        flags)
            .Union();
      }
      case XNNArgMaxPooling2d: {
        const auto padding = get_integers("padding"), window_size = get_integers("kernel_size");
        return xnn::CreateXNNArgMaxPooling2d(builder_, padding[0], padding[1], padding[2], padding[3], window_size[0],
                                             window_size[1], self, out, get_tensor_id("indices"), flags)
            .Union();
      }
      case XNNStaticMax:
      case XNNStaticMean: {
        const auto axes = get_integers("dim");
        return xnn::Create_XNNStaticReduceDirect(builder_, &axes, self, out, flags).Union();
      }
      case XNNStaticResizeBilinear2D: {
        const auto size = get_integers("output_size");
        return xnn::CreateXNNStaticResizeBilinear2D(builder_, size[0], size[1], self, out, flags).Union();
      }
      case XNNDepthToSpace2d:
        return xnn::CreateXNNDepthToSpace2d(builder_, get_literal<std::int64_t>("block_size"), self, out, flags)
            .Union();
      case XNNStaticTranspose: {
        const auto dims = get_integers("dims");
        return xnn::CreateXNNStaticTransposeDirect(builder_, dims.size(), &dims, self, out, flags).Union();
      }
      case XNNStaticReshape: {
        const auto dims = get_integers("size");
        return xnn::CreateXNNStaticReshapeDirect(builder_, dims.size(), &dims, self, out, flags).Union();
      }
      case XNNStaticSlice: {
        const auto offsets = get_integers("offsets"), sizes = get_integers("sizes");
        return xnn::CreateXNNStaticSliceDirect(builder_, sizes.size(), &offsets, &sizes, self, out, flags).Union();
      }
      case XNNStaticConstantPad: {
        const auto before = get_integers("before"), after = get_integers("after");
        return xnn::CreateXNNStaticConstantPadDirect(builder_, &before, &after, get_float("value"), self, out, flags)
            .Union();
      }
      case XNNConcatenate2:
      case XNNConcatenate3:
      case XNNConcatenate4:
      case XNNConcatenate5: {
        std::vector<std::uint32_t> ids =
            list_serialized_ids(graph_.get_list_items(graph_.find_argument(*call_, "tensors")));
        ids.resize(5, kInvalidValueId);  // The table has five input fields.
        return xnn::Create_XNNCat(builder_, get_literal<std::int64_t>("dim"), ids[0], ids[1], ids[2], ids[3], out,
                                  flags, ids[4])
            .Union();
      }
      case XNNELU:
        return xnn::CreateXNNELU(builder_, get_float("alpha"), self, out, flags).Union();
      case XNNLeakyReLU:
        return xnn::CreateXNNLeakyReLU(builder_, get_float("negative_slope"), self, out, flags).Union();
      default:
        return get_tensor_id("other") == kInvalidValueId
                   ? xnn::Create_XNNNode1x1(builder_, self, out, flags).Union()
                   : xnn::Create_XNNNode2x1(builder_, self, get_tensor_id("other"), out, flags).Union();
    }
  }

  flatbuffers::Offset<xnn::XNode> write_node(const Instruction& instruction) {
    call_ = instruction.get_kernel_call();
    if (!call_) throw_rejected("an instruction of an XNNPACK graph is not a kernel call");
    const xnn::XNodeUnion node_type = get_node_type(graph_, *call_).type;
    const auto operation = write_operation(node_type);
    const float min = get_float("min", -INFINITY), max = get_float("max", INFINITY);
    const bool has_clamp = min != -INFINITY || max != INFINITY;
    return xnn::CreateXNode(builder_, node_type, operation, instruction.debug_handle,
                            /*output_min_max=*/has_clamp ? xnn::CreateOutputMinMax(builder_, min, max) : 0);
  }

  /// Returns the payload: an XH00 header followed by the finished flatbuffer. The header's fields are the magic (byte
  /// 4), the header length (8), the flatbuffer's offset (10) and size (14), and the constant data's offset (18).
  Blob add_header() {
    constexpr std::uint32_t kHeaderBytes = 30, kFlatbufferOffset = 32;
    const std::uint32_t flatbuffer_bytes = builder_.GetSize();
    const std::uint32_t data_offset = align_up(kFlatbufferOffset + flatbuffer_bytes, 16);
    std::vector<char> bytes(data_offset);
    const auto write_field = [&](std::size_t offset, const auto& field) {
      std::memcpy(&bytes[offset], &field, sizeof(field));
    };
    kHeaderMagic.copy(&bytes[4], kHeaderMagic.size());
    write_field(8, std::uint16_t{kHeaderBytes});
    write_field(10, kFlatbufferOffset);
    write_field(14, flatbuffer_bytes);
    write_field(18, data_offset);  // The data size at byte 22 stays 0, because all constants are named data.

    std::memcpy(&bytes[kFlatbufferOffset], builder_.GetBufferPointer(), flatbuffer_bytes);
    return Blob::from_vector(std::move(bytes));
  }

  const Method& graph_;
  format::NamedDataMap& named_data_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<flatbuffers::Offset<xnn::ConstantDataOffset>> constants_;
  /// Per value: its index among the tensors of `graph_`, or kInvalidValueId if it is not a tensor.
  IdVector<ValueId, std::uint32_t> serialized_ids_;

  const KernelCall* call_ = nullptr;  ///< The call that is being written.
};

}  // namespace

Blob serialize_graph(const Method& graph, format::NamedDataMap& named_data) {
  return XnnpackWriter(graph, named_data).write();
}

}  // namespace ptescope::backends::xnnpack
