#include "core/backends/xnnpack/narrowing.h"

#include <algorithm>
#include <cmath>

#include "core/backends/xnnpack/constants.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/backends/xnnpack/node_types.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/ops/operator_def.h"
#include "core/program/operands.h"

namespace ptescope::backends::xnnpack {
namespace {

/// Returns a tensor with the sizes of `shape_source` and the element type of `type`.
Tensor make_retyped_tensor(const Tensor& shape_source, const Tensor& type) {
  Tensor tensor = Tensor::make_contiguous(type.dtype, shape_source.sizes);
  tensor.quantization = type.quantization;
  return tensor;
}

bool has_fused_clamp(const Method& graph, const KernelCall& call) {
  return graph.get_if<double>(graph.find_argument(call, "min")) ||
         graph.get_if<double>(graph.find_argument(call, "max"));
}

class GraphNarrower {
 public:
  explicit GraphNarrower(const XnnpackGraph& lowered)
      : source_(lowered.graph),
        is_float16_(lowered.is_float16),
        forms_(source_.values.size()),
        readers_(source_.values.size()),
        is_fused_clamp_(source_.instructions.size()) {
    for (int index = 0; index < std::ssize(source_.instructions); ++index) {
      const KernelCall* call = source_.instructions[index].get_kernel_call();
      for_each_value(source_.instructions[index], [&](ValueId argument) {
        if (call && argument == call->args.back()) return;
        for_each_list_item(source_, argument, [&](ValueId item) { readers_[item].push_back(index); });
      });
    }
    for (const ValueId output : source_.outputs) readers_[output].push_back(kCaller);
  }

  Method narrow() && {
    for (const ValueId input : source_.inputs) define(input, composer_.add_input(*source_.get_tensor(input)));
    for (const ValueId id : source_.values.get_ids()) {
      if (const Tensor* tensor = source_.get_tensor(id); tensor && tensor->has_data())
        define(id, composer_.add_tensor(*tensor));
    }
    for (int index = 0; index < std::ssize(source_.instructions); ++index) {
      if (const DelegateCall* call = source_.instructions[index].get_delegate_call()) {
        copy_call(*call);
      } else if (get_type(index) == xnn::XNodeUnion::XNNConvert) {
        add_conversion(get_call(index).args.front(), get_call(index).args.back());
      } else if (is_fused_clamp_[index]) {
        forms_[get_call(index).args.back()] = forms_[get_call(index).args.front()];
      } else if (!add_narrow_node(index)) {
        ValueMap value_map;
        for (const ValueId operand : list_activations(index)) value_map[operand] = get_declared_form(operand);
        add_node(index, *source_.get_tensor(get_call(index).args.back()), value_map);
      }
    }
    for (const ValueId output : source_.outputs) composer_.get_graph().outputs.push_back(get_declared_form(output));
    return std::move(composer_).finish();
  }

 private:
  static constexpr int kCaller = -1;  ///< The reader of an output.

  /// The forms of a source tensor are the tensors of the new graph that hold its real values: one in float32, and one
  /// in a narrow type. Either may be kNoValue.
  struct Forms {
    ValueId float32 = kNoValue;
    ValueId narrow = kNoValue;
  };

  /// The conversion to a narrow type that is the only use of a node's result, apart from layout nodes and a clamp.
  struct Sink {
    const Tensor* type = nullptr;  ///< Null if there is no such conversion.
    std::optional<int> clamp_index = std::nullopt;
  };

  const KernelCall& get_call(int node_index) const { return *source_.instructions[node_index].get_kernel_call(); }
  xnn::XNodeUnion get_type(int node_index) const { return get_node_type(source_, get_call(node_index)).type; }
  /// The reference is valid until a value is added to the new graph.
  const Tensor& get_new_tensor(ValueId id) { return *composer_.get_graph().get_tensor(id); }

  void define(ValueId source_id, ValueId id) {
    (get_new_tensor(id).dtype == DType::Float32 ? forms_[source_id].float32 : forms_[source_id].narrow) = id;
  }

  /// Returns the tensors that the node reads, except for a constant weight or bias.
  std::vector<ValueId> list_activations(int node_index) const {
    const KernelCall& call = get_call(node_index);
    const ValueId weight = source_.find_argument(call, "weight"), bias = source_.find_argument(call, "bias");
    std::vector<ValueId> activations;
    for (const ValueId argument : std::span(call.args).first(call.args.size() - 1)) {
      for_each_list_item(source_, argument, [&](ValueId item) {
        const Tensor* tensor = source_.get_tensor(item);
        if (tensor && !(tensor->has_data() && (item == weight || item == bias))) activations.push_back(item);
      });
    }
    return activations;
  }

  ValueId add_convert_node(ValueId operand, const Tensor& result) {
    const ValueId id = composer_.add_tensor(result);
    composer_.add_node("xnnpack::convert", {operand, id});
    return id;
  }

  /// Returns the form of `source_id` with the element type that `source_` declares for it. If that type is float32 and
  /// only the narrow form exists, adds a conversion.
  ValueId get_declared_form(ValueId source_id) {
    const Tensor* tensor = source_.get_tensor(source_id);
    Forms& forms = forms_[source_id];
    if (!tensor || tensor->dtype != DType::Float32) return forms.narrow;
    if (forms.float32 == kNoValue) forms.float32 = add_convert_node(forms.narrow, *tensor);
    return forms.float32;
  }

  void copy_call(const DelegateCall& call) {
    const Delegate& delegate = source_.delegates[call.delegate];
    std::vector<ValueId> inputs;
    for (const ValueId input : std::span(call.args).first(delegate.graph->inputs.size()))
      inputs.push_back(get_declared_form(input));
    std::size_t argument_index = inputs.size();
    for (const ValueId output : composer_.add_call(delegate, inputs)) define(call.args[argument_index++], output);
  }

  /// Adds a node only if `operand` does not already have a form with the element type of `result`.
  void add_conversion(ValueId operand, ValueId result) {
    const Tensor& result_tensor = *source_.get_tensor(result);
    const ValueId narrow_operand = forms_[operand].narrow;
    const bool is_available =
        result_tensor.dtype == DType::Float32 ||
        (narrow_operand != kNoValue && have_same_element_type(get_new_tensor(narrow_operand), result_tensor));
    forms_[result].narrow = is_available ? narrow_operand : add_convert_node(get_declared_form(operand), result_tensor);
  }

  /// Copies the node with the operands in `value_map`, and with a result that has the element type of `type`.
  void add_node(int node_index, const Tensor& type, ValueMap& value_map) {
    const ValueId result = get_call(node_index).args.back();
    define(result, value_map[result] = composer_.add_tensor(make_retyped_tensor(*source_.get_tensor(result), type)));
    composer_.copy_node(source_, node_index, value_map);
  }

  Sink find_sink(int node_index) const {
    Sink sink;
    const bool can_fuse_clamp =
        get_node_type(source_, get_call(node_index)).fuses_clamp && !has_fused_clamp(source_, get_call(node_index));
    while (true) {
      const std::vector<int>& readers = readers_[get_call(node_index).args.back()];
      if (readers.size() != 1 || readers[0] == kCaller || !source_.instructions[readers[0]].get_kernel_call())
        return {};
      node_index = readers[0];
      if (get_type(node_index) == xnn::XNodeUnion::XNNConvert) break;
      if (get_type(node_index) == xnn::XNodeUnion::XNNClamp && can_fuse_clamp && !sink.clamp_index) {
        sink.clamp_index = node_index;
      } else if (!is_unary_layout_node(source_, get_call(node_index))) {
        return {};
      }
    }
    sink.type = source_.get_tensor(get_call(node_index).args.back());
    return find_uncuttable_reason(source_, get_call(node_index).args.back()) ? Sink{} : sink;
  }

  /// Returns whether XNNPACK has an int8 kernel for the node, for the scales of its `operands` and of its `result`.
  bool has_int8_kernel(int node_index, const std::vector<Tensor>& operands, const Tensor& result) const {
    using enum xnn::XNodeUnion;
    const float input_ratio = operands.front().quantization->scale / result.quantization->scale;
    // The limits on the ratios of the scales are those of XNNPACK's fixed-point requantization.
    const auto is_in_range = [](float ratio, float min) { return ratio >= min && ratio < 256; };
    switch (get_type(node_index)) {
      case XNNAdd:
      case XNNSubtract:
        return is_in_range(input_ratio, 0x1p-10F) &&
               is_in_range(operands.back().quantization->scale / result.quantization->scale, 0x1p-10F);
      case XNNMultiply:
        return is_in_range(input_ratio * operands.back().quantization->scale, 0x1p-16F);
      case XNNGlobalAvgPooling2d:
        return is_in_range(input_ratio, 0x1p-8F);
      case XNNClamp:
      case XNNMaxPooling2d:
        return have_same_element_type(operands.front(), result);
      case XNNConv2d:
      case XNNConvTranspose2d:
      case XNNFullyConnected: {
        const Tensor& weight = *source_.get_tensor(source_.find_argument(get_call(node_index), "weight"));
        return is_symmetric_int8_weight(weight) && std::ranges::all_of(list_channel_scales(weight), [&](float scale) {
                 return is_in_range(input_ratio * scale, 0x1p-32F);
               });
      }
      default:
        return false;
    }
  }

  /// Returns whether the node may compute in float16: it must be part of a float16 operator, and a fully connected node
  /// must have a float16 or non-constant weight. A convolution is stored with float32 weights even if narrowed.
  bool has_float16_kernel(int node_index) const {
    return is_float16_[node_index] &&
           (get_type(node_index) != xnn::XNodeUnion::XNNFullyConnected ||
            source_.get_tensor(source_.find_argument(get_call(node_index), "weight"))->dtype == DType::Float16 ||
            list_activations(node_index).size() == 2);
  }

  /// Adds the node with narrow operands and a narrow result. Returns false, and adds no node, if that is impossible.
  bool add_narrow_node(int node_index) {
    const KernelCall& call = get_call(node_index);
    ValueMap value_map;
    std::vector<Tensor> operands;
    for (const ValueId activation : list_activations(node_index)) {
      const ValueId id = forms_[activation].narrow;
      if (id == kNoValue || source_.get_tensor(activation)->dtype != DType::Float32) return false;
      operands.push_back(get_new_tensor(value_map[activation] = id));
    }
    const auto has_first_type = [&](const Tensor& operand) {
      return have_same_element_type(operand, operands.front());
    };
    if (is_selecting_node(source_, call) && !has_fused_clamp(source_, call) &&
        std::ranges::all_of(operands, has_first_type)) {
      add_node(node_index, operands.front(), value_map);
      return true;
    }
    const Sink sink = find_sink(node_index);
    if (!sink.type ||
        std::ranges::any_of(operands, [&](const Tensor& operand) { return operand.dtype != sink.type->dtype; }))
      return false;
    if (sink.type->dtype == DType::Float16 ? !has_float16_kernel(node_index)
                                           : !has_int8_kernel(node_index, operands, *sink.type))
      return false;
    if (const ValueId bias = source_.find_argument(call, "bias"); sink.type->quantization && source_.get_tensor(bias)) {
      const auto quantized = quantize_bias(*source_.get_tensor(bias), operands.front().quantization->scale,
                                           *source_.get_tensor(source_.find_argument(call, "weight")));
      if (!quantized) return false;
      value_map[bias] = composer_.add_tensor(*quantized);
    }
    if (sink.clamp_index) {
      is_fused_clamp_[*sink.clamp_index] = true;
      for (const char* limit : {"min", "max"}) {
        value_map[source_.find_argument(call, limit)] =
            composer_.add_value(source_.values[source_.find_argument(get_call(*sink.clamp_index), limit)]);
      }
    }
    add_node(node_index, *sink.type, value_map);
    return true;
  }

  const Method& source_;
  const std::vector<bool>& is_float16_;
  GraphComposer composer_;
  IdVector<ValueId, Forms> forms_;
  /// Per source tensor: the index of the reading node, or kCaller, for each of its uses. A call also counts as a reader
  /// of its own outputs.
  IdVector<ValueId, std::vector<int>> readers_;
  std::vector<bool> is_fused_clamp_;  ///< Per source node: whether it is a clamp that an earlier node now applies.
};

}  // namespace

bool is_unary_layout_node(const Method& graph, const KernelCall& call) {
  const ops::CopyKind kind = ops::get_def(graph, call).copy_kind;
  return kind == ops::CopyKind::Permute || kind == ops::CopyKind::Reshape || kind == ops::CopyKind::MultiAxisSlice;
}

bool is_selecting_node(const Method& graph, const KernelCall& call) {
  return ops::get_def(graph, call).copy_kind != ops::CopyKind::None ||
         get_node_type(graph, call).type == xnn::XNodeUnion::XNNMaxPooling2d;
}

Method narrow_graph(const XnnpackGraph& lowered) { return GraphNarrower(lowered).narrow(); }

void convert_weights(Method& graph) {
  for (Instruction& instruction : graph.instructions) {
    auto* call = std::get_if<KernelCall>(&instruction.call);
    const ValueId weight_id = call ? graph.find_argument(*call, "weight") : kNoValue;
    if (weight_id == kNoValue || !graph.get_tensor(weight_id)->has_data()) continue;
    const Tensor input = *graph.get_tensor(graph.find_argument(*call, "input")), weight = *graph.get_tensor(weight_id);
    const bool is_dynamic = input.quantization && input.quantization->scheme == Quantization::Scheme::PerToken;
    if (input.dtype != DType::Float32 && !is_dynamic) continue;
    const auto replace_argument = [&](std::string_view parameter, Tensor tensor) {
      call->args[*graph.operators[call->op].spec->find_parameter_index(parameter)] =
          graph.values.add(std::move(tensor));
    };
    // Of the nodes with a float32 input, only fully_connected accepts an int8 weight. Its kernels would multiply a bias
    // by the weight's scales.
    const bool has_bias = graph.get_tensor(graph.find_argument(*call, "bias")) != nullptr;
    replace_argument("weight",
                     is_symmetric_int8_weight(weight) && (is_dynamic || (weight.sizes.size() == 2 && !has_bias))
                         ? convert_to_per_channel(weight, /*may_pack=*/is_dynamic)
                         : convert_to_float32(weight));
    if (has_bias) replace_argument("bias", convert_to_float32(*graph.get_tensor(graph.find_argument(*call, "bias"))));
  }
}

}  // namespace ptescope::backends::xnnpack
