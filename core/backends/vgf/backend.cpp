#include "core/backends/backend.h"

#include "core/backends/vgf/reader.h"

namespace ptescope::backends::vgf {

// VGF is Arm's container for TOSA graphs in SPIR-V. The imported graphs use the operators and the runtime lowerings of
// the TOSA backend.
extern constexpr Backend kBackend{.id = "VgfBackend", .read_payload = read_payload};

}  // namespace ptescope::backends::vgf
