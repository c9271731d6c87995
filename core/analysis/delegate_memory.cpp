#include <algorithm>
#include <map>
#include <set>
#include <span>

#include <fmt/format.h>

#include "core/analysis/passes.h"
#include "core/analysis/repeated_packing.h"
#include "core/analysis/weights.h"
#include "core/analysis/workspace.h"
#include "core/program/backend_traits.h"
#include "core/program/payload_memory.h"
#include "core/program/payload_summary.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

/// The totals over all delegates of one backend.
struct BackendMemory {
  WeightSizeCounter weight_counter;
  std::uint64_t weight_bytes = 0;
  std::uint64_t state_bytes = 0;
  /// The size of the payloads whose weight size is unknown. Nullopt if there are none.
  std::optional<std::uint64_t> opaque_bytes;
  WorkspaceSize workspace{/*bytes=*/0, Accuracy::Exact};
  // The totals of the delegates that have a `PayloadMemory`.
  std::uint64_t packed_weight_bytes = 0;
  std::uint64_t unpacked_constant_bytes = 0;
  std::uint64_t indirection_bytes = 0;
  std::uint64_t overhead_bytes = 0;
};

class DelegateMemoryCounter {
 public:
  /// Adds the delegates of `method`, including those of its nested programs.
  void add_method(const MethodAnalysis& method) {
    IdVector<DelegateId, std::uint64_t> workspace_bytes(method.payloads.size());
    for (const DelegateBoundary& boundary : method.delegate_boundaries) {
      const WorkspaceSize size = workspace_calculator_.compute_call_workspace(
          method, *method.method->instructions[boundary.instruction_index].get_delegate_call());
      workspace_bytes[boundary.delegate] = std::max(workspace_bytes[boundary.delegate], size.bytes);
      // The enumerators of `Accuracy` are ordered from most to least accurate, so the maximum is the least accurate.
      Accuracy& accuracy = get_backend_memory(method, boundary.delegate).workspace.accuracy;
      accuracy = std::max(accuracy, size.accuracy);
    }
    for (const StateBuffer& buffer : method.state) {
      if (buffer.owner == StateOwner::Delegate)
        get_backend_memory(method, *buffer.delegate).state_bytes += buffer.tensor.get_size_bytes();
    }
    for (const DelegateId id : method.payloads.get_ids()) {
      const Delegate& delegate = method.method->delegates[id];
      BackendMemory& memory = get_backend_memory(method, id);
      memory.workspace.bytes = get_backend_traits(delegate.backend).shares_workspace
                                   ? std::max(memory.workspace.bytes, workspace_bytes[id])
                                   : memory.workspace.bytes + workspace_bytes[id];
      const MethodAnalysis* payload = method.payloads[id].get();
      if (!payload) {
        add_opaque_weights(delegate, memory);
      } else if (const PayloadMemory* instance = method.payload_memory[id].get()) {
        add_instance(*instance, *payload, memory);
      } else if (visited_payloads_.insert(payload).second) {
        memory.weight_bytes += memory.weight_counter.add_graph(*payload);
        add_method(*payload);
      }
    }
  }

  std::vector<MemoryItem> get_items(std::span<const RepeatedPacking> repeated_packings) const {
    using enum MemoryItem::Kind;
    std::vector<MemoryItem> items;
    for (const auto& [backend_id, memory] : backends_) {
      const BackendTraits& traits = get_backend_traits(backend_id);
      if (traits.reads_weights_in_place) {
        items.push_back({Weights, memory.weight_bytes + memory.opaque_bytes.value_or(0), Accuracy::Exact,
                         "read-only, so they can stay in flash or be mapped", backend_id});
      } else {
        items.push_back(make_copied_weights_item(backend_id, memory, repeated_packings));
      }
      items.push_back({Weights, memory.unpacked_constant_bytes, Accuracy::Exact,
                       "read-only and not repacked, so they can be mapped", backend_id});
      items.push_back({BackendIndirection, memory.indirection_bytes, Accuracy::Estimated,
                       "pointer tables of convolutions, pools and resizes", backend_id});
      items.push_back({BackendOverhead, memory.overhead_bytes, Accuracy::Estimated,
                       "descriptors of graphs, operators and tensors", backend_id});
      items.push_back({State, memory.state_bytes, Accuracy::Exact, "one copy in each loaded method", backend_id});
      items.push_back({BackendWorkspace, memory.workspace.bytes, memory.workspace.accuracy,
                       describe_workspace(memory.workspace.accuracy, traits), backend_id});
      if (memory.opaque_bytes && !traits.reads_weights_in_place)
        items.push_back(
            {OpaquePayloads, *memory.opaque_bytes, Accuracy::Unknown, "only its payloads are counted", backend_id});
    }
    return items;
  }

 private:
  BackendMemory& get_backend_memory(const MethodAnalysis& method, DelegateId delegate) {
    return backends_[method.method->delegates[delegate].backend];
  }

  /// Adds one delegate, whose graph is `payload`, without its workspace.
  void add_instance(const PayloadMemory& instance, const MethodAnalysis& payload, BackendMemory& memory) {
    memory.packed_weight_bytes += instance.packed_weight_bytes;
    memory.indirection_bytes += instance.indirection_bytes;
    memory.overhead_bytes += instance.overhead_bytes;
    if (!visited_payloads_.insert(&payload).second) return;
    for (const ValueId id : instance.unpacked_constants)
      memory.unpacked_constant_bytes += memory.weight_counter.add_tensor(*payload.method->get_tensor(id));
  }

  /// Returns the item for the weights that the backend `backend_id` copies to RAM.
  static MemoryItem make_copied_weights_item(const std::string& backend_id, const BackendMemory& memory,
                                             std::span<const RepeatedPacking> repeated_packings) {
    MemoryItem item{MemoryItem::Kind::BackendWeights, memory.weight_bytes + memory.packed_weight_bytes,
                    Accuracy::Estimated, "repacked at load", backend_id};
    if (memory.packed_weight_bytes == 0) return item;
    item.bytes_with_weights_cache = item.bytes;
    for (const RepeatedPacking& packing : repeated_packings) {
      if (packing.backend == backend_id) *item.bytes_with_weights_cache -= packing.get_redundant_bytes();
    }
    if (format_bytes(*item.bytes_with_weights_cache) != format_bytes(item.bytes)) {
      item.note = fmt::format("repacked for each node that uses them; {} with the weights cache",
                              format_bytes(*item.bytes_with_weights_cache));
    }
    return item;
  }

  /// Adds the weights of a delegate that has no graph. If its summary states no weight size, adds the size of its
  /// payload to `opaque_bytes` instead.
  static void add_opaque_weights(const Delegate& delegate, BackendMemory& memory) {
    // `payload_bytes` is 0 if another delegate with the same payload was already counted.
    const std::uint64_t payload_bytes = memory.weight_counter.add_blob(delegate.payload);
    if (!delegate.summary || !delegate.summary->weight_bytes) {
      memory.opaque_bytes = memory.opaque_bytes.value_or(0) + payload_bytes;
    } else if (payload_bytes > 0 && !delegate.summary->weights.empty()) {
      // Count each tensor separately, because other payloads may share it.
      for (const Tensor& weight : delegate.summary->weights)
        memory.weight_bytes += memory.weight_counter.add_tensor(weight);
    } else if (payload_bytes > 0 || delegate.payload.empty()) {
      memory.weight_bytes += *delegate.summary->weight_bytes;
    }
  }

  static const char* describe_workspace(Accuracy accuracy, const BackendTraits& traits) {
    if (accuracy == Accuracy::Unknown) return "not stated, and not all intermediate tensors are visible";
    if (accuracy == Accuracy::Exact)
      return traits.shares_workspace ? "the largest scratch of a call, outside the arenas"
                                     : "scratch outside the arenas";
    return traits.shares_workspace ? "the largest of the delegates', which share one" : "intermediate tensors";
  }

  std::map<std::string, BackendMemory> backends_;
  std::set<const MethodAnalysis*> visited_payloads_;
  WorkspaceCalculator workspace_calculator_;
};

}  // namespace

std::vector<MemoryItem> compute_delegate_memory(const Analysis& analysis) {
  DelegateMemoryCounter counter;
  for (const MethodAnalysis& method : analysis.methods) counter.add_method(method);
  return counter.get_items(find_repeated_packings(analysis));
}

}  // namespace ptescope::analysis
