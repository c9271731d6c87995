#pragma once

#include <map>
#include <string>

#include "core/backends/xnnpack/lowering.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/partition/partition.h"
#include "core/partition/partition_context.h"

namespace ptescope::backends::xnnpack {

/// Thrown for a call that XNNPACK cannot express.
struct UnsupportedOp {
  std::string reason;
};

inline constexpr const char* kRankZeroReason = "XNNPACK does not support rank-0 outputs";

/// Throws UnsupportedOp with `reason` unless `condition` is true.
inline void require_support(bool condition, const char* reason) {
  if (!condition) throw UnsupportedOp{reason};
}

/// Builds an XNNPACK graph, and maps the method's values to its tensors. Convolutions require channels-last tensors, so
/// a value may exist in either layout, and is transposed only when necessary. The tensor of a value is float32 whatever
/// its element type (see element_types.h): a float16 or int8 value is converted to that type and back.
class XnnpackBuilder {
 public:
  enum class Layout { Contiguous, ChannelsLast };
  /// A tensor of the XNNPACK graph: an input, a constant or the result of an operator. It is a ValueId of `graph_`.
  enum class Node : std::int32_t {};
  /// An argument of a node: a tensor, a literal, a list of numbers or tensors, or nothing.
  using Argument = std::variant<std::monostate, Node, bool, std::int64_t, double, Shape, std::vector<Node>>;

  /// A null `partition` selects a dry run: every non-constant operand becomes an input, and constants have no data.
  XnnpackBuilder(const partition::PartitionContext& context, const partition::Partition* partition);

  /// Returns the graph tensor for the method's `value` in `layout`, adding a constant or a transpose if necessary. For
  /// ChannelsLast, a constant is first extended to rank 4. Any other value ignores `layout` unless its rank is 4.
  Node get_node(ValueId value, Layout layout = Layout::Contiguous);
  /// Makes `node` the tensor for `value` in `layout`.
  void bind_value(ValueId value, Node node, Layout layout = Layout::Contiguous);
  /// Like `bind_value`, for the result of a new node, which also gets the sizes that the method declares for `value`.
  void define_value(ValueId value, Node node, Layout layout = Layout::Contiguous);
  /// Returns a layout in which `value` is available without a transpose, preferring ChannelsLast.
  Layout get_available_layout(ValueId value);

  /// Adds a call of the operator `full_name`, and returns its result. `args` are in the order of the operator's
  /// parameters, without `out`. Omitted trailing arguments, such as the `min` and `max` of a fused clamp, are None.
  /// Unless the sizes of the result are declared, `build_graph` infers them with the operator's shape rule.
  /// `flags` becomes `KernelCall::backend_flags`.
  Node add_node(std::string_view full_name, const std::vector<Argument>& args, std::uint32_t flags = 0);
  void declare_sizes(Node node, Shape sizes);
  /// Adds a node that converts `node` to the element type of `type`.
  Node add_conversion(Node node, const Tensor& type);
  /// Adds the existing XNNPACK `call` of the method, and defines its outputs.
  void add_call(const DelegateCall& call);
  /// Returns a float32 tensor with the real values of the constant `tensor`. A float16 or per-tensor int8 constant is
  /// stored unchanged and followed by a conversion node, so that `narrow_graph` can use it without the conversion.
  Node add_constant(const Tensor& tensor);
  /// Adds the constant weight or bias `tensor` of a node. It keeps its element type if it is a symmetric int8 weight,
  /// or float16 with `keeps_float16`, and otherwise becomes float32.
  Node add_weight(const Tensor& tensor, bool keeps_float16);
  Node add_constant(Shape sizes, std::vector<float> elements);
  /// `is_dynamic` marks the entries of `sizes` that are only upper bounds. At most one may be marked.
  Node add_reshape(Node node, const Shape& sizes, const std::vector<bool>& is_dynamic);
  /// Fuses the clamp into the producer of `node` if that producer supports a fused clamp and has none yet, and
  /// `is_single_use` states that the clamp is the only user of its operand. Otherwise adds a clamp node.
  Node add_clamp(Node node, double min, double max, bool is_single_use);

  /// Returns, for each dimension of `value`, whether its size can vary between calls.
  std::vector<bool> get_dynamic_dims(ValueId value) const;
  bool is_dry_run() const { return partition_ == nullptr; }

  XnnpackGraph build_graph() &&;

 private:
  /// The tensors of one value, indexed by `Layout`.
  using LayoutVariants = std::array<std::optional<Node>, 2>;

  /// If `value` has no graph tensor yet, first adds one: a reshape of its view base, or an input in a dry run.
  LayoutVariants& get_variants(ValueId value);
  /// Throws UnsupportedOp unless `value` is a nonempty tensor that is contiguous or channels-last.
  Layout get_declared_layout(ValueId value) const;
  /// Throws UnsupportedOp if `value` has no element type.
  Tensor get_element_type(ValueId value) const;
  /// Returns a tensor for `value` as the method stores it: in its declared layout, and with its element type.
  Node get_stored_node(ValueId value);
  /// Makes the tensor `id`, which holds `value` as the method stores it, the source of the variants of `value`.
  void bind_stored_tensor(ValueId value, ValueId id);
  /// Adds the constant `tensor` with its own element type if `keeps_type`, and otherwise as float32.
  Node add_stored_constant(const Tensor& tensor, bool keeps_type);
  void add_input(ValueId value);
  ValueId add_argument(const Argument& argument);
  Shape get_declared_sizes(ValueId value, Layout layout) const;
  void infer_undeclared_sizes();

  const partition::PartitionContext& context_;
  const partition::Partition* partition_;
  GraphComposer composer_;
  Method& graph_ = composer_.get_graph();
  /// Becomes `XnnpackGraph::is_channels_last`. `bind_value` extends it to cover every instruction of `graph_`.
  std::vector<bool> is_channels_last_;
  std::vector<bool> is_float16_;  ///< Becomes `XnnpackGraph::is_float16`, and is extended likewise.
  std::map<ValueId, LayoutVariants> variants_;
  std::map<Node, std::size_t> producers_;  ///< The index of the instruction of `graph_` that writes each tensor.
  std::map<Node, int> binding_counts_;     ///< The number of method values that are bound to each tensor.
};

/// Replaces each dynamic size with 0, which tells XNNPACK to take it from the operand.
Shape encode_dynamic_sizes(Shape sizes, const std::vector<bool>& is_dynamic);

/// Reorders [N, C, H, W] to [N, H, W, C].
template <class T>
std::vector<T> to_channels_last(const std::vector<T>& dims) {
  return {dims[0], dims[2], dims[3], dims[1]};
}

}  // namespace ptescope::backends::xnnpack
