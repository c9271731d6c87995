#pragma once

#include <span>

#include "core/runtime/ir/deferred_write_cache.h"

namespace ptescope::runtime {

/// A node that is computed by its own GPU kernel, with the fused nodes inlined into its expressions.
struct FusionGroup {
  std::shared_ptr<const TensorNode> node;
  // The expressions of the same names in `node`, after inlining.
  Expr offset;
  Expr value;
  Expr condition;
  /// The nodes that the expressions read, in ascending id order.
  std::vector<std::shared_ptr<const TensorNode>> operands;
  std::int64_t costliest_node_id = 0;  ///< The id of `node` or of a fused node, whichever has the highest cost.
};

/// Decides which of the nodes that `stores` depend on are materialized. Returns their groups in topological order.
std::vector<FusionGroup> fuse_nodes(std::span<const PendingStore> stores);

}  // namespace ptescope::runtime
