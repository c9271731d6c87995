#include "core/backends/openvino/operators.h"

#include "core/ops/cost_rules.h"

namespace ptescope::backends::openvino {
namespace {

/// Like `count_matmul_flops`, except that the contracted axis of `self` is its second to last if `transpose_a` is set.
double count_transposable_matmul_flops(const ops::CostContext& context) {
  const Tensor* left = ops::find_tensor_argument(context.method, context.call, {"self"});
  const bool* is_transposed = context.method.get_if<bool>(context.method.find_argument(context.call, "transpose_a"));
  if (!left || left->sizes.size() < 2 || !is_transposed || !*is_transposed) return ops::count_matmul_flops(context);
  return 2 * context.written_element_count * static_cast<double>(left->sizes[left->sizes.size() - 2]);
}

}  // namespace

// An operator has the name of its layer type. Its parameters are the input ports, then the displayed attributes,
// which have the same names as in the XML, and then the output ports. An absent input is None.
void add_operators(ops::OperatorTable& table) {
  using namespace ops;
  // clang-format off
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None, {}, {
    {"openvino::Abs", "self out="},
    {"openvino::Acos", "self out="},
    {"openvino::Add", "self other out=", {Trait::Addition}},
    {"openvino::Asin", "self out="},
    {"openvino::Atan", "self out="},
    {"openvino::BitwiseAnd", "self other out="},
    {"openvino::BitwiseNot", "self out="},
    {"openvino::BitwiseOr", "self other out="},
    {"openvino::BitwiseXor", "self other out="},
    {"openvino::Ceiling", "self out="},
    {"openvino::Clamp", "self min max out="},
    {"openvino::Convert", "self out=", {CopyKind::Identity}},
    {"openvino::ConvertSaturation", "self out="},
    {"openvino::ConvertTruncation", "self out="},
    {"openvino::Cos", "self out="},
    {"openvino::Cosh", "self out="},
    {"openvino::Divide", "self other out="},
    {"openvino::Elu", "self alpha out="},
    {"openvino::Equal", "self other out="},
    {"openvino::Erf", "self out="},
    {"openvino::Exp", "self out="},
    {"openvino::Floor", "self out="},
    {"openvino::FloorMod", "self other out="},
    {"openvino::Gelu", "self approximation_mode out="},
    {"openvino::Greater", "self other out="},
    {"openvino::GreaterEqual", "self other out="},
    {"openvino::HSigmoid", "self out="},
    {"openvino::HSwish", "self out="},
    {"openvino::IsFinite", "self out="},
    {"openvino::IsInf", "self out="},
    {"openvino::IsNaN", "self out="},
    {"openvino::LeakyRelu", "self negative_slope out="},
    {"openvino::Less", "self other out="},
    {"openvino::LessEqual", "self other out="},
    {"openvino::Log", "self out="},
    {"openvino::LogicalAnd", "self other out="},
    {"openvino::LogicalNot", "self out="},
    {"openvino::LogicalOr", "self other out="},
    {"openvino::LogicalXor", "self other out="},
    {"openvino::Maximum", "self other out="},
    {"openvino::Minimum", "self other out="},
    {"openvino::Mish", "self out="},
    {"openvino::Mod", "self other out="},
    {"openvino::Multiply", "self other out="},
    {"openvino::Negative", "self out="},
    {"openvino::NotEqual", "self other out="},
    {"openvino::PReLU", "self other out="},
    {"openvino::Power", "self other out="},
    {"openvino::PowerStatic", "self scale shift power out="},
    {"openvino::ReLU", "self out="},
    {"openvino::RoPE", "tensors out="},
    {"openvino::Round", "self out="},
    {"openvino::Select", "condition self other out="},
    {"openvino::Sigmoid", "self out="},
    {"openvino::Sign", "self out="},
    {"openvino::Sin", "self out="},
    {"openvino::Sinh", "self out="},
    {"openvino::SoftPlus", "self out="},
    {"openvino::Sqrt", "self out="},
    {"openvino::SquaredDifference", "self other out="},
    {"openvino::Subtract", "self other out="},
    {"openvino::Swish", "self beta out="},
    {"openvino::SwishCPU", "self alpha out="},
    {"openvino::Tan", "self out="},
    {"openvino::Tanh", "self out="},
  });
  table.add_group(OperatorKind::Quantize, KernelLibrary::None, {}, {
    {"openvino::FakeQuantize", "self input_low input_high output_low output_high levels out="},
  });
  table.add_group(OperatorKind::Convolution, KernelLibrary::None, {count_convolution_flops}, {
    {"openvino::Convolution", "input weight strides pads_begin pads_end dilations out="},
    {"openvino::ConvolutionBackpropData", "input weight shape strides pads_begin pads_end dilations out=", {Trait::TransposedConvolution}},
    {"openvino::GroupConvolution", "input weight strides pads_begin pads_end dilations out="},
    {"openvino::GroupConvolutionBackpropData", "input weight shape strides pads_begin pads_end dilations out=", {Trait::TransposedConvolution}},
  });
  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {count_matmul_flops}, {
    {"openvino::FullyConnected", "input weight bias out="},
    {"openvino::FullyConnectedCompressed", "input weight bias weight_scales weight_zero_points out="},
    {"openvino::FullyConnectedQuantizedLegacy", "input weight bias scales zero_points out="},
    {"openvino::MatMul", "self other transpose_a transpose_b out=", {count_transposable_matmul_flops}},
  });
  table.add_group(OperatorKind::Attention, KernelLibrary::None, {count_attention_flops}, {
    {"openvino::ScaledDotProductAttention", "query key value mask scale causal out="},
  });
  table.add_group(OperatorKind::Norm, KernelLibrary::None, {}, {
    {"openvino::MVN", "self axes eps out="},
    {"openvino::RMS", "self weight epsilon out="},
  });
  table.add_group(OperatorKind::Softmax, KernelLibrary::None, {}, {
    {"openvino::LogSoftmax", "self axis out=", {Trait::LogSoftmax}},
    {"openvino::SoftMax", "self axis out="},
    {"openvino::Softmax", "self axis out="},
  });
  table.add_group(OperatorKind::Reduction, KernelLibrary::None, {}, {
    {"openvino::CumSum", "self dim out="},
    {"openvino::ReduceL2", "self axes keep_dims out="},
    {"openvino::ReduceLogicalAnd", "self axes keep_dims out="},
    {"openvino::ReduceLogicalOr", "self axes keep_dims out="},
    {"openvino::ReduceMax", "self axes keep_dims out="},
    {"openvino::ReduceMean", "self axes keep_dims out="},
    {"openvino::ReduceMin", "self axes keep_dims out="},
    {"openvino::ReduceProd", "self axes keep_dims out="},
    {"openvino::ReduceSum", "self axes keep_dims out="},
    {"openvino::TopK", "self k axis outs="},
  });
  table.add_group(OperatorKind::Pooling, KernelLibrary::None, {}, {
    {"openvino::AdaptiveAvgPool", "self shape out="},
    {"openvino::AvgPool", "self kernel strides pads_begin pads_end out="},
    {"openvino::Interpolate", "self target scales axes mode out="},
    {"openvino::MaxPool", "self kernel strides pads_begin pads_end outs="},
  });
  table.add_group(OperatorKind::Gather, KernelLibrary::None, {}, {
    {"openvino::Gather", "self indices dim out="},
    {"openvino::GatherCompressed", "self indices dim weight_scales weight_zero_points out="},
    {"openvino::GatherElements", "self index axis out="},
    {"openvino::GatherND", "self indices out="},
  });
  table.add_group(OperatorKind::Update, KernelLibrary::None, {}, {
    {"openvino::ScatterElementsUpdate", "self index src dim out="},
    {"openvino::ScatterNDUpdate", "self indices values out="},
    {"openvino::ScatterUpdate", "self index src dim out="},
  });
  table.add_group(OperatorKind::Create, KernelLibrary::None, {}, {
    {"openvino::Range", "start stop delta out="},
    {"openvino::ShapeOf", "self# out="},
  });
  table.add_group(OperatorKind::Layout, KernelLibrary::None, {}, {
    {"openvino::Assign", "self out=", {CopyKind::Identity}},
    {"openvino::Broadcast", "self shape axes out="},
    {"openvino::Concat", "tensors axis out="},
    {"openvino::Identity", "self out=", {CopyKind::Identity}},
    {"openvino::Pad", "self pads_begin pads_end value pad_mode out="},
    {"openvino::ReadValue", "self out=", {CopyKind::Identity}},
    {"openvino::Reshape", "self shape out=", {CopyKind::Reshape}},
    {"openvino::Slice", "self begin end step axes out="},
    {"openvino::Split", "self dim outs="},
    {"openvino::Squeeze", "self axes out=", {CopyKind::Reshape}},
    {"openvino::StridedSlice", "self begin end step out="},
    {"openvino::Tile", "self sizes out="},
    {"openvino::Transpose", "self dims out=", {CopyKind::Permute}},
    {"openvino::Unsqueeze", "self axes out=", {CopyKind::Reshape}},
    {"openvino::VariadicSplit", "self dim sizes outs="},
  });
  // clang-format on
}

}  // namespace ptescope::backends::openvino
