#pragma once

#include <optional>
#include <string>

#include "core/program/program.h"

namespace ptescope::backends::xnnpack {

/// Serializes `delegate.graph` again, and compares the result with `delegate.payload` in every field that the runtime
/// reads, and in every field that the schema does not list. Returns the first difference, or nullopt if the graph
/// retains the whole payload. Also returns a reason if `delegate` is not a decoded XNNPACK payload. A payload may be
/// rewritten only if the result is nullopt.
///
/// Tensors may be renumbered, and a constant that the payload itself holds may become named data with the same bytes.
std::optional<std::string> find_round_trip_loss(const Delegate& delegate);

}  // namespace ptescope::backends::xnnpack
