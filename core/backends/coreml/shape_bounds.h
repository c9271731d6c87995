#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "core/ops/symbols.h"
#include "core/program/program.h"

namespace ptescope::backends::coreml {

/// The declared size of a dynamic axis until `infer_shape_bounds` replaces it.
inline constexpr std::int64_t kPendingBound = 0;

/// For each input with a flexible shape, by name: the range of the size of each axis.
using InputRanges = std::map<std::string_view, std::vector<ops::ValueRange>>;

/// MIL does not store bounds for the dynamic axes of intermediate tensors. This derives them from `input_ranges` with
/// the operators' shape rules. An axis for which no bound follows gets size 1, and its tensor becomes unbounded.
void infer_shape_bounds(Method& graph, const InputRanges& input_ranges);

}  // namespace ptescope::backends::coreml
