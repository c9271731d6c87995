#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/ops/axes.h"
#include "core/plan/verify/symbolic_memory.h"

namespace ptescope::plan::verify {

/// Returns the contents of each result if `call` only copies byte ranges or slices; otherwise nullopt. `contents` has
/// one entry per operand.
std::optional<std::vector<SymbolicBytes>> get_copied_contents(const ops::SymbolicShapes& shapes, const KernelCall& call,
                                                              const std::vector<ops::Operand>& operands,
                                                              std::span<const SymbolicBytes> contents,
                                                              SliceTracker& slice_tracker);

/// Whether `result` equals the output of the permutation `call` applied to `source`. Both hold raw tensor data.
bool is_permuted(const ops::SymbolicShapes& shapes, const KernelCall& call, std::span<const std::byte> source,
                 const Blob& result);

}  // namespace ptescope::plan::verify
