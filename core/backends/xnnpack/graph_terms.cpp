#include "core/backends/xnnpack/graph_terms.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/ops/operator_def.h"
#include "core/support/error.h"

namespace ptescope::backends::xnnpack {

bool have_same_element_type(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || !a.quantization != !b.quantization) return false;
  if (a.quantization == b.quantization) return true;
  const Quantization &first = *a.quantization, &second = *b.quantization;
  return first.scheme == Quantization::Scheme::PerTensor && second.scheme == first.scheme &&
         first.scale == second.scale && first.zero_point == second.zero_point;
}

ValueId find_permuted_operand(const Method& graph, const KernelCall& call, Shape& permutation) {
  const ops::CopyKind kind = ops::get_def(graph, call).copy_kind;
  if (kind != ops::CopyKind::Identity && kind != ops::CopyKind::Permute) return kNoValue;
  const ValueId self = graph.find_argument(call, "self");
  if (!have_same_element_type(*graph.get_tensor(self), *graph.get_tensor(call.args.back()))) return kNoValue;
  permutation.clear();
  for (const ValueId item : graph.get_list_items(graph.find_argument(call, "dims")))
    permutation.push_back(*graph.get_if<std::int64_t>(item));
  return self;
}

Shape compose_permutations(const Shape& first, const Shape& second) {
  Shape composed = second.empty() ? first : second;
  for (std::int64_t& axis : composed) {
    if (axis < 0 || axis >= std::ssize(composed) || (!first.empty() && first.size() != composed.size()))
      throw_rejected("a permutation does not match the rank of its operand");
    if (!first.empty() && !second.empty()) axis = first[axis];
  }
  return std::ranges::is_sorted(composed) ? Shape() : composed;
}

std::optional<Hash64> hash_literal(const Method& graph, ValueId literal, std::string_view parameter) {
  if (const auto* integer = graph.get_if<std::int64_t>(literal)) return *integer;
  if (const bool* flag = graph.get_if<bool>(literal)) return *flag ? 1 : 0;
  const double* real = graph.get_if<double>(literal);
  // A payload stores float32, and omits a zero of either sign.
  const float stored = real ? static_cast<float>(*real) + 0.F : 0.F;
  if (!real || (std::isinf(stored) && (parameter == "min" || parameter == "max"))) return std::nullopt;
  return std::bit_cast<std::uint32_t>(stored);
}

Hash64 GraphTerms::intern_data(const Blob& bytes, const std::string& key) {
  if (bytes.empty()) return hash_bytes(key);
  // Hashing only the ends avoids reading the weights, which are usually compared by address.
  const std::string_view data = bytes.as_string_view();
  const std::size_t sample_bytes = std::min<std::size_t>(data.size(), 64);
  const Hash64 sample_hash = combine_hashes(data.size(), hash_bytes(data.substr(0, sample_bytes)),
                                            hash_bytes(data.substr(data.size() - sample_bytes)));
  std::vector<Blob>& candidates = interned_data_[sample_hash];
  const auto match = std::ranges::find_if(
      candidates, [&](const Blob& other) { return other.data() == bytes.data() || other.as_string_view() == data; });
  const std::size_t index = match - candidates.begin();
  if (index == candidates.size()) candidates.push_back(bytes);
  return combine_hashes(sample_hash, index);
}

Hash64 GraphTerms::hash_element_type(const Tensor& tensor) {
  if (!tensor.quantization) return combine_hashes(tensor.dtype);
  const Quantization& quantization = *tensor.quantization;
  return combine_hashes(tensor.dtype, quantization.scheme, quantization.bits,
                        std::bit_cast<std::uint32_t>(quantization.scale), quantization.zero_point,
                        intern_data(quantization.scales, quantization.scales_key), quantization.scale_dtype,
                        quantization.channel_dim, quantization.group_size, quantization.token_dim_count);
}

void GraphTerms::evaluate_node(const Method& graph, const KernelCall& call, IdVector<ValueId, Term>& terms) {
  const Operator& op = graph.operators[call.op];
  if (!op.spec) throw_rejected("the XNNPACK node {} has no schema", op.get_full_name());
  Hash64 hash = combine_hashes(hash_bytes(op.name), call.backend_flags);
  std::vector<ValueId> results;
  for (std::size_t index = 0; index < call.args.size(); ++index) {
    const Parameter& parameter = op.spec->parameters.at(index);
    hash = mix_hash(hash, index);
    for (const ValueId item : graph.get_list_items(call.args[index])) {
      if (const Tensor* tensor = graph.get_tensor(item)) {
        hash = combine_hashes(hash, hash_element_type(*tensor), tensor->sizes.size());
        if (parameter.access == AccessKind::Write) {
          results.push_back(item);
        } else if (terms[item].base_hash == 0) {
          throw_rejected("the XNNPACK node {} reads a tensor that is not defined", op.name);
        } else {
          hash = std::ranges::fold_left(terms[item].permutation, mix_hash(hash, terms[item].base_hash), mix_hash);
        }
      } else if (const auto literal = hash_literal(graph, item, parameter.name)) {
        hash = mix_hash(hash, *literal);
      }
    }
  }
  Shape permutation;
  if (const ValueId operand = find_permuted_operand(graph, call, permutation); operand != kNoValue) {
    terms[call.args.back()] = {terms[operand].base_hash, compose_permutations(terms[operand].permutation, permutation)};
    return;
  }
  for (const ValueId result : results) terms[result] = {hash = mix_hash(hash, 0)};
}

IdVector<ValueId, GraphTerms::Term> GraphTerms::evaluate(const Method& graph, std::span<const Term> inputs) {
  if (inputs.size() != graph.inputs.size())
    throw_rejected("an XNNPACK graph with {} inputs is called with {}", graph.inputs.size(), inputs.size());
  IdVector<ValueId, Term> terms(graph.values.size());
  for (const ValueId id : graph.values.get_ids()) {
    const Tensor* tensor = graph.get_tensor(id);
    if (!tensor || !tensor->has_data()) continue;
    const Hash64 data_hash = intern_data(tensor->data, tensor->data_key ? *tensor->data_key : "");
    terms[id] = {std::ranges::fold_left(tensor->sizes, data_hash, mix_hash)};
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (graph.get_tensor(graph.inputs[index])) terms[graph.inputs[index]] = inputs[index];
  }
  for (const Instruction& instruction : graph.instructions) {
    const DelegateCall* call = instruction.get_delegate_call();
    if (!call) {
      evaluate_node(graph, *instruction.get_kernel_call(), terms);
      continue;
    }
    const Method& callee = *graph.delegates[call->delegate].graph;
    std::vector<Term> arguments;
    for (std::size_t index = 0; index < callee.inputs.size(); ++index) arguments.push_back(terms[call->args.at(index)]);
    std::size_t argument_index = arguments.size();
    for (Term& term : evaluate_outputs(callee, arguments)) terms[call->args.at(argument_index++)] = std::move(term);
  }
  return terms;
}

std::vector<GraphTerms::Term> GraphTerms::evaluate_outputs(const Method& graph, std::span<const Term> inputs) {
  const IdVector<ValueId, Term> terms = evaluate(graph, inputs);
  std::vector<Term> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId output : graph.outputs) outputs.push_back(terms[output]);
  return outputs;
}

bool have_equal_terms(const Method& a, const Method& b) {
  if (a.inputs.size() != b.inputs.size()) return false;
  GraphTerms terms;
  std::vector<GraphTerms::Term> inputs(a.inputs.size());
  for (GraphTerms::Term& input : inputs) input = terms.make_input();
  return terms.evaluate_outputs(a, inputs) == terms.evaluate_outputs(b, inputs);
}

}  // namespace ptescope::backends::xnnpack
