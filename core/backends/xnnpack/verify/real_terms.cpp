// Checks a narrowed graph against the lowered one, by evaluating both to terms over real values.

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/backends/xnnpack/constants.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/backends/xnnpack/narrowing.h"
#include "core/backends/xnnpack/verify/verify.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack::verify {
namespace {

/// The real (dequantized) values of a tensor. Rounding and clamping commute with layout nodes (transposes, reshapes and
/// slices), so the term hashes the layout nodes separately from the elements.
struct RealTerm {
  Hash64 elements = 0;  ///< Identifies the stored elements before the layout nodes.
  Hash64 layout = 0;    ///< Identifies the sequence of layout nodes.
  Hash64 type = 0;      ///< The narrow element type of the stored elements, or 0 if they are float32.
  float scale = 0;      ///< The scale of that type, if it is quantized per tensor.
  bool operator==(const RealTerm&) const = default;
  Hash64 get_hash() const { return combine_hashes(elements, layout, type); }
};

/// A node computes in real numbers, and rounds its result to the element type of its output.
class RealEvaluator {
 public:
  RealEvaluator(GraphTerms& interner, const Method& graph)
      : interner_(interner), graph_(graph), terms_(graph.values.size()) {}

  /// Returns the term of each output, with a hash of the output's element type.
  std::vector<std::pair<RealTerm, Hash64>> evaluate() && {
    for (const ValueId id : graph_.values.get_ids()) {
      if (const Tensor* tensor = graph_.get_tensor(id); tensor && tensor->has_data())
        define_stored(id, hash_constant(*tensor));
    }
    for (std::size_t index = 0; index < graph_.inputs.size(); ++index)
      define_stored(graph_.inputs[index], combine_hashes(index));
    for (const Instruction& instruction : graph_.instructions) {
      if (const DelegateCall* call = instruction.get_delegate_call()) {
        evaluate_call(*call);
      } else {
        evaluate_node(*instruction.get_kernel_call());
      }
    }
    std::vector<std::pair<RealTerm, Hash64>> outputs;
    for (const ValueId output : graph_.outputs) outputs.emplace_back(terms_[output], hash_type(output));
    return outputs;
  }

 private:
  Hash64 hash_type(ValueId id) {
    const Tensor* tensor = graph_.get_tensor(id);
    return !tensor || tensor->dtype == DType::Float32 ? 0 : interner_.hash_element_type(*tensor);
  }

  Hash64 hash_constant(const Tensor& constant) {
    return std::ranges::fold_left(constant.sizes, interner_.intern_data(constant.data, {}), mix_hash);
  }

  /// Defines `id` as the tensor whose stored elements `elements` identifies.
  void define_stored(ValueId id, Hash64 elements, Hash64 layout = 0) {
    const Quantization* quantization = graph_.get_tensor(id)->quantization.get();
    const bool has_one_scale = quantization && quantization->scheme == Quantization::Scheme::PerTensor;
    terms_[id] = {elements, layout, hash_type(id), has_one_scale ? quantization->scale : 0};
  }

  void evaluate_call(const DelegateCall& call) {
    const Method* callee = graph_.delegates[call.delegate].graph.get();
    Hash64 hash = combine_hashes(std::bit_cast<std::uintptr_t>(callee));
    for (std::size_t index = 0; index < call.args.size(); ++index) {
      hash = combine_hashes(hash, hash_type(call.args[index]));
      if (index < callee->inputs.size()) {
        hash = combine_hashes(hash, terms_[call.args[index]].get_hash());
      } else {
        define_stored(call.args[index], hash);
      }
    }
  }

  /// Hashes the bias of `call`. If the input and the weight are int8, a float32 bias is first rounded to int32, as
  /// `narrow_graph` rounds it, so that both graphs get the same hash.
  Hash64 hash_bias(const KernelCall& call, ValueId bias_id) {
    const Tensor &bias = *graph_.get_tensor(bias_id),
                 &weight = *graph_.get_tensor(graph_.find_argument(call, "weight"));
    const float input_scale = terms_[graph_.find_argument(call, "input")].scale;
    const auto rounded = bias.dtype == DType::Float32 && input_scale > 0 && is_symmetric_int8_weight(weight)
                             ? quantize_bias(bias, input_scale, weight)
                             : std::nullopt;
    return combine_hashes(hash_constant(rounded.value_or(bias)), interner_.hash_element_type(rounded.value_or(bias)));
  }

  void evaluate_node(const KernelCall& call) {
    const Operator& op = graph_.operators[call.op];
    Hash64 attributes = combine_hashes(hash_bytes(op.name), call.backend_flags), clamp = 0;
    std::vector<RealTerm> operands;
    for (std::size_t index = 0; index + 1 < call.args.size(); ++index) {
      const std::string_view parameter = op.spec->parameters[index].name;
      for (const ValueId item : graph_.get_list_items(call.args[index])) {
        if (graph_.get_tensor(item)) {
          operands.push_back(parameter == "bias" ? RealTerm{hash_bias(call, item)} : terms_[item]);
        } else if (const auto literal = hash_literal(graph_, item, parameter)) {
          Hash64& hash = parameter == "min" || parameter == "max" ? clamp : attributes;
          hash = combine_hashes(hash, hash_bytes(parameter), *literal);
        }
      }
    }
    const ValueId out = call.args.back();
    const Quantization* quantization = graph_.get_tensor(out)->quantization.get();
    const bool is_dynamic = quantization && quantization->scheme == Quantization::Scheme::PerToken;
    RealTerm result = operands.at(0);
    if (is_unary_layout_node(graph_, call)) {
      result.layout = combine_hashes(result.layout, attributes);
    } else if (is_dynamic || (op.name != "xnnpack::convert" && op.name != "xnnpack::clamp")) {
      const bool keeps_type =
          is_selecting_node(graph_, call) &&
          std::ranges::all_of(operands, [&](const RealTerm& operand) { return operand.type == result.type; });
      for (const RealTerm& operand : operands) attributes = combine_hashes(attributes, operand.get_hash());
      result = keeps_type ? RealTerm{attributes, 0, result.type, result.scale} : RealTerm{attributes};
    }
    if (clamp != 0) result = {combine_hashes(result.elements, result.type, clamp), result.layout};
    // Float32 represents every narrow value, and rounding a value to its own type does not change it.
    if (hash_type(out) == 0 || hash_type(out) == result.type) {
      terms_[out] = result;
    } else {
      define_stored(out, combine_hashes(result.elements, result.type), result.layout);
    }
  }

  GraphTerms& interner_;
  const Method& graph_;
  IdVector<ValueId, RealTerm> terms_;
};

}  // namespace

bool have_equal_real_terms(const Method& lowered_graph, const Method& narrowed_graph) {
  const auto have_same_type = [&](ValueId lowered_input, ValueId narrowed_input) {
    return have_same_element_type(*lowered_graph.get_tensor(lowered_input), *narrowed_graph.get_tensor(narrowed_input));
  };
  GraphTerms interner;
  return std::ranges::equal(lowered_graph.inputs, narrowed_graph.inputs, have_same_type) &&
         RealEvaluator(interner, lowered_graph).evaluate() == RealEvaluator(interner, narrowed_graph).evaluate();
}

}  // namespace ptescope::backends::xnnpack::verify
