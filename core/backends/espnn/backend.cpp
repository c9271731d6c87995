#include "core/backends/backend.h"

#include "core/backends/espnn/operators.h"
#include "core/backends/espnn/reader.h"

namespace ptescope::backends::espnn {

extern const Backend kBackend{.id = "EspNNBackend",
                              .traits = {.reads_weights_in_place = true, .runs_on_microcontroller = true},
                              .add_operators = add_operators,
                              .read_payload = read_payload};

}  // namespace ptescope::backends::espnn
