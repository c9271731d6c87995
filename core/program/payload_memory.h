#pragma once

#include <cstdint>
#include <vector>

#include "core/program/program.h"

namespace ptescope::inline program {

/// The copy of a constant weight and its bias that a backend makes for one node, in the layout of the node's kernel.
struct PackedWeight {
  ValueId weight = kNoValue;
  ValueId bias = kNoValue;  ///< kNoValue if the node has no bias.
  std::uint64_t bytes = 0;
};

/// The memory of one delegate instance, which is one entry of `Method::delegates`, however many calls it has. It
/// excludes the graph's inputs and outputs. `BackendTraits::estimate_payload_memory` computes it.
struct PayloadMemory {
  std::vector<PackedWeight> packed_weights;
  std::uint64_t packed_weight_bytes = 0;  ///< The total size of `packed_weights`.
  /// The constants that a node reads where the file is stored or mapped, and that therefore need no RAM.
  std::vector<ValueId> unpacked_constants;
  /// The intermediate tensors and the scratch memory of the nodes. If `BackendTraits::shares_workspace` is true, all
  /// instances use one workspace, which has the size of the largest.
  std::uint64_t workspace_bytes = 0;
  /// The tables that convolutions, pools and resizes keep between calls: for each output pixel, pointers to the input
  /// pixels that it reads, and any interpolation weights.
  std::uint64_t indirection_bytes = 0;
  /// The backend's descriptors of the graph, its tensors and its operators, and constants converted to another dtype.
  std::uint64_t overhead_bytes = 0;

  /// Returns the RAM that the instance shares with no other: everything but `workspace_bytes`.
  std::uint64_t get_private_bytes() const { return packed_weight_bytes + indirection_bytes + overhead_bytes; }
};

}  // namespace ptescope::inline program
