#pragma once

#include "core/format/load.h"

namespace ptescope::format {

/// Parses the .pte in `bytes` into `program`. `program.file` must already be set.
void read_pte(const Blob& bytes, const LoadOptions& options, Program& program);

}  // namespace ptescope::format
