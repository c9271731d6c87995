#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::espnn {

/// Reads an EspNNBackend payload, which starts with the identifier XTS3. Versions 5 to 8 are supported.
format::PayloadContents read_payload(const format::PayloadSource& source);

}  // namespace ptescope::backends::espnn
