#pragma once

#include <vector>

#include "core/partition/partition_context.h"

namespace ptescope::partition {

/// Assigns instructions to phases that alternate between the CPU (even) and one partition (odd). Each instruction gets
/// the earliest phase of its kind that its dependencies allow, which gives the fewest partitions without a cycle.
/// No instruction moves across a jump, a jump target or a `FreeCall`. These divide the method into regions.
class PhaseSchedule {
 public:
  explicit PhaseSchedule(const PartitionContext& context);

  /// Returns the phase of each instruction. `is_delegated` is indexed by instruction.
  std::vector<int> assign_earliest_phases(const std::vector<bool>& is_delegated) const;
  /// Like `assign_earliest_phases`, but then moves instructions to later phases, toward their original position in the
  /// method, to shorten live ranges. A delegated dequantization moves into the partition of its first use, so that
  /// the quantized tensor crosses the boundary.
  std::vector<int> assign_sunk_phases(const std::vector<bool>& is_delegated) const;

 private:
  struct Dependency {
    int predecessor = 0;  ///< The index of the instruction that must run first.
    /// Whether the dependency applies only if the dependent instruction stays on the CPU. This is set in two cases:
    /// `predecessor` computes a foldable constant, of which a partition stores its own copy; or `predecessor` is the
    /// last state write before an instruction that may reject its input data.
    bool is_cpu_only = false;
  };

  std::vector<std::vector<Dependency>> dependencies_;  ///< Per instruction: the instructions that it depends on.
  std::vector<bool> starts_region_;  ///< Per instruction: whether no instruction may move across its start.
  std::vector<bool> is_jump_;
  std::vector<bool> is_dequantization_;  ///< Per instruction: whether it dequantizes with a literal scale.
};

/// Returns the number of partitions, which is the number of distinct odd values in `phases`.
int count_partitions(const std::vector<int>& phases);

}  // namespace ptescope::partition
