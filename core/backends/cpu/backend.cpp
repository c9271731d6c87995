#include "core/backends/backend.h"

#include "core/backends/native/reader.h"

namespace ptescope::backends::cpu {

/// Its payload is a native graph, whose operators the native backend defines.
extern const Backend kBackend{.id = "CpuBackend", .read_payload = native::read_payload};

}  // namespace ptescope::backends::cpu
