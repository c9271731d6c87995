// Accessing a mapped page past the end of a truncated file raises SIGBUS. In a guarded range, the page reads as zeros
// instead. Any other SIGBUS goes to the handler that was installed before the first call of `guard_range`.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace ptescope::inline support {

/// The address range of one guarded file mapping. The fields are atomic so that the SIGBUS handler can read them.
struct GuardedRange {
  std::atomic<std::byte*> begin;  ///< Null if this entry is unused.
  std::atomic<std::size_t> size_bytes;
  std::atomic<bool> is_truncated;  ///< Whether a page past the end of the file has been accessed.

  /// Stops guarding. Call it before the range is unmapped.
  void release() {
    size_bytes = 0;
    begin = nullptr;
  }
};

inline constexpr std::size_t kMaxGuardedRanges = 4096;

/// Guards a page-aligned file mapping. Returns null if there are already `kMaxGuardedRanges`.
GuardedRange* guard_range(std::span<std::byte> mapping);

/// Returns the range that contains `address`, or null.
GuardedRange* find_guarded_range(const void* address);

}  // namespace ptescope::inline support
