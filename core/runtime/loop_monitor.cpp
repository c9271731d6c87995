#include "core/runtime/loop_monitor.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/runtime/lowering/lowering.h"
#include "core/support/text.h"

namespace ptescope::runtime {
namespace {

/// The steps (executed instructions) of one loop iteration that its jumps depend on, including the jumps themselves.
struct ControlSlice {
  std::vector<std::size_t> steps;  ///< Indices into the iteration, ascending.
  bool is_invariant = true;        ///< No step depends on the previous iteration.
  bool is_scalar = true;           ///< Every step is a jump or a scalar operator.
};

/// Computes a backward slice from the jumps of one iteration, whose instruction indices are `iteration`. Returns
/// nullopt if a jump depends on a view, a move, a delegate, an unknown operator or a random operator.
std::optional<ControlSlice> slice_control_flow(const analysis::MethodAnalysis& analysis,
                                               std::span<const int> iteration) {
  const Method& method = *analysis.method;
  const analysis::Dataflow& dataflow = analysis.dataflow;
  std::set<analysis::StorageId> live_storages;
  std::set<analysis::StorageId> written_storages;
  std::set<std::size_t> steps;
  ControlSlice slice;
  const auto is_live = [&](analysis::StorageId id) { return live_storages.contains(id); };
  // A storage that is live-in for an iteration is live-out for the previous one, so iterate to a fixed point.
  for (std::size_t step_count = SIZE_MAX; std::exchange(step_count, steps.size()) != steps.size();) {
    for (std::size_t step = iteration.size(); step-- > 0;) {
      const Instruction& instruction = method.instructions[iteration[step]];
      const KernelCall* kernel_call = instruction.get_kernel_call();
      const OperatorKind kind = kernel_call ? method.operators[kernel_call->op].get_kind() : OperatorKind::Other;
      const auto* move = std::get_if<MoveCall>(&instruction.call);
      const ValueId alias = move ? move->to : kind == OperatorKind::View ? kernel_call->result : kNoValue;
      if (alias != kNoValue && std::ranges::any_of(dataflow.get_storages(alias), is_live)) return std::nullopt;

      const bool is_jump = std::holds_alternative<JumpFalseCall>(instruction.call);
      const auto accesses = dataflow.get_accesses(iteration[step]);
      const auto writes_live = [&](const analysis::Access& access) {
        return access.is_write() && is_live(access.storage);
      };
      if (!is_jump && std::ranges::none_of(accesses, writes_live)) continue;
      if (!is_jump && (!kernel_call || !method.operators[kernel_call->op].spec || kind == OperatorKind::Random))
        return std::nullopt;
      steps.insert(step);
      slice.is_scalar &= is_jump || kind == OperatorKind::Scalar;
      for (const analysis::Access& access : accesses) {
        if (access.is_write()) written_storages.insert(access.storage);
        if (!access.is_read() && dataflow.get_storages(access.value).size() == 1) live_storages.erase(access.storage);
      }
      for (const analysis::Access& access : accesses) {
        if (access.is_read()) live_storages.insert(access.storage);
      }
    }
  }
  slice.is_invariant = std::ranges::none_of(written_storages, is_live);
  slice.steps.assign_range(steps);
  return slice;
}

/// Runs a scalar slice `iteration_count` times, and returns true if every jump took the same path as in `iteration`.
/// The frame's scalars are restored.
bool replay_scalar_slice(CallFrame& frame, std::span<const int> iteration, const ControlSlice& slice,
                         std::int64_t iteration_count) {
  const Method& method = frame.get_method();
  std::vector<std::function<bool()>> actions;
  std::map<ValueId, HostScalar> saved_scalars;
  for (const std::size_t step : slice.steps) {
    const Instruction& instruction = method.instructions[iteration[step]];
    if (const KernelCall* kernel_call = instruction.get_kernel_call()) {
      const auto value = frame.find_scalar(kernel_call->result);
      if (!value) return false;
      saved_scalars.emplace(kernel_call->result, *value);
      actions.emplace_back([call = Call(frame, *kernel_call),
                            lowering = find_lowering(method.operators[kernel_call->op]), value = *value,
                            reads_tensor = frame.find_declared_tensor(kernel_call->args[0]) != nullptr] mutable {
        // A scalar slice writes no tensor, so an operator that reads a tensor returns `value` in every iteration.
        if (reads_tensor)
          call.frame.set_scalar(call.get_result_id(), value);
        else
          lowering->lower(call);
        return true;
      });
      continue;
    }
    const auto& jump = std::get<JumpFalseCall>(instruction.call);
    if (frame.find_declared_tensor(jump.condition) || jump.target == iteration[step] + 1) continue;
    const bool was_taken = iteration[(step + 1) % iteration.size()] == jump.target;
    actions.emplace_back([&frame, condition = jump.condition, was_taken] {
      return (frame.get_trace().specialize_scalar(frame.find_scalar(condition).value()) == 0) == was_taken;
    });
  }
  bool is_same_path = true;
  try {
    while (is_same_path && iteration_count-- > 0)
      is_same_path = std::ranges::all_of(actions, [](auto& action) { return action(); });
  } catch (const Error&) {
    is_same_path = false;  // The interpreter reports this error, with its location, when it reaches that iteration.
  }
  for (const auto& [id, value] : saved_scalars) frame.set_scalar(id, value);
  return is_same_path;
}

}  // namespace

void LoopMonitor::record_step(CallFrame& frame, int instruction_index, int next_instruction_index) {
  history_.push_back(instruction_index);
  if (next_instruction_index > instruction_index) return;
  BackwardJump& jump = jumps_[instruction_index];
  const auto iteration = std::span<const int>(history_).subspan(std::exchange(jump.history_size, history_.size()));
  if (++jump.taken_count < jump.next_check_count) return;
  jump.next_check_count *= 16;

  const auto slice = slice_control_flow(*frame.get_instance().analysis, iteration);
  if (!slice) return;
  if (slice->is_invariant)
    throw_error("the loop from instruction {} never ends: its conditions are the same in every iteration",
                next_instruction_index);
  const std::int64_t iteration_count = (kMaxInstructionCount - std::ssize(history_)) / std::ssize(iteration) + 1;
  if (slice->is_scalar && replay_scalar_slice(frame, iteration, *slice, iteration_count)) {
    throw_error("the loop from instruction {} does not end within the stock runtime's limit of {} instructions",
                next_instruction_index, format_thousands(kMaxInstructionCount));
  }
}

}  // namespace ptescope::runtime
