#include "core/backends/backend.h"

#include "core/backends/cadence/operators.h"

namespace ptescope::backends::cadence {

extern constexpr Backend kBackend{.add_operators = add_operators};

}  // namespace ptescope::backends::cadence
