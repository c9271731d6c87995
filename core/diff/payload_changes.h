#pragma once

#include "core/diff/diff.h"

namespace ptescope::diff {

/// Compares the payload summaries of each backend that both methods use: the device that they were compiled for, their
/// other properties, and the tensors that are declared by payloads without a decoded graph.
std::vector<DiffChange> find_payload_changes(const Method& before, const Method& after);

}  // namespace ptescope::diff
