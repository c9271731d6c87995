#include "core/backends/xnnpack/graph_builder.h"

#include <algorithm>
#include <cmath>

#include "core/analysis/shape_inference.h"
#include "core/backends/flatbuffer_payload.h"
#include "core/backends/xnnpack/constants.h"
#include "core/backends/xnnpack/element_types.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/backends/xnnpack/node_types.h"
#include "core/ops/operator_def.h"
#include "core/program/constant_data.h"
#include "core/support/overloaded.h"

namespace ptescope::backends::xnnpack {

using Node = XnnpackBuilder::Node;

Shape encode_dynamic_sizes(Shape sizes, const std::vector<bool>& is_dynamic) {
  for (std::size_t dim = 0; dim < is_dynamic.size(); ++dim) {
    if (is_dynamic[dim]) sizes[dim] = 0;
  }
  return sizes;
}

XnnpackBuilder::XnnpackBuilder(const partition::PartitionContext& context, const partition::Partition* partition)
    : context_(context), partition_(partition) {
  if (partition_) std::ranges::for_each(partition_->inputs, [&](ValueId input) { add_input(input); });
}

XnnpackBuilder::Layout XnnpackBuilder::get_declared_layout(ValueId value) const {
  const Tensor& tensor = *context_.method.get_tensor(value);
  require_support(tensor.get_size_bytes() > 0, "XNNPACK does not support empty tensors");
  if (std::ranges::is_sorted(tensor.dim_order)) return Layout::Contiguous;
  require_support(tensor.dim_order == DimOrder{0, 2, 3, 1},
                  "XNNPACK supports only contiguous and channels-last tensors");
  return Layout::ChannelsLast;
}

Tensor XnnpackBuilder::get_element_type(ValueId value) const {
  std::optional<Tensor> type = find_element_type(context_, value);
  require_support(type.has_value(), "an operand is not float32, float16 or quantized int8");
  return *std::move(type);
}

Shape XnnpackBuilder::get_declared_sizes(ValueId value, Layout layout) const {
  const Shape& sizes = context_.method.get_tensor(value)->sizes;
  return layout == Layout::ChannelsLast ? to_channels_last(sizes) : sizes;
}

void XnnpackBuilder::bind_stored_tensor(ValueId value, ValueId id) {
  const Layout layout = get_declared_layout(value);
  const Shape sizes = get_declared_sizes(value, layout);
  auto node = static_cast<Node>(id);
  declare_sizes(node, sizes.empty() ? Shape{1} : sizes);
  if (graph_.get_tensor(id)->dtype != DType::Float32) node = add_conversion(node, Tensor{});
  variants_[value][to_index(layout)] = node;
}

Node XnnpackBuilder::get_stored_node(ValueId value) {
  const Tensor type = get_element_type(value);
  const Node node = get_node(value, get_declared_layout(value));
  return type.dtype == DType::Float32 ? node : add_conversion(node, type);
}

void XnnpackBuilder::add_input(ValueId value) {
  bind_stored_tensor(value, composer_.add_input(get_element_type(value)));
}

void XnnpackBuilder::add_call(const DelegateCall& call) {
  const Delegate& delegate = context_.method.delegates[call.delegate];
  const Method& callee = *delegate.graph;
  std::vector<ValueId> inputs;
  for (const ValueId parameter : callee.inputs) {
    const ValueId argument = call.args[inputs.size()];
    if (!callee.get_tensor(parameter)) {
      // `parameter` is None, so the callee does not read `argument`. A non-constant tensor argument is still an input
      // of the partition, so `get_variants` adds a graph tensor for it if it has none.
      if (context_.method.get_tensor(argument) && !context_.find_constant(argument)) get_variants(argument);
      inputs.push_back(kNoValue);
      continue;
    }
    const Node node = get_stored_node(argument);
    const Shape sizes = get_declared_sizes(argument, get_declared_layout(argument));
    declare_sizes(node, sizes.empty() ? Shape{1} : sizes);
    inputs.push_back(static_cast<ValueId>(node));
  }
  const std::vector<ValueId> outputs = composer_.add_call(delegate, inputs);
  for (std::size_t index = 0; index < outputs.size(); ++index)
    bind_stored_tensor(call.args[inputs.size() + index], outputs[index]);
  // If the callee transposes an output from channels-last, later operators should prefer that layout, since their
  // transpose and the callee's cancel.
  for (const Instruction& instruction : callee.instructions) {
    const KernelCall& node = *instruction.get_kernel_call();
    Shape permutation;
    if (find_permuted_operand(callee, node, permutation) == kNoValue || permutation != Shape{0, 3, 1, 2}) continue;
    const auto output = std::ranges::find(callee.outputs, node.args.back());
    if (output != callee.outputs.end())
      get_node(call.args[inputs.size() + (output - callee.outputs.begin())], Layout::ChannelsLast);
  }
  is_channels_last_.resize(graph_.instructions.size());
  is_float16_.resize(graph_.instructions.size());
}

XnnpackBuilder::LayoutVariants& XnnpackBuilder::get_variants(ValueId value) {
  if (variants_.contains(value)) return variants_[value];
  const ValueId base = context_.get_view_base(value);
  if (base != value &&
      context_.dataflow.storages[*context_.dataflow.get_storage(value)].kind == analysis::StorageKind::Activation) {
    require_support(get_declared_layout(value) == Layout::Contiguous && get_declared_layout(base) == Layout::Contiguous,
                    "it reads a view of a channels-last tensor");
  }
  if (is_dry_run()) {
    add_input(value);
  } else {
    const Shape& sizes = context_.method.get_tensor(value)->sizes;
    bind_value(value, add_reshape(get_node(base), sizes.empty() ? Shape{1} : sizes, /*is_dynamic=*/{}));
  }
  return variants_[value];
}

XnnpackBuilder::Layout XnnpackBuilder::get_available_layout(ValueId value) {
  return !context_.find_constant(value) && get_variants(value)[to_index(Layout::ChannelsLast)] ? Layout::ChannelsLast
                                                                                               : Layout::Contiguous;
}

Node XnnpackBuilder::get_node(ValueId value, Layout layout) {
  require_support(context_.method.get_tensor(value) != nullptr, "an operand is not a tensor");
  if (const Tensor* constant_tensor = context_.find_constant(value)) {
    if (layout == Layout::Contiguous) return add_constant(*constant_tensor);
    return add_constant(permute_tensor(add_leading_axes(*constant_tensor, 4), {0, 2, 3, 1}));
  }
  LayoutVariants& variants = get_variants(value);
  if (context_.method.get_tensor(value)->sizes.size() != 4) return *variants[to_index(Layout::Contiguous)];
  std::optional<Node>& requested_variant = variants[to_index(layout)];
  if (!requested_variant) {
    const Shape dims = layout == Layout::Contiguous ? Shape{0, 3, 1, 2} : Shape{0, 2, 3, 1};
    requested_variant = add_node("xnnpack::transpose", {*variants[1 - to_index(layout)], dims});
    declare_sizes(*requested_variant, get_declared_sizes(value, layout));
  }
  return *requested_variant;
}

void XnnpackBuilder::bind_value(ValueId value, Node node, Layout layout) {
  get_declared_layout(value);  // Throws if XNNPACK does not support the tensor.
  const Tensor type = get_element_type(value);
  if (type.dtype != DType::Float32) node = add_conversion(add_conversion(node, type), Tensor{});
  variants_[value][to_index(layout)] = node;
  is_channels_last_.resize(graph_.instructions.size(), layout == Layout::ChannelsLast);
  is_float16_.resize(graph_.instructions.size(), type.dtype == DType::Float16);
  ++binding_counts_[node];
}

void XnnpackBuilder::define_value(ValueId value, Node node, Layout layout) {
  require_support(layout == Layout::Contiguous || context_.method.get_tensor(value)->sizes.size() == 4,
                  "the result of a channels-last node must have rank 4");
  declare_sizes(node, get_declared_sizes(value, layout));
  bind_value(value, node, layout);
}

void XnnpackBuilder::declare_sizes(Node node, Shape sizes) {
  require_support(!sizes.empty(), kRankZeroReason);
  auto& tensor = std::get<Tensor>(graph_.values[static_cast<ValueId>(node)]);
  tensor.dim_order = make_contiguous_dim_order(sizes.size());
  tensor.sizes = std::move(sizes);
  tensor.dynamism = ShapeDynamism::Static;
}

Node XnnpackBuilder::add_conversion(Node node, const Tensor& type) {
  const Node converted = add_node("xnnpack::convert", {node});
  auto& tensor = std::get<Tensor>(graph_.values[static_cast<ValueId>(converted)]);
  tensor.dtype = type.dtype;
  tensor.quantization = type.quantization;
  return converted;
}

ValueId XnnpackBuilder::add_argument(const Argument& argument) {
  return std::visit(Overloaded{
                        [](Node node) { return static_cast<ValueId>(node); },
                        [&](const Shape& integers) { return add_int_list(graph_, integers); },
                        [&](const std::vector<Node>& nodes) {
                          TensorList list;
                          for (const Node node : nodes) list.items.push_back(static_cast<ValueId>(node));
                          return graph_.values.add(std::move(list));
                        },
                        [&](auto literal) { return graph_.values.add(literal); },
                    },
                    argument);
}

Node XnnpackBuilder::add_node(std::string_view full_name, const std::vector<Argument>& args, std::uint32_t flags) {
  KernelCall call{.op = ops::get_or_add_operator(graph_, full_name), .backend_flags = flags};
  std::size_t max_operand_rank = 0;
  for (const Argument& argument : args) {
    const ValueId id = call.args.emplace_back(add_argument(argument));
    const auto* list = graph_.get_if<TensorList>(id);
    if (const Tensor* operand = graph_.get_tensor(list ? list->items.front() : id))
      max_operand_rank = std::max(max_operand_rank, operand->sizes.size());
  }
  // Pads the arguments with None up to the last parameter, which is `out`.
  while (call.args.size() + 1 < graph_.operators[call.op].spec->parameters.size())
    call.args.push_back(graph_.values.add(Null{}));
  // Shape inference needs the rank of a result. The sizes of 1 are placeholders, and `Unbounded` marks them for
  // `infer_undeclared_sizes` to replace.
  Tensor result = Tensor::make_contiguous(DType::Float32, Shape(max_operand_rank, 1));
  result.dynamism = ShapeDynamism::Unbounded;
  const ValueId out = call.args.emplace_back(graph_.values.add(std::move(result)));
  producers_[static_cast<Node>(out)] = graph_.instructions.size();
  graph_.instructions.push_back({std::move(call)});
  return static_cast<Node>(out);
}

Node XnnpackBuilder::add_stored_constant(const Tensor& tensor, bool keeps_type) {
  require_support(tensor.dtype == DType::Float32 || tensor.dtype == DType::Float16 || tensor.quantization,
                  "an operand is not float32, float16 or quantized int8");
  require_support(tensor.get_size_bytes() > 0, "XNNPACK does not support empty tensors");
  Tensor constant = Tensor::make_contiguous(keeps_type ? tensor.dtype : DType::Float32, tensor.sizes);
  if (!is_dry_run()) constant = keeps_type ? make_contiguous_constant(tensor) : convert_to_float32(tensor);
  return static_cast<Node>(graph_.values.add(add_leading_axes(std::move(constant), /*rank=*/1)));
}

Node XnnpackBuilder::add_constant(const Tensor& tensor) {
  const bool is_narrow =
      tensor.dtype == DType::Float16 || (tensor.dtype == DType::Int8 && tensor.quantization &&
                                         tensor.quantization->scheme == Quantization::Scheme::PerTensor);
  const Node node = add_stored_constant(tensor, /*keeps_type=*/is_narrow);
  return is_narrow ? add_conversion(node, Tensor{}) : node;
}

Node XnnpackBuilder::add_weight(const Tensor& tensor, bool keeps_float16) {
  const bool is_int8_weight = tensor.sizes.size() > 1 && is_symmetric_int8_weight(tensor);
  return add_stored_constant(tensor, is_int8_weight || (keeps_float16 && tensor.dtype == DType::Float16));
}

Node XnnpackBuilder::add_constant(Shape sizes, std::vector<float> elements) {
  return add_constant(partition::make_float_constant(std::move(sizes), std::move(elements)));
}

Node XnnpackBuilder::add_reshape(Node node, const Shape& sizes, const std::vector<bool>& is_dynamic) {
  require_support(std::ranges::count(is_dynamic, true) <= 1, "XNNPACK can infer only one dimension of a new shape");
  const Node reshaped = add_node("xnnpack::reshape", {node, encode_dynamic_sizes(sizes, is_dynamic)});
  declare_sizes(reshaped, sizes);
  return reshaped;
}

Node XnnpackBuilder::add_clamp(Node node, double min, double max, bool is_single_use) {
  require_support(min < max, "the clamp minimum must be less than the maximum");

  if (is_single_use && producers_.contains(node) && binding_counts_[node] == 1) {
    const KernelCall& call = *graph_.instructions[producers_[node]].get_kernel_call();
    const ValueId min_argument = graph_.find_argument(call, "min"), max_argument = graph_.find_argument(call, "max");
    if (get_node_type(graph_, call).fuses_clamp && graph_.get_if<Null>(min_argument) &&
        graph_.get_if<Null>(max_argument)) {
      graph_.values[min_argument] = min;
      graph_.values[max_argument] = max;
      return node;
    }
  }
  return add_node("xnnpack::clamp", {node, min, max});
}

std::vector<bool> XnnpackBuilder::get_dynamic_dims(ValueId value) const {
  std::vector<bool> is_dynamic;
  for (const ops::SymbolicDim& extent : context_.shapes.get_shape(value)) is_dynamic.push_back(!extent.is_fixed());
  return is_dynamic;
}

/// The inputs are static, with the method's upper bounds as sizes, so each shape rule gives fixed sizes.
void XnnpackBuilder::infer_undeclared_sizes() {
  const ops::SymbolicShapes shapes = analysis::infer_shapes(graph_);
  for (const auto& [node, instruction_index] : producers_) {
    const auto id = static_cast<ValueId>(node);
    if (graph_.get_tensor(id)->dynamism == ShapeDynamism::Static) continue;
    Shape sizes;
    for (const ops::SymbolicDim& size : shapes.get_shape(id)) {
      require_support(size.is_fixed() && size.factor > 0, "the operands of a node have incompatible sizes");
      sizes.push_back(size.factor);
    }
    declare_sizes(node, std::move(sizes));
  }
}

XnnpackGraph XnnpackBuilder::build_graph() && {
  for (const ValueId output : partition_->outputs)
    graph_.outputs.push_back(static_cast<ValueId>(get_stored_node(output)));
  is_channels_last_.resize(graph_.instructions.size());
  is_float16_.resize(graph_.instructions.size());
  infer_undeclared_sizes();
  return {std::move(composer_).finish(), std::move(is_channels_last_), std::move(is_float16_)};
}

}  // namespace ptescope::backends::xnnpack
