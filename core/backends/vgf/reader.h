#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::vgf {

/// Imports all segments of a VGF file as one graph of `tosa::` operators.
format::PayloadContents read_payload(const format::PayloadSource& source);

}  // namespace ptescope::backends::vgf
