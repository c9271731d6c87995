#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/analysis/inlined_graph.h"

/// Why the exporter's partitioner for a backend left a call on the CPU. These are ExecuTorch's constraints, which
/// differ from those of `ptescope partition`.
namespace ptescope::check {

/// A kernel call of a method, outside its delegates.
struct UndelegatedCall {
  const analysis::InlinedGraph& graph;
  const analysis::InlinedOperation& operation;
  /// The result of `analysis::find_source_constants` for `graph`.
  const IdVector<analysis::DefinitionId, std::optional<analysis::DefinitionId>>& source_constants;
  bool is_in_control_flow = false;  ///< Whether the call is in a branch or in the body of a loop.
};

struct PartitionerRejection {
  std::string_view cause;  ///< Equal for all calls that violate the same constraint.
  std::string reason;      ///< A clause with the values from the file: "count_include_pad is True with padding [1, 1]".
  std::string fix = {};    ///< Sentences. Empty if no specific change is known.
  /// Whether the call stays on the CPU unless the model is written with other operators or has static shapes. If
  /// false, another argument or export option delegates it.
  bool is_inherent = false;
};

struct ExporterConstraints {
  PartitionerRejection (*explain_rejection)(const UndelegatedCall& call);
};

/// Returns null if the constraints of the backend's partitioner are not modeled. Defined by the backend registry.
const ExporterConstraints* find_exporter_constraints(std::string_view backend_id);

}  // namespace ptescope::check
