#include "core/support/hash.h"

#include <xxhash.h>

namespace ptescope::inline support {

Hash64 hash_bytes(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace ptescope::inline support
