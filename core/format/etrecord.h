#pragma once

#include "core/program/program.h"

namespace ptescope::format {

/// Annotates instructions with their source origins, and weights and buffers with their names. Throws if the ETRecord
/// is from another export; `program` may then be partially modified.
void apply_etrecord(const Blob& file, Program& program);

}  // namespace ptescope::format
