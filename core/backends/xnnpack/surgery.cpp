#include "core/backends/xnnpack/surgery.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/ops/operator_def.h"
#include "core/support/error.h"

namespace ptescope::backends::xnnpack {
namespace {

/// Returns the tensors that node `node_index` accesses with `access_kind`.
std::vector<ValueId> list_node_tensors(const Method& graph, int node_index, AccessKind access_kind) {
  const KernelCall& call = *graph.instructions[node_index].get_kernel_call();
  const Operator& op = graph.operators[call.op];
  if (!op.spec) throw_rejected("the XNNPACK node {} has no schema", op.get_full_name());
  std::vector<ValueId> tensors;
  for (std::size_t index = 0; index < call.args.size(); ++index) {
    if (op.spec->parameters[index].access != access_kind) continue;
    for (const ValueId item : graph.get_list_items(call.args[index])) {
      if (graph.get_tensor(item)) tensors.push_back(item);
    }
  }
  return tensors;
}

/// Returns, for each value of `graph`, an earlier value that equals it because only copies and transposes lie between
/// them, or else the value itself.
IdVector<ValueId, ValueId> find_equal_values(const Method& graph) {
  IdVector<ValueId, ValueId> equal_values(std::from_range, graph.values.get_ids());
  // For the result of a transpose: the value at the start of its chain of transposes, and the composed permutation.
  std::map<ValueId, std::pair<ValueId, Shape>> origins;
  for (const Instruction& instruction : graph.instructions) {
    const KernelCall& call = *instruction.get_kernel_call();
    Shape permutation;
    const ValueId operand = find_permuted_operand(graph, call, permutation);
    if (operand == kNoValue) continue;
    const ValueId source = equal_values[operand], result = call.args.back();
    const auto [origin, origin_permutation] = origins.contains(source) ? origins[source] : std::pair(source, Shape());
    if (Shape composed = compose_permutations(origin_permutation, permutation); composed.empty()) {
      equal_values[result] = origin;
    } else if (composed == origin_permutation) {
      equal_values[result] = source;
    } else {
      origins[result] = {origin, std::move(composed)};
    }
  }
  return equal_values;
}

/// Adds an input for each input of `source`, which must all be tensors, and returns them.
std::vector<ValueId> copy_inputs(const Method& source, GraphComposer& composer) {
  std::vector<ValueId> inputs;
  inputs.reserve(source.inputs.size());
  for (const ValueId input : source.inputs) inputs.push_back(composer.add_input(*source.get_tensor(input)));
  return inputs;
}

}  // namespace

ValueId GraphComposer::add_input(const Tensor& tensor) { return graph_.inputs.emplace_back(add_value(tensor)); }

ValueId GraphComposer::add_tensor(Tensor tensor) {
  if (!tensor.has_data()) return add_value(std::move(tensor));
  const auto [it, is_new] = constants_.try_emplace(
      {tensor.data.data(), tensor.data_key.get(), tensor.quantization.get(), tensor.dtype, tensor.sizes});
  if (is_new) it->second = add_value(std::move(tensor));
  return it->second;
}

ValueId GraphComposer::add_integers(const Shape& integers) { return add_int_list(graph_, integers); }

void GraphComposer::add_node(std::string_view full_name, std::vector<ValueId> args) {
  graph_.instructions.push_back({KernelCall{ops::get_or_add_operator(graph_, full_name), std::move(args)}});
}

std::vector<ValueId> GraphComposer::add_call(const Delegate& delegate, std::span<const ValueId> inputs) {
  const Method& callee = *delegate.graph;
  if (inputs.size() != callee.inputs.size())
    throw_rejected("an XNNPACK graph with {} inputs is called with {}", callee.inputs.size(), inputs.size());
  DelegateCall call{graph_.delegates.add(delegate)};
  for (const auto [parameter, input] : std::views::zip(callee.inputs, inputs)) {
    const Tensor *declared = callee.get_tensor(parameter), *actual = graph_.get_tensor(input);
    if (declared &&
        !(actual && actual->sizes.size() == declared->sizes.size() && have_same_element_type(*actual, *declared)))
      throw_rejected("input {} of an XNNPACK graph gets a tensor of another rank or element type", call.args.size());
    call.args.push_back(declared ? input : add_value(Null{}));
  }
  std::vector<ValueId> outputs;
  for (const ValueId output : callee.outputs) {
    call.args.push_back(add_value(callee.values[output]));
    outputs.push_back(callee.get_tensor(output) ? call.args.back() : kNoValue);
  }
  graph_.instructions.push_back({std::move(call)});
  return outputs;
}

ValueId GraphComposer::copy_value(const Method& source, ValueId id, ValueMap& value_map) {
  if (const auto it = value_map.find(id); it != value_map.end()) return it->second;
  if (const Tensor* tensor = source.get_tensor(id)) return value_map[id] = add_tensor(*tensor);
  Value value = source.values[id];
  auto* integers = std::get_if<IntList>(&value);
  auto* tensors = std::get_if<TensorList>(&value);
  if (integers || tensors) {
    for (ValueId& item : integers ? integers->items : tensors->items) item = copy_value(source, item, value_map);
  }
  return add_value(std::move(value));
}

void GraphComposer::copy_node(const Method& source, int node_index, ValueMap& value_map) {
  Instruction instruction = source.instructions[node_index];
  auto& call = std::get<KernelCall>(instruction.call);
  const Operator& op = source.operators[call.op];
  if (!op.spec) throw_rejected("the XNNPACK node {} has no schema", op.get_full_name());
  call.op = ops::get_or_add_operator(graph_, op.spec->name);
  for (ValueId& argument : call.args) argument = copy_value(source, argument, value_map);
  graph_.instructions.push_back(std::move(instruction));
}

std::vector<ValueId> GraphComposer::copy_graph(const Method& source, std::span<const ValueId> inputs) {
  ValueMap value_map;
  for (const auto [parameter, argument] : std::views::zip(source.inputs, inputs)) {
    if (source.get_tensor(parameter)) value_map[parameter] = argument;
  }
  for (int index = 0; index < std::ssize(source.instructions); ++index) {
    const DelegateCall* call = source.instructions[index].get_delegate_call();
    if (!call) {
      copy_node(source, index, value_map);
      continue;
    }
    const Method& callee = *source.delegates[call->delegate].graph;
    std::vector<ValueId> arguments;
    for (const ValueId argument : std::span(call->args).first(callee.inputs.size()))
      arguments.push_back(copy_value(source, argument, value_map));
    std::size_t argument_index = arguments.size();
    for (const ValueId output : copy_graph(callee, arguments)) {
      const ValueId argument = call->args.at(argument_index++);
      if (output != kNoValue) value_map[argument] = output;
    }
  }
  std::vector<ValueId> outputs;
  outputs.reserve(source.outputs.size());
  for (const ValueId output : source.outputs)
    outputs.push_back(source.get_tensor(output) ? copy_value(source, output, value_map) : kNoValue);
  return outputs;
}

void GraphComposer::add_output(ValueId value) {
  const Tensor& tensor = *graph_.get_tensor(value);
  if (tensor.has_data() || std::ranges::contains(graph_.inputs, value) ||
      std::ranges::contains(graph_.outputs, value)) {
    Tensor copy = Tensor::make_contiguous(tensor.dtype, tensor.sizes);
    copy.quantization = tensor.quantization;
    const ValueId source = std::exchange(value, add_value(std::move(copy)));
    add_node("xnnpack::copy", {source, value});
  }
  graph_.outputs.push_back(value);
}

Method GraphComposer::finish() && {
  graph_.name = "XNNPACK graph";
  graph_.graph_traits = {.is_backend_graph = true, .uses_memory_order = true};
  return std::move(graph_);
}

std::optional<std::string> find_uncuttable_reason(const Method& graph, ValueId value) {
  const Tensor* tensor = graph.get_tensor(value);
  if (!tensor) return "it is not a tensor";
  if (tensor->has_data()) return "it is a constant";
  if (tensor->sizes.empty()) return "it has rank 0";
  if (tensor->quantization && tensor->quantization->scheme != Quantization::Scheme::PerTensor)
    return "its scales are computed at run time, or differ between channels";
  return std::nullopt;
}

Method flatten_graph(const Method& graph) {
  GraphComposer inliner;
  const std::vector<ValueId> outputs = inliner.copy_graph(graph, copy_inputs(graph, inliner));
  const Method& inlined = inliner.get_graph();
  const IdVector<ValueId, ValueId> equal_values = find_equal_values(inlined);

  std::set<ValueId> used_values;
  for (const ValueId output : outputs) used_values.insert(equal_values[output]);
  std::vector<int> used_nodes;
  for (int index = std::ssize(inlined.instructions) - 1; index >= 0; --index) {
    const auto is_used = [&](ValueId result) { return used_values.contains(result); };
    if (std::ranges::none_of(list_node_tensors(inlined, index, AccessKind::Write), is_used)) continue;
    used_nodes.push_back(index);
    for (const ValueId operand : list_node_tensors(inlined, index, AccessKind::Read))
      used_values.insert(equal_values[operand]);
  }

  GraphComposer composer;
  ValueMap value_map(std::from_range, std::views::zip(inlined.inputs, copy_inputs(inlined, composer)));
  const auto map_value = [&](ValueId value) {
    const ValueId equal_value = equal_values[value];
    if (!value_map.contains(equal_value))
      value_map[equal_value] = composer.add_tensor(*inlined.get_tensor(equal_value));
    return value_map[value] = value_map[equal_value];
  };
  for (const int index : used_nodes | std::views::reverse) {
    std::ranges::for_each(list_node_tensors(inlined, index, AccessKind::Read), map_value);
    composer.copy_node(inlined, index, value_map);
  }
  for (const ValueId output : outputs) composer.add_output(map_value(output));
  Method flat_graph = std::move(composer).finish();
  if (!have_equal_terms(graph, flat_graph)) throw_rejected("a merged XNNPACK graph differs from its original nodes");
  return flat_graph;
}

}  // namespace ptescope::backends::xnnpack
