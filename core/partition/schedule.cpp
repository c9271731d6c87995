#include "core/partition/schedule.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "core/analysis/def_use.h"
#include "core/ops/operator_def.h"
#include "core/ops/rejection.h"
#include "core/partition/quantization.h"

namespace ptescope::partition {
namespace {

/// These round `phase` up or down to the nearest odd (partition) phase if `is_delegated`, or else even (CPU) phase.
int round_phase_up(int phase, bool is_delegated) { return phase + (phase % 2 == (is_delegated ? 1 : 0) ? 0 : 1); }
int round_phase_down(int phase, bool is_delegated) { return phase - (phase % 2 == (is_delegated ? 1 : 0) ? 0 : 1); }

}  // namespace

PhaseSchedule::PhaseSchedule(const PartitionContext& context)
    : dependencies_(context.method.instructions.size()),
      starts_region_(dependencies_.size() + 1),
      is_jump_(dependencies_.size()),
      is_dequantization_(dependencies_.size()) {
  analysis::DefUseIndex<analysis::StorageId> def_use_lists(context.dataflow.storages.size());
  // The indices of the last instruction that must keep its order among such instructions (an instruction that is not a
  // kernel call, an opaque operator or a random operator), and of the last state write. -1 means that there is none.
  int last_side_effect_index = -1;
  int last_state_write_index = -1;
  // A check is an instruction that can fail because of the data or the shapes of its operands.
  std::vector<int> checks_since_state_write;
  for (int index = 0; index < std::ssize(dependencies_); ++index) {
    const Instruction& instruction = context.method.instructions[index];
    dependencies_[index].reserve(context.dataflow.get_accesses(index).size());
    const auto add_dependency = [&](int predecessor, bool is_cpu_only = false) {
      if (predecessor >= 0 && predecessor != index) dependencies_[index].push_back({predecessor, is_cpu_only});
    };
    if (const auto* jump = std::get_if<JumpFalseCall>(&instruction.call)) {
      is_jump_[index] = starts_region_[index + 1] = starts_region_[jump->target] = true;
    }
    const Operator* op =
        instruction.get_kernel_call() ? &context.method.operators[instruction.get_kernel_call()->op] : nullptr;
    const bool is_opaque = op && !op->spec;
    is_dequantization_[index] = op && ops::get_def(*op).has(ops::Trait::Dequantizes) &&
                                find_literal_quantization(context, *instruction.get_kernel_call());
    if (!op || is_opaque || op->get_kind() == OperatorKind::Random)
      add_dependency(std::exchange(last_side_effect_index, index));
    if (std::holds_alternative<FreeCall>(instruction.call)) starts_region_[index] = starts_region_[index + 1] = true;
    // If an instruction fails, the state must be as the original method would leave it. A state write therefore stays
    // after every check that precedes it in the original order.
    const auto writes_state = [&](const analysis::Access& access) {
      const analysis::Storage& storage = context.dataflow.storages[context.get_alias_set(access.storage)];
      // An input with no placement is not copied into an arena, so a write to it changes the caller's memory.
      const bool is_caller_owned = storage.kind == analysis::StorageKind::Input && !storage.placement;
      return access.is_write() && (storage.kind == analysis::StorageKind::State || is_caller_owned);
    };
    if (std::ranges::any_of(context.dataflow.get_accesses(index), writes_state)) {
      for (const int check_index : std::exchange(checks_since_state_write, {})) add_dependency(check_index);
      add_dependency(std::exchange(last_state_write_index, index));
    }
    const bool may_reject_input_data = ops::may_reject_data(context.method, instruction);
    if (may_reject_input_data) add_dependency(last_state_write_index, /*is_cpu_only=*/true);
    if (may_reject_input_data || context.shapes.may_reject_shapes(index)) checks_since_state_write.push_back(index);
    for (const analysis::Access& access : context.dataflow.get_accesses(index)) {
      analysis::DefUseList& def_use_list = def_use_lists[context.get_alias_set(access.storage)];
      const bool is_constant = access.is_read() && context.find_constant(access.value);
      const int last_write_index = def_use_list.find_previous_write(index + 1);
      // A partition stores its own copy of a folded constant. An existing delegate call (`!op`) may end up unmerged
      // even in a partition's phase, and then reads the constant from the CPU instruction that computes it.
      add_dependency(last_write_index, /*is_cpu_only=*/is_constant && op);
      if (const auto aliasing_index = context.get_aliasing_instruction(access.value);
          aliasing_index && *aliasing_index < index)
        add_dependency(*aliasing_index);
      if (access.is_write() || (is_opaque && !is_constant)) {
        for (const int reader_index : def_use_list.get_reads({last_write_index + 1, index - 1}))
          add_dependency(reader_index);
        def_use_list.add_write(index);
      } else {
        def_use_list.add_read(index);
      }
    }
  }
}

std::vector<int> PhaseSchedule::assign_earliest_phases(const std::vector<bool>& is_delegated) const {
  std::vector<int> phases(dependencies_.size());
  int min_phase = 0;
  int max_phase = 0;
  for (std::size_t index = 0; index < phases.size(); ++index) {
    if (starts_region_[index]) max_phase = min_phase = round_phase_up(max_phase + 1, /*is_delegated=*/false);
    int phase = is_jump_[index] ? max_phase : min_phase;
    for (const Dependency& dependency : dependencies_[index]) {
      if (!dependency.is_cpu_only || !is_delegated[index]) phase = std::max(phase, phases[dependency.predecessor]);
    }
    phases[index] = round_phase_up(phase, is_delegated[index]);
    max_phase = std::max(max_phase, phases[index]);
  }
  return phases;
}

std::vector<int> PhaseSchedule::assign_sunk_phases(const std::vector<bool>& is_delegated) const {
  std::vector<int> phases = assign_earliest_phases(is_delegated);
  std::vector<int> running_max_phases(phases.size());
  std::partial_sum(phases.begin(), phases.end(), running_max_phases.begin(),
                   [](int a, int b) { return std::max(a, b); });
  // Per instruction: the earliest phase of the instructions that depend on it, or INT_MAX if there are none.
  std::vector<int> first_use_phases(phases.size(), INT_MAX);
  int next_region_phase = INT_MAX;  // The earliest phase of the regions after the current one.
  for (int index = std::ssize(phases) - 1, min_phase = INT_MAX; index >= 0; --index) {
    // Moving an instruction away from a producer in its own partition would only add an output and an input at the
    // boundary between two partitions.
    const bool is_pinned =
        is_delegated[index] && std::ranges::any_of(dependencies_[index], [&](const Dependency& dependency) {
          return phases[dependency.predecessor] == phases[index];
        });
    const bool is_used_by_partition = first_use_phases[index] < next_region_phase && first_use_phases[index] % 2 == 1;
    if (is_delegated[index] && is_dequantization_[index] && is_used_by_partition) {
      phases[index] = first_use_phases[index];
    } else if (!is_pinned) {
      phases[index] = std::max(
          phases[index], round_phase_down(std::min(first_use_phases[index],
                                                   round_phase_up(running_max_phases[index], /*is_delegated=*/false)),
                                          is_delegated[index]));
    }
    min_phase = std::min(min_phase, phases[index]);
    if (starts_region_[index]) next_region_phase = min_phase;
    for (const Dependency& dependency : dependencies_[index]) {
      if (!dependency.is_cpu_only || !is_delegated[index])
        first_use_phases[dependency.predecessor] = std::min(first_use_phases[dependency.predecessor], phases[index]);
    }
  }
  return phases;
}

int count_partitions(const std::vector<int>& phases) {
  std::vector<bool> is_used(phases.empty() ? 0 : std::ranges::max(phases) + 1);
  for (const int phase : phases) is_used[phase] = phase % 2 == 1;
  return static_cast<int>(std::ranges::count(is_used, true));
}

}  // namespace ptescope::partition
