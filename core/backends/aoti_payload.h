#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends {

/// An AOTInductor payload. It holds the named-data keys of a shared library and of a blob of weights.
struct AotiPayload {
  format::PayloadContents contents;  ///< Has a summary and no graph.
  Blob library;                      ///< Native code, which is never loaded. Empty if its named data is missing.
};

/// Reads a Metal payload, or a CUDA payload that has no weight table.
AotiPayload read_aoti_payload(const format::PayloadSource& source);

}  // namespace ptescope::backends
