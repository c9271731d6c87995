#include "core/plan/verify/failure_order.h"

#include <algorithm>
#include <ranges>

#include "core/ops/rejection.h"

namespace ptescope::plan::verify {

FailureOrderChecker::FailureOrderChecker(const ReferenceTrace& trace, const SymbolicExecutor& executor,
                                         const ops::SymbolicShapes& shapes)
    : trace_(trace), executor_(executor), shapes_(shapes) {
  const analysis::Dataflow& dataflow = trace.original.dataflow;
  const auto add_state = [&](ValueId old_value, ValueId new_value) {
    const auto storage = dataflow.get_storage(old_value);
    if (!storage || !shapes.get_method().get_tensor(new_value)) return;
    const ByteRange range = executor.get_byte_range(new_value);
    state_.try_emplace({range.address_space, range.offset + range.bytes}, range, &dataflow.storages[*storage].writers);
  };
  for (const auto& [old_value, new_value] : trace.witness.state) add_state(old_value, new_value);
  for (const auto [old_value, new_value] : std::views::zip(trace.original.method->inputs, shapes.get_method().inputs)) {
    const Tensor* input = shapes.get_method().get_tensor(new_value);
    if (input && !input->placement) add_state(old_value, new_value);
  }
}

bool FailureOrderChecker::check_instruction(const Instruction& instruction, const InstructionOrigin& origin,
                                            const DelegatedRegion* region) {
  if (state_.empty()) return true;
  const Method& reference = trace_.shapes.get_method();
  if (region) {
    return std::ranges::none_of(region->instructions, [&](int instruction_index) {
      return instruction_index < commit_index_ &&
             (trace_.shapes.may_reject_shapes(instruction_index) ||
              ops::may_reject_data(reference, reference.instructions[instruction_index]));
    });
  }
  const bool has_unpassed_data_check = record_data_checks(instruction, origin);
  if (origin.is_inserted) return true;
  if ((has_unpassed_data_check || trace_.shapes.may_reject_shapes(origin.instruction_index)) &&
      origin.instruction_index < commit_index_)
    return false;

  const Method& method = shapes_.get_method();
  const KernelCall* call = instruction.get_kernel_call();
  const bool has_schema = call && method.operators[call->op].spec;
  std::vector<ValueId> written_values;
  if (has_schema) {
    for (const ops::Operand& operand : ops::get_tensor_operands(method, *call)) {
      if (operand.access_kind == AccessKind::Write || operand.access_kind == AccessKind::ReadWrite)
        written_values.push_back(operand.value);
    }
  } else if (call) {
    written_values = method.get_list_items(call->result);
  } else if (const DelegateCall* delegate = instruction.get_delegate_call()) {
    written_values.append_range(
        delegate->args | std::views::drop(trace_.original.dataflow.delegate_input_counts[origin.instruction_index]));
  }
  for (const ValueId value : written_values) {
    const int commit_index = find_commit_index(value, origin.instruction_index);
    if (commit_index > origin.instruction_index && has_unpassed_data_check &&
        !(has_schema && ops::rejects_before_writing(shapes_, *call)))
      return false;
    commit_index_ = std::max(commit_index_, commit_index);
  }
  return true;
}

bool FailureOrderChecker::record_data_checks(const Instruction& instruction, const InstructionOrigin& origin) {
  if (!ops::may_reject_data(shapes_.get_method(), instruction)) return false;
  // The tiles of a split instruction together perform the checks of the unsplit instruction.
  const ops::SymbolicShapes& shapes = origin.slice ? trace_.shapes : shapes_;
  const KernelCall* call = origin.slice ? shapes.get_method().instructions[origin.instruction_index].get_kernel_call()
                                        : instruction.get_kernel_call();
  const auto checks = call ? ops::get_index_checks(shapes, *call) : std::nullopt;
  if (!checks) return true;
  bool is_new = false;
  for (const ops::IndexCheck& check : *checks) {
    const std::size_t argument_index = std::ranges::find(call->args, check.indices) - call->args.begin();
    if (origin.slice && argument_index >= trace_.unsplit_calls.at(origin.instruction_index).argument_terms.size())
      return true;
    const Hash64 indices_term = origin.slice
                                    ? trace_.unsplit_calls.at(origin.instruction_index).argument_terms[argument_index]
                                    : executor_.get_term(check.indices);
    is_new |= passed_checks_.insert(combine_hashes(indices_term, check.axis_size, check.allows_negative)).second;
  }
  return is_new;
}

int FailureOrderChecker::find_commit_index(ValueId value, int source_index) const {
  if (!shapes_.get_method().get_tensor(value)) return -1;
  const ByteRange range = executor_.get_byte_range(value);
  int commit_index = -1;
  for (auto entry = state_.upper_bound({range.address_space, range.offset});
       entry != state_.end() && entry->second.range.overlaps(range); ++entry) {
    const std::vector<int>& writers = *entry->second.writers;
    const auto writer = std::ranges::lower_bound(writers, source_index);
    commit_index = std::max(commit_index, writer == writers.end() ? source_index : *writer);
  }
  return commit_index;
}

}  // namespace ptescope::plan::verify
