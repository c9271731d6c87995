// Lowers elementwise operators, conversions, matrix products and normalizations to XNNPACK nodes.

#include <algorithm>
#include <cmath>

#include "core/backends/xnnpack/call_lowering.h"
#include "core/backends/xnnpack/dynamic_quantization.h"
#include "core/backends/xnnpack/element_types.h"
#include "core/backends/xnnpack/node_types.h"
#include "core/ops/axes.h"
#include "core/program/constant_data.h"

namespace ptescope::backends::xnnpack {

void CallLowering::define_unary(std::string_view node_name, std::vector<XnnpackBuilder::Argument> literals) {
  const Layout layout = get_available_layout("self");
  literals.insert(literals.begin(), get_node("self", layout));
  builder_.define_value(output_, builder_.add_node(node_name, literals), layout);
}

void CallLowering::lower_unary() { define_unary(rule_.node_name); }

/// XNNPACK's rsqrt node returns NaN for 0 and for denormals, so this emits `1 / sqrt(x)`.
void CallLowering::lower_rsqrt() {
  const Layout layout = get_available_layout("self");
  const Node self = get_node("self", layout);
  const Node one = builder_.add_constant({1}, {1.F});
  const Node square_root = builder_.add_node("xnnpack::sqrt", {self});
  builder_.define_value(output_, builder_.add_node("xnnpack::div", {one, square_root}), layout);
}

void CallLowering::lower_gelu() {
  const auto* approximation = context_.method.get_if<std::string>(get_argument("approximate"));
  define_unary(approximation && *approximation == "tanh" ? "xnnpack::approx_gelu" : "xnnpack::gelu");
}

void CallLowering::lower_leaky_relu() { define_unary("xnnpack::leaky_relu", {get_scalar("negative_slope")}); }

void CallLowering::lower_elu() {
  require_support(get_scalar("alpha") > 0 && get_scalar("scale") == 1 && get_scalar("input_scale") == 1,
                  "XNNPACK ELU requires alpha > 0, scale = 1 and input_scale = 1");
  define_unary("xnnpack::elu", {get_scalar("alpha")});
}

void CallLowering::lower_pow() {
  require_support(partition::get_scalar_literal(context_, get_argument("exponent")) == 2,
                  "XNNPACK pow requires exponent = 2");
  define_unary("xnnpack::square");
}

void CallLowering::define_clamp(double min, double max) {
  const Layout layout = get_available_layout("self");
  const Node self = get_node("self", layout);
  require_support(!get_sizes(output_).empty(), kRankZeroReason);
  const bool is_single_use = context_.get_single_user(get_argument("self")).has_value();
  builder_.bind_value(output_, builder_.add_clamp(self, min, max, is_single_use), layout);
}

void CallLowering::lower_relu() { define_clamp(0, INFINITY); }

void CallLowering::lower_hardtanh() { define_clamp(get_scalar("min_val"), get_scalar("max_val")); }

void CallLowering::lower_clamp() { define_clamp(get_scalar("min", -INFINITY), get_scalar("max", INFINITY)); }

void CallLowering::lower_binary() {
  require_support(get_argument("alpha") == kNoValue || get_scalar("alpha") == 1, "alpha must be 1");
  bool prefers_channels_last = false, allows_channels_last = get_sizes(output_).size() == 4;
  for (const ValueId operand : {get_argument("self"), get_argument("other")}) {
    if (!context_.method.get_tensor(operand) || context_.find_constant(operand)) continue;
    prefers_channels_last |= builder_.get_available_layout(operand) == Layout::ChannelsLast;
    // A single element broadcasts in either layout. `SymbolicDim{}` is the size 1.
    allows_channels_last &=
        get_sizes(operand).size() == 4 || ops::multiply_dims(context_.shapes.get_shape(operand)) == ops::SymbolicDim{};
  }
  const Layout layout = prefers_channels_last && allows_channels_last ? Layout::ChannelsLast : Layout::Contiguous;
  const Node self = get_node("self", layout);
  const Node other = context_.method.get_tensor(get_argument("other"))
                         ? get_node("other", layout)
                         : builder_.add_constant({1}, {static_cast<float>(get_scalar("other"))});
  builder_.define_value(output_, builder_.add_node(rule_.node_name, {self, other}), layout);
}

/// Binding a value converts it to its element type, so a static conversion needs no further node. In a dynamic
/// quantization, the dequantized tensor stands for the original one, which its consumers quantize.
void CallLowering::lower_conversion() {
  ValueId source = get_argument("input");
  if (const std::vector<int> indices = find_dynamic_quantization(context_, instruction_index_); !indices.empty()) {
    if (!def_.has(ops::Trait::Dequantizes)) return;
    source = context_.method.find_argument(*context_.method.instructions[indices.front()].get_kernel_call(), "input");
  } else {
    require_support(!context_.method.get_tensor(get_argument("scale")) && get_argument("scale") != kNoValue,
                    "XNNPACK quantizes dynamically only the input of a linear layer or convolution with int8 weights");
    require_support(is_static_conversion(context_, call_),
                    "XNNPACK converts only to and from int8 with its full range, and one scale per tensor");
  }
  require_support(!get_sizes(output_).empty(), kRankZeroReason);
  const Layout layout = builder_.get_available_layout(source);
  builder_.bind_value(output_, builder_.get_node(source, layout), layout);
}

CallLowering::Node CallLowering::add_dynamic_quantization(Node node, int token_dim_count) {
  return find_dynamic_quantization(context_, instruction_index_).empty()
             ? node
             : builder_.add_conversion(node, make_dynamic_element_type(token_dim_count));
}

void CallLowering::lower_bmm() {
  builder_.define_value(
      output_, builder_.add_node("xnnpack::batch_matmul", {get_node("self"), get_node("mat2"), /*transposed=*/false}));
}

void CallLowering::lower_mm() {
  define_fully_connected(get_argument("self"), get_argument("mat2"), /*bias=*/kNoValue, /*is_transposed=*/true);
}

void CallLowering::lower_addmm() {
  require_support(get_scalar("alpha") == 1 && get_scalar("beta") == 1, "alpha and beta must be 1");
  define_fully_connected(get_argument("mat1"), get_argument("mat2"), get_argument("self"), /*is_transposed=*/true);
}

void CallLowering::lower_linear() {
  define_fully_connected(get_argument("input"), get_argument("weight"), get_argument("bias"), /*is_transposed=*/false);
}

void CallLowering::define_fully_connected(ValueId input, ValueId weight, ValueId bias, bool is_transposed) {
  require_support(get_sizes(weight).size() == 2 && get_sizes(input).size() >= 2 && !context_.find_constant(input),
                  "XNNPACK fully_connected requires a rank-2 weight and a non-constant input of rank 2 or more");
  // Pass a constant weight in its stored dim order and set the transpose flag to match, which avoids a copy. A
  // quantized weight must have the output features as its first axis.
  const Tensor* constant_weight = context_.find_constant(weight);
  const bool swaps_axes =
      constant_weight && (constant_weight->quantization ? is_transposed : constant_weight->dim_order[0] == 1);
  const Node filter =
      constant_weight ? builder_.add_weight(swaps_axes ? permute_tensor(*constant_weight, {1, 0}) : *constant_weight,
                                            /*keeps_float16=*/true)
                      : builder_.get_node(weight);
  const bool has_bias = context_.method.get_tensor(bias) != nullptr;
  const bool can_fuse_bias = has_bias && constant_weight && context_.find_constant(bias) &&
                             get_sizes(bias) == Shape{get_sizes(output_)[get_rank(output_) - 1]};
  XnnpackBuilder::Argument bias_node;
  if (can_fuse_bias) bias_node = builder_.add_weight(get_constant(bias), /*keeps_float16=*/true);
  const Node rows = add_dynamic_quantization(builder_.get_node(input), /*token_dim_count=*/1);
  Node result = builder_.add_node("xnnpack::fully_connected", {rows, filter, bias_node, is_transposed != swaps_axes});
  if (has_bias && !can_fuse_bias) result = builder_.add_node("xnnpack::add", {result, builder_.get_node(bias)});
  builder_.define_value(output_, result);
}

/// Adds the mean over the last axis of `rows`, whose shape is `sizes`, as a product with uniform weights, because the
/// XNNPACK backend of older ExecuTorch versions has no reduction node.
CallLowering::Node CallLowering::add_row_mean(Node rows, const Shape& sizes) {
  require_support(sizes.size() >= 2 && sizes.back() <= 1 << 20,
                  "a row mean requires rank 2 or more and at most 1048576 elements per row");
  const std::int64_t row_length = sizes.back();
  const Node weights =
      builder_.add_constant({1, row_length}, std::vector(row_length, 1.F / static_cast<float>(row_length)));
  return builder_.add_node("xnnpack::fully_connected", {rows, weights, /*bias=*/{}, /*transposed=*/false});
}

void CallLowering::lower_softmax() {
  const std::int64_t rank = get_rank(get_argument("self"));
  require_support(get_axis("dim", rank) == rank - 1, "XNNPACK supports softmax only over the last dimension");
  builder_.define_value(output_, builder_.add_node("xnnpack::softmax", {get_node("self")}));
}

/// Moves `axes` to the end, and merges them into one axis, whose mean `add_row_mean` computes.
void CallLowering::define_general_mean(const std::set<std::int64_t>& axes) {
  const Shape& sizes = get_sizes(get_argument("self"));
  const std::vector<bool> is_dynamic = builder_.get_dynamic_dims(get_argument("self"));
  Shape permutation, matrix_sizes{1, 1};
  bool has_dynamic_rows = false;
  for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    matrix_sizes[axes.contains(axis) ? 1 : 0] *= sizes[axis];
    has_dynamic_rows |= is_dynamic[axis];
    if (!axes.contains(axis)) permutation.push_back(axis);
  }
  permutation.append_range(axes);
  Node node = get_node("self");
  if (!std::ranges::is_sorted(permutation)) node = builder_.add_node("xnnpack::transpose", {node, permutation});
  define_reshaped(add_row_mean(builder_.add_reshape(node, matrix_sizes, {has_dynamic_rows, false}), matrix_sizes));
}

void CallLowering::lower_mean() {
  const ValueId self = get_argument("self");
  const std::int64_t rank = get_rank(self);
  const bool keeps_dims = std::ssize(get_sizes(output_)) == rank;
  std::set<std::int64_t> axes;
  for (const std::int64_t dim : context_.shapes.get_literals(get_argument("dim")).value_or(Shape()))
    axes.insert(ops::wrap_axis(dim, rank).value_or(-1));  // -1 marks an invalid axis, which is rejected below.
  const bool is_spatial = rank == 4 && axes == std::set<std::int64_t>{2, 3};
  require_support(!axes.empty() && !axes.contains(-1), "the dim argument is not a list of axes");
  const std::vector<bool> is_dynamic = builder_.get_dynamic_dims(self);
  require_support(is_spatial || std::ranges::none_of(axes, [&](std::int64_t axis) { return is_dynamic[axis]; }),
                  "XNNPACK supports mean only over height and width, or over static dimensions");
  if (!is_spatial && (rank == 1 || axes != std::set{rank - 1})) return define_general_mean(axes);
  const Layout layout = is_spatial ? Layout::ChannelsLast : Layout::Contiguous;
  const Node input = builder_.get_node(self, layout);
  const Node mean = is_spatial ? builder_.add_node("xnnpack::global_avg_pool2d", {input}, kKeepDimsFlag)
                               : add_row_mean(input, get_sizes(self));
  keeps_dims ? builder_.bind_value(output_, mean, layout) : define_reshaped(mean);
}

void CallLowering::lower_layer_norm() {
  const ValueId input = get_argument("input");
  const std::int64_t rank = get_rank(input);
  require_support(context_.method.get_list_items(get_argument("normalized_shape")).size() == 1 &&
                      !builder_.get_dynamic_dims(input).back(),
                  "XNNPACK supports layer norm only over a static last dimension");
  const Shape& sizes = get_sizes(input);
  // Subtracting the first element of each row makes the error of the mean relative to the spread of the row, and not
  // to its magnitude. Otherwise, a constant row with a small eps gives values near 1 where ExecuTorch's kernel gives 0.
  const Node shifted = builder_.add_node(
      "xnnpack::sub", {builder_.get_node(input), add_slice(input, rank - 1, /*start=*/0, /*length=*/1)});
  const Node centered = builder_.add_node("xnnpack::sub", {shifted, add_row_mean(shifted, sizes)});
  const Node variance = add_row_mean(builder_.add_node("xnnpack::square", {centered}), sizes);
  const Node eps = builder_.add_constant({1}, {static_cast<float>(get_scalar("eps"))});
  const Node standard_deviation =
      builder_.add_node("xnnpack::sqrt", {builder_.add_node("xnnpack::add", {variance, eps})});
  Node result = builder_.add_node("xnnpack::div", {centered, standard_deviation});
  if (context_.method.get_tensor(get_argument("weight")))
    result = builder_.add_node("xnnpack::mul", {result, get_node("weight")});
  if (context_.method.get_tensor(get_argument("bias")))
    result = builder_.add_node("xnnpack::add", {result, get_node("bias")});
  builder_.define_value(output_, result);
}

}  // namespace ptescope::backends::xnnpack
