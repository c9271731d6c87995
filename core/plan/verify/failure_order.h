#pragma once

#include <map>
#include <set>

#include "core/plan/verify/symbolic_executor.h"

namespace ptescope::plan::verify {

/// Runs alongside the symbolic execution of the rewritten method. Checks that a failing call has modified no state that
/// the reference (the method before the rewrite), failing at the same instruction, leaves unchanged. Input tensors that
/// are not memory-planned count as state, since the caller provides their memory.
class FailureOrderChecker {
 public:
  FailureOrderChecker(const ReferenceTrace& trace, const SymbolicExecutor& executor, const ops::SymbolicShapes& shapes);

  /// Must be called before each instruction runs, and records its writes to state. Returns false if `instruction` can
  /// fail after a state write that the reference makes only after the corresponding instruction. `region` is the
  /// partition that `instruction` replaces, or null.
  bool check_instruction(const Instruction& instruction, const InstructionOrigin& origin,
                         const DelegatedRegion* region);

 private:
  struct StateRange {
    ByteRange range;
    const std::vector<int>* writers;  ///< The sorted indices of the reference's instructions that write this state.
  };

  /// Adds the index checks of `instruction` to `passed_checks_`. Returns whether `instruction` can reject tensor data
  /// by a check that no earlier instruction has already passed.
  bool record_data_checks(const Instruction& instruction, const InstructionOrigin& origin);
  /// `source_index` is the index, in the reference, of an instruction that writes `value`. For each state buffer that
  /// `value` overlaps, finds the reference's first write at or after `source_index`, or takes `source_index` if there
  /// is none. Returns the largest such index, or -1 if `value` overlaps no state.
  int find_commit_index(ValueId value, int source_index) const;

  const ReferenceTrace& trace_;
  const SymbolicExecutor& executor_;
  const ops::SymbolicShapes& shapes_;
  std::map<std::pair<Hash64, std::uint64_t>, StateRange> state_;  ///< Keyed by address space and end offset.
  std::set<Hash64> passed_checks_;  ///< Hashes of the index checks that earlier instructions have performed.
  /// The largest instruction index, in the reference, of a state write that the rewritten method has already made. It
  /// is -1 until the first write to state.
  int commit_index_ = -1;
};

}  // namespace ptescope::plan::verify
