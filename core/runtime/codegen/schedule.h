#pragma once

#include <variant>

#include "core/runtime/codegen/fusion.h"

namespace ptescope::runtime {

/// A fusion group with addresses assigned to its operands and its result.
struct ScheduledKernel {
  FusionGroup group;
  std::vector<DeviceAddress> operands;
  DeviceAddress result;
};

struct ScheduledCopy {
  DeviceAddress source;
  DeviceAddress destination;
  std::uint64_t size_bytes = 0;
  /// The id of the node whose `base` or whose result is copied. Timings of the copy are attributed to that node.
  std::int64_t node_id = 0;
};

struct Schedule {
  std::vector<std::variant<ScheduledKernel, ScheduledCopy>> steps;
  std::shared_ptr<MemoryRegion> scratch;  ///< Holds the results that are not written directly to a destination.
};

/// Returns steps that perform `stores` as if all tensors were computed before any was stored. A result is written
/// directly to its destination if no later step reads the old bytes there. A node that updates a `TensorNode::base`
/// does so in place if no later step needs that base.
Schedule build_schedule(std::vector<PendingStore> stores);

}  // namespace ptescope::runtime
