#include "core/backends/backend.h"

#include "core/backends/native/operators.h"
#include "core/backends/native/reader.h"

namespace ptescope::backends::native {

extern const Backend kBackend{
    .id = "NativeBackend",
    .add_operators = add_operators,
    .get_runtime_lowerings = get_runtime_lowerings,
    .read_payload = read_payload,
};

}  // namespace ptescope::backends::native
