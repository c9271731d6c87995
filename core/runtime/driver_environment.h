#pragma once

namespace ptescope::runtime {

/// Heavy if a program's GPU kernels take longer than waking a worker thread of the driver; otherwise Light.
enum class Workload { Light, Heavy };

/// Returns the recommended environment entry "LP_NUM_THREADS=VALUE", or null if that variable has a value. An
/// application passes it to `putenv` at the start of `main`, before it starts any thread.
///
/// Mesa's llvmpipe wakes its threads for each dispatch, which costs about 20 times as much as a small kernel, and only
/// this variable disables those threads. The best value depends on the program, so each new `Runtime` rewrites VALUE in
/// the returned static buffer. Unlike `setenv`, that does not reallocate the environment while other threads read it.
char* find_recommended_environment_entry();

/// Sets VALUE in the recommended entry to "0" (no worker threads) for a Light `workload`, and to empty (llvmpipe's
/// default) for a Heavy one. Has no effect unless the application has passed that entry to `putenv`.
void update_recommended_environment_entry(Workload workload);

}  // namespace ptescope::runtime
