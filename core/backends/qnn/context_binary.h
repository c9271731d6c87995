#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::qnn {

/// The metadata of a context binary, which is QNN's format for compiled graphs. A numeric member is 0 if the metadata
/// omits it.
struct ContextMetadata {
  std::string sdk_build;
  int soc_model = 0;                 ///< The `QcomChipset` code of the target chip.
  int htp_architecture = 0;          ///< The version of the Hexagon Tensor Processor (HTP): 75 for V75.
  std::uint64_t compiled_bytes = 0;  ///< The size of the operators and the weights.
  std::vector<GraphSignature> graphs = {};
};

/// Throws unless `binary` has version 3 of the metadata, and each count in that metadata equals the length of its list.
ContextMetadata read_context_metadata(const Blob& binary, format::ReadLimit& read_limit);

}  // namespace ptescope::backends::qnn
