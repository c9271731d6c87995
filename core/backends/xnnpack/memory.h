#pragma once

#include "core/program/payload_memory.h"

namespace ptescope::backends::xnnpack {

/// XNN_FLAG_TRANSIENT_INDIRECTION_BUFFER, a bit of `KernelCall::backend_flags`: a convolution or a resize builds its
/// indirection buffer in the workspace in each call, and does not keep it.
inline constexpr std::uint32_t kTransientIndirectionFlag = 0x20;

/// Returns what XNNPACK allocates for one instance of `graph`, the graph of a payload, once it has run at the declared
/// tensor sizes on one thread of a 64-bit host, without the weights cache. Reads no constant data, and takes
/// O(n log n) time for n nodes.
PayloadMemory estimate_memory(const Method& graph);

/// The part of a `PayloadMemory` that one node causes, without its result and its overhead.
struct NodeMemory {
  std::uint64_t packed_bytes = 0;
  std::uint64_t indirection_bytes = 0;  ///< Kept between calls.
  /// In the workspace, while the node runs. It includes an indirection buffer that the node's flags make transient.
  std::uint64_t scratch_bytes = 0;
};

/// Returns one element per instruction of `graph`, under the assumptions of `estimate_memory`.
std::vector<NodeMemory> estimate_node_memory(const Method& graph);

}  // namespace ptescope::backends::xnnpack
