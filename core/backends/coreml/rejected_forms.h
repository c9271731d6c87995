#pragma once

#include "core/partition/payload_writer.h"

namespace ptescope::backends::coreml {

/// Writes a partition as a nested program, not as a Core ML model. Rejects the calls that the Core ML partitioner
/// rejects for conditions that profile.json cannot express.
extern const partition::PayloadWriter kPayloadWriter;

}  // namespace ptescope::backends::coreml
