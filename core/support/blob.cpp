#include "core/support/blob.h"

#include "core/support/error.h"

namespace ptescope::inline support {

Blob Blob::slice(std::uint64_t offset, std::uint64_t size_bytes) const {
  check_range(offset, size_bytes);
  return {owner_, bytes_.subspan(offset, size_bytes)};
}

void Blob::check_range(std::uint64_t offset, std::uint64_t size_bytes) const {
  if (!has_range(offset, size_bytes))
    throw_error("range of {} bytes at offset {} is outside a buffer of {} bytes", size_bytes, offset, size());
}

}  // namespace ptescope::inline support
