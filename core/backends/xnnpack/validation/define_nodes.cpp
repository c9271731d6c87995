#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <unordered_map>

#include "core/backends/xnnpack/node_types.h"
#include "core/backends/xnnpack/validation/subgraph.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::xnnpack::validation {
namespace {

using enum xnn::XNodeUnion;

constexpr DatatypeSet kPoolingTypes = kFp32 | kFp16 | kQint8 | kQuint8, kRealTypes = kPoolingTypes | kBf16,
                      kNumericTypes = kRealTypes | kInt32,
                      kByteAddressableTypes = kNumericTypes | kQint32 | kQcint32 | kQcint8 | kQdint8;

/// The value IDs that a node's table holds, and its flags.
struct OperandIds {
  std::vector<std::uint32_t> inputs;
  std::vector<std::uint32_t> outputs;
  std::uint32_t flags = 0;
};

template <class Table>
OperandIds get_unary_operand_ids(const SubgraphNode& node) {
  const auto& table = node.get_table<Table>();
  return {{table.input_id()}, {table.output_id()}, table.flags()};
}

template <class Table>
OperandIds get_weighted_operand_ids(const SubgraphNode& node) {
  const auto& table = node.get_table<Table>();
  OperandIds ids{{table.input1_id(), table.filter_id()}, {table.output_id()}, table.flags()};
  if (table.bias_id() != kInvalidId) ids.inputs.push_back(table.bias_id());
  return ids;
}

OperandIds get_operand_ids(const SubgraphNode& node) {
  if (node.get_type() == NONE || !node.source->xnode_union()) fail(Problem::Corrupt, FailsToLoad, "is empty");
  if (is_binary_node(node) || node.get_type() == XNNBatchMatrixMultiply) {
    const auto& table = node.get_table<xnn::_XNNNode2x1>();
    return {{table.input1_id(), table.input2_id()}, {table.output_id()}, table.flags()};
  }
  if (const std::size_t input_count = get_node_type(node.get_type()).list_length) {
    const auto& table = node.get_table<xnn::_XNNCat>();
    OperandIds ids{{table.input1_id(), table.input2_id(), table.input3_id(), table.input4_id(), table.input5_id()},
                   {table.output_id()}};
    ids.inputs.resize(input_count);
    return ids;
  }
  switch (node.get_type()) {
    case XNNFullyConnected:
      return get_weighted_operand_ids<xnn::XNNFullyConnected>(node);
    case XNNConv2d:
    case XNNDepthwiseConv2d:
    case XNNConvTranspose2d:
      return get_weighted_operand_ids<xnn::_XNNNodeConv>(node);
    case XNNAvgPooling2d:
    case XNNMaxPooling2d:
      return get_unary_operand_ids<xnn::_XNNPooling2D>(node);
    case XNNArgMaxPooling2d: {
      const auto& table = node.get_table<xnn::XNNArgMaxPooling2d>();
      return {{table.input_id()}, {table.output_value_id(), table.output_index_id()}, table.flags()};
    }
    case XNNStaticMean:
    case XNNStaticMax:
      return get_unary_operand_ids<xnn::_XNNStaticReduce>(node);
    case XNNELU:
      return get_unary_operand_ids<xnn::XNNELU>(node);
    case XNNLeakyReLU:
      return get_unary_operand_ids<xnn::XNNLeakyReLU>(node);
    case XNNStaticTranspose:
      return get_unary_operand_ids<xnn::XNNStaticTranspose>(node);
    case XNNStaticReshape:
      return get_unary_operand_ids<xnn::XNNStaticReshape>(node);
    case XNNStaticSlice:
      return get_unary_operand_ids<xnn::XNNStaticSlice>(node);
    case XNNStaticResizeBilinear2D:
      return get_unary_operand_ids<xnn::XNNStaticResizeBilinear2D>(node);
    case XNNStaticConstantPad:
      return get_unary_operand_ids<xnn::XNNStaticConstantPad>(node);
    case XNNDepthToSpace2d:
      return get_unary_operand_ids<xnn::XNNDepthToSpace2d>(node);
    case XNNScaledDotProductAttention:
      fail(Problem::Parameter, FailsToLoad, "has a type that the runtime no longer implements");
    default:
      return get_unary_operand_ids<xnn::_XNNNode1x1>(node);
  }
}

[[noreturn]] void fail_datatypes(const SubgraphNode& node, check::RuntimeEffect effect = FailsToLoad) {
  std::string input_names;
  for (const SubgraphValue* input : node.inputs)
    input_names += fmt::format("{}{}", input_names.empty() ? "" : ", ", get_datatype_name(input->datatype));
  fail(Problem::Datatype, effect, "has the unsupported datatypes ({}) → {}", input_names,
       get_datatype_name(node.outputs[0]->datatype));
}

/// Requires that the inputs and the first output have the same datatype, which is one of `datatypes`.
void require_uniform_datatype(const SubgraphNode& node, DatatypeSet datatypes) {
  for (const SubgraphValue* input : node.inputs) {
    if (input->datatype != node.outputs[0]->datatype || !input->has_datatype(datatypes)) fail_datatypes(node);
  }
}

/// Like `require_uniform_datatype`, for a node that does not requantize its inputs.
void require_uniform_quantization(const SubgraphNode& node, DatatypeSet datatypes) {
  require_uniform_datatype(node, datatypes);
  const SubgraphValue& output = *node.outputs[0];
  if (!output.has_datatype(kQint8 | kQuint8)) return;
  for (const SubgraphValue* input : node.inputs) {
    if (input->scale == output.scale && input->zero_point == output.zero_point) continue;
    fail(Problem::Quantization, FailsToLoad,
         "cannot requantize, but its input has scale {} and zero point {}, and its output {} and {}", input->scale,
         input->zero_point, output.scale, output.zero_point);
  }
}

/// A combination of datatypes that a matrix product or a convolution supports.
struct KernelSignature {
  DatatypeSet input = 0;
  DatatypeSet filter = 0;
  DatatypeSet bias = 0;
  DatatypeSet output = 0;
};

// XNNPACK has no bf16 result of a product, but ExecuTorch inserts a conversion from fp32.
constexpr auto kFullyConnectedSignatures = std::to_array<KernelSignature>({
    {kBf16, kBf16, kFp32, kFp32 | kBf16},
    {kFp32, kFp32 | kQcint4 | kQcint8, kFp32, kFp32},
    {kFp32, kFp16, kFp16 | kFp32, kFp32},
    {kFp16, kFp32, kFp32, kFp16},
    {kFp16, kFp16, kFp16 | kFp32, kFp16},
    {kQdint8, kQcint2 | kQcint4 | kQcint8, kFp32, kFp32 | kFp16},
    {kQdint8, kQbint4, kFp32, kFp32 | kFp16 | kBf16},
    {kQint8, kQcint2 | kQcint4 | kQcint8, kQcint32 | kQint32, kQint8},
    {kQint8, kQint8, kQint32, kQint8},
    {kQuint8, kQuint8, kQint32, kQuint8},
});
constexpr auto kBatchMatMulSignatures = std::to_array<KernelSignature>({
    {kBf16, kBf16, 0, kFp32 | kBf16},
    {kFp16, kFp16, 0, kFp16},
    {kFp32, kFp32, 0, kFp32},
    {kFp32 | kQdint8, kQcint8, 0, kFp32},
    {kQint8, kQint8, 0, kQint8},
});
/// Every kind of convolution supports these.
constexpr auto kConvolutionSignatures = std::to_array<KernelSignature>({
    {kFp32, kFp32, kFp32, kFp32},
    {kFp32, kFp16, kFp16 | kFp32, kFp32},
    {kFp16, kFp32, kFp32, kFp16},
    {kQint8, kQint8, kQint32, kQint8},
    {kQint8, kQcint8, kQcint32, kQint8},
    {kQuint8, kQuint8, kQint32, kQuint8},
});
/// Only convolutions that are not transposed support these.
constexpr auto kHalfPrecisionSignatures = std::to_array<KernelSignature>({
    {kBf16, kBf16, kBf16 | kFp32, kBf16 | kFp32},
    {kFp16, kFp16, kFp16 | kFp32, kFp16},
});

bool matches_signature(const SubgraphNode& node, const KernelSignature& signature) {
  return node.inputs[0]->has_datatype(signature.input) && node.inputs[1]->has_datatype(signature.filter) &&
         (node.inputs.size() < 3 || node.inputs[2]->has_datatype(signature.bias)) &&
         node.outputs[0]->has_datatype(signature.output);
}

bool matches_any_signature(const SubgraphNode& node, std::span<const KernelSignature> signatures) {
  return std::ranges::any_of(signatures, [&](const KernelSignature& item) { return matches_signature(node, item); });
}

void require_valid_clamp(const SubgraphNode& node) {
  const xnn::OutputMinMax* clamp = node.source->output_min_max();
  if (clamp && !std::islessequal(clamp->output_min(), clamp->output_max()))
    fail(Problem::Parameter, FailsToLoad, "clamps to the empty range [{}, {}]", clamp->output_min(),
         clamp->output_max());
}

void require_flags(const SubgraphNode& node, std::uint32_t supported_flags) {
  if (node.flags & ~supported_flags)
    fail(Problem::Parameter, FailsToLoad, "has the unsupported flags {:#x}", node.flags);
}

void require_nonzero(std::string_view parameter, std::uint32_t first, std::uint32_t second = 1) {
  if (first == 0 || second == 0) fail(Problem::Parameter, FailsToLoad, "has a {} of 0", parameter);
}

void require_one_kind_of_padding(const SubgraphNode& node, const auto& table) {
  if ((node.flags & kSamePadding) &&
      (table.padding_top() | table.padding_right() | table.padding_bottom() | table.padding_left()))
    fail(Problem::Parameter, FailsToLoad, "has both explicit padding and the flag for same padding");
}

/// Returns the items of `list`, whose length must be in [`min_length`, `kMaxRank`].
Dims read_axis_list(const flatbuffers::Vector<std::uint32_t>* list, std::string_view parameter,
                    std::size_t min_length) {
  if (!list || list->size() < min_length || list->size() > kMaxRank)
    fail(Problem::Parameter, FailsToLoad, "has {} items in {}", format::get_vector_size(list), parameter);
  return {list->begin(), list->end()};
}

void require_channel_dim(const SubgraphValue& value, std::string_view role, std::size_t expected_dim) {
  if (value.has_datatype(kQcint2 | kQcint4 | kQcint8 | kQcint32 | kQbint4) &&
      static_cast<std::size_t>(value.channel_dim) != expected_dim) {
    fail(Problem::Quantization, FailsToLoad,
         "has a {} whose channel_dim is {}, but its output channels are dimension {}", role, value.channel_dim,
         expected_dim);
  }
}

void require_symmetric_filter(const SubgraphValue& filter) {
  if (filter.has_datatype(kQint8) && filter.zero_point != 0)
    fail(Problem::Quantization, FailsToLoad, "has an int8 filter whose zero point is {} and not 0", filter.zero_point);
}

void require_constant_weights(const SubgraphNode& node, check::RuntimeEffect effect = FailsToLoad) {
  if (!node.inputs[1]->is_constant || !node.inputs.back()->is_constant)
    fail(Problem::Parameter, effect, "has a filter or a bias that is not a constant");
}

void define_fully_connected(const SubgraphNode& node) {
  constexpr int kGroupSizeMultiple = 32;
  const SubgraphValue& filter = *node.inputs[1];
  const bool is_transposed = node.get_type() == XNNFullyConnected && (node.flags & kTransposeWeights);
  if (!matches_any_signature(node, kFullyConnectedSignatures)) fail_datatypes(node);
  // The filter and the bias may be non-constant only with an fp16 filter, or an fp32 filter and no fp16 output.
  const bool is_half_from_single = filter.has_datatype(kFp32) && node.outputs[0]->has_datatype(kFp16);
  if (!filter.has_datatype(kFp32 | kFp16) || is_half_from_single) {
    const bool is_bias_unchecked = filter.is_constant && filter.has_datatype(kQbint4 | kBf16);
    require_constant_weights(node, is_bias_unchecked ? WrongValues : FailsToLoad);
  }
  require_symmetric_filter(filter);
  require_channel_dim(filter, "filter", is_transposed ? 1 : 0);
  if (!filter.has_datatype(kQbint4)) return;
  if (is_transposed) fail(Problem::Quantization, FailsToLoad, "has a transposed filter with group scales");
  if (filter.group_size % kGroupSizeMultiple != 0 || filter.dims[1] % filter.group_size != 0) {
    fail(Problem::Quantization, FailsToLoad, "has the group size {}, which must be a multiple of {} that divides {}",
         filter.group_size, kGroupSizeMultiple, filter.dims[1]);
  }
}

void define_convolution(const SubgraphNode& node) {
  const auto& table = node.get_table<xnn::_XNNNodeConv>();
  const SubgraphValue &input = *node.inputs[0], &filter = *node.inputs[1];
  const bool is_transposed = node.get_type() == XNNConvTranspose2d,
             is_depthwise = node.get_type() == XNNDepthwiseConv2d;
  require_nonzero("kernel size", table.kernel_height(), table.kernel_width());
  require_nonzero("stride", table.subsampling_height(), table.subsampling_width());
  require_nonzero("dilation", table.dilation_height(), table.dilation_width());
  require_nonzero("group count", table.groups());
  require_nonzero("channel count", table.group_input_channels(), table.group_output_channels());
  if (is_depthwise) require_nonzero("depth multiplier", table.group_output_channels() / table.group_input_channels());
  require_flags(node, kTransientIndirection | (is_transposed ? 0 : kSamePadding));
  require_one_kind_of_padding(node, table);
  if (!matches_any_signature(node, kConvolutionSignatures) &&
      (is_transposed || !matches_any_signature(node, kHalfPrecisionSignatures)) &&
      (is_depthwise || !matches_signature(node, {kQdint8, kQcint8, kFp32, is_transposed ? kFp32 : kFp32 | kFp16})))
    fail_datatypes(node);
  if (input.has_datatype(kQdint8) && input.nonbatch_dim_count >= std::ssize(input.dims))
    fail(Problem::Quantization, FailsToLoad, "has a dynamically quantized input with no batch dimension");
  require_constant_weights(node);
  require_symmetric_filter(filter);
  require_channel_dim(filter, "filter", is_depthwise ? filter.dims.size() - 1 : 0);
  if (node.inputs.size() == 3) require_channel_dim(*node.inputs[2], "bias", 0);
  const std::uint64_t channel_count = std::uint64_t{table.groups()} * table.group_output_channels();
  if (node.get_type() == XNNConv2d && (filter.dims.empty() || filter.dims[0] != channel_count)) {
    fail(Problem::Channels, FailsToLoad, "has {} output channels, but a filter of shape {}", channel_count,
         format_dims(filter.dims));
  }
}

void define_pooling(const SubgraphNode& node) {
  const auto& table = node.get_table<xnn::_XNNPooling2D>();
  require_nonzero("window size", table.pooling_height(), table.pooling_width());
  require_nonzero("stride", table.stride_height(), table.stride_width());
  require_valid_clamp(node);
  require_one_kind_of_padding(node, table);
  if (node.get_type() == XNNMaxPooling2d) {
    require_nonzero("dilation", table.dilation_height(), table.dilation_width());
    return require_uniform_quantization(node, kPoolingTypes);
  }
  require_uniform_datatype(node, kPoolingTypes);
  if (!node.inputs[0]->has_datatype(kQint8 | kQuint8)) return;
  const float ratio = node.inputs[0]->scale / node.outputs[0]->scale;
  if (ratio >= 256 || ratio / (float(table.pooling_height()) * float(table.pooling_width())) < 0x1p-32F)
    fail(Problem::ScaleRange, FailsToLoad, "has an input scale that is {} times its output scale", ratio);
}

void define_resize(const SubgraphNode& node) {
  constexpr std::uint32_t kLegacyMode = 0x4, kSizeLimit = 1 << 24;
  const auto& table = node.get_table<xnn::XNNStaticResizeBilinear2D>();
  require_nonzero("new size", table.new_height(), table.new_width());
  if (std::max(table.new_height(), table.new_width()) >= kSizeLimit)
    fail(Problem::Parameter, FailsToLoad, "has the new size {}x{}", table.new_height(), table.new_width());
  require_flags(node, kTransientIndirection | ((node.flags & kAlignCorners) ? kAlignCorners : kLegacyMode));
  // XNNPACK compares only the quantization parameters here, and then uses the input's datatype for both tensors.
  if (node.inputs[0]->datatype != node.outputs[0]->datatype && node.outputs[0]->has_datatype(kFp32 | kFp16) &&
      node.inputs[0]->has_datatype(kPoolingTypes))
    fail_datatypes(node, WrongValues);
  require_uniform_quantization(node, kPoolingTypes);
}

/// Checks a softmax or a reduction. ExecuTorch converts a bf16 operand to fp32, except for global average pooling.
void define_reduction(const SubgraphNode& node) {
  const SubgraphValue &input = *node.inputs[0], &output = *node.outputs[0];
  const DatatypeSet computed_in_fp32 = node.get_type() == XNNGlobalAvgPooling2d ? kFp32 : kFp32 | kBf16;
  const bool may_widen = node.get_type() != XNNSoftmax && node.get_type() != XNNStaticMax;
  if (output.has_datatype(computed_in_fp32) && input.has_datatype(computed_in_fp32 | (may_widen ? kFp16 : 0))) return;
  if (node.get_type() == XNNStaticMax) return require_uniform_quantization(node, kPoolingTypes);
  require_uniform_datatype(node, node.get_type() == XNNSoftmax ? kFp16 : kPoolingTypes);
}

void define_convert(const SubgraphNode& node) {
  const SubgraphValue &input = *node.inputs[0], &output = *node.outputs[0];
  // `create_operators` checks the input of a dynamic quantization.
  if (output.has_datatype(kQdint8) || (input.has_datatype(kQint8) && output.has_datatype(kQcint8))) return;
  if (!input.has_datatype(kNumericTypes) || !output.has_datatype(kNumericTypes)) fail_datatypes(node);
}

void define_transpose(const SubgraphNode& node) {
  const Dims permutation = read_axis_list(node.get_table<xnn::XNNStaticTranspose>().perm(), "perm", 1);
  if (!std::ranges::is_permutation(permutation, make_contiguous_dim_order(permutation.size())))
    fail(Problem::Parameter, FailsToLoad, "has the perm {}, which is not a permutation", format_dims(permutation));
  require_uniform_quantization(node, kByteAddressableTypes);
}

void define_slice(const SubgraphNode& node) {
  const auto& table = node.get_table<xnn::XNNStaticSlice>();
  const Dims offsets = read_axis_list(table.offsets(), "offsets", 0), sizes = read_axis_list(table.sizes(), "sizes", 0);
  if (offsets.size() != sizes.size() || offsets.size() != node.inputs[0]->dims.size()) {
    fail(Problem::Parameter, FailsToLoad, "has the offsets {} and the sizes {} for an input of rank {}",
         format_dims(offsets), format_dims(sizes), node.inputs[0]->dims.size());
  }
  require_uniform_quantization(node, kByteAddressableTypes);
}

void define_pad(const SubgraphNode& node) {
  const auto& table = node.get_table<xnn::XNNStaticConstantPad>();
  if (!table.pre_paddings() || !table.post_paddings()) fail(Problem::Parameter, FailsToLoad, "has no paddings");
  require_uniform_quantization(node, kRealTypes);
}

void define_node(const SubgraphNode& node) {
  if (has_filter(node)) {
    require_valid_clamp(node);
    if (node.get_type() != XNNFullyConnected) define_convolution(node);
    if (node.get_type() == XNNFullyConnected || is_lowered_to_fully_connected(node)) define_fully_connected(node);
    return;
  }
  if (is_binary_node(node))
    return require_uniform_datatype(node, node.get_type() == XNNPReLU ? kRealTypes : kNumericTypes);
  switch (node.get_type()) {
    case XNNBatchMatrixMultiply:
      if (!matches_any_signature(node, kBatchMatMulSignatures)) fail_datatypes(node);
      return;
    case XNNAvgPooling2d:
    case XNNMaxPooling2d:
      return define_pooling(node);
    case XNNArgMaxPooling2d: {
      const auto& table = node.get_table<xnn::XNNArgMaxPooling2d>();
      require_nonzero("window size", table.pooling_height(), table.pooling_width());
      require_one_kind_of_padding(node, table);
      return require_uniform_datatype(node, kFp32);
    }
    case XNNStaticResizeBilinear2D:
      return define_resize(node);
    case XNNStaticMean:
    case XNNStaticMax:
      read_axis_list(node.get_table<xnn::_XNNStaticReduce>().reduction_axes(), "reduction_axes", 1);
      return define_reduction(node);
    case XNNGlobalAvgPooling2d:
    case XNNSoftmax:
      return define_reduction(node);
    case XNNConvert:
      return define_convert(node);
    case XNNStaticTranspose:
      return define_transpose(node);
    case XNNStaticSlice:
      return define_slice(node);
    case XNNStaticConstantPad:
      return define_pad(node);
    case XNNStaticReshape:
      read_axis_list(node.get_table<xnn::XNNStaticReshape>().new_shape(), "new_shape", 0);
      return require_uniform_quantization(node, kByteAddressableTypes);
    case XNNDepthToSpace2d:
      if (node.get_table<xnn::XNNDepthToSpace2d>().block_size() < 2)
        fail(Problem::Parameter, FailsToLoad, "has a block size below 2");
      return require_uniform_quantization(node, kByteAddressableTypes);
    case XNNCopy:
    case XNNConcatenate2:
    case XNNConcatenate3:
    case XNNConcatenate4:
    case XNNConcatenate5:
      return require_uniform_quantization(node, kByteAddressableTypes);
    case XNNAbs:
    case XNNClamp:
    case XNNNegate:
    case XNNSquare:
      return require_uniform_datatype(node, kNumericTypes);
    default:
      return require_uniform_datatype(node, kRealTypes);
  }
}

}  // namespace

void define_nodes(Subgraph& subgraph) {
  // If several values have one ID, the runtime uses the first.
  std::unordered_map<std::uint32_t, const SubgraphValue*> values_by_id;
  for (const SubgraphValue& value : subgraph.values) values_by_id.emplace(value.id, &value);
  const auto resolve_id = [&](std::uint32_t id) {
    const auto it = values_by_id.find(id);
    if (it == values_by_id.end() || id == kInvalidId)
      fail(Problem::Dataflow, FailsToLoad, "references the undefined value {}", id);
    return it->second;
  };
  for (const xnn::XNode* source : *subgraph.source->xnodes()) {
    SubgraphNode& node = subgraph.nodes.emplace_back(static_cast<int>(subgraph.nodes.size()), source);
    try {
      const OperandIds ids = get_operand_ids(node);
      node.flags = ids.flags;
      for (const std::uint32_t id : ids.inputs) node.inputs.push_back(resolve_id(id));
      for (const std::uint32_t id : ids.outputs) node.outputs.push_back(resolve_id(id));
      define_node(node);
    } catch (const Violation& violation) {
      subgraph.report(describe_node(node), violation);
    }
  }
}

}  // namespace ptescope::backends::xnnpack::validation
