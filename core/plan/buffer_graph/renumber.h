#pragma once

#include <vector>

#include "core/program/program.h"

namespace ptescope::plan {

/// Removes the values, operators and delegates that no instruction, input or output uses, preserving order. Each use of
/// a value `id` is first replaced by `replacements[id]`, if that entry exists. `retained_values` are never removed, and
/// are renumbered in place.
void remove_unused_entries(Method& method, const IdVector<ValueId, ValueId>& replacements,
                           std::vector<ValueId>& retained_values);

}  // namespace ptescope::plan
