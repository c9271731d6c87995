#include "core/backends/mlx/node_types.h"

#include <array>

namespace ptescope::backends::mlx {
namespace {

std::vector<Field> make_convolution_fields(std::size_t spatial_rank, bool is_transposed) {
  struct WindowField {
    std::string_view parameter;
    std::array<std::string_view, 3> axis_names;
    double default_value;
  };
  static constexpr std::array<WindowField, 4> kWindowFields{{
      {"stride", {"stride_d", "stride_h", "stride_w"}, 1},
      {"padding", {"padding_d", "padding_h", "padding_w"}, 0},
      {"dilation", {"dilation_d", "dilation_h", "dilation_w"}, 1},
      {"output_padding", {"output_padding_d", "output_padding_h", "output_padding_w"}, 0},
  }};
  using enum FieldType;
  std::vector<Field> fields{{"x", Tid, "input"}, {"w", Tid, "weight"}, {"out", Tid, "out"}};
  for (const auto& [parameter, axis_names, default_value] : std::span(kWindowFields).first(is_transposed ? 4 : 3)) {
    for (const std::string_view axis_name : std::span(axis_names).last(spatial_rank))
      fields.push_back({spatial_rank == 1 ? parameter : axis_name, Int32, parameter, default_value});
  }
  fields.push_back({"groups", Int32, "groups", 1});
  return fields;
}

/// Each row is a `NodeType`, and each field is `{name in the schema, type, parameter, default value}`. The parameters
/// have ATen's names where ATen has such a parameter, so that the stock operators' shape rules and lowerings apply.
std::vector<NodeType> make_node_types() {
  using enum FieldType;
  using Rule = DTypeRule;
  // clang-format off
  constexpr Field x{"x", Tid, "self"}, input{"x", Tid, "input"}, out{"out", Tid, "out"}, scalar_out{"out", Vid, "out"};
  constexpr Field axis{"axis", Int32, "dim"}, axes{"axes", Int32List, "dim"}, keepdims{"keepdims", Bool, "keepdim"};
  constexpr Field shape{"shape", IntOrVidList, "size"}, fill_value{"v", FloatOrVid, "fill_value"};
  constexpr Field dtype{"scalar_type", Int8, "dtype"}, optional_dtype{"scalar_type", Int8, "dtype", std::nullopt};
  constexpr Field slice_axis{"axis", IntOrVid, "dim"}, start{"start", IntOrVid, "start"}, stop{"stop", IntOrVid, "end"};
  constexpr Field step{"step", Int32, "step", 1}, diagonal{"k", Int32, "diagonal"}, mode{"mode", String, "mode"};
  constexpr Field destination{"dst", Tid, "self"}, update{"update", Tid, "src"}, index{"indices", Tid, "index"};
  constexpr Field indices{"indices", TidList, "indices"}, indexed_axes{"axes", Int32List, "axes"};
  constexpr Field weight{"weight", Tid, "weight"}, bias{"bias", Tid, "bias"}, eps{"eps", Float, "eps"};
  constexpr Field query{"q", Tid, "query"}, key{"k", Tid, "key"}, value{"v", Tid, "value"};
  constexpr Field packed_weight{"w", Tid, "weight"}, scales{"scales", Tid, "scales"}, biases{"biases", Tid, "biases"};
  constexpr Field group_size{"group_size", Int32, "group_size"}, bits{"bits", Int32, "bits"};
  constexpr Field transpose{"transpose", Bool, "transpose", 1};
  constexpr Field lhs_indices{"lhs_indices", Tid, "lhs_indices"}, rhs_indices{"rhs_indices", Tid, "rhs_indices"};
  constexpr Field sorted_indices{"sorted_indices", Bool, "sorted_indices"};
  constexpr Field sorted_indices_flag{"sorted_indices_flag", IntOrVid, "sorted_indices_flag"};
  const std::vector<Field> unary{x, out}, reduction{x, out, axes, keepdims};
  const std::vector<Field> binary{{"a", Tid, "self"}, {"b", Tid, "other"}, out};
  const std::vector<Field> scalar_binary{{"a", IntOrVid, "a"}, {"b", IntOrVid, "b"}, scalar_out};
  return {
    {"NoopNode", "mlx::noop", Rule::First, {}},
    {"IdCopyNode", "mlx::id_copy", Rule::First, unary},
    {"AddmmNode", "mlx::addmm", Rule::Promoted,
     {{"mat1", Tid, "mat1"}, {"mat2", Tid, "mat2"}, out, bias, {"alpha", Float, "alpha", 1},
      {"beta", Float, "beta", 1}}},
    {"ItemIntNode", "mlx::item_int", Rule::First, {x, scalar_out}},
    {"ExpandDimsNode", "mlx::expand_dims", Rule::First, {x, out, axis}},
    {"TileNode", "mlx::tile", Rule::First, {x, out, {"reps", IntOrVidList, "repeats"}}},
    {"TakeAlongAxisNode", "mlx::take_along_axis", Rule::First, {x, index, out, axis}},
    {"TakeNode", "mlx::take", Rule::First, {x, out, {"index", IntOrVidOrTid, "index"}, axis}},
    {"RMSNormNode", "mlx::rms_norm", Rule::Promoted, {input, weight, out, eps}},
    {"LayerNormNode", "mlx::layer_norm", Rule::Promoted, {input, out, weight, bias, eps}},
    {"RopeNode", "mlx::rope", Rule::First,
     {x, out, {"dims", Int32, "dims"}, {"offset", VidOrTid, "offset"}, {"freqs", Tid, "freqs"},
      {"traditional", Bool, "traditional"}, {"base", Float, "base", 500000}, {"scale", Float, "scale", 1}}},
    {"SdpaNode", "mlx::sdpa", Rule::First,
     {query, key, value, out, {"scale", Float, "scale"}, {"mask", Tid, "attn_mask"}, {"causal", Bool, "is_causal"}}},
    {"AddNode", "mlx::add", Rule::Promoted, binary},
    {"AddIntNode", "mlx::add_int", Rule::First, scalar_binary},
    {"SubtractIntNode", "mlx::subtract_int", Rule::First, scalar_binary},
    {"MultiplyIntNode", "mlx::multiply_int", Rule::First, scalar_binary},
    {"FloorDivideIntNode", "mlx::floor_divide_int", Rule::First, scalar_binary},
    {"SymSizeNode", "mlx::sym_size", Rule::First, {{"a", Tid, "self"}, {"dim", Int32, "dim"}, scalar_out}},
    {"MultiplyNode", "mlx::multiply", Rule::Promoted, binary},
    {"DivideNode", "mlx::divide", Rule::Floating, binary},
    {"SubtractNode", "mlx::subtract", Rule::Promoted, binary},
    {"Conv1DNode", "mlx::conv1d", Rule::Promoted, make_convolution_fields(1, /*is_transposed=*/false)},
    {"Conv2DNode", "mlx::conv2d", Rule::Promoted, make_convolution_fields(2, /*is_transposed=*/false)},
    {"Conv3DNode", "mlx::conv3d", Rule::Promoted, make_convolution_fields(3, /*is_transposed=*/false)},
    {"GeluNode", "mlx::gelu", Rule::First, {x, out, {"approximate", String, "approximate"}}},
    {"ARangeNode", "mlx::arange", Rule::First, {out, start, stop, {"step", IntOrVid, "step"}, optional_dtype}},
    {"SiluNode", "mlx::silu", Rule::First, unary},
    {"SigmoidNode", "mlx::sigmoid", Rule::Floating, unary},
    {"TanhNode", "mlx::tanh", Rule::Floating, unary},
    {"SqueezeNode", "mlx::squeeze", Rule::First, {x, out, {"dims", Int32List, "dim"}}},
    {"SplitNode", "mlx::split", Rule::First,
     {x, {"outs", TidList, "out"}, {"sizes", IntOrVidList, "split_sizes"}, axis}},
    {"RsqrtNode", "mlx::rsqrt", Rule::Floating, unary},
    {"MaximumNode", "mlx::maximum", Rule::Promoted, binary},
    {"MinimumNode", "mlx::minimum", Rule::Promoted, binary},
    {"LogNode", "mlx::log", Rule::Floating, unary},
    {"SoftmaxNode", "mlx::softmax", Rule::Floating, {x, out, axis, {"precise", Bool, "precise"}}},
    {"BroadcastToNode", "mlx::broadcast_to", Rule::First, {x, out, shape}},
    {"PadNode", "mlx::pad", Rule::First,
     {x, out, {"pad_width", IntOrVidList, "pad_width"}, mode, {"constant_value", Float, "value"}}},
    {"WhereNode", "mlx::where", Rule::Promoted, {{"condition", Tid, "condition"}, x, {"y", Tid, "other"}, out}},
    {"ReshapeNode", "mlx::reshape", Rule::First, {x, out, shape}},
    {"TransposeNode", "mlx::transpose", Rule::First, {x, out, {"perm", Int32List, "dims"}}},
    {"AsStridedNode", "mlx::as_strided", Rule::First,
     {x, out, shape, {"strides", IntOrVidList, "stride"}, {"offset", UInt64, "storage_offset"}}},
    {"ContiguousNode", "mlx::contiguous", Rule::First, unary},
    {"GatherNode", "mlx::gather", Rule::First,
     {x, indices, out, indexed_axes, {"slice_sizes", Int32List, "slice_sizes"}}},
    {"SliceNode", "mlx::slice", Rule::First, {x, out, slice_axis, start, stop, step}},
    {"AsTypeNode", "mlx::astype", Rule::First, {x, out, dtype}},
    {"ConcatenateNode", "mlx::concatenate", Rule::Promoted, {{"tensors", TidList, "tensors"}, out, axis}},
    {"FullNode", "mlx::full", Rule::First, {out, shape, fill_value, dtype}},
    {"FullLikeNode", "mlx::full_like", Rule::First, {x, out, fill_value, optional_dtype}},
    {"ArgmaxNode", "mlx::argmax", Rule::UInt32, {x, out, axis, keepdims}},
    {"SliceUpdateNode", "mlx::slice_update", Rule::First, {destination, update, out, slice_axis, start, stop, step}},
    {"IndexCopyNode", "mlx::index_copy", Rule::First, {destination, update, index, out, axis}},
    {"DequantizeNode", "mlx::dequantize", Rule::Floating,
     {packed_weight, scales, out, biases, group_size, bits, mode, {"global_scale", Tid, "global_scale"},
      {"dtype", Int8, "dtype", std::nullopt}}},
    {"LessNode", "mlx::less", Rule::Bool, binary},
    {"LessEqualNode", "mlx::less_equal", Rule::Bool, binary},
    {"GreaterNode", "mlx::greater", Rule::Bool, binary},
    {"GreaterEqualNode", "mlx::greater_equal", Rule::Bool, binary},
    {"EqualNode", "mlx::equal", Rule::Bool, binary},
    {"NotEqualNode", "mlx::not_equal", Rule::Bool, binary},
    {"LogicalNotNode", "mlx::logical_not", Rule::Bool, unary},
    {"LogicalAndNode", "mlx::logical_and", Rule::Bool, binary},
    {"LogicalOrNode", "mlx::logical_or", Rule::Bool, binary},
    {"TriNode", "mlx::tri", Rule::First, {out, {"n", IntOrVid, "size"}, {"m", IntOrVid, "size"}, diagonal, dtype}},
    {"TrilNode", "mlx::tril", Rule::First, {x, out, diagonal}},
    {"TriuNode", "mlx::triu", Rule::First, {x, out, diagonal}},
    {"FloorNode", "mlx::floor", Rule::First, unary},
    {"CeilNode", "mlx::ceil", Rule::First, unary},
    {"SquareNode", "mlx::square", Rule::First, unary},
    {"ExpNode", "mlx::exp", Rule::Floating, unary},
    {"SinNode", "mlx::sin", Rule::Floating, unary},
    {"CosNode", "mlx::cos", Rule::Floating, unary},
    {"TanNode", "mlx::tan", Rule::Floating, unary},
    {"ArcsinNode", "mlx::arcsin", Rule::Floating, unary},
    {"ArccosNode", "mlx::arccos", Rule::Floating, unary},
    {"ArctanNode", "mlx::arctan", Rule::Floating, unary},
    {"SinhNode", "mlx::sinh", Rule::Floating, unary},
    {"CoshNode", "mlx::cosh", Rule::Floating, unary},
    {"ArcsinhNode", "mlx::arcsinh", Rule::Floating, unary},
    {"ArccoshNode", "mlx::arccosh", Rule::Floating, unary},
    {"ArctanhNode", "mlx::arctanh", Rule::Floating, unary},
    {"Log2Node", "mlx::log2", Rule::Floating, unary},
    {"Log10Node", "mlx::log10", Rule::Floating, unary},
    {"Log1pNode", "mlx::log1p", Rule::Floating, unary},
    {"ErfNode", "mlx::erf", Rule::Floating, unary},
    {"Expm1Node", "mlx::expm1", Rule::Floating, unary},
    {"RoundNode", "mlx::round", Rule::First, {x, out, {"decimals", Int32, "decimals"}}},
    {"ReciprocalNode", "mlx::reciprocal", Rule::Floating, unary},
    {"SqrtNode", "mlx::sqrt", Rule::Floating, unary},
    {"AbsNode", "mlx::abs", Rule::First, unary},
    {"NegNode", "mlx::neg", Rule::First, unary},
    {"Atan2Node", "mlx::atan2", Rule::Floating, binary},
    {"LogAddExpNode", "mlx::logaddexp", Rule::Floating, binary},
    {"FloorDivideNode", "mlx::floor_divide", Rule::Promoted, binary},
    {"PowerNode", "mlx::power", Rule::Promoted, {{"a", Tid, "self"}, {"b", Tid, "exponent"}, out}},
    {"LogSumExpNode", "mlx::logsumexp", Rule::Floating, reduction},
    {"SumNode", "mlx::sum", Rule::Accumulated, reduction},
    {"MeanNode", "mlx::mean", Rule::Floating, reduction},
    {"VarNode", "mlx::var", Rule::Floating, {x, out, axes, keepdims, {"ddof", Int32, "correction"}}},
    {"StdNode", "mlx::std", Rule::Floating, {x, out, axes, keepdims, {"ddof", Int32, "correction"}}},
    {"ProdNode", "mlx::prod", Rule::Accumulated, reduction},
    {"MaxNode", "mlx::max", Rule::First, reduction},
    {"MinNode", "mlx::min", Rule::First, reduction},
    {"ArgminNode", "mlx::argmin", Rule::UInt32, {x, out, axis, keepdims}},
    {"MedianNode", "mlx::median", Rule::Floating, reduction},
    {"ModIntNode", "mlx::mod_int", Rule::First, scalar_binary},
    {"RemainderNode", "mlx::remainder", Rule::Promoted, binary},
    {"ConvTranspose1DNode", "mlx::conv_transpose1d", Rule::Promoted,
     make_convolution_fields(1, /*is_transposed=*/true)},
    {"ConvTranspose2DNode", "mlx::conv_transpose2d", Rule::Promoted,
     make_convolution_fields(2, /*is_transposed=*/true)},
    {"ConvTranspose3DNode", "mlx::conv_transpose3d", Rule::Promoted,
     make_convolution_fields(3, /*is_transposed=*/true)},
    {"ClipNode", "mlx::clip", Rule::Promoted, {x, out, {"a_min", Tid, "min"}, {"a_max", Tid, "max"}}},
    {"CumsumNode", "mlx::cumsum", Rule::Cumulative,
     {x, out, axis, {"reverse", Bool, "reverse"}, {"inclusive", Bool, "inclusive", 1}}},
    {"StackNode", "mlx::stack", Rule::Promoted, {{"tensors", TidList, "tensors"}, out, axis}},
    {"SignNode", "mlx::sign", Rule::First, unary},
    {"AnyNode", "mlx::any", Rule::Bool, reduction},
    {"AllNode", "mlx::all", Rule::Bool, reduction},
    {"RepeatNode", "mlx::repeat", Rule::First, {x, out, {"repeats", IntOrVid, "repeats"}, axis}},
    {"SortNode", "mlx::sort", Rule::First, {x, out, axis}},
    {"ArgsortNode", "mlx::argsort", Rule::UInt32, {x, out, axis}},
    {"PartitionNode", "mlx::partition", Rule::First, {x, out, {"kth", IntOrVid, "kth"}, axis}},
    {"ArgPartitionNode", "mlx::argpartition", Rule::UInt32, {x, out, {"kth", IntOrVid, "kth"}, axis}},
    {"QuantizedMatmulNode", "mlx::quantized_matmul", Rule::Floating,
     {input, packed_weight, scales, out, biases, group_size, bits, mode, transpose}},
    {"ScatterAddNode", "mlx::scatter_add", Rule::First, {x, index, {"updates", Tid, "src"}, out, axis}},
    {"GatherMmNode", "mlx::gather_mm", Rule::Promoted,
     {{"a", Tid, "mat1"}, {"b", Tid, "mat2"}, out, lhs_indices, rhs_indices, sorted_indices, sorted_indices_flag}},
    {"GatherQmmNode", "mlx::gather_qmm", Rule::Floating,
     {input, packed_weight, scales, out, mode, biases, lhs_indices, rhs_indices, transpose, group_size, bits,
      sorted_indices, sorted_indices_flag}},
    {"ScanNode", "mlx::scan", Rule::First,
     {{"originals", TidList, "originals"}, {"sliced", TidList, "sliced"}, {"outputs", TidList, "out"},
      {"carry", TidList, ""}, {"body_chain_idx", Int32, "chains"}, {"scan_axis", Int32, "dim", 1}}},
    {"MetalKernelNode", "mlx::metal_kernel", Rule::First,
     {{"name", String, "name"}, {"source", String, ""}, {"inputs", TidList, "inputs"}, {"outputs", TidList, "out"},
      {"grid", IntOrVidList, "grid"}, {"threadgroup", IntOrVidList, "threadgroup"}, {"header", String, ""},
      {"input_names", StringList, ""}, {"output_names", StringList, ""}, {"ensure_row_contiguous", Bool, "", 1},
      {"atomic_outputs", Bool, ""}, {"output_shapes_flat", IntOrVidList, "output_sizes"},
      {"output_shape_lengths", Int32List, "output_ranks"}, {"output_dtypes", Int8List, "dtype"},
      {"template_arg_names", StringList, ""}, {"template_arg_kinds", Int8List, ""},
      {"template_arg_values", Int32List, ""}, {"init_value", Float, "", std::nullopt}}},
    {"BitwiseInvertNode", "mlx::bitwise_invert", Rule::First, unary},
    {"RollNode", "mlx::roll", Rule::First, {x, out, {"shift", IntOrVidList, "shifts"}, {"axes", Int32List, "dims"}}},
    {"BitwiseAndNode", "mlx::bitwise_and", Rule::Promoted, binary},
    {"BitwiseOrNode", "mlx::bitwise_or", Rule::Promoted, binary},
    {"BitwiseXorNode", "mlx::bitwise_xor", Rule::Promoted, binary},
    {"IfNode", "mlx::if", Rule::First,
     {{"cond", IntOrVid, "condition"}, {"then_chain_idx", UInt32, "chains"}, {"else_chain_idx", UInt32, "chains"}}},
    {"RandomBitsNode", "mlx::random_bits", Rule::UInt32,
     {out, shape, {"seed", Vid, "seed"}, {"width", Int32, "width", 4}}},
    {"UpdateAndAttendNode", "kvcache::update_and_attend.default", Rule::First,
     {query, key, value, {"position", Tid, "position"}, out, {"layer_id", Int32, "layer_id", std::nullopt},
      {"scale", Float, "scale", std::nullopt}, {"out_dtype", Int8, "out_dtype", std::nullopt}}},
    {"TruncNode", "mlx::trunc", Rule::First, unary},
    {"FlipNode", "mlx::flip", Rule::First, {x, out, {"axes", Int32List, "dims"}}},
    {"CummaxNode", "mlx::cummax", Rule::First, {x, out, axis}},
    {"ScatterNode", "mlx::scatter", Rule::First,
     {x, indices, {"updates", Tid, "values"}, out, indexed_axes, {"reduce", String, "reduce"}}},
    {"DeviceHasNaxNode", "mlx::device_has_nax", Rule::First, {scalar_out}},
    {"HelionLinearKernelsEnabledNode", "mlx::helion_linear_kernels_enabled", Rule::First, {scalar_out}},
  };
  // clang-format on
}

}  // namespace

std::span<const NodeType> get_node_types() {
  static const std::vector<NodeType> types = make_node_types();
  return types;
}

}  // namespace ptescope::backends::mlx
