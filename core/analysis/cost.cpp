#include "core/analysis/cost.h"

#include <algorithm>

#include "core/ops/cost_rules.h"

namespace ptescope::analysis {

std::uint64_t compute_updated_bytes(const Method& method, const KernelCall& call) {
  const Tensor* target = ops::find_tensor_argument(method, call, {"cache", "key_cache", "self"});
  const Tensor* source = ops::find_tensor_argument(method, call, {"values", "key", "src", "source", "value", "index"});
  if (!target || !source) return target ? target->get_size_bytes() : 0;
  std::uint64_t updated_element_count = get_element_count(source->sizes);
  // `values` may be broadcast over the indexed positions.
  if (const auto* indices = method.get_if<TensorList>(method.find_argument(call, "indices"))) {
    std::uint64_t indexed_position_count = 1;
    std::uint64_t elements_per_position = 1;
    for (std::size_t dim = 0; dim < target->sizes.size(); ++dim) {
      const Tensor* index_tensor = dim < indices->items.size() ? method.get_tensor(indices->items[dim]) : nullptr;
      if (index_tensor)
        indexed_position_count = std::max(indexed_position_count, get_element_count(index_tensor->sizes));
      if (!index_tensor) elements_per_position *= target->sizes[dim];
    }
    updated_element_count = std::max(updated_element_count, indexed_position_count * elements_per_position);
  }
  return std::min(updated_element_count, get_element_count(target->sizes)) * get_element_bytes(target->dtype);
}

InstructionCost compute_instruction_cost(const Method& method, const Dataflow& dataflow, int instruction_index) {
  const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
  const OperatorKind kind = call ? method.operators[call->op].get_kind() : OperatorKind::Other;
  InstructionCost cost;
  double read_element_count = 0;
  double written_element_count = 0;
  // Both flags are set by a tensor with unbounded dynamism. `has_unbounded_operand` ignores state tensors, and
  // `has_unknown_size` is set only in a backend's graph.
  bool has_unbounded_operand = false;
  bool has_unknown_size = false;
  std::optional<std::pair<ValueId, AccessKind>> previous_access;
  for (const Access& access : dataflow.get_accesses(instruction_index)) {
    const Tensor* tensor = method.get_tensor(access.value);
    // A tensor that spans several storages has one consecutive access for each, and is counted once.
    if (!tensor ||
        std::exchange(previous_access, {{access.value, access.kind}}) == std::pair(access.value, access.kind))
      continue;
    has_unknown_size |= method.graph_traits.is_backend_graph && tensor->dynamism == ShapeDynamism::Unbounded;
    has_unbounded_operand |=
        tensor->dynamism == ShapeDynamism::Unbounded && dataflow.storages[access.storage].kind != StorageKind::State;
    if (access.kind == AccessKind::Read) {
      cost.bytes_read += tensor->get_size_bytes();
      read_element_count += static_cast<double>(get_element_count(tensor->sizes));
    } else if (access.kind == AccessKind::Write) {
      cost.bytes_written += tensor->get_size_bytes();
      if (dataflow.storages[access.storage].kind == StorageKind::Scratch) continue;
      written_element_count = std::max(written_element_count, static_cast<double>(get_element_count(tensor->sizes)));
    } else if (access.kind == AccessKind::ReadWrite && call) {
      cost.bytes_written +=
          method.operators[call->op].spec ? compute_updated_bytes(method, *call) : tensor->get_size_bytes();
    }
  }
  // A Gather or Layout operator, such as a slice, reads only the elements that it outputs.
  if (kind == OperatorKind::Gather || kind == OperatorKind::Layout) {
    cost.bytes_read = std::min(cost.bytes_read, cost.bytes_written);
  }
  // A scalar operator, such as `sym_size`, reads at most one element of a tensor, which is counted as 0 bytes.
  if (kind == OperatorKind::Scalar) cost.bytes_read = 0;
  if (ops::CostRule* const count_flops = call ? ops::get_def(method, *call).count_flops : nullptr) {
    cost.flop_count = count_flops({method, *call, read_element_count, written_element_count});
    // In a .pte method an unbounded tensor still has a planned size, whereas in a backend's graph its size is unknown.
    cost.is_flop_count_known = cost.flop_count == 0 || !has_unbounded_operand || !method.graph_traits.is_backend_graph;
    // An operator that only moves or creates data has 0 FLOPs for any sizes, so its count stays known.
    const bool is_copy = kind == OperatorKind::Layout || kind == OperatorKind::Gather || kind == OperatorKind::Update ||
                         kind == OperatorKind::Create || is_primitive(kind);
    if (has_unknown_size && !is_copy) {
      cost.flop_count = 0;
      cost.is_flop_count_known = false;
    }
  } else if (call || method.instructions[instruction_index].get_delegate_call()) {
    cost.is_flop_count_known = false;
  }
  return cost;
}

}  // namespace ptescope::analysis
