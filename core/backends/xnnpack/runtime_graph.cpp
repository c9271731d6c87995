#include "core/backends/xnnpack/runtime_graph.h"

#include <algorithm>
#include <utility>

namespace ptescope::backends::xnnpack {
namespace {

class RuntimeGraphBuilder {
 public:
  explicit RuntimeGraphBuilder(const Method& graph) : graph_(graph) {}

  RuntimeGraph build() && {
    add_tensors();
    add_nodes();
    remove_dead_nodes();
    for (RuntimeNode& node : nodes_) fuse_lookup_table(node);
    remove_dead_nodes();
    for (RuntimeNode& node : nodes_) fuse_with_producers(node);
    remove_dead_nodes();
    return {std::move(tensors_), std::move(nodes_)};
  }

 private:
  using enum xnn::XNodeUnion;
  /// XNN_MAX_UNARY_FUSION_NODES.
  static constexpr int kMaxLookupTableNodes = 10;

  const KernelCall& get_call(const RuntimeNode& node) const {
    return *graph_.instructions[node.instruction_index].get_kernel_call();
  }

  void add_tensors() {
    tensors_.reserve(graph_.values.size());
    for (const ValueId id : graph_.values.get_ids()) {
      const Tensor* tensor = graph_.get_tensor(id);
      tensors_.add({.tensor = tensor, .constant = tensor && tensor->has_data() ? id : kNoValue});
    }
    for (const auto* boundary : {&graph_.inputs, &graph_.outputs}) {
      for (const ValueId id : *boundary) tensors_[id].is_external = true;
    }
  }

  /// Appends `id` to `operands` if it is a tensor, or its items if it is a list of tensors.
  void append_tensors(ValueId id, std::vector<ValueId>& operands) const {
    if (graph_.get_tensor(id)) operands.push_back(id);
    if (const auto* list = graph_.get_if<TensorList>(id)) operands.append_range(list->items);
  }

  /// Whether `node` is a 1x1 convolution with one group, stride 1 and no padding, which XNNPACK defines as a fully
  /// connected node.
  bool is_pointwise_convolution(const RuntimeNode& node) const {
    if (node.type != XNNConv2d) return false;
    const KernelCall& call = get_call(node);
    const Shape& weight_sizes = tensors_[node.inputs[1]].tensor->sizes;
    const auto* group_count = graph_.get_if<std::int64_t>(graph_.find_argument(call, "groups"));
    return weight_sizes.size() == 4 && weight_sizes[1] == 1 && weight_sizes[2] == 1 && group_count &&
           *group_count == 1 && get_int_list_argument(graph_, call, "stride") == Shape{1, 1} &&
           get_int_list_argument(graph_, call, "padding") == Shape{0, 0, 0, 0};
  }

  void add_nodes() {
    IdVector<OperatorId, xnn::XNodeUnion> types(graph_.operators.size(), NONE);
    nodes_.reserve(graph_.instructions.size());
    for (int index = 0; index < std::ssize(graph_.instructions); ++index) {
      const KernelCall& call = *graph_.instructions[index].get_kernel_call();
      const Operator& op = graph_.operators[call.op];
      if (op.spec && types[call.op] == NONE) types[call.op] = get_node_type(graph_, call).type;
      RuntimeNode node{.type = types[call.op], .kind = op.get_kind(), .instruction_index = index};
      for (std::size_t argument_index = 0; argument_index < call.args.size(); ++argument_index) {
        const bool is_written = op.spec && op.spec->parameters[argument_index].access == AccessKind::Write;
        append_tensors(call.args[argument_index], is_written ? node.outputs : node.inputs);
      }
      append_tensors(call.result, node.outputs);
      if (is_pointwise_convolution(node)) {
        node.type = XNNFullyConnected;
        node.kind = OperatorKind::MatMul;
      }
      if (!node.inputs.empty() && !node.outputs.empty()) add_node(std::move(node));
    }
  }

  /// Adds `node`. XNNPACK's binary operators have no fused clamp, so one that has limits is followed by a clamp node.
  void add_node(RuntimeNode node) {
    const auto has_limit = [&](std::string_view parameter) {
      return graph_.get_if<double>(graph_.find_argument(get_call(node), parameter)) != nullptr;
    };
    if (node.kind != OperatorKind::Elementwise || node.inputs.size() != 2 || !(has_limit("min") || has_limit("max")))
      return nodes_.push_back(std::move(node));
    const ValueId unclamped = tensors_.add({.tensor = tensors_[node.outputs[0]].tensor});
    RuntimeNode clamp{
        XNNClamp, node.kind, node.instruction_index, {unclamped}, std::exchange(node.outputs, {unclamped})};
    nodes_.push_back(std::move(node));
    nodes_.push_back(std::move(clamp));
  }

  /// Removes the nodes that contribute to no output, and recomputes the producer and the consumers of each tensor.
  void remove_dead_nodes() {
    for (RuntimeTensor& tensor : tensors_) {
      tensor.producer_index = tensor.last_consumer_index = -1;
      tensor.consumer_count = 0;
    }
    IdVector<ValueId, bool> is_needed(tensors_.size());
    for (const ValueId id : graph_.outputs) {
      is_needed[id] = true;
      tensors_[id].consumer_count = 1;
    }
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      if (std::ranges::none_of(node->outputs, [&](ValueId id) -> bool { return is_needed[id]; })) {
        node->outputs.clear();
        continue;
      }
      for (const ValueId id : node->inputs) is_needed[id] = true;
    }
    std::erase_if(nodes_, [](const RuntimeNode& node) { return node.outputs.empty(); });
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      for (const ValueId id : nodes_[index].inputs)
        tensors_[id].consumer_count += std::exchange(tensors_[id].last_consumer_index, index) != index;
      for (const ValueId id : nodes_[index].outputs) tensors_[id].producer_index = index;
    }
  }

  bool has_byte_elements(ValueId id) const { return get_element_bytes(tensors_[id].tensor->dtype) == 1; }
  bool is_scalar_constant(ValueId id) const {
    return tensors_[id].constant != kNoValue && get_element_count(tensors_[id].tensor->sizes) == 1;
  }
  bool is_dynamically_quantized(ValueId id) const {
    const auto& quantization = tensors_[id].tensor->quantization;
    return quantization && quantization->scheme == Quantization::Scheme::PerToken;
  }

  /// Whether `node` is an elementwise function of only scalar constants and the tensors `operands`.
  bool is_elementwise_function(const RuntimeNode& node, const std::vector<ValueId>& operands) const {
    return (node.kind == OperatorKind::Elementwise || node.type == XNNConvert) &&
           !is_dynamically_quantized(node.outputs[0]) && std::ranges::all_of(node.inputs, [&](ValueId id) {
             return is_scalar_constant(id) || std::ranges::contains(operands, id);
           });
  }

  /// Replaces the longest chain of elementwise nodes that starts at `first` and maps one 8-bit tensor to another with a
  /// table lookup, at the index of the chain's last node. The other nodes of the chain become dead.
  void fuse_lookup_table(RuntimeNode& first) {
    const ValueId input = is_scalar_constant(first.inputs.front()) ? first.inputs.back() : first.inputs.front();
    if (!has_byte_elements(input)) return;
    std::vector<ValueId> operands{input};
    RuntimeNode* last = nullptr;
    for (RuntimeNode* node = &first;
         operands.size() <= kMaxLookupTableNodes && is_elementwise_function(*node, operands);) {
      const RuntimeTensor& output = tensors_[operands.emplace_back(node->outputs[0])];
      if (node != &first && has_byte_elements(operands.back())) last = node;
      if (output.consumer_count != 1 || output.last_consumer_index < 0) break;
      node = &nodes_[output.last_consumer_index];
    }
    if (!last) return;
    // The lookup is a unary operator that absorbs no clamp. Any such type represents it.
    last->type = XNNConvert;
    last->inputs = {input};
  }

  /// Returns the node that writes `id` if it has the given `type`, or else null.
  RuntimeNode* find_producer(ValueId id, xnn::XNodeUnion type) {
    const int index = tensors_[id].producer_index;
    return index >= 0 && nodes_[index].type == type ? &nodes_[index] : nullptr;
  }
  /// Like `find_producer`, but returns null unless `id` has exactly one consumer.
  RuntimeNode* find_exclusive_producer(ValueId id, xnn::XNodeUnion type) {
    return tensors_[id].consumer_count == 1 ? find_producer(id, type) : nullptr;
  }

  /// Whether the pad node `pad` adds only zeros, and only to the height and the width of an image.
  bool is_spatial_zero_padding(const RuntimeNode& pad) const {
    const auto* value = graph_.get_if<double>(graph_.find_argument(get_call(pad), "value"));
    const auto is_spatial = [&](std::string_view parameter) {
      const Shape padding = get_int_list_argument(graph_, get_call(pad), parameter);
      return padding.size() == 4 && padding.front() == 0 && padding.back() == 0;
    };
    const DType dtype = tensors_[pad.outputs[0]].tensor->dtype;
    return value && *value == 0 && (dtype == DType::Float32 || is_integer(dtype)) && is_spatial("before") &&
           is_spatial("after");
  }

  bool swaps_only_last_dims(const RuntimeNode& transpose) const {
    Shape dims = get_int_list_argument(graph_, get_call(transpose), "dims");
    if (dims.size() < 2) return false;
    std::swap(dims[dims.size() - 2], dims.back());
    return std::ranges::is_sorted(dims);
  }

  /// Makes the producer of the input of `node` write the output of `node`, which becomes dead. Does nothing unless that
  /// producer exists, `node` is the only consumer of its input, and `node` is a copy, or a clamp that the producer can
  /// fuse.
  void fuse_into_producer(RuntimeNode& node) {
    const RuntimeTensor& input = tensors_[node.inputs[0]];
    if (input.producer_index < 0 || input.consumer_count != 1) return;
    RuntimeNode& producer = nodes_[input.producer_index];
    const bool has_clamp = producer.kind == OperatorKind::Convolution || producer.type == XNNFullyConnected ||
                           producer.type == XNNAvgPooling2d || producer.type == XNNMaxPooling2d ||
                           producer.type == XNNClamp;
    if (node.type != XNNCopy && !(node.type == XNNClamp && has_clamp)) return;
    std::ranges::replace(producer.outputs, node.inputs[0], node.outputs[0]);
    tensors_[node.outputs[0]].producer_index = input.producer_index;
    node.outputs.clear();
  }

  /// Applies XNNPACK's peephole rewrites to `node` and the nodes that write its inputs. Those that it bypasses may
  /// become dead.
  void fuse_with_producers(RuntimeNode& node) {
    for (ValueId& input : node.inputs) {
      if (const RuntimeNode* copy = find_exclusive_producer(input, XNNCopy)) input = copy->inputs[0];
    }
    ValueId& input = node.inputs[0];
    if (node.type == XNNConv2d || node.type == XNNDepthwiseConv2d) {
      const RuntimeNode* pad = find_exclusive_producer(input, XNNStaticConstantPad);
      if (pad && is_spatial_zero_padding(*pad)) input = pad->inputs[0];
    }
    if (node.kind == OperatorKind::MatMul) {
      const RuntimeNode* transpose = find_exclusive_producer(node.inputs[1], XNNStaticTranspose);
      if (transpose && swaps_only_last_dims(*transpose)) node.inputs[1] = transpose->inputs[0];
      const RuntimeNode* convert = find_producer(input, XNNConvert);
      node.quantizes_input = convert && is_dynamically_quantized(input);
      if (node.quantizes_input) input = convert->inputs[0];
    }
    if (node.type == XNNMultiply && node.inputs[0] == node.inputs[1]) node.type = XNNSquare;
    if (node.type == XNNStaticMean || node.type == XNNGlobalAvgPooling2d) {
      if (const RuntimeNode* square = find_producer(input, XNNSquare)) input = square->inputs[0];
    }
    if (node.type == XNNStaticReshape) {
      if (const RuntimeNode* reshape = find_exclusive_producer(input, XNNStaticReshape)) input = reshape->inputs[0];
      RuntimeTensor& output = tensors_[node.outputs[0]];
      if (tensors_[input].constant != kNoValue && tensors_[input].consumer_count == 1 && !output.is_external) {
        output.constant = tensors_[input].constant;
        output.producer_index = -1;
        node.outputs.clear();
        return;
      }
    }
    fuse_into_producer(node);
  }

  const Method& graph_;
  IdVector<ValueId, RuntimeTensor> tensors_;
  std::vector<RuntimeNode> nodes_;
};

}  // namespace

RuntimeGraph build_runtime_graph(const Method& graph) { return RuntimeGraphBuilder(graph).build(); }

Shape get_int_list_argument(const Method& graph, const KernelCall& call, std::string_view parameter) {
  Shape integers;
  if (const auto* list = graph.get_if<IntList>(graph.find_argument(call, parameter))) {
    for (const ValueId item : list->items) integers.push_back(std::get<std::int64_t>(graph.values[item]));
  }
  return integers;
}

}  // namespace ptescope::backends::xnnpack
