#pragma once

#include <optional>

#include "core/backends/tosa/graph_builder.h"

namespace ptescope::backends::tosa {

/// The maximum number of entries in a TOSA shape value.
inline constexpr std::size_t kMaxShapeLength = 64;

/// Imports an operator of TOSA 1.1 that computes a shape, such as DIM or ADD_SHAPE, as scalar instructions on the
/// entries. Returns the resulting IntList. Returns nullopt if `node` is not such an operator, has unexpected inputs, or
/// has a result with more than `kMaxShapeLength` entries.
std::optional<ValueId> import_shape_operator(GraphBuilder& builder, const Node& node);

}  // namespace ptescope::backends::tosa
