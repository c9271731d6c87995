#pragma once

#include <cstdint>
#include <span>

#include "core/backends/xnnpack/runtime_graph.h"

namespace ptescope::backends::xnnpack {

/// XNN_ALLOCATION_ALIGNMENT on x86, which is the largest among the CPUs.
inline constexpr std::uint64_t kAllocationAlignment = 64;

/// Returns the size in bytes of the workspace in which XNNPACK's memory planner lays out the intermediate tensors of
/// `graph`, and the scratch memory of its nodes. `scratch_bytes` has one entry per node.
std::uint64_t plan_workspace(const RuntimeGraph& graph, std::span<const std::uint64_t> scratch_bytes);

}  // namespace ptescope::backends::xnnpack
