#pragma once

#include <map>
#include <span>
#include <string>

#include "core/analysis/analysis.h"

/// A label such as "step:s0" identifies a buffer by its index, so it may name a different buffer in a new export. A
/// recipe therefore stores a signature, a hash of the buffer's type and uses, with each label.
namespace ptescope::plan {

/// Maps a label to its signature. The signature is empty if the recipe did not store one.
using StateSignatures = std::map<std::string, std::string>;

/// Computes a signature for each label in `overrides` that exists in the program. A signature covers the buffer's dtype
/// and rank. For an unnamed buffer, it also covers the number of buffers of its type, the order of their first
/// accesses, and the nearby operators, inputs and outputs. It does not depend on the values of weights or on sizes.
StateSignatures compute_state_signatures(const analysis::Analysis& analysis, std::span<const std::string> overrides);

/// Throws TransformRejected if a label in `saved` is absent from the program, or may now name a different buffer.
void require_current_labels(const analysis::Analysis& analysis, std::span<const std::string> overrides,
                            const StateSignatures& saved);

}  // namespace ptescope::plan
