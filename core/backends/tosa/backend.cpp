#include "core/backends/backend.h"

#include "core/backends/tosa/operators.h"
#include "core/backends/tosa/reader.h"
#include "core/backends/tosa/runtime_lowerings.h"

namespace ptescope::backends::tosa {

extern constexpr Backend kBackend{
    .id = "TOSABackend",
    .add_operators = add_operators,
    .get_runtime_lowerings = lowerings::get_runtime_lowerings,
    .read_payload = read_payload,
};

}  // namespace ptescope::backends::tosa
