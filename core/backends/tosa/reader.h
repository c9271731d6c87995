#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::tosa {

/// Imports a TOSA 1.0 or 1.1 flatbuffer as a graph of `tosa::` operators.
format::PayloadContents read_payload(const format::PayloadSource& source);

}  // namespace ptescope::backends::tosa
