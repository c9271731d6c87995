#include "core/program/backend_traits.h"

#include <algorithm>

namespace ptescope::inline program {

std::uint64_t get_overread_bytes(const Method& method) {
  std::uint64_t bytes = 0;
  for (const Delegate& delegate : method.delegates)
    bytes = std::max(bytes, get_backend_traits(delegate.backend).overread_bytes);
  return bytes;
}

}  // namespace ptescope::inline program
