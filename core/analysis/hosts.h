#pragma once

#include <string>
#include <vector>

#include "core/analysis/analysis.h"

/// Determines whether state is preserved under each host. A host is the code that loads methods and allocates their
/// arenas, such as ExecuTorch's `Module` or Python's `Runtime`. Hosts differ in which arenas the methods share.
namespace ptescope::analysis {

/// Identifies a state buffer by its indices in `Analysis::methods` and `MethodAnalysis::state`.
struct BufferRef {
  int method_index = 0;
  int state_index = 0;
};

/// Two buffers in the shared arena that have the same name but different ranges, or overlap but have different names.
struct StateConflict {
  BufferRef buffer;
  BufferRef conflicting;  ///< The buffer, earlier in method and state order, that `buffer` conflicts with.
};
std::vector<StateConflict> find_state_conflicts(const Analysis& analysis);

/// The behavior of one state buffer under one host.
struct HostCompatibility {
  std::string host;     ///< The host's display name.
  bool is_safe = true;  ///< Whether the contents persist between calls and are visible to every method that uses them.
  std::string explanation;
};

/// Returns one result per host for the buffers whose `StateBuffer::id` is `state_id`, or a single result if the way in
/// which hosts share arenas does not affect them. Returns none if there is no such buffer.
std::vector<HostCompatibility> check_host_compatibility(const Analysis& analysis, int state_id);

}  // namespace ptescope::analysis
