#pragma once

#include <string>

#include "core/plan/replan.h"

/// Debug records refer to instructions by index. These functions map the indices to a replanned program.
namespace ptescope::plan {

/// Returns JSON with, per method, the new-to-old and old-to-new instruction index maps.
std::string serialize_instruction_map(const Program& original, const Replan& replan);

/// Returns a copy of the original program's `etrecord` whose tables use the new instruction indices.
Blob renumber_etrecord(const Blob& etrecord, const Replan& replan);

}  // namespace ptescope::plan
