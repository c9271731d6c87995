#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/analysis/method_metadata.h"
#include "core/analysis/passes.h"
#include "core/analysis/weights.h"
#include "core/analysis/workspace.h"
#include "core/program/backend_traits.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

/// Returns the size of the tensors of `method` that the caller allocates.
std::uint64_t count_caller_bytes(const MethodAnalysis& method) {
  const bool is_backend_graph = method.method->graph_traits.is_backend_graph;
  std::uint64_t bytes = 0;
  for (const Storage& storage : method.dataflow.storages) {
    // The backend allocates the state and the intermediate tensors of its graph.
    const bool is_caller_tensor = is_backend_graph ? storage.kind == StorageKind::Input ||
                                                         (storage.is_output && storage.kind == StorageKind::Activation)
                                                   : !storage.placement && storage.kind != StorageKind::Constant;
    if (is_caller_tensor) bytes += storage.bytes;
  }
  // The loop above counted the runner's KV cache, which `compute_memory_budget` reports as a separate item.
  for (const StateBuffer& buffer : method.state) {
    if (!is_backend_graph && buffer.owner == StateOwner::Runner && !buffer.delegate)
      bytes -= method.dataflow.storages[buffer.storage].bytes;
  }
  return bytes;
}

/// Adds the memory of the methods that are themselves backend graphs, and so have no memory plan.
void add_unplanned_method_items(const Analysis& analysis, MemoryBudget& budget) {
  MemoryItem activations{MemoryItem::Kind::Activations, /*bytes=*/0, Accuracy::Estimated,
                         "the peak of the live tensors; the file has no memory plan"};
  MemoryItem state{MemoryItem::Kind::State, /*bytes=*/0, Accuracy::Exact, "allocated by the runtime"};
  std::set<int> counted_state_ids;
  for (const MethodAnalysis& method : analysis.methods) {
    if (!method.method->graph_traits.is_backend_graph) continue;
    const WorkspaceSize size = estimate_graph_workspace(method);
    activations.bytes = std::max(activations.bytes, size.bytes);
    activations.accuracy = std::max(activations.accuracy, size.accuracy);
    for (const StateBuffer& buffer : method.state) {
      if (buffer.owner == StateOwner::Method ||
          (buffer.owner == StateOwner::Shared && counted_state_ids.insert(buffer.id).second))
        state.bytes += buffer.tensor.get_size_bytes();
    }
  }
  budget.items.insert(budget.items.begin(), {activations, state});
}

/// Returns the runtime's metadata for all methods: in a pool if `program` is for a microcontroller, or else on the
/// heap.
MemoryItem compute_metadata_item(const Program& program) {
  const bool is_pooled = is_microcontroller_program(program);
  MemoryItem item{MemoryItem::Kind::MethodMetadata, /*bytes=*/0, Accuracy::Estimated,
                  is_pooled ? "the method allocator's pool, on a 32-bit target"
                            : "the runtime's values and argument lists, on a 64-bit heap"};
  for (const Method& method : program.methods) {
    if (method.graph_traits.is_backend_graph) continue;
    item.bytes += is_pooled ? compute_allocator_pool_sizes(method, PointerSize::FourBytes).method_bytes
                            : estimate_heap_metadata_bytes(method);
  }
  return item;
}

}  // namespace

std::string_view get_accuracy_name(Accuracy accuracy) {
  switch (accuracy) {
    case Accuracy::Exact:
      return "exact";
    case Accuracy::Estimated:
      return "estimated";
    case Accuracy::Unknown:
      return "unknown";
  }
  std::unreachable();
}

std::string MemoryItem::get_name() const {
  switch (kind) {
    case Kind::Activations:
      return "activations";
    case Kind::State:
      return backend.empty() ? "state" : backend + " state";
    case Kind::Weights:
      if (backend.empty()) return "weights";
      // A backend that repacks its weights has a `BackendWeights` item too.
      return backend + (get_backend_traits(backend).reads_weights_in_place ? " weights" : " constants");
    case Kind::CallerTensors:
      return "caller's tensors";
    case Kind::BackendWeights:
      return backend + " weights";
    case Kind::BackendWorkspace:
      return backend + " workspace";
    case Kind::OpaquePayloads:
      return backend;
    case Kind::BackendIndirection:
      return backend + " indirection";
    case Kind::BackendOverhead:
      return backend + " overhead";
    case Kind::MethodMetadata:
      return "method metadata";
  }
  std::unreachable();
}

std::uint64_t MemoryBudget::get_total_bytes() const {
  std::uint64_t total_bytes = 0;
  for (const MemoryItem& item : items) total_bytes += item.bytes;
  return total_bytes;
}

std::uint64_t MemoryBudget::get_ram_bytes() const {
  std::uint64_t total_bytes = 0;
  for (const MemoryItem& item : items) total_bytes += item.is_read_only() ? 0 : item.bytes;
  return total_bytes;
}

std::uint64_t MemoryBudget::get_ram_bytes_with_weights_cache() const {
  std::uint64_t total_bytes = 0;
  for (const MemoryItem& item : items)
    total_bytes += item.is_read_only() ? 0 : item.bytes_with_weights_cache.value_or(item.bytes);
  return total_bytes;
}

Accuracy MemoryBudget::get_accuracy() const {
  return items.empty() ? Accuracy::Exact : std::ranges::max(items, {}, &MemoryItem::accuracy).accuracy;
}

MemoryBudget compute_memory_budget(const Analysis& analysis) {
  const bool has_shared_buffers = std::ranges::any_of(analysis.methods, [](const MethodAnalysis& method) {
    return std::ranges::contains(method.state, StateOwner::Shared, &StateBuffer::owner);
  });
  // A host (see hosts.h) shares state by giving all methods the same arenas, those with IDs 1 to `kSharedArena`.
  std::array<ArenaUsage, kSharedArena> shared_arenas;
  std::uint64_t arena_bytes = 0, state_bytes = 0, weight_bytes = 0, max_caller_bytes = 0;
  WeightSizeCounter weight_counter;
  for (const MethodAnalysis& method : analysis.methods) {
    for (const ArenaUsage& arena : method.arenas) {
      const std::uint64_t arena_state_bytes = std::min(arena.state_bytes, arena.bytes);
      if (has_shared_buffers && arena.id <= shared_arenas.size()) {
        shared_arenas[arena.id - 1].bytes = std::max(shared_arenas[arena.id - 1].bytes, arena.bytes);
        shared_arenas[arena.id - 1].state_bytes = std::max(shared_arenas[arena.id - 1].state_bytes, arena_state_bytes);
      } else {
        arena_bytes += arena.bytes;
        state_bytes += arena_state_bytes;
      }
    }
    weight_bytes += weight_counter.add_graph(method);
    max_caller_bytes = std::max(max_caller_bytes, count_caller_bytes(method));
  }
  for (const ArenaUsage& arena : shared_arenas) {
    arena_bytes += arena.bytes;
    state_bytes += arena.state_bytes;
  }
  MemoryBudget budget{{
      {MemoryItem::Kind::Activations, arena_bytes - state_bytes, Accuracy::Exact,
       has_shared_buffers ? "arenas minus state, shared by the methods" : "arenas minus state"},
      {MemoryItem::Kind::State, state_bytes, Accuracy::Exact, "in the arenas"},
      {MemoryItem::Kind::Weights, weight_bytes, Accuracy::Exact, "read-only, so they can stay in flash or be mapped"},
      {MemoryItem::Kind::CallerTensors, max_caller_bytes, Accuracy::Exact,
       "unplanned inputs, outputs and state, at their upper bounds"},
  }};
  add_unplanned_method_items(analysis, budget);
  budget.items.push_back(compute_metadata_item(*analysis.program));
  budget.items.append_range(compute_delegate_memory(analysis));
  if (const auto& cache = analysis.cache; cache && cache->bytes_per_token) {
    budget.items.push_back(
        {MemoryItem::Kind::State, cache->bytes, cache->bytes > 0 ? Accuracy::Estimated : Accuracy::Unknown,
         fmt::format("a KV cache of {} per token, {}", format_bytes(*cache->bytes_per_token),
                     cache->bytes > 0 ? "at the longest context" : "for as many tokens as the runner chooses"),
         /*backend=*/"runner"});
  }
  std::erase_if(budget.items,
                [](const MemoryItem& item) { return item.bytes == 0 && item.accuracy != Accuracy::Unknown; });
  return budget;
}

}  // namespace ptescope::analysis
