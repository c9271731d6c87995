#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "core/analysis/analysis.h"
#include "core/analysis/method_metadata.h"

namespace ptescope::analysis {

/// The allocator pools with which a 32-bit microcontroller loads and runs some methods.
struct MicrocontrollerPools {
  /// `method_bytes` also holds the delegates' state, and `temporary_bytes` their scratch outside the arenas.
  AllocatorPoolSizes sizes;
  /// Whether there is a delegate. Its backend allocates a handle that `sizes.method_bytes` does not include.
  bool has_delegate = false;
  /// The kernels and backends that may take memory from the temporary allocator that `sizes` does not include.
  std::set<std::string> uncounted_temporary_users;
};

/// Returns the pools for loading all of `methods`, and running one at a time. Returns nullopt if a method is a
/// backend's graph, or has a delegate whose backend does not run on microcontrollers.
std::optional<MicrocontrollerPools> compute_microcontroller_pools(std::span<const MethodAnalysis> methods);

}  // namespace ptescope::analysis
