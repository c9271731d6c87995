#include "core/analysis/weights.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/support/blob_index.h"

namespace ptescope::analysis {

std::vector<Weight> collect_weights(const Program& program) {
  std::vector<Weight> weights;
  std::set<const void*> visited_graphs_and_data;
  const auto add_graph = [&](this const auto& self, const Method& graph, const Method& method,
                             const Delegate* enclosing_delegate) -> void {
    if (!visited_graphs_and_data.insert(&graph).second) return;
    for (const Value& value : graph.values) {
      const auto* tensor = std::get_if<Tensor>(&value);
      if (tensor && tensor->is_constant() && !tensor->data.empty() &&
          visited_graphs_and_data.insert(tensor->data.data()).second) {
        weights.push_back({tensor, &method, enclosing_delegate});
      }
    }
    for (const Delegate& delegate : graph.delegates) {
      if (delegate.graph) self(*delegate.graph, method, &delegate);
    }
  };
  for (const Method& method : program.methods) add_graph(method, method, nullptr);
  return weights;
}

std::set<std::string_view> collect_external_keys(const Method& method) {
  std::set<std::string_view> keys;
  for (const Value& value : method.values) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor && tensor->source == DataSource::External) keys.insert(tensor->name);
  }
  return keys;
}

std::vector<std::pair<const Weight*, const Weight*>> find_duplicate_weights(const std::vector<Weight>& weights,
                                                                            std::uint64_t min_bytes) {
  std::map<std::uint64_t, std::vector<const Weight*>> weights_by_size;
  for (const Weight& weight : weights) {
    if (weight.tensor->data.size() >= min_bytes) weights_by_size[weight.tensor->data.size()].push_back(&weight);
  }
  std::vector<std::pair<const Weight*, const Weight*>> duplicates;
  for (const auto& [size, candidates] : weights_by_size) {
    if (candidates.size() < 2) continue;
    BlobIndex blob_index;
    std::map<const std::byte*, const Weight*> weight_by_address;
    for (const Weight* weight : candidates) {
      const Blob& data = weight->tensor->data;
      weight_by_address[data.data()] = weight;
      const std::byte* original_address = blob_index.intern_blob(data).data();
      // `data` is a duplicate only if it does not overlap the original; overlapping ranges share bytes in the file.
      if (std::abs(data.data() - original_address) >= std::ssize(data))
        duplicates.emplace_back(weight_by_address.at(original_address), weight);
    }
  }
  return duplicates;
}

std::uint64_t hash_elements(const Tensor& tensor) {
  const std::string_view bytes = tensor.data.as_string_view();
  const std::size_t element_size = std::max<std::size_t>(get_element_bytes(tensor.dtype), 1);
  std::uint64_t sum = 0;
  for (std::size_t offset = 0; offset < bytes.size(); offset += element_size)
    sum += std::hash<std::string_view>()(bytes.substr(offset, element_size));
  return sum;
}

std::uint64_t WeightSizeCounter::add_graph(const MethodAnalysis& graph) {
  std::uint64_t bytes = 0;
  for (const ValueId id : graph.method->values.get_ids()) {
    const Tensor* tensor = graph.method->get_tensor(id);
    if (!tensor || !tensor->is_constant()) continue;
    if (const auto storage = graph.dataflow.get_storage(id);
        storage && graph.dataflow.storages[*storage].kind == StorageKind::State)
      continue;
    bytes += add_tensor(*tensor);
  }
  return bytes;
}

std::uint64_t WeightSizeCounter::add_tensor(const Tensor& tensor) {
  const std::uint64_t scale_bytes = tensor.quantization ? add_blob(tensor.quantization->scales) : 0;
  if (!tensor.data.empty()) return add_blob(tensor.data) + scale_bytes;
  // A constant whose data is not loaded is counted by its declared size, once per name.
  return (tensor.name.empty() || seen_names_.insert(tensor.name).second ? tensor.get_size_bytes() : 0) + scale_bytes;
}

std::uint64_t WeightSizeCounter::add_blob(const Blob& data) {
  return seen_addresses_.insert(data.data()).second ? data.size() : 0;
}

}  // namespace ptescope::analysis
