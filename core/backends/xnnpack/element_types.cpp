#include "core/backends/xnnpack/element_types.h"

#include <algorithm>

#include "core/backends/xnnpack/graph_terms.h"
#include "core/backends/xnnpack/reader.h"
#include "core/ops/operator_def.h"
#include "core/partition/quantization.h"

namespace ptescope::backends::xnnpack {
namespace {

Tensor make_int8_element_type(Quantization quantization) {
  Tensor type = Tensor::make_contiguous(DType::Int8, {});
  type.quantization = std::make_shared<const Quantization>(std::move(quantization));
  return type;
}

/// Returns the tensor of `graph` for argument `index` of a call, or null if the graph does not use that argument.
const Tensor* find_parameter_tensor(const Method& graph, std::size_t index) {
  if (index < graph.inputs.size()) return graph.get_tensor(graph.inputs[index]);
  index -= graph.inputs.size();
  return index < graph.outputs.size() ? graph.get_tensor(graph.outputs[index]) : nullptr;
}

/// Returns the per-tensor quantization that the instruction of `access` states for its int8 operand, if any.
std::optional<Quantization> find_stated_quantization(const partition::PartitionContext& context,
                                                     const analysis::Access& access) {
  const Instruction& instruction = context.method.instructions[access.instruction_index];
  if (const KernelCall* call = instruction.get_kernel_call()) {
    const bool is_conversion =
        ops::get_def(context.method, *call).has(access.is_write() ? ops::Trait::Quantizes : ops::Trait::Dequantizes);
    return is_conversion ? partition::find_literal_quantization(context, *call) : std::nullopt;
  }
  const DelegateCall* call = instruction.get_delegate_call();
  const Delegate* delegate = call ? &context.method.delegates[call->delegate] : nullptr;
  if (!delegate || delegate->backend != kBackendId || !delegate->graph) return std::nullopt;
  const Tensor* parameter =
      find_parameter_tensor(*delegate->graph, std::ranges::find(call->args, access.value) - call->args.begin());
  if (!parameter || !parameter->quantization || parameter->quantization->scheme != Quantization::Scheme::PerTensor)
    return std::nullopt;
  return *parameter->quantization;
}

}  // namespace

std::optional<Tensor> find_element_type(const partition::PartitionContext& context, ValueId value) {
  const Tensor* tensor = context.method.get_tensor(value);
  if (!tensor) return std::nullopt;
  if (tensor->dtype == DType::Float32 || tensor->dtype == DType::Float16)
    return Tensor::make_contiguous(tensor->dtype, {});
  const auto storage = context.dataflow.get_storage(value);
  if (tensor->dtype != DType::Int8 || !storage || context.find_constant(value)) return std::nullopt;
  for (const analysis::Access& access : context.dataflow.storages[*storage].accesses) {
    if (std::optional<Quantization> quantization = find_stated_quantization(context, access))
      return make_int8_element_type(*std::move(quantization));
  }
  return std::nullopt;
}

bool is_static_conversion(const partition::PartitionContext& context, const KernelCall& call) {
  const bool quantizes = ops::get_def(context.method, call).has(ops::Trait::Quantizes);
  const auto get_literal = [&](std::string_view parameter) {
    return partition::get_scalar_literal(context, context.method.find_argument(call, parameter));
  };
  const auto quantization = partition::find_literal_quantization(context, call);
  const auto type = find_element_type(context, context.method.find_argument(call, quantizes ? "out" : "input"));
  // XNNPACK saturates at the limits of int8.
  return quantization && type && have_same_element_type(*type, make_int8_element_type(*quantization)) &&
         (!quantizes || (get_literal("quant_min") == -128 && get_literal("quant_max") == 127));
}

bool computes_with_int8(const partition::PartitionContext& context, int instruction_index) {
  const KernelCall& call = *context.method.instructions[instruction_index].get_kernel_call();
  const OperatorKind kind = context.method.operators[call.op].get_kind();
  return kind != OperatorKind::View && kind != OperatorKind::Quantize &&
         std::ranges::any_of(context.dataflow.get_accesses(instruction_index), [&](const analysis::Access& access) {
           const Tensor* tensor = context.method.get_tensor(access.value);
           return tensor && tensor->dtype == DType::Int8;
         });
}

bool has_matching_arguments(const partition::PartitionContext& context, const DelegateCall& call) {
  const Method& graph = *context.method.delegates[call.delegate].graph;
  if (call.args.size() != graph.inputs.size() + graph.outputs.size()) return false;
  for (std::size_t index = 0; index < call.args.size(); ++index) {
    const Tensor* parameter = find_parameter_tensor(graph, index);
    if (!parameter && index < graph.inputs.size()) continue;
    const auto type = find_element_type(context, call.args[index]);
    // A graph declares a tensor of rank 0 with rank 1.
    if (!parameter || !type || !have_same_element_type(*type, *parameter) ||
        parameter->sizes.size() != std::max<std::size_t>(context.method.get_tensor(call.args[index])->sizes.size(), 1))
      return false;
  }
  return true;
}

Tensor make_dynamic_element_type(int token_dim_count) {
  return make_int8_element_type({.scheme = Quantization::Scheme::PerToken, .token_dim_count = token_dim_count});
}

}  // namespace ptescope::backends::xnnpack
