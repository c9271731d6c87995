#pragma once

#include <algorithm>

#include "core/runtime/vulkan/gpu.h"

namespace ptescope::runtime {

/// Tracks buffer accesses since the last barrier. Commands with no conflicting accesses may run concurrently.
class HazardTracker {
 public:
  /// Records the accesses of `command`, which must outlive the tracker. Returns true if a barrier must precede it, and
  /// in that case forgets the earlier accesses.
  bool add_command(const DeviceCommand& command) {
    std::vector<BufferAccess> accesses;
    if (const auto* copy = std::get_if<BufferCopyCommand>(&command)) {
      accesses = {{&copy->source, /*is_write=*/false}, {&copy->destination, /*is_write=*/true}};
    } else {
      for (const BufferBinding& binding : std::get<Dispatch>(command).bindings)
        accesses.push_back({&binding.range, binding.is_writable});
    }
    const bool needs_barrier = accesses_.size() > kMaxTrackedAccesses ||
                               std::ranges::find_first_of(accesses_, accesses, has_conflict) != accesses_.end();
    if (needs_barrier) accesses_.clear();
    accesses_.append_range(accesses);
    return needs_barrier;
  }

 private:
  /// Once more accesses are tracked, a barrier is requested without a conflict, which limits the search time.
  static constexpr std::size_t kMaxTrackedAccesses = 64;
  struct BufferAccess {
    const DeviceBuffer* range;
    bool is_write;
  };

  static bool has_conflict(const BufferAccess& a, const BufferAccess& b) {
    const auto get_end_offset = [](const BufferAccess& access) {
      return align_up(access.range->base_offset + access.range->size_bytes, kMaxTexelBytes);
    };
    return (a.is_write || b.is_write) && a.range->allocation == b.range->allocation &&
           a.range->base_offset < get_end_offset(b) && b.range->base_offset < get_end_offset(a);
  }

  std::vector<BufferAccess> accesses_;
};

}  // namespace ptescope::runtime
