#include <cstdlib>

#include "app/command_line/command_line.h"
#include "core/runtime/driver_environment.h"

int main(int argc, char** argv) {
  // Define the environment variable that sets the thread count of Mesa's llvmpipe Vulkan driver. This must precede the
  // start of any thread, since `putenv` is not thread-safe.
  if (char* environment_entry = ptescope::runtime::find_recommended_environment_entry()) putenv(environment_entry);
  return ptescope::app::run_command_line(argc, argv);
}
