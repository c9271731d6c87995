#pragma once

#include <set>

#include "core/backends/xnnpack/graph_builder.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack {

/// Lowers one kernel call to XNNPACK nodes, or throws UnsupportedOp.
class CallLowering {
 public:
  using Layout = XnnpackBuilder::Layout;
  using Node = XnnpackBuilder::Node;

  /// `pending_instructions` holds the indices of the instructions left to lower. `lower` removes those that it fuses.
  CallLowering(const partition::PartitionContext& context, XnnpackBuilder& builder, int instruction_index,
               std::set<int>& pending_instructions);

  void lower();
  static bool has_lowering(const ops::OperatorDef& def) { return get_rule(def).lower != nullptr; }

 private:
  /// An entry of the lowering table.
  struct Rule {
    void (CallLowering::*lower)() = nullptr;
    std::string_view node_name = {};  ///< The `xnnpack::` operator to emit, if several operators share `lower`.
  };
  /// For an operator that has no lowering, `lower` is null.
  static Rule get_rule(const ops::OperatorDef& def);

  // arithmetic.cpp
  void lower_unary();
  void lower_binary();
  void lower_rsqrt();
  void lower_gelu();
  void lower_leaky_relu();
  void lower_elu();
  void lower_pow();
  void lower_relu();
  void lower_hardtanh();
  void lower_clamp();
  void lower_bmm();
  void lower_mm();
  void lower_addmm();
  void lower_linear();
  void lower_softmax();
  void lower_mean();
  void lower_layer_norm();
  void lower_conversion();
  /// Defines the output as the result of the operator `node_name`, applied to `self` followed by `literals`.
  void define_unary(std::string_view node_name, std::vector<XnnpackBuilder::Argument> literals = {});
  /// Defines the output as the argument `self`, clamped to [`min`, `max`].
  void define_clamp(double min, double max);
  /// `weight` is [input features, output features] if `is_transposed`, or else the reverse. `bias` may be kNoValue.
  void define_fully_connected(ValueId input, ValueId weight, ValueId bias, bool is_transposed);
  Node add_row_mean(Node rows, const Shape& sizes);
  /// Defines the output as the mean of `self` over `axes`, which are not just its last axis.
  void define_general_mean(const std::set<std::int64_t>& axes);
  /// If the call is a consumer of a dynamic quantization, returns `node`, its input, converted to int8 with one scale
  /// and zero point for the elements of the last `token_dim_count` axes. Otherwise returns `node` itself.
  Node add_dynamic_quantization(Node node, int token_dim_count);

  // spatial.cpp
  void lower_convolution();
  void lower_max_pool();
  void lower_average_pool();
  void lower_batch_norm();
  void lower_resize();
  void lower_nearest_upsampling();
  void define_pool(bool is_max);

  // layout.cpp
  void lower_copy();
  void lower_reshape();
  void lower_expand();
  void lower_permutation();
  void lower_slice();
  void lower_select();
  void lower_split();
  void lower_concatenation();
  void lower_pad();
  /// Defines the output as `node` reshaped to the output's sizes.
  void define_reshaped(Node node);
  Node add_slice(ValueId source, int axis, std::int64_t start, std::int64_t length);
  /// Returns the index argument `parameter`, wrapped and clamped to [0, size], or `fallback` if it is None.
  std::int64_t get_clamped_index(std::string_view parameter, std::int64_t size, std::int64_t fallback) const;

  ValueId get_argument(std::string_view parameter) const { return context_.method.find_argument(call_, parameter); }
  const Shape& get_sizes(ValueId value) const;
  /// Throws UnsupportedOp if the rank is 0.
  std::int64_t get_rank(ValueId value) const;
  /// Throws UnsupportedOp unless the argument is a literal.
  double get_scalar(std::string_view parameter) const;
  /// Returns `fallback` if the argument is None.
  double get_scalar(std::string_view parameter, double fallback) const;
  /// Returns the literal list `parameter`. A single item is repeated `length` times.
  Shape get_integers(std::string_view parameter, std::size_t length) const;
  int get_axis(std::string_view parameter, std::size_t rank) const;
  const Tensor& get_constant(ValueId value) const;
  /// Returns the layout in which the tensor argument `parameter` is available without a transpose.
  Layout get_available_layout(std::string_view parameter);
  Node get_node(std::string_view parameter, Layout layout = Layout::Contiguous) {
    return builder_.get_node(get_argument(parameter), layout);
  }

  const partition::PartitionContext& context_;
  XnnpackBuilder& builder_;
  std::set<int>& pending_instructions_;
  int instruction_index_;
  const KernelCall& call_;
  const ops::OperatorDef& def_;
  Rule rule_;
  std::vector<ValueId> results_;
  ValueId output_ = kNoValue;  ///< The first of `results_`.
};

}  // namespace ptescope::backends::xnnpack
