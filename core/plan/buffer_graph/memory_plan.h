#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/plan/buffer_graph/buffer_graph.h"
#include "core/plan/pack/packer.h"

namespace ptescope::plan {

/// Properties that any new plan must preserve. The file does not record them, so they are inferred from its offsets.
struct PlanConstraints {
  std::uint64_t alignment = 16;  ///< Of tensor offsets, in bytes.
  /// The placements of state outside arena 1 that several methods have at the same address, or whose arena has the
  /// same size in all methods. Such state is not moved.
  std::set<Placement> shared_state;
};

PlanConstraints infer_plan_constraints(const analysis::Analysis& analysis);

/// Returns the size of the arena with the 1-based ID `arena`, or 0 if `method` does not have that arena.
std::uint64_t get_arena_bytes(const Method& method, std::uint32_t arena);
/// Throws TransformRejected if `method` does not have the arena of `placement`.
void require_arena(const Method& method, const Placement& placement);

/// Returns, per arena, the trailing padding to preserve: its current padding, up to `get_overread_bytes(method)`.
std::vector<std::uint64_t> get_arena_tail_padding(const Method& method);

struct MemoryPlan {
  IdVector<BufferId, std::uint64_t> offsets;
  std::vector<std::uint64_t> arena_bytes;       ///< Per arena, its size.
  std::vector<PackingStatus> packing_statuses;  ///< Per arena.
};

struct MemoryPlanOptions {
  std::vector<std::uint64_t> tail_padding;  ///< Per arena, the bytes to reserve after its last tensor.
  PackOptions pack_options = {};
};

/// Packs each arena. State is allocated above the working buffers, except that in an arena with shared state it keeps
/// its offsets. Returns nullopt if the working buffers do not fit around shared state.
std::optional<MemoryPlan> plan_offsets(const BufferGraph& graph, const PlanConstraints& constraints,
                                       const MemoryPlanOptions& options);
/// Assigns each buffer a disjoint range after the current end of its arena. State that fits its arena keeps its offset.
MemoryPlan plan_disjoint_offsets(const BufferGraph& graph);

struct EmittedMethod {
  Method method;
  TransformWitness witness;
};

/// Converts `graph` back to a method with the offsets of `memory_plan`, moving the contents out of `graph`. If its
/// views were elided, the needed views are reinserted, and unused values, operators and delegates are removed.
EmittedMethod emit_method(BufferGraph& graph, const MemoryPlan& memory_plan);

}  // namespace ptescope::plan
