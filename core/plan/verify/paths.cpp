#include "core/plan/verify/paths.h"

#include <algorithm>
#include <bit>

#include "core/analysis/liveness.h"
#include "core/analysis/shape_inference.h"
#include "core/ops/shapes.h"
#include "core/plan/verify/symbolic_executor.h"

namespace ptescope::plan::verify {
namespace {

constexpr std::size_t kMaxExhaustiveBranchCount = 8;
/// The exhaustive paths are skipped if their number times the method's instruction count exceeds this.
constexpr std::uint64_t kMaxExhaustiveStepCount = 1'000'000;

}  // namespace

PathEnumerator::PathEnumerator(const Method& method) {
  find_branches(method);
  for (const Branch& branch : branches_) {
    for (std::set<int>& instruction_indices : uncovered_branches_) instruction_indices.insert(branch.instruction);
  }
  const std::uint64_t path_count = std::uint64_t{1} << std::min(branches_.size(), kMaxExhaustiveBranchCount);
  if (branches_.empty() || path_count * method.instructions.size() <= kMaxExhaustiveStepCount)
    exhaustive_path_count_ = path_count;
  // Any two branch indices differ in some bit. For each bit, one path jumps at the branches whose index has it set, and
  // one at the others. Two more paths never jump and always jump.
  if (!branches_.empty()) pairwise_path_count_ = 2 * (std::bit_width(branches_.size()) + 1);
}

void PathEnumerator::find_branches(const Method& method) {
  if (!analysis::has_jumps(method)) return;
  const ops::SymbolicShapes shapes = analysis::infer_shapes(method);
  std::vector<bool> is_reachable(method.instructions.size() + 1);
  is_reachable[0] = true;
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    const auto* jump = std::get_if<JumpFalseCall>(&method.instructions[index].call);
    if (!is_reachable[index]) continue;
    if (!jump || jump->target <= index) {
      is_reachable[index + 1] = true;
    } else if (const auto condition = get_literal_condition(shapes, *jump)) {
      is_reachable[*condition ? index + 1 : jump->target] = true;
    } else {
      is_reachable[index + 1] = is_reachable[jump->target] = true;
      branches_.push_back({index, jump->target});
    }
  }
}

bool PathEnumerator::start_next_path() {
  visit_counts_.assign(branches_.size(), 0);
  if (++started_path_count_ <= exhaustive_path_count_ + pairwise_path_count_) return true;
  if (uncovered_branches_[0].empty() && uncovered_branches_[1].empty()) return false;
  if (!std::exchange(has_progressed_, false)) {
    throw VerifierMismatch{fmt::format("the enumerated paths do not cover both arms of the branch at instruction {}",
                                       *uncovered_branches_[uncovered_branches_[0].empty() ? 1 : 0].begin())};
  }
  return true;
}

bool PathEnumerator::decide_jump(int instruction_index) {
  const auto branch = std::ranges::lower_bound(branches_, instruction_index, {}, &Branch::instruction);
  if (branch == branches_.end() || branch->instruction != instruction_index)
    throw VerifierMismatch{
        fmt::format("the branch at instruction {} is reached only by a jump into a loop", instruction_index)};
  const std::size_t branch_index = branch - branches_.begin();
  const std::uint64_t path_index = started_path_count_ - 1;
  bool is_taken = false;
  if (visit_counts_[branch_index]++ > 0) {
    // A repeated visit, in a loop, takes a pseudo-random direction.
    is_taken = (combine_hashes(path_index, branch_index, visit_counts_[branch_index]) & 1) != 0;
  } else if (path_index < exhaustive_path_count_) {
    // Bit `branch_index` of `path_index` is the direction; branches beyond the exhaustive limit are pseudo-random.
    is_taken = ((branch_index < kMaxExhaustiveBranchCount ? path_index >> branch_index
                                                          : combine_hashes(path_index, branch_index)) &
                1) != 0;
  } else if (const std::uint64_t pattern = path_index - exhaustive_path_count_; pattern < pairwise_path_count_) {
    // Bit `pattern / 2` of `branch_index` is the direction, inverted for odd patterns.
    is_taken = ((branch_index >> (pattern / 2) ^ pattern) & 1) != 0;
  } else {
    // Falls through if the fall-through arm, or an arm of a branch nested in it, is still uncovered.
    const auto has_branch_in = [&](const std::set<int>& instruction_indices, int first_instruction_index) {
      return instruction_indices.lower_bound(first_instruction_index) !=
             instruction_indices.lower_bound(branch->target);
    };
    is_taken = !has_branch_in(uncovered_branches_[0], instruction_index) &&
               !has_branch_in(uncovered_branches_[1], instruction_index + 1);
  }
  has_progressed_ |= uncovered_branches_[is_taken ? 1 : 0].erase(instruction_index) > 0;
  return is_taken;
}

}  // namespace ptescope::plan::verify
