#include "core/support/truncation_guard.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <mutex>

#include <sys/mman.h>
#include <unistd.h>

namespace ptescope::inline support {
namespace {

std::array<GuardedRange, kMaxGuardedRanges> guarded_ranges;
std::size_t page_bytes = 0;
struct sigaction previous_action{};

/// Marks the guarded range of `address` as truncated, and maps zero pages from the page of `address` to the end of that
/// range. Returns false if `address` is in no guarded range, or if the mapping fails.
bool replace_truncated_pages(void* address) {
  GuardedRange* range = find_guarded_range(address);
  if (!range) return false;
  const std::size_t retained_bytes = (static_cast<std::byte*>(address) - range->begin) / page_bytes * page_bytes;
  range->is_truncated = true;
  return mmap(range->begin + retained_bytes, range->size_bytes - retained_bytes, PROT_READ,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void handle_sigbus(int signal_number, siginfo_t* info, void* context) {
  // A signal from kill() or raise() has no address, and is not delivered again when the handler returns.
  const bool is_fault = info->si_code == BUS_ADRERR || info->si_code == BUS_OBJERR || info->si_code == BUS_ADRALN;
  if (is_fault && replace_truncated_pages(info->si_addr)) return;

  if (previous_action.sa_handler == SIG_IGN && !is_fault) return;
  if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
    std::signal(signal_number, SIG_DFL);
    std::raise(signal_number);
    return;
  }
  if (previous_action.sa_flags & SA_RESETHAND) std::signal(signal_number, SIG_DFL);
  if (previous_action.sa_flags & SA_SIGINFO) {
    previous_action.sa_sigaction(signal_number, info, context);
  } else {
    previous_action.sa_handler(signal_number);
  }
}

void install_sigbus_handler() {
  page_bytes = sysconf(_SC_PAGESIZE);
  sigaction(SIGBUS, nullptr, &previous_action);
  // The previous handler must still run with its own signal mask and on its own stack.
  struct sigaction action = previous_action;
  action.sa_sigaction = handle_sigbus;
  action.sa_flags = (action.sa_flags & ~SA_RESETHAND) | SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace

GuardedRange* guard_range(std::span<std::byte> mapping) {
  // Installing the handler twice would form a cycle with a later handler that chains to it.
  static std::once_flag install_flag;
  std::call_once(install_flag, install_sigbus_handler);
  for (GuardedRange& range : guarded_ranges) {
    if (std::byte* expected_begin = nullptr; !range.begin.compare_exchange_strong(expected_begin, mapping.data()))
      continue;
    range.is_truncated = false;
    range.size_bytes = mapping.size();
    return &range;
  }
  return nullptr;
}

GuardedRange* find_guarded_range(const void* address) {
  const auto it = std::ranges::find_if(guarded_ranges, [&](const GuardedRange& range) {
    // The unsigned difference wraps around if `address` is below the range.
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(range.begin.load()) <
           range.size_bytes;
  });
  return it == guarded_ranges.end() ? nullptr : &*it;
}

}  // namespace ptescope::inline support
