#pragma once

#include "core/diff/diff.h"

/// Changes in where a method's arithmetic runs, and in which precision.
namespace ptescope::diff {

/// Reports, with `severity`, that `after` no longer calls a delegate although `before` does, or that operators have
/// moved to the CPU and over 1% of the FLOPs with them. Fused attention kernels are not counted. If a delegate is
/// opaque, so that its FLOPs are unknown, reports any additional matmul or convolution on the CPU instead.
std::optional<DiffChange> find_lost_delegation(const analysis::MethodAnalysis& before,
                                               const analysis::MethodAnalysis& after, check::Severity severity);

/// Reports that the matmuls and convolutions of the two methods have different weight or activation types, or that
/// over 5% of their FLOPs have changed between the types. Reports nothing if either method has an opaque delegate.
std::optional<DiffChange> find_precision_change(const analysis::MethodAnalysis& before,
                                                const analysis::MethodAnalysis& after);

}  // namespace ptescope::diff
