#pragma once

#include "core/partition/payload_writer.h"

namespace ptescope::backends::xnnpack {

/// Writes float32 partitions as XNNPACK graphs.
extern const partition::PayloadWriter kWriter;

}  // namespace ptescope::backends::xnnpack
