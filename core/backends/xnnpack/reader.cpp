#include "core/backends/xnnpack/reader.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include <schema/xnnpack_generated.h>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/xnnpack/node_types.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack {
namespace {

/// Returns nullopt for a datatype that a newer exporter added.
std::optional<DType> convert_xnnpack_dtype(xnn::XNNDatatype type) {
  using enum xnn::XNNDatatype;
  switch (type) {
    case xnn_datatype_fp32:
    case xnn_datatype_pfp32:
      return DType::Float32;
    case xnn_datatype_fp16:
      return DType::Float16;
    case xnn_datatype_bf16:
      return DType::BFloat16;
    case xnn_datatype_qint8:
    case xnn_datatype_qcint8:
    case xnn_datatype_qdint8:
    case xnn_datatype_qpint8:
      return DType::Int8;
    case xnn_datatype_quint8:
    case xnn_datatype_qcint2:
    case xnn_datatype_qcint4:
    case xnn_datatype_qbint4:
      return DType::UInt8;
    case xnn_datatype_qint32:
    case xnn_datatype_qcint32:
    case xnn_datatype_int32:
      return DType::Int32;
    default:
      return std::nullopt;
  }
}

/// Converts the graph of an XnnpackBackend payload to a Method of `xnnpack::` operators.
class XnnpackImporter {
 public:
  explicit XnnpackImporter(FlatbufferPayload& payload)
      : payload_(payload),
        graph_(payload.read_limit.verify_root<xnn::XNNGraph>(payload.flatbuffer, "the XNNPACK graph")) {}

  Method import_graph() && {
    method_.name = "XNNPACK graph";
    method_.graph_traits = {.is_backend_graph = true, .uses_memory_order = true};
    method_.values.reserve(format::get_vector_size(graph_.xvalues()) + 1);
    for (const xnn::XValue& value : format::iterate_tables(graph_.xvalues())) add_tensor(value);
    null_value_ = method_.values.add(Null{});
    collect_inputs_and_outputs();
    for (const xnn::XNode& node : format::iterate_tables(graph_.xnodes())) add_node(node);
    if (!unknown_nodes_.empty()) infer_unknown_operands();
    return std::move(method_);
  }

 private:
  void attach_constant(Tensor& tensor, std::uint32_t constant_index) {
    if (format::get_vector_size(graph_.constant_data()) > 0)
      return payload_.attach_constant(tensor, format::get_table_at(graph_.constant_data(), constant_index, "constant"));
    const xnn::Buffer& inline_buffer = format::get_table_at(graph_.constant_buffer(), constant_index, "constant");
    tensor.source = DataSource::Embedded;
    tensor.data =
        format::get_vector_bytes(payload_.flatbuffer, inline_buffer.storage()).slice(0, tensor.get_size_bytes());
  }

  /// Returns the stored size of the constant in bytes.
  std::int64_t get_constant_size_bytes(std::uint32_t constant_index) const {
    if (format::get_vector_size(graph_.constant_data()) > 0)
      return format::get_table_at(graph_.constant_data(), constant_index, "constant").size();
    return format::get_vector_size(
        format::get_table_at(graph_.constant_buffer(), constant_index, "constant").storage());
  }

  /// Sets `quantization.scales`. Inline scales are float32, and scales in a constant buffer have `stored_dtype`.
  template <class Scheme>
  void read_scales(Quantization& quantization, const Scheme& scheme, DType stored_dtype, std::int64_t scale_count) {
    if (scheme.scale_buffer_idx() == 0) {  // The scales are inline.
      quantization.scales =
          format::get_vector_bytes(payload_.flatbuffer, scheme.scale()).slice(0, scale_count * sizeof(float));
      return;
    }
    Tensor scales = Tensor::make_contiguous(stored_dtype, {scale_count});
    attach_constant(scales, scheme.scale_buffer_idx());
    quantization.scales = scales.data;
    quantization.scale_dtype = stored_dtype;
    if (scales.data_key) quantization.scales_key = *scales.data_key;
  }

  Quantization read_quantization(const xnn::XNNQuantizedTensorValue& source, const Tensor& tensor) {
    Quantization result;
    const xnn::XNNDatatype type = source.tensor_value()->datatype();
    if (type == xnn::XNNDatatype::xnn_datatype_qcint4 || type == xnn::XNNDatatype::xnn_datatype_qbint4) {
      result.bits = 4;
      // XNNPACK stores 4-bit weights as unsigned values with an offset of 8.
      result.zero_point = 8;
    }
    if (type == xnn::XNNDatatype::xnn_datatype_qcint2) result.bits = 2;
    if (tensor.sizes.empty() && result.bits == 4) throw_error("a 4-bit tensor has no dimensions");
    if (const auto* per_tensor = source.quant_params_as_PerTensorQuant()) {
      result.scale = per_tensor->scale();
      result.zero_point = per_tensor->zero_point();
    } else if (const auto* per_token = source.quant_params_as_PerTokenDynamicQuant()) {
      result.scheme = Quantization::Scheme::PerToken;
      result.token_dim_count = std::clamp<int>(per_token->num_nonbatch_dims(), 0, std::ssize(tensor.sizes));
    } else if (const auto* per_channel = source.quant_params_as_PerChannelQuant()) {
      result.scheme = Quantization::Scheme::PerChannel;
      result.channel_dim = per_channel->channel_dim();
      if (static_cast<std::size_t>(result.channel_dim) >= tensor.sizes.size())
        throw_error("channel_dim {} is out of range for a tensor of rank {}", result.channel_dim, tensor.sizes.size());
      read_scales(result, *per_channel, DType::Float32, tensor.sizes[result.channel_dim]);
    } else {
      const xnn::PerChannelGroupQuant& per_group =
          format::require_table(source.quant_params_as_PerChannelGroupQuant(), "quant_params");
      result.scheme = Quantization::Scheme::PerGroup;
      result.group_size = per_group.group_size();
      if (tensor.sizes.size() != 2 || result.group_size <= 0 || tensor.sizes[1] % result.group_size != 0) {
        throw_error("group_size {} does not divide the rows of a {} tensor", result.group_size,
                    describe_tensor(tensor));
      }
      read_scales(result, per_group, DType::BFloat16, tensor.sizes[0] * tensor.sizes[1] / result.group_size);
    }
    return result;
  }

  void add_tensor(const xnn::XValue& value) {
    if (value.xvalue_union_type() > xnn::XValueUnion::MAX)
      throw_error("XNNPACK value type {} is unknown", to_index(value.xvalue_union_type()));
    const xnn::XNNQuantizedTensorValue* quantized = value.xvalue_union_as_XNNQuantizedTensorValue();
    const xnn::XNNTensorValue& source = format::require_table(
        quantized ? quantized->tensor_value() : value.xvalue_union_as_XNNTensorValue(), "a tensor");
    const std::optional<DType> dtype = convert_xnnpack_dtype(source.datatype());
    std::string unknown_feature;
    if (!dtype) {
      unknown_feature = fmt::format("datatype_{}", static_cast<int>(source.datatype()));
    } else if (quantized && quantized->quant_params_type() > xnn::XNNQuantParams::MAX) {
      unknown_feature = fmt::format("quantization_type_{}", to_index(quantized->quant_params_type()));
    }
    Tensor tensor = format::make_validated_tensor(dtype.value_or(DType::UInt8),
                                                  payload_.read_limit.read_vector<std::int64_t>(source.dims()));
    if (unknown_feature.empty()) {
      if (quantized) tensor.quantization = std::make_shared<const Quantization>(read_quantization(*quantized, tensor));
    } else if (source.constant_buffer_idx() != 0) {
      // The element size of such a constant is unknown, so it is listed as its stored bytes.
      tensor = format::make_validated_tensor(DType::UInt8, {get_constant_size_bytes(source.constant_buffer_idx())});
    }
    // A `constant_buffer_idx` of 0 means that the tensor is not a constant.
    if (source.constant_buffer_idx() != 0) attach_constant(tensor, source.constant_buffer_idx());
    const ValueId id = method_.values.add(std::move(tensor));
    if (!unknown_feature.empty()) unknown_features_[id] = std::move(unknown_feature);
    values_by_xnn_id_[source.id_out()] = id;
    if (source.flags() & kExternalInputFlag) inputs_[source.external_id()] = id;
    if (source.flags() & kExternalOutputFlag) outputs_[source.external_id()] = id;
  }

  /// Orders the inputs and outputs by external id, which is the index of the delegate call's argument. An argument that
  /// the graph does not use is listed as None.
  void collect_inputs_and_outputs() {
    const auto fill_list = [&](std::vector<ValueId>& list, std::size_t first_external_id, std::size_t end_external_id,
                               const auto& values_by_external_id) {
      payload_.read_limit.consume_bytes((end_external_id - first_external_id) * sizeof(ValueId));
      list.assign(end_external_id - first_external_id, null_value_);
      for (const auto& [external_id, id] : values_by_external_id) list[external_id - first_external_id] = id;
    };
    const std::size_t inputs_end = inputs_.empty() ? 0 : inputs_.rbegin()->first + 1;
    const std::size_t first_output = outputs_.empty() ? inputs_end : outputs_.begin()->first;
    if (first_output < inputs_end) throw_error("the external ids of the inputs and outputs are interleaved");
    fill_list(method_.inputs, 0, first_output, inputs_);
    if (!outputs_.empty()) fill_list(method_.outputs, first_output, outputs_.rbegin()->first + 1, outputs_);
  }

  ValueId get_tensor(std::uint32_t xnn_id) const {
    const auto it = values_by_xnn_id_.find(xnn_id);
    if (it == values_by_xnn_id_.end()) throw_error("a node references undefined tensor {}", xnn_id);
    return it->second;
  }
  ValueId get_optional_tensor(std::uint32_t xnn_id) const {
    return xnn_id == kInvalidValueId ? null_value_ : get_tensor(xnn_id);
  }
  ValueId add_literal(Value value) { return method_.values.add(std::move(value)); }
  ValueId add_integers(const std::vector<std::int64_t>& integers) { return add_int_list(method_, integers); }
  ValueId add_integers(const flatbuffers::Vector<std::uint32_t>* integers) {
    if (format::get_vector_size(integers) > 16)
      throw_error("a node has a list of {} dimensions, which exceeds the limit of 16", integers->size());
    return add_integers(payload_.read_limit.read_vector<std::int64_t>(integers));
  }
  ValueId add_padding(const auto& node) {
    return add_integers({node.padding_top(), node.padding_right(), node.padding_bottom(), node.padding_left()});
  }

  /// Returns a Bool value that tells whether the current node has `flag`, and removes `flag` from `node_flags_`.
  ValueId extract_flag(std::uint32_t flag) {
    return add_literal((std::exchange(node_flags_, node_flags_ & ~flag) & flag) != 0);
  }

  /// Casts a node's table. Sets `node_flags_`, and `has_unknown_fields_` to whether it has a field after `last_field`.
  template <class Table>
  const Table& read_table(const void* table, flatbuffers::voffset_t last_field = Table::VT_FLAGS) {
    // `last_field` is a byte offset into the vtable, whose entries have 2 bytes and whose header has two entries. The
    // index of that field is `last_field / 2 - 2`, so the expression below is the index of the next field.
    has_unknown_fields_ = format::has_field_at_or_after(table, last_field / sizeof(last_field) - 1);
    const Table& node = *static_cast<const Table*>(table);
    node_flags_ = node.flags();
    return node;
  }

  /// Returns the node's arguments in the order of the operator schema, without `min` and `max`.
  std::vector<ValueId> read_arguments(xnn::XNodeUnion node_type, const void* table) {
    using enum xnn::XNodeUnion;
    switch (node_type) {
      case XNNAdd:
      case XNNDiv:
      case XNNMinimum:
      case XNNMaximum:
      case XNNMultiply:
      case XNNSubtract:
      case XNNPReLU:
      case XNNBatchMatrixMultiply: {
        const auto& node = read_table<xnn::_XNNNode2x1>(table);
        if (node_type != XNNBatchMatrixMultiply)
          return {get_tensor(node.input1_id()), get_tensor(node.input2_id()), get_tensor(node.output_id())};
        return {get_tensor(node.input1_id()), get_tensor(node.input2_id()), extract_flag(kTransposeFlag),
                get_tensor(node.output_id())};
      }
      case XNNLeakyReLU: {
        const auto& node = read_table<xnn::XNNLeakyReLU>(table);
        return {get_tensor(node.input_id()), add_literal(double{node.negative_slope()}), get_tensor(node.output_id())};
      }
      case XNNELU: {
        const auto& node = read_table<xnn::XNNELU>(table);
        return {get_tensor(node.input_id()), add_literal(double{node.alpha()}), get_tensor(node.output_id())};
      }
      case XNNFullyConnected: {
        const auto& node = read_table<xnn::XNNFullyConnected>(table);
        return {get_tensor(node.input1_id()), get_tensor(node.filter_id()), get_optional_tensor(node.bias_id()),
                extract_flag(kTransposeFlag), get_tensor(node.output_id())};
      }
      case XNNStaticTranspose: {
        const auto& node = read_table<xnn::XNNStaticTranspose>(table);
        return {get_tensor(node.input_id()), add_integers(node.perm()), get_tensor(node.output_id())};
      }
      case XNNStaticReshape: {
        const auto& node = read_table<xnn::XNNStaticReshape>(table);
        return {get_tensor(node.input_id()), add_integers(node.new_shape()), get_tensor(node.output_id())};
      }
      case XNNStaticSlice: {
        const auto& node = read_table<xnn::XNNStaticSlice>(table);
        return {get_tensor(node.input_id()), add_integers(node.offsets()), add_integers(node.sizes()),
                get_tensor(node.output_id())};
      }
      case XNNStaticResizeBilinear2D: {
        const auto& node = read_table<xnn::XNNStaticResizeBilinear2D>(table);
        return {get_tensor(node.input_id()), add_integers({node.new_height(), node.new_width()}),
                extract_flag(kAlignCornersFlag), get_tensor(node.output_id())};
      }
      case XNNStaticConstantPad: {
        const auto& node = read_table<xnn::XNNStaticConstantPad>(table);
        return {get_tensor(node.input_id()), add_integers(node.pre_paddings()), add_integers(node.post_paddings()),
                add_literal(double{node.padding_value()}), get_tensor(node.output_id())};
      }
      case XNNConcatenate2:
      case XNNConcatenate3:
      case XNNConcatenate4:
      case XNNConcatenate5: {
        const auto& node = read_table<xnn::_XNNCat>(table, xnn::_XNNCat::VT_INPUT5_ID);
        const std::array ids{node.input1_id(), node.input2_id(), node.input3_id(), node.input4_id(), node.input5_id()};
        TensorList input_list;
        for (const std::uint32_t id : std::span(ids).first(get_node_type(node_type).list_length)) {
          input_list.items.push_back(get_tensor(id));
        }
        return {add_literal(std::move(input_list)), add_literal(std::int64_t{node.axis()}),
                get_tensor(node.output_id())};
      }
      case XNNScaledDotProductAttention: {
        const auto& node = read_table<xnn::XNNScaledDotProductAttention>(table);
        return {get_tensor(node.query_id()), get_tensor(node.key_id()),  get_tensor(node.value_id()),
                get_tensor(node.scale_id()), get_tensor(node.mask_id()), get_tensor(node.output_id())};
      }
      case XNNConv2d:
      case XNNDepthwiseConv2d:
      case XNNConvTranspose2d: {
        const auto& node = read_table<xnn::_XNNNodeConv>(table);
        const std::int64_t groups =
            node_type == XNNDepthwiseConv2d ? std::int64_t{node.groups()} * node.group_input_channels() : node.groups();
        return {get_tensor(node.input1_id()),
                get_tensor(node.filter_id()),
                get_optional_tensor(node.bias_id()),
                add_integers({node.subsampling_height(), node.subsampling_width()}),
                add_padding(node),
                add_integers({node.dilation_height(), node.dilation_width()}),
                add_integers({node.adjustment_height(), node.adjustment_width()}),
                add_literal(groups),
                get_tensor(node.output_id())};
      }
      case XNNAvgPooling2d:
      case XNNMaxPooling2d: {
        const auto& node = read_table<xnn::_XNNPooling2D>(table);
        const auto get_dilation = [&](std::int64_t dilation) { return node_type == XNNAvgPooling2d ? 1 : dilation; };
        return {get_tensor(node.input_id()),
                add_integers({node.pooling_height(), node.pooling_width()}),
                add_integers({node.stride_height(), node.stride_width()}),
                add_padding(node),
                add_integers({get_dilation(node.dilation_height()), get_dilation(node.dilation_width())}),
                get_tensor(node.output_id())};
      }
      case XNNArgMaxPooling2d: {
        const auto& node = read_table<xnn::XNNArgMaxPooling2d>(table);
        return {get_tensor(node.input_id()), add_integers({node.pooling_height(), node.pooling_width()}),
                add_padding(node), get_tensor(node.output_value_id()), get_tensor(node.output_index_id())};
      }
      case XNNDepthToSpace2d: {
        const auto& node = read_table<xnn::XNNDepthToSpace2d>(table);
        return {get_tensor(node.input_id()), add_literal(std::int64_t{node.block_size()}),
                get_tensor(node.output_id())};
      }
      case XNNStaticMean:
      case XNNStaticMax: {
        const auto& node = read_table<xnn::_XNNStaticReduce>(table);
        return {get_tensor(node.input_id()), add_integers(node.reduction_axes()), extract_flag(kKeepDimsFlag),
                get_tensor(node.output_id())};
      }
      default: {
        const auto& node = read_table<xnn::_XNNNode1x1>(table);
        return {get_tensor(node.input_id()), get_tensor(node.output_id())};
      }
    }
  }

  void add_node(const xnn::XNode& node) {
    if (!node.xnode_union() || node.xnode_union_type() == xnn::XNodeUnion::NONE)
      throw_error("node {} is empty", method_.instructions.size());
    if (node.xnode_union_type() > xnn::XNodeUnion::MAX) return add_unknown_node(node);
    const OperatorId op = ops::get_or_add_operator(method_, get_node_type(node.xnode_union_type()).operator_name);
    const OperatorSpec* spec = method_.operators[op].spec;
    std::vector<ValueId> args = read_arguments(node.xnode_union_type(), node.xnode_union());
    if (const auto min_index = spec->find_parameter_index("min")) {
      const auto add_clamp_limit = [&](double value) { return std::isinf(value) ? null_value_ : add_literal(value); };
      const xnn::OutputMinMax* clamp = node.output_min_max();
      args.insert(args.begin() + *min_index, {clamp ? add_clamp_limit(clamp->output_min()) : null_value_,
                                              clamp ? add_clamp_limit(clamp->output_max()) : null_value_});
    }
    KernelCall call{.op = op, .args = std::move(args), .backend_flags = node_flags_};
    if (const std::string feature = find_unknown_feature(call); !feature.empty()) {
      TensorList results;
      for (const Parameter& parameter : spec->parameters | std::views::reverse) {
        if (parameter.access != AccessKind::Write) break;
        results.items.insert(results.items.begin(), call.args.back());
        call.args.pop_back();
      }
      call.op = get_or_add_opaque_operator(method_, fmt::format("{}.{}", spec->name, feature));
      call.result = add_literal(std::move(results));
    }
    method_.instructions.push_back({.call = std::move(call), .debug_handle = node.debug_handle()});
  }

  /// Returns the name of an unknown field, datatype or quantization type of the last node read, or an empty string.
  std::string find_unknown_feature(const KernelCall& call) const {
    if (has_unknown_fields_) return "unknown_fields";
    if (unknown_features_.empty()) return {};
    for (const ValueId argument : call.args) {
      for (const ValueId item : method_.get_list_items(argument)) {
        if (const auto it = unknown_features_.find(item); it != unknown_features_.end()) return it->second;
      }
    }
    return {};
  }

  /// The layout of the node's table is unknown, so every 32-bit field that equals a tensor id counts as an operand.
  /// The verifier has not checked the table, so it is read with bounds checks.
  void add_unknown_node(const xnn::XNode& node) {
    const Blob& buffer = payload_.flatbuffer;
    const std::int64_t table_offset = static_cast<const std::byte*>(node.xnode_union()) - buffer.data();
    const std::int64_t vtable_offset = table_offset - buffer.read<std::int32_t>(table_offset);
    const int vtable_bytes = buffer.read<std::uint16_t>(vtable_offset);
    const int table_bytes = buffer.read<std::uint16_t>(vtable_offset + 2);
    payload_.read_limit.consume_bytes(vtable_bytes);
    std::set<ValueId> operands;
    // Field offsets follow the vtable's 4-byte header. An offset of 0 means that the field has its default, 0.
    for (int entry_offset = 4; entry_offset < vtable_bytes; entry_offset += 2) {
      const int field_offset = buffer.read<std::uint16_t>(vtable_offset + entry_offset);
      if (field_offset + 4 > table_bytes) continue;
      const auto it =
          values_by_xnn_id_.find(field_offset == 0 ? 0 : buffer.read<std::uint32_t>(table_offset + field_offset));
      if (it != values_by_xnn_id_.end()) operands.insert(it->second);
    }
    const OperatorId op =
        get_or_add_opaque_operator(method_, fmt::format("xnnpack::node_type_{}", to_index(node.xnode_union_type())));
    unknown_nodes_.insert(method_.instructions.size());
    method_.instructions.push_back({KernelCall{op, {operands.begin(), operands.end()}, add_literal(TensorList{})}});
  }

  /// Returns the tensors that `call` accesses with `access_kind`.
  std::vector<ValueId> list_operands(const KernelCall& call, AccessKind access_kind) const {
    const OperatorSpec* spec = method_.operators[call.op].spec;
    std::vector<ValueId> operands = method_.get_list_items(access_kind == AccessKind::Write ? call.result : kNoValue);
    for (std::size_t index = 0; index < call.args.size(); ++index) {
      if ((spec ? spec->parameters[index].access : AccessKind::Read) == access_kind)
        operands.append_range(method_.get_list_items(call.args[index]));
    }
    std::erase_if(operands, [&](ValueId id) { return !method_.get_tensor(id); });
    return operands;
  }

  /// Infers the inputs and outputs of unknown nodes. Such a node reads each candidate operand that is already defined,
  /// and writes each one that has no other producer. A tensor that still has no writer is assigned to the last unknown
  /// node before its first use, and one that has no reader to the first unknown node after its definition.
  void infer_unknown_operands() {
    std::set<ValueId> defined_tensors(method_.inputs.begin(), method_.inputs.end());
    for (const ValueId id : method_.values.get_ids()) {
      if (method_.get_tensor(id) && method_.get_tensor(id)->has_data()) defined_tensors.insert(id);
    }
    // The inputs, the constants, and the results of known nodes.
    std::set<ValueId> tensors_with_source = defined_tensors;
    std::set<ValueId> tensors_with_reader(method_.outputs.begin(), method_.outputs.end());
    for (const Instruction& instruction : method_.instructions) {
      tensors_with_source.insert_range(list_operands(*instruction.get_kernel_call(), AccessKind::Write));
      tensors_with_reader.insert_range(list_operands(*instruction.get_kernel_call(), AccessKind::Read));
    }
    KernelCall* last_unknown_call = nullptr;
    const auto add_result = [&](ValueId id) {
      std::get<TensorList>(method_.values[last_unknown_call->result]).items.push_back(id);
    };
    const auto assign_missing_writer = [&](ValueId id) {
      if (last_unknown_call && method_.get_tensor(id) && !tensors_with_source.contains(id) &&
          defined_tensors.insert(id).second)
        add_result(id);
    };
    // The tensors that were defined since the previous unknown node.
    std::vector<ValueId> recently_defined(defined_tensors.begin(), defined_tensors.end());
    for (std::size_t index = 0; index < method_.instructions.size(); ++index) {
      auto& call = std::get<KernelCall>(method_.instructions[index].call);
      if (unknown_nodes_.contains(index)) {
        last_unknown_call = &call;
        for (const ValueId id : std::exchange(call.args, {})) {
          if (defined_tensors.contains(id)) call.args.push_back(id);
          if (!tensors_with_source.contains(id)) add_result(id);
        }
        for (const ValueId id : std::exchange(recently_defined, {})) {
          if (method_.get_tensor(id) && !tensors_with_reader.contains(id)) call.args.push_back(id);
        }
      } else {
        std::ranges::for_each(list_operands(call, AccessKind::Read), assign_missing_writer);
      }
      const std::vector<ValueId> results = list_operands(call, AccessKind::Write);
      defined_tensors.insert_range(results);
      recently_defined.append_range(results);
    }
    std::ranges::for_each(method_.outputs, assign_missing_writer);
  }

  FlatbufferPayload& payload_;
  const xnn::XNNGraph& graph_;
  Method method_;
  ValueId null_value_{};
  std::unordered_map<std::uint32_t, ValueId> values_by_xnn_id_;
  std::map<std::size_t, ValueId> inputs_;   ///< By external id.
  std::map<std::size_t, ValueId> outputs_;  ///< By external id.
  /// For each tensor whose datatype or quantization this reader does not know, a name such as "datatype_20".
  std::map<ValueId, std::string> unknown_features_;
  std::set<std::size_t> unknown_nodes_;  ///< The instruction indices of the nodes whose type is not in the schema.
  bool has_unknown_fields_ = false;      ///< Whether the node table that was read last has fields beyond the schema.
  std::uint32_t node_flags_ = 0;         ///< The flags of that table that no argument represents.
};

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  FlatbufferPayload payload(source, kHeaderMagic);
  if (!format::has_magic(payload.flatbuffer, 4, "XN01") && !format::has_magic(payload.flatbuffer, 4, "XN00")) {
    throw_error("the payload is not an XNNPACK graph of a known version (expected identifier XN00 or XN01)");
  }
  return {.graph = XnnpackImporter(payload).import_graph(), .named_data_keys = std::move(payload.named_data_keys)};
}

}  // namespace ptescope::backends::xnnpack
