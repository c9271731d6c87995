#pragma once

#include <optional>
#include <string>

#include "core/analysis/analysis.h"
#include "core/plan/transform_witness.h"

namespace ptescope::plan {

/// Symbolically executes two methods at their planned addresses, and describes how the rewritten method `result` could
/// differ from `reference`: in an output, a shape, its state, the arguments of an opaque call, or the state after a
/// failed call. Returns nullopt if they are equivalent. Trusts the operator rules in core/ops, but is independent of
/// the rewrites. `witness` maps the instructions, state and constants of one method to those of the other.
///
/// `reference` is the method of `original`, or that method with different offsets. Each loop is run twice, and
/// `PathEnumerator` chooses the paths through the branches.
std::optional<std::string> find_semantic_difference(const analysis::MethodAnalysis& original, const Method& reference,
                                                    const Method& result, const TransformWitness& witness);

/// Describes a difference between the types of the inputs or outputs of the two methods, or returns nullopt.
std::optional<std::string> find_signature_difference(const Method& reference, const Method& result);

}  // namespace ptescope::plan
