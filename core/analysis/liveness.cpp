#include "core/analysis/liveness.h"

#include <algorithm>
#include <map>

#include "core/analysis/live_range.h"
#include "core/support/error.h"
#include "core/support/step_limit.h"

namespace ptescope::analysis {
namespace {

/// Sorts `intervals`, and merges those that overlap or are adjacent.
void merge_intervals(std::vector<Interval>& intervals) {
  std::ranges::sort(intervals, {}, &Interval::first);
  std::size_t merged_count = 0;
  for (const Interval next : intervals) {
    if (merged_count > 0 && next.first <= intervals[merged_count - 1].last + 1) {
      intervals[merged_count - 1].last = std::max(intervals[merged_count - 1].last, next.last);
    } else {
      intervals[merged_count++] = next;
    }
  }
  intervals.resize(merged_count);
}

/// The definitions and uses of a storage, or of the destination of moves.
struct Variable {
  std::vector<int> definitions;  ///< Instruction indices, sorted.
  std::vector<int> uses;         ///< Instruction indices. The index `method.instructions.size()` is the exit.
  int min_live_index = 0;        ///< The variable is never live before this instruction.
};

/// Computes live intervals by traversing backward from each use to its reaching definitions.
class LivenessSolver {
 public:
  LivenessSolver(const Method& method, const Dataflow& dataflow)
      : instruction_count_(std::ssize(method.instructions)), step_limit_(kBaseStepLimit + 64LL * instruction_count_) {
    // `operator[]` creates a basic block: one starts at the entry, after each jump, and at each jump target.
    basic_blocks_[0];
    for (int index = 0; index < instruction_count_; ++index) {
      const auto* jump = std::get_if<JumpFalseCall>(&method.instructions[index].call);
      if (!jump) continue;
      basic_blocks_[index + 1];
      for (const int successor : get_successors(method, dataflow, index))
        basic_blocks_[successor].predecessors.push_back(index);
      if (jump->target <= index) loops_.push_back({jump->target, index});
    }
    for (auto& [start, basic_block] : basic_blocks_) {
      if (start > 0 && !std::holds_alternative<JumpFalseCall>(method.instructions[start - 1].call)) {
        basic_block.predecessors.push_back(start - 1);
      }
    }
  }

  /// Returns the start of the innermost loop around `instruction_index`, or `instruction_index` outside loops.
  int find_loop_start(int instruction_index) {
    consume_steps(std::ssize(loops_));
    int start = -1;
    for (const Interval& loop : loops_) {
      if (loop.contains(instruction_index)) start = std::max(start, loop.first);
    }
    return start < 0 ? instruction_index : start;
  }

  std::vector<Interval> compute_live_intervals(const Variable& variable) {
    ++visit_epoch_;
    std::vector<Interval> intervals;
    for (const int index : variable.definitions) intervals.push_back({index, index});
    // Each entry is an instruction where the variable is live, and whether it is live-in there rather than live-out.
    std::vector<std::pair<int, bool>> worklist;
    for (const int index : variable.uses) worklist.emplace_back(index, true);
    while (!worklist.empty()) {
      const auto [last_index, is_live_in] = worklist.back();
      worklist.pop_back();
      consume_steps(1);
      auto& [block_start, basic_block] = *std::prev(basic_blocks_.upper_bound(last_index));
      const auto next_definition =
          std::ranges::upper_bound(variable.definitions, is_live_in ? last_index - 1 : last_index);
      const int definition_index = next_definition == variable.definitions.begin() ? -1 : *std::prev(next_definition);
      const int first_index = std::max({block_start, definition_index, std::min(variable.min_live_index, last_index)});
      if (first_index < instruction_count_)
        intervals.push_back({first_index, std::min(last_index, instruction_count_ - 1)});
      // Continue into the predecessors only if the variable is live-in to this block, and only once per block.
      if (definition_index >= block_start || first_index > block_start ||
          std::exchange(basic_block.visit_epoch, visit_epoch_) == visit_epoch_)
        continue;
      for (const int predecessor : basic_block.predecessors) {
        if (predecessor >= variable.min_live_index) worklist.emplace_back(predecessor, false);
      }
    }
    merge_intervals(intervals);
    return intervals;
  }

  void consume_steps(std::int64_t step_count) {
    if (!step_limit_.try_consume(step_count))
      throw_error("liveness analysis exceeded its limit of {} steps ({} instructions, {} loops)",
                  step_limit_.get_max_steps(), instruction_count_, loops_.size());
  }

 private:
  static constexpr std::int64_t kBaseStepLimit = 20'000'000;

  /// A basic block. Its key in `basic_blocks_` is the index of its first instruction.
  struct BasicBlock {
    std::vector<int> predecessors;  ///< The index of the last instruction of each predecessor block.
    int visit_epoch = 0;            ///< Equals `visit_epoch_` if the current traversal has visited the predecessors.
  };

  int instruction_count_;
  StepLimit step_limit_;
  std::map<int, BasicBlock> basic_blocks_;
  std::vector<Interval> loops_;  ///< From the target of each backward jump to the jump.
  int visit_epoch_ = 0;          ///< Incremented for each variable, so that visited flags need no reset.
};

}  // namespace

bool has_jumps(const Method& method) {
  return std::ranges::any_of(method.instructions, [](const Instruction& instruction) {
    return std::holds_alternative<JumpFalseCall>(instruction.call);
  });
}

std::vector<AliasSetExtent> get_alias_set_extents(const Dataflow& dataflow, std::uint32_t arena) {
  std::vector<AliasSetExtent> extents;
  // Per alias set: its index in `extents`, or -1 if it has none yet.
  IdVector<StorageId, int> extent_indices(dataflow.storages.size(), -1);
  for (const Storage& storage : dataflow.storages) {
    if (!storage.placement || storage.placement->arena != arena || storage.live_intervals.empty()) continue;
    const Interval lifetime = storage.get_lifetime();
    if (extent_indices[storage.alias_set] < 0) {
      extent_indices[storage.alias_set] = std::ssize(extents);
      extents.push_back({storage.alias_set, lifetime, storage.placement->offset});
    }
    AliasSetExtent& extent = extents[extent_indices[storage.alias_set]];
    const std::uint64_t end = std::max(extent.offset + extent.bytes, storage.placement->offset + storage.bytes);
    extent.lifetime = get_hull(extent.lifetime, lifetime);
    extent.offset = std::min(extent.offset, storage.placement->offset);
    extent.bytes = end - extent.offset;
  }
  return extents;
}

std::vector<int> get_successors(const Method& method, const Dataflow& dataflow, int instruction_index) {
  const auto* jump = std::get_if<JumpFalseCall>(&method.instructions[instruction_index].call);
  if (!jump) return {instruction_index + 1};
  const bool* constant_condition =
      dataflow.get_storages(jump->condition).empty() ? method.get_if<bool>(jump->condition) : nullptr;
  if (constant_condition) return {*constant_condition ? instruction_index + 1 : jump->target};
  return {instruction_index + 1, jump->target};
}

void compute_liveness(const Method& method, const IdVector<ValueId, ValueId>& move_destinations, Dataflow& dataflow) {
  const int instruction_count = std::ssize(method.instructions);
  const int last_index = std::max(instruction_count - 1, 0);
  LivenessSolver solver(method, dataflow);
  const bool is_straight_line = !has_jumps(method);

  std::map<ValueId, Variable> move_variables;
  std::vector<bool> is_returned_directly(dataflow.storages.size());
  for (int index = 0; index < instruction_count; ++index) {
    if (const auto* move = std::get_if<MoveCall>(&method.instructions[index].call)) {
      move_variables[move->to].definitions.push_back(index);
    }
  }
  for (const ValueId output : method.outputs) {
    for (const ValueId item : method.get_list_items(output)) {
      if (move_destinations[item] != kNoValue)
        move_variables[move_destinations[item]].uses.push_back(instruction_count);
      if (move_destinations[item] != kNoValue) continue;
      for (const StorageId id : dataflow.get_storages(item)) is_returned_directly[to_index(id)] = true;
    }
  }

  for (const StorageId id : dataflow.storages.get_ids()) {
    Storage& storage = dataflow.storages[id];
    if (storage.kind == StorageKind::Unused) continue;
    if (storage.kind == StorageKind::State || storage.kind == StorageKind::Constant) {
      storage.live_intervals = {{0, last_index}};
      continue;
    }
    const bool is_live_on_entry = storage.kind == StorageKind::Input || storage.accesses.empty();
    if (is_straight_line) {
      const Interval accessed = storage.accesses.empty() ? kEmptyInterval
                                                         : Interval{storage.accesses.front().instruction_index,
                                                                    storage.accesses.back().instruction_index};
      storage.live_intervals = {make_live_range(accessed, {0, last_index}, is_live_on_entry, storage.is_output)};
      continue;
    }
    Variable variable;
    for (const Access& access : storage.accesses) {
      if (access.value != kNoValue && move_destinations[access.value] != kNoValue) {
        move_variables[move_destinations[access.value]].uses.push_back(access.instruction_index);
      } else {
        (access.is_read() ? variable.uses : variable.definitions).push_back(access.instruction_index);
      }
    }
    if (is_returned_directly[to_index(id)]) variable.uses.push_back(instruction_count);
    // A loop's stacked output is written row by row, so no write defines all of it. It is live from the loop's start.
    if (storage.kind == StorageKind::Activation && !is_live_on_entry &&
        storage.accesses.front().kind == AccessKind::ReadWrite) {
      variable.min_live_index = solver.find_loop_start(storage.accesses.front().instruction_index);
    }
    storage.live_intervals = solver.compute_live_intervals(variable);
    if (is_live_on_entry && !storage.is_live(0)) storage.live_intervals.insert(storage.live_intervals.begin(), {0, 0});
  }

  // A storage is also live wherever the destination of a move that may refer to it is live.
  if (is_straight_line) return;
  for (const auto& [value, variable] : move_variables) {
    const std::vector<Interval> intervals = solver.compute_live_intervals(variable);
    for (const StorageId id : dataflow.get_storages(value)) {
      std::vector<Interval>& live_intervals = dataflow.storages[id].live_intervals;
      solver.consume_steps(std::ssize(live_intervals) + std::ssize(intervals));
      live_intervals.append_range(intervals);
      merge_intervals(live_intervals);
    }
  }
}

}  // namespace ptescope::analysis
