#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <vector>

#include "core/program/program.h"

namespace ptescope::plan::verify {

/// Enumerates paths through a method's branches. At any method size, the paths cover every reachable arm of every
/// branch, and every pair of directions of two non-nested branches. They also cover every combination of directions of
/// the first `kMaxExhaustiveBranchCount` branches, unless that would exceed `kMaxExhaustiveStepCount` steps.
class PathEnumerator {
 public:
  explicit PathEnumerator(const Method& method);

  /// Returns false when no path is left. Throws VerifierMismatch if an arm of a branch cannot be covered.
  bool start_next_path();
  /// Chooses whether the current path takes the conditional forward jump at `instruction_index` on this visit to it,
  /// and records that arm as covered. Returns true if the jump is taken.
  bool decide_jump(int instruction_index);

 private:
  struct Branch {
    int instruction;  ///< The instruction index of the conditional forward jump.
    int target;       ///< The instruction index that it jumps to.
  };

  void find_branches(const Method& method);

  std::vector<Branch> branches_;  ///< The reachable branches, in instruction order.
  /// Instruction indices of the branches at which no path has yet fallen through ([0]) or jumped ([1]).
  std::array<std::set<int>, 2> uncovered_branches_;
  std::vector<int> visit_counts_;  ///< Per branch, on the current path.
  /// The number of initial paths, which try every combination of directions of the first branches.
  std::uint64_t exhaustive_path_count_ = 0;
  /// The number of paths after those, which cover every combination of directions of each pair of branches.
  std::uint64_t pairwise_path_count_ = 0;
  std::uint64_t started_path_count_ = 0;
  bool has_progressed_ = true;  ///< Whether an arm was newly covered since `start_next_path` last checked.
};

}  // namespace ptescope::plan::verify
