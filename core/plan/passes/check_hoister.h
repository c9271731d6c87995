#pragma once

#include <map>
#include <set>
#include <vector>

#include "core/ops/rejection.h"
#include "core/plan/passes/buffer_coalescer.h"

namespace ptescope::plan {

/// Makes input checks run before an in-place update of state. A check is an operation that can fail the call by
/// rejecting an input, such as an out-of-range index. A write-back is the `copy_` that stores a new value in state.
///
/// An in-place update writes state earlier than the write-back that it replaces. A failed call must still leave the
/// state unchanged, so each check between the two must run before the update. An index check is duplicated as a guard:
/// an inserted call of the same operator, with the same indices, on a small constant of zeros. Any other check is moved
/// before the update, together with the operations that compute its operands.
///
/// Every `int` in this class is an index into `BufferGraph::operations`.
class CheckHoister {
 public:
  /// `coalescer` must outlive the calls to `try_hoist`.
  CheckHoister(BufferGraph& graph, const BufferCoalescer& coalescer);

  /// Records the operations to move and the guards to insert, so that operation `update_index` may write the state that
  /// is currently first written at `write_back_index`. Returns false, and records nothing, if some check cannot be
  /// hoisted.
  bool try_hoist(int update_index, int write_back_index);
  /// Moves the operations and inserts the guards. Invalidates the operation indices of `coalescer`.
  void apply();

 private:
  struct Guard {
    ops::IndexCheck check;
    int checked_operation_index;  ///< The index of the operation whose check the guard duplicates.
    int update_index;             ///< The index of the update that the guard is inserted before.
  };
  /// The changes that one call of `try_hoist` needs. They are recorded only if the call succeeds.
  struct Plan {
    std::set<int> moved_operations;
    std::vector<Guard> guards;
  };

  /// Returns the checks that operation `operation_index` applies to its index tensors.
  std::vector<ops::IndexCheck> list_index_checks(int operation_index) const;
  /// Adds a guard to `plan` for each of `checks` that does not already run before the update writes. This function,
  /// `try_plan_move` and `try_plan_producer_moves` return false if the plan would need to move an operation that cannot
  /// be moved, or would need a guard that is too large.
  bool try_plan_guards(const std::vector<ops::IndexCheck>& checks, int operation_index, int update_index,
                       Plan& plan) const;
  /// Adds operation `operation_index`, and the producers of its operands, to `plan.moved_operations`.
  bool try_plan_move(int operation_index, int update_index, Plan& plan) const;
  /// Calls `try_plan_move` for each operation in [`update_index`, `reader_index`) that writes `buffer`.
  bool try_plan_producer_moves(BufferId buffer, int reader_index, int update_index, Plan& plan) const;
  Operation make_guard(const Guard& guard);

  BufferGraph& graph_;
  const BufferCoalescer& coalescer_;
  std::vector<int> rejecting_operation_indices_;  ///< The operations that may reject an input, in ascending order.
  /// For each index check, the index of an operation that is known to run after it: the successor of the first
  /// operation that performs the check, or the update that its most recently planned guard precedes.
  std::map<ops::IndexCheck, int> first_index_after_check_;
  std::map<int, int>
      update_indices_by_moved_operation_;  ///< For each moved operation, the update that it will precede.
  /// The guards to insert, keyed by the check and by the next operation that overwrites the check's index tensor.
  std::map<std::pair<ops::IndexCheck, int>, Guard> guards_;
};

/// Adds dependencies that prevent reordering a write to state with an operation that can reject an input.
void order_state_writes(BufferGraph& graph);

}  // namespace ptescope::plan
