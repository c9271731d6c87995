#pragma once

#include <map>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

struct WorkspaceSize {
  std::uint64_t bytes = 0;  ///< A lower bound if `accuracy` is `Unknown`.
  Accuracy accuracy = Accuracy::Unknown;
};

/// Returns the memory that a backend needs to run `graph`: its arenas without their state, and the peak of the live
/// intermediate tensors that have no placement.
WorkspaceSize estimate_graph_workspace(const MethodAnalysis& graph);

/// A backend that allocates its own intermediate tensors leaves no memory plan in the file. To chart those tensors,
/// they are treated as one estimated arena, whose ID follows those of `graph.arenas`. Returns the usage of that arena,
/// with `bytes` equal to its peak. Returns nullopt if `graph` has no such tensor, if the size of one has no bound, or
/// if `graph` is not a backend graph or has placements from a vendor's compiler.
std::optional<ArenaUsage> estimate_backend_arena(const MethodAnalysis& graph);
/// Whether `arena_id` is the ID of the arena that `estimate_backend_arena` returns, and not of one in the file.
bool is_estimated_arena(const MethodAnalysis& graph, std::uint32_t arena_id);
/// Whether `storage` belongs to the arena `arena_id` of `graph`, which may be the estimated arena.
bool is_in_arena(const MethodAnalysis& graph, const Storage& storage, std::uint32_t arena_id);

/// Computes the workspace size of delegate calls. Caches the estimate for each graph.
class WorkspaceCalculator {
 public:
  /// Returns the scratch memory that `call`, an instruction of `method`, needs beyond the scratch buffers that the
  /// memory plan gives it. The size comes from the payload's summary, or else from its backend's memory model, or else
  /// is the peak of the live tensors of its graph.
  WorkspaceSize compute_call_workspace(const MethodAnalysis& method, const DelegateCall& call);

 private:
  std::map<const MethodAnalysis*, WorkspaceSize> estimates_;
};

}  // namespace ptescope::analysis
