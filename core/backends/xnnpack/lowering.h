#pragma once

#include <optional>
#include <string>

#include "core/partition/partition.h"
#include "core/partition/partition_context.h"

namespace ptescope::backends::xnnpack {

/// A partition as nodes that compute in float32 (see narrowing.h), and as calls of the delegates that it merges. An
/// output may be an input or a constant, and may be repeated.
struct XnnpackGraph {
  Method graph;
  /// Per instruction of `graph`: whether its tensors are those of the partitioned method, permuted to channels-last.
  std::vector<bool> is_channels_last;
  std::vector<bool> is_float16;  ///< Per instruction of `graph`: whether it is part of a float16 operator.
};

/// Returns why the instruction cannot be lowered to XNNPACK, or nullopt if it can. Uses a dry run without weights.
std::optional<std::string> find_unsupported_reason(const partition::PartitionContext& context, int instruction_index);

/// Lowers `partition` to a graph of `xnnpack::` operators. Throws TransformRejected if an instruction cannot be
/// lowered, as happens if the user explicitly allowed an unsupported operator.
XnnpackGraph lower_partition(const partition::PartitionContext& context, const partition::Partition& partition);

}  // namespace ptescope::backends::xnnpack
