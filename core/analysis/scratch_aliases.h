#pragma once

#include <vector>

#include "core/analysis/dataflow.h"

namespace ptescope::analysis {

/// Returns the storages of those arguments of the delegate call at instruction `call_index` that lie inside the call's
/// scratch storage `scratch_id`, at the offsets where the payload accesses them. The exporter places them there to save
/// a copy, so they must keep their offsets relative to the scratch storage. Returns none for any other instruction.
std::vector<StorageId> find_scratch_aliases(const Method& method, const Dataflow& dataflow, int call_index,
                                            StorageId scratch_id);

}  // namespace ptescope::analysis
