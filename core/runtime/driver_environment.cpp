#include "core/runtime/driver_environment.h"

#include <atomic>
#include <cstdlib>

namespace ptescope::runtime {
namespace {

/// The value after "=" is "0" for no worker threads, or empty for llvmpipe's default. The `\0` reserves space for "0".
char thread_count_entry[] = "LP_NUM_THREADS=\0";

}  // namespace

char* find_recommended_environment_entry() {
  const char* user_value = std::getenv("LP_NUM_THREADS");
  return user_value && *user_value ? nullptr : thread_count_entry;
}

void update_recommended_environment_entry(Workload workload) {
  std::atomic_ref value(thread_count_entry[sizeof(thread_count_entry) - 2]);
  value = workload == Workload::Light ? '0' : '\0';
}

}  // namespace ptescope::runtime
