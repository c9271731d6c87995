#pragma once

#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

class InlinedGraph;

/// How a state buffer's value after a call depends on its value before the call, from the weakest dependence to the
/// strongest.
enum class Recurrence {
  /// The buffer is not written, is inside an opaque delegate, or its new value is independent of its old value.
  None,
  /// The old value passes through an elementwise operator with a flag that compares the token position with 0. It is
  /// inferred, not proved, that the flag clears the value.
  ResetAtPositionZero,
  /// The new value depends on the old value, but an integer or boolean input selects the rows or can clear them.
  InputGated,
  /// The new value depends on the old value, and no such input, for example the token position, can reset it.
  Accumulated,
};

/// Returns one result per buffer of `analysis.state`.
std::vector<Recurrence> find_recurrences(const MethodAnalysis& analysis);
/// Like `find_recurrences`, for the method that `graph` was built from.
std::vector<Recurrence> classify_recurrences(const InlinedGraph& graph);

}  // namespace ptescope::analysis
