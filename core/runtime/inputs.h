#pragma once

#include <cstdint>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/program/array.h"

namespace ptescope::runtime {

/// Converts a scalar, a string or a tensor with data. Any other value becomes `std::monostate`, which stands for None.
HostValue to_host_value(const Value& value);

/// Generates plausible inputs for `method`, identical on every platform for the same `seed`. Floats are uniform in
/// [-1, 1). Integers are treated as tokens or positions: they count up from 0 in a tensor of rank 0 or 1, and are
/// randomly 0 or 1 otherwise, like Booleans. A dynamic tensor has its upper-bound shape. An input that is not a tensor
/// has the value that it was exported with.
std::vector<HostValue> generate_seeded_inputs(const Method& method, std::uint64_t seed);

}  // namespace ptescope::runtime
