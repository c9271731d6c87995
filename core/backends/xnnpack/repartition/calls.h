#pragma once

#include "core/backends/xnnpack/repartition/tiling.h"
#include "core/plan/repartitioner.h"

namespace ptescope::backends::xnnpack::repartition {

/// Groups the delegated nodes of `graph` into calls, by setting `FlatNode::begins_call`. A cut is a boundary between
/// two calls of consecutive delegated nodes. Minimizes the sum of the arena, the largest workspace, the delegates'
/// metadata and the slowdown, weighted by `budget.min_saving_per_slowdown`. Nodes with the same large weights and input
/// shapes each get a call of their own, so that they share one delegate. Returns the slowdown relative to the original
/// calls, which may be negative, and exceeds `budget.max_slowdown` if no grouping that is tried meets that limit.
double assign_calls(FlatGraph& graph, TimeBudget budget);

/// Converts `graph`, whose calls are assigned, to a method. Calls with equal payloads share a delegate. `program` has
/// the named data of the payloads.
plan::RepartitionedMethod emit_flat_graph(const FlatGraph& graph, Program& program);

}  // namespace ptescope::backends::xnnpack::repartition
