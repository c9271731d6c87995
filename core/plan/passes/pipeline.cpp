#include "core/plan/passes/pipeline.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/plan/passes/check_hoister.h"
#include "core/plan/passes/rewrites.h"

namespace ptescope::plan {
namespace {

/// Splitting may grow the file by this fraction of its size plus `kFileGrowthBytes`.
constexpr double kFileGrowthFraction = 0.08;
constexpr std::int64_t kFileGrowthBytes = 12'000;

struct PassContext {
  std::span<BufferGraph* const> graphs;
  const ReplanSettings& settings;
  std::uint64_t file_bytes;              ///< The size of the input program's file.
  std::span<MethodReplan> reports;       ///< Per graph.
  std::vector<std::int64_t> peak_bytes;  ///< Per graph, before the current pass.
};

struct Pass {
  /// The rewrite that enables the pass and is credited with its savings. A pass without one always runs.
  std::optional<Rewrite> rewrite;
  /// Returns, per graph, the number of times that the rewrite was applied.
  std::vector<int> (*run)(const PassContext& context);
};

/// Adapts `function(graphs)`, which processes all methods together.
template <auto function>
std::vector<int> run_on_program(const PassContext& context) {
  return function(context.graphs);
}

/// Adapts `function(graph, context)` or `function(graph, arguments...)`. A `function` that returns void counts as 0
/// rewrites.
template <auto function, auto... arguments>
std::vector<int> run_per_method(const PassContext& context) {
  std::vector<int> counts(context.graphs.size());
  for (std::size_t graph_index = 0; graph_index < counts.size() && !context.settings.stop_token.stop_requested();
       ++graph_index) {
    BufferGraph& graph = *context.graphs[graph_index];
    if constexpr (requires { function(graph, context); }) {
      counts[graph_index] = function(graph, context);
    } else if constexpr (std::is_void_v<decltype(function(graph, arguments...))>) {
      function(graph, arguments...);
    } else {
      counts[graph_index] = function(graph, arguments...);
    }
  }
  return counts;
}

int reorder_graph(BufferGraph& graph, const PassContext& context) {
  return reorder_operations(graph, context.settings.stop_token);
}

int split_graph(BufferGraph& graph, const PassContext& context) {
  // The file growth budget is divided among methods in proportion to their peak memory. Each peak counts as one byte
  // more, so that the divisor is never 0.
  const double fraction =
      double(compute_peak_footprint(graph) + 1) /
      std::reduce(context.peak_bytes.begin(), context.peak_bytes.end(), std::ssize(context.peak_bytes));
  const double growth_bytes = kFileGrowthFraction * context.file_bytes + kFileGrowthBytes;
  const SplitResult result = split_peak(graph, context.settings, std::int64_t(fraction * growth_bytes) + 1);
  if (result.group_count > 0 && context.settings.is_enabled(Rewrite::InPlace)) mark_in_place_candidates(graph);
  context.reports[std::ranges::find(context.graphs, &graph) - context.graphs.begin()].estimated_slowdown +=
      result.estimated_slowdown;
  return result.group_count;
}

/// Removes each concatenation and slice that splitting inserted, if its tiles are contiguous byte ranges.
void elide_tile_copies(BufferGraph& graph) {
  concatenate_in_place(graph, CopyScope::InsertedBySplit);
  alias_copies(graph, CopyScope::InsertedBySplit);
}

/// The pipeline, in execution order.
constexpr Pass kPasses[] = {
    {Rewrite::DeadCode, run_per_method<remove_dead_code>},
    {Rewrite::DeadCode, run_on_program<merge_duplicate_constants>},
    {Rewrite::Fold, run_on_program<fold_constants>},
    {Rewrite::Alias, run_per_method<alias_copies, CopyScope::FullCopies>},
    {Rewrite::DeadCode, run_per_method<remove_dead_code>},
    {Rewrite::State, run_per_method<update_state_in_place>},
    // The next two passes add the dependencies and in-place candidates that reordering and splitting rely on.
    {std::nullopt, run_per_method<order_state_writes>},
    {Rewrite::InPlace, run_per_method<mark_in_place_candidates>},
    {Rewrite::Reorder, run_per_method<reorder_graph>},
    {Rewrite::Split, run_per_method<split_graph>},
    // The remaining passes coalesce buffers, which would prevent tiling if they ran earlier.
    {Rewrite::InPlace, run_per_method<compute_in_place>},
    {Rewrite::Split, run_per_method<elide_tile_copies>},
    {Rewrite::Concat, run_per_method<concatenate_in_place, CopyScope::All>},
    {Rewrite::Alias, run_per_method<alias_copies, CopyScope::All>},
};

}  // namespace

void run_passes(std::span<BufferGraph* const> graphs, const ReplanSettings& settings, std::uint64_t file_bytes,
                std::span<MethodReplan> reports) {
  PassContext context{graphs, settings, file_bytes, reports};
  for (const BufferGraph* graph : graphs) context.peak_bytes.push_back(compute_peak_footprint(*graph));
  for (const Pass& pass : kPasses) {
    if (pass.rewrite && !settings.is_enabled(*pass.rewrite)) continue;
    const std::vector<int> counts = pass.run(context);
    if (!pass.rewrite) continue;
    for (std::size_t graph_index = 0; graph_index < graphs.size(); ++graph_index) {
      const std::int64_t peak_bytes = compute_peak_footprint(*graphs[graph_index]);
      reports[graph_index].saved_bytes[to_index(*pass.rewrite)] +=
          std::exchange(context.peak_bytes[graph_index], peak_bytes) - peak_bytes;
      reports[graph_index].applied_counts[to_index(*pass.rewrite)] += counts[graph_index];
    }
  }
}

}  // namespace ptescope::plan
