#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::coreml {

/// Returns a graph and a summary for a model package, and only a summary for a compiled model.
format::PayloadReader read_payload;

}  // namespace ptescope::backends::coreml
