#pragma once

#include "core/plan/repartitioner.h"

namespace ptescope::backends::xnnpack::repartition {

/// Implements `plan::Repartitioner::find_difference`. It evaluates the flat graphs of both methods to terms, and tracks
/// which indices of the tiled axis each tile holds, and at which of them it equals the original tensor. It trusts the
/// operator rules and `flatten_method`, and uses no decision of the rewrite except which slices and concatenations
/// `origins` marks as inserted.
std::optional<std::string> find_repartition_difference(const analysis::MethodAnalysis& original,
                                                       const analysis::MethodAnalysis& rewritten,
                                                       std::span<const plan::InstructionOrigin> origins);

extern const plan::Repartitioner kRepartitioner;

}  // namespace ptescope::backends::xnnpack::repartition
