#pragma once

#include <future>

#include "core/analysis/describe.h"

namespace ptescope::analysis {

/// Returns the policy for a task that scans all of `program`. For a small file, starting a thread takes longer than the
/// scan.
inline std::launch get_launch_policy(const Program& program) {
  constexpr std::uint64_t kMinParallelFileBytes = 256 << 10;
  return get_total_file_size(program) < kMinParallelFileBytes ? std::launch::deferred : std::launch::async;
}

}  // namespace ptescope::analysis
