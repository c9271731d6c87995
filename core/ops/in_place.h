#pragma once

#include <vector>

#include "core/ops/axes.h"

namespace ptescope::ops {

/// Whether the first result of `call` can safely be placed at the address of `operand`, one of the call's `operands`,
/// so that the kernel runs in place. False unless `operand` is only read and has the result's size. This function does
/// not look for overlaps: the caller must also call it for every other operand that overlaps `operand`.
bool may_overwrite(const SymbolicShapes& shapes, const KernelCall& call, const std::vector<Operand>& operands,
                   const Operand& operand);

}  // namespace ptescope::ops
