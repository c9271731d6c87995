#include "core/analysis/repeated_packing.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "core/program/payload_memory.h"

namespace ptescope::analysis {
namespace {

/// The delegates of one method that have the same payload.
struct PayloadInstances {
  DelegateId first_delegate{};
  std::optional<int> first_call_index = std::nullopt;
  std::uint64_t count = 0;
};

/// Groups the delegates of `method` that have a `PayloadMemory`, in the order of their first delegates.
std::vector<PayloadInstances> group_payload_instances(const MethodAnalysis& method) {
  std::vector<PayloadInstances> groups;
  std::map<const PayloadMemory*, std::size_t> group_indices;
  for (const DelegateId id : method.payload_memory.get_ids()) {
    if (!method.payload_memory[id]) continue;
    const auto [entry, is_new] = group_indices.try_emplace(method.payload_memory[id].get(), groups.size());
    if (is_new) groups.push_back({id});
    ++groups[entry->second].count;
  }
  for (const DelegateBoundary& call : method.delegate_boundaries) {
    const auto entry = group_indices.find(method.payload_memory[call.delegate].get());
    if (entry != group_indices.end() && !groups[entry->second].first_call_index)
      groups[entry->second].first_call_index = call.instruction_index;
  }
  return groups;
}

}  // namespace

std::vector<RepeatedPacking> find_repeated_packings(const Analysis& analysis) {
  struct PackingEntry {
    std::size_t packing_index;
    int last_method_index = -1;
  };
  std::vector<RepeatedPacking> packings;
  // Keyed by the named data of the weight and of the bias, and the packed size.
  std::map<std::tuple<std::string_view, std::string_view, std::uint64_t>, PackingEntry> entries;
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    const MethodAnalysis& method = analysis.methods[method_index];
    for (const PayloadInstances& instances : group_payload_instances(method)) {
      const Delegate& delegate = method.method->delegates[instances.first_delegate];
      for (const PackedWeight& packed : method.payload_memory[instances.first_delegate]->packed_weights) {
        const Tensor* weight = delegate.graph->get_tensor(packed.weight);
        const Tensor* bias = delegate.graph->get_tensor(packed.bias);
        if (!weight->data_key || (bias && !bias->data_key)) continue;
        const std::string_view bias_key = bias ? std::string_view(*bias->data_key) : std::string_view();
        const auto [entry, is_new] = entries.try_emplace({*weight->data_key, bias_key, packed.bytes}, packings.size());
        if (is_new)
          packings.push_back({delegate.backend, weight, method_index, instances.first_call_index, packed.bytes});
        RepeatedPacking& packing = packings[entry->second.packing_index];
        packing.copy_count += instances.count;
        packing.method_count += std::exchange(entry->second.last_method_index, method_index) != method_index;
      }
    }
  }
  std::erase_if(packings, [](const RepeatedPacking& packing) { return packing.copy_count < 2; });
  std::ranges::stable_sort(packings, std::greater(), &RepeatedPacking::get_redundant_bytes);
  return packings;
}

}  // namespace ptescope::analysis
