#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends {

/// Implements `format::infer_payload_bounds`.
void propagate_argument_bounds(Method& caller, format::ReadLimit& read_limit);

}  // namespace ptescope::backends
