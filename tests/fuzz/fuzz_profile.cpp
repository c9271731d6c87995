#include "core/partition/profile.h"
#include "core/support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    ptescope::partition::parse_profile({reinterpret_cast<const char*>(data), size});
  } catch (const ptescope::Error&) {
    return 0;
  }
  return 0;
}
