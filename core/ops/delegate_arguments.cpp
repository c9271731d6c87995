#include "core/ops/delegate_arguments.h"

#include <set>

#include "core/ops/operator_def.h"

namespace ptescope::ops {

std::vector<std::size_t> find_updated_inputs(const Method& graph) {
  std::set<ValueId> updated_values;
  for (const Instruction& instruction : graph.instructions) {
    const KernelCall* call = instruction.get_kernel_call();
    if (call && get_def(graph, *call).has(Trait::UpdatesDelegateArgument)) updated_values.insert(call->args.front());
  }
  std::vector<std::size_t> input_indices;
  for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
    if (updated_values.contains(graph.inputs[index])) input_indices.push_back(index);
  }
  return input_indices;
}

}  // namespace ptescope::ops
