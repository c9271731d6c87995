#include "core/backends/backend.h"

#include "core/backends/cortex_m/operators.h"
#include "core/backends/cortex_m/runtime_lowerings.h"

namespace ptescope::backends::cortex_m {

extern constexpr Backend kBackend{
    .add_operators = add_operators,
    .get_runtime_lowerings = lowerings::get_runtime_lowerings,
};

}  // namespace ptescope::backends::cortex_m
