#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/plan/replan.h"

namespace ptescope::plan {

/// A method whose delegate calls were cut, merged or tiled. It keeps the value IDs of its inputs, outputs and state.
/// Its new tensors have disjoint offsets, which `replan` then packs.
struct RepartitionedMethod {
  Method method;
  /// Per new instruction. A delegate call has the origin of the first node in its payload.
  std::vector<InstructionOrigin> origins = {};
  int new_call_count = 0;         ///< The number of calls to new delegates.
  double estimated_slowdown = 0;  ///< As in `MethodReplan`.
  std::string description = {};   ///< A sentence that tells the user what changed.
};

/// A backend's implementation of `Rewrite::Repartition`.
struct Repartitioner {
  /// Returns nullopt if the method has nothing to rewrite within the limits of `settings`. May add named data to
  /// `program`. Throws an Error if a payload cannot be written.
  std::optional<RepartitionedMethod> (*rewrite_method)(const analysis::MethodAnalysis& original,
                                                       const ReplanSettings& settings, Program& program);
  /// Describes how `rewritten` could behave differently from `original`, or returns nullopt if they are equivalent.
  /// `origins` is `RepartitionedMethod::origins`.
  std::optional<std::string> (*find_difference)(const analysis::MethodAnalysis& original,
                                                const analysis::MethodAnalysis& rewritten,
                                                std::span<const InstructionOrigin> origins);
};

/// Returns null if the backend has no repartitioner. Defined by the backend registry.
const Repartitioner* find_repartitioner(std::string_view backend_id);

}  // namespace ptescope::plan
