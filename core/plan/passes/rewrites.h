#pragma once

#include <cstdint>
#include <span>
#include <stop_token>

#include "core/plan/buffer_graph/buffer_graph.h"
#include "core/plan/replan.h"

/// The rewrites of a buffer graph. Each returns the number of times that it was applied.
namespace ptescope::plan {

/// Makes constants with equal bytes share their data. Processes all methods together, since methods share constants,
/// and returns a count per graph.
std::vector<int> merge_duplicate_constants(std::span<BufferGraph* const> graphs);
/// Precomputes copies and permutations of constants, unless the file would grow. Returns a count per graph.
std::vector<int> fold_constants(std::span<BufferGraph* const> graphs);

int remove_dead_code(BufferGraph& graph);

/// Selects the copies that a pass may eliminate.
enum class CopyScope {
  Constants,   ///< Copies and slices of constants.
  FullCopies,  ///< Everything in `Constants`, and copies of an entire buffer.
  /// The slices and concatenations that splitting inserted. This scope and `All` eliminate a slice if extending the
  /// live range of the larger buffer does not raise the peak. That buffer can then no longer be tiled.
  InsertedBySplit,
  All,
};
/// Replaces copies, such as reshapes, clones and contiguous slices, with views of their source.
int alias_copies(BufferGraph& graph, CopyScope scope);

/// Computes new values of state directly in the state's buffer, and removes the `copy_` that wrote them back.
int update_state_in_place(BufferGraph& graph);

/// Sets each operation's `in_place_candidates`, so that footprints anticipate `compute_in_place`, which runs later.
void mark_in_place_candidates(BufferGraph& graph);
/// Makes each result reuse the buffer of an operand at its last use, if the kernel allows it.
int compute_in_place(BufferGraph& graph);

/// Makes the producers of a concatenation's inputs write directly into its output, and removes the concatenation.
int concatenate_in_place(BufferGraph& graph, CopyScope scope);

/// Returns the number of basic blocks whose order changed.
int reorder_operations(BufferGraph& graph, const std::stop_token& stop_token);

struct SplitResult {
  int group_count = 0;            ///< The number of groups of operations that were tiled.
  double estimated_slowdown = 0;  ///< See `MethodReplan::estimated_slowdown`.
};
/// Computes the operations at the memory peak in tiles: along an axis whose slices are independent or, if that needs
/// at least 5% less RAM, along a spatial axis with halos (see core/ops/window_rules.h). The serialized method may grow
/// by up to `max_growth_bytes`, or by proportionally more if `settings.max_slowdown` exceeds 5%. Does nothing if that
/// limit is 0, or if the method has control flow.
SplitResult split_peak(BufferGraph& graph, const ReplanSettings& settings, std::int64_t max_growth_bytes);

}  // namespace ptescope::plan
