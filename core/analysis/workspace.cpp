#include "core/analysis/workspace.h"

#include <algorithm>

#include "core/analysis/live_range.h"
#include "core/program/payload_memory.h"
#include "core/program/payload_summary.h"

namespace ptescope::analysis {
namespace {

bool is_unplanned_intermediate(const Storage& storage) {
  return storage.kind == StorageKind::Activation && !storage.placement && !storage.is_output &&
         !storage.live_intervals.empty();
}

/// The live ranges of the intermediate tensors of a graph that have no placement.
struct UnplannedLiveRanges {
  LiveBytesSweep sweep;
  bool has_unbounded_size = false;
};

UnplannedLiveRanges collect_unplanned_live_ranges(const MethodAnalysis& graph) {
  UnplannedLiveRanges live_ranges{LiveBytesSweep(graph.method->instructions.size())};
  for (const Storage& storage : graph.dataflow.storages) {
    if (!is_unplanned_intermediate(storage)) continue;
    live_ranges.sweep.add_range(storage.get_lifetime(), storage.bytes);
    const Tensor* tensor = graph.method->get_tensor(storage.get_defining_value());
    live_ranges.has_unbounded_size |= tensor && tensor->dynamism == ShapeDynamism::Unbounded;
  }
  return live_ranges;
}

}  // namespace

WorkspaceSize estimate_graph_workspace(const MethodAnalysis& graph) {
  const Method& method = *graph.method;
  // An opaque instruction in a backend's graph may use tensors that are not visible, so the size is then only a lower
  // bound. This does not apply to a nested program, whose arenas include all of its tensors.
  WorkspaceSize size{.accuracy = method.graph_traits.is_backend_graph && !graph.flops.is_complete
                                     ? Accuracy::Unknown
                                     : Accuracy::Estimated};
  for (const ArenaUsage& arena : graph.arenas) size.bytes += arena.bytes - std::min(arena.state_bytes, arena.bytes);
  UnplannedLiveRanges live_ranges = collect_unplanned_live_ranges(graph);
  if (live_ranges.has_unbounded_size) size.accuracy = Accuracy::Unknown;
  size.bytes += std::move(live_ranges.sweep).compute_peak_bytes();
  return size;
}

std::optional<ArenaUsage> estimate_backend_arena(const MethodAnalysis& graph) {
  if (!graph.method->graph_traits.is_backend_graph || graph.method->graph_traits.has_vendor_placements)
    return std::nullopt;
  UnplannedLiveRanges live_ranges = collect_unplanned_live_ranges(graph);
  ArenaUsage usage{.id = static_cast<std::uint32_t>(graph.arenas.size() + 1),
                   .live_bytes = std::move(live_ranges.sweep).compute_live_bytes()};
  const auto peak = std::ranges::max_element(usage.live_bytes);
  if (live_ranges.has_unbounded_size || peak == usage.live_bytes.end() || *peak == 0) return std::nullopt;
  usage.bytes = usage.peak_live_bytes = *peak;
  usage.peak_instruction = peak - usage.live_bytes.begin();
  return usage;
}

bool is_estimated_arena(const MethodAnalysis& graph, std::uint32_t arena_id) {
  return graph.method->graph_traits.is_backend_graph && arena_id == graph.arenas.size() + 1;
}

bool is_in_arena(const MethodAnalysis& graph, const Storage& storage, std::uint32_t arena_id) {
  if (is_estimated_arena(graph, arena_id)) return is_unplanned_intermediate(storage);
  return storage.placement && storage.placement->arena == arena_id;
}

WorkspaceSize WorkspaceCalculator::compute_call_workspace(const MethodAnalysis& method, const DelegateCall& call) {
  const PayloadSummary* summary = method.method->delegates[call.delegate].summary.get();
  WorkspaceSize size;
  if (summary && summary->workspace_bytes) {
    size = {*summary->workspace_bytes, Accuracy::Exact};
  } else if (const MethodAnalysis* payload = method.payloads[call.delegate].get()) {
    const auto [entry, is_new] = estimates_.try_emplace(payload);
    if (is_new) entry->second = estimate_graph_workspace(*payload);
    size = entry->second;
    if (const PayloadMemory* memory = method.payload_memory[call.delegate].get()) size.bytes = memory->workspace_bytes;
  }
  for (const ScratchBuffer& scratch : call.scratch) size.bytes -= std::min(size.bytes, scratch.bytes);
  return size;
}

}  // namespace ptescope::analysis
