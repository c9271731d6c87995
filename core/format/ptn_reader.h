#pragma once

#include "core/format/load.h"

namespace ptescope::format {

/// Reads the .ptn package `bytes` into `program`, without copying its weights. Returns false, and changes nothing, if
/// `bytes` is not a ZIP archive with the entry `program.ptg`.
bool try_read_ptn(const Blob& bytes, const LoadOptions& options, Program& program);

}  // namespace ptescope::format
