#include "core/backends/xnnpack/repartition/repartition.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/backends/xnnpack/node_types.h"
#include "core/backends/xnnpack/repartition/calls.h"
#include "core/support/text.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

constexpr double kDefaultMaxSlowdown = 0.1;
/// `TimeBudget::min_saving_per_slowdown` by default, and when the user limits the slowdown.
constexpr double kDefaultMinSaving = 5;
constexpr double kLimitedMinSaving = 0.02;
/// The fraction of the slowdown limit that tiling may use. The rest is reserved for the calls that `assign_calls` adds.
constexpr double kTilingShareOfSlowdown = 0.8;
constexpr double kSlowdownTolerance = 1e-9;  ///< For rounding errors.
/// Added to `TimeBudget::fixed_bytes` unless the user limits the slowdown, so that saving a few kilobytes of a small
/// method does not justify a slowdown.
constexpr std::uint64_t kNegligibleBytes = 256 * 1024;
/// XNNPACK's descriptors of one node and of its tensors.
constexpr std::uint64_t kNodeMetadataBytes = 2000;
/// Larger graphs are not repartitioned, which bounds the time of a replan.
constexpr std::size_t kMaxNodeCount = 50'000;

/// Makes the indirection buffers of convolutions and resizes transient. Returns the time for rebuilding them.
double make_indirection_transient(FlatGraph& graph) {
  constexpr std::uint64_t kMinIndirectionBytes = 4096;
  double added_time = 0;
  for (FlatNode& node : graph.nodes) {
    // A dynamically quantized convolution, which has an attached node, keeps its buffer.
    if (node.cost.indirection_bytes < kMinIndirectionBytes || !node.attached_indices.empty()) continue;
    using enum xnn::XNodeUnion;
    const xnn::XNodeUnion type = get_node_type(node.get_method(), node.get_call()).type;
    if (type != XNNConv2d && type != XNNDepthwiseConv2d && type != XNNStaticResizeBilinear2D) continue;
    node.cost.transient_bytes = std::exchange(node.cost.indirection_bytes, 0);
    node.cost.scratch_bytes += node.cost.transient_bytes;
    node.cost.time += kIndirectionTimePerByte * node.cost.transient_bytes;
    added_time += kIndirectionTimePerByte * node.cost.transient_bytes;
  }
  return added_time;
}

/// Returns the time of the method, at its largest shapes (`time`) and at its smallest (`min_shape_time`).
NodeCost sum_node_times(const FlatGraph& graph) {
  NodeCost total{kDelegateCallTime * graph.inlined_call_count, kDelegateCallTime * graph.inlined_call_count};
  for (const FlatNode& node : graph.nodes) {
    total.time += node.cost.time;
    total.min_shape_time += node.cost.min_shape_time;
  }
  return total;
}

bool can_add_tiles(const plan::ReplanSettings& settings) {
  return settings.is_enabled(plan::Rewrite::Split) &&
         !settings.forbidden_kernels.contains(std::string(plan::kSliceKernel)) &&
         !settings.forbidden_kernels.contains(std::string(plan::kConcatKernel));
}

/// Tiles `graph`, assigns its calls and emits it. `added_time` is what earlier changes have added to the times of its
/// nodes, which were `total` before. Returns nullopt if the slowdown would exceed the limit of `settings`.
std::optional<plan::RepartitionedMethod> rewrite_flat_graph(FlatGraph graph, const NodeCost& total, double added_time,
                                                            const plan::ReplanSettings& settings, Program& program) {
  const double max_slowdown = settings.max_slowdown.value_or(kDefaultMaxSlowdown);
  double slowdown = added_time / total.time;
  TimeBudget budget{total, kTilingShareOfSlowdown * max_slowdown - slowdown,
                    settings.max_slowdown ? kLimitedMinSaving : kDefaultMinSaving,
                    settings.max_slowdown ? 0 : kNegligibleBytes};
  for (const FlatNode& node : graph.nodes)
    budget.fixed_bytes += node.kind == NodeKind::Delegated ? kNodeMetadataBytes + node.cost.indirection_bytes : 0;
  const Tiling tiling = can_add_tiles(settings) ? choose_tiling(graph, budget) : Tiling{};
  apply_tiling(graph, tiling.regions);
  slowdown += tiling.slowdown;
  budget.max_slowdown = max_slowdown - slowdown;
  slowdown += assign_calls(graph, budget);
  if (slowdown > max_slowdown + kSlowdownTolerance) return std::nullopt;

  plan::RepartitionedMethod result = emit_flat_graph(graph, program);
  result.estimated_slowdown = std::clamp(slowdown, 0.0, max_slowdown);
  result.description =
      fmt::format("The nodes of {} now run in {}", format_count(graph.inlined_call_count, "XNNPACK call"),
                  format_count(result.new_call_count, "call"));
  result.description +=
      tiling.regions.empty() ? "." : fmt::format(", with {}.", format_count(tiling.regions.size(), "tiled region"));
  return result;
}

std::optional<plan::RepartitionedMethod> repartition_method(const analysis::MethodAnalysis& original,
                                                            const plan::ReplanSettings& settings, Program& program) {
  const Method& method = *original.method;
  const auto is_call = [](const Instruction& instruction) {
    return instruction.get_kernel_call() || instruction.get_delegate_call();
  };
  if (!std::ranges::all_of(method.instructions, is_call) || !original.hazards.empty() ||
      method.instructions.size() > kMaxNodeCount || (!method.arenas.empty() && method.arenas[0].device != Device{}))
    return std::nullopt;
  GraphTerms terms;
  const FlatGraph graph = flatten_method(original, terms, /*should_elide_copies=*/true);
  if (!std::ranges::contains(graph.nodes, NodeKind::Delegated, &FlatNode::kind) || graph.nodes.size() > kMaxNodeCount ||
      settings.stop_token.stop_requested())
    return std::nullopt;
  const NodeCost total = sum_node_times(graph);
  FlatGraph transient_graph = graph;
  if (const double added_time = make_indirection_transient(transient_graph); added_time > 0) {
    if (auto result = rewrite_flat_graph(std::move(transient_graph), total, added_time, settings, program))
      return result;
  }
  return rewrite_flat_graph(graph, total, /*added_time=*/0, settings, program);
}

}  // namespace

constexpr plan::Repartitioner kRepartitioner{repartition_method, find_repartition_difference};

}  // namespace ptescope::backends::xnnpack::repartition
