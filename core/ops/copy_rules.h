#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "core/ops/operator_def.h"
#include "core/ops/shapes.h"

/// Interprets the arguments of a call according to its operator's `CopyKind`.
namespace ptescope::ops {

/// Returns the name of the parameter whose elements a copy or update operator copies to its result: "src" or "self".
/// Not valid for an operator that takes a list of tensors.
inline std::string_view get_source_parameter(const OperatorDef& def) {
  return def.copy_kind == CopyKind::Assign ? "src" : "self";
}

/// Whether the operator overwrites its first argument with `src`, as the `copy_` that writes state back does.
inline bool is_write_back(const OperatorDef& def) {
  return def.copy_kind == CopyKind::Assign && def.has(Trait::UpdatesSelf);
}

/// Returns the source axis of each result axis, or nullopt unless `call` only permutes axes.
std::optional<std::vector<int>> get_permutation(const SymbolicShapes& shapes, const KernelCall& call);

/// Whether each element of `source` keeps its linear index, given that the result of `call` has as many elements.
bool preserves_element_order(const SymbolicShapes& shapes, const KernelCall& call, ValueId source);

/// A slice `end` that no axis size exceeds, since the ExecuTorch runtime stores sizes as 32-bit integers.
inline constexpr std::int64_t kOpenSliceEnd = std::numeric_limits<std::int32_t>::max();

/// Returns the half-open index range that `[start:end]` selects from an axis of `size` elements.
std::pair<std::int64_t, std::int64_t> clamp_slice_range(std::int64_t start, std::int64_t end, std::int64_t size);

}  // namespace ptescope::ops
