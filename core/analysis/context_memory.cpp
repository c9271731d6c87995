#include "core/analysis/context_memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "core/analysis/live_range.h"
#include "core/analysis/weights.h"

namespace ptescope::analysis {
namespace {

/// The degree of a tensor is the number of its axes that grow with the context length, up to this limit.
constexpr int kMaxDegree = 2;

void add_polynomial(ContextPolynomial& sum, const ContextPolynomial& addend, double factor = 1) {
  sum.fixed_bytes += addend.fixed_bytes * factor;
  sum.bytes_per_token += addend.bytes_per_token * factor;
  sum.bytes_per_token_squared += addend.bytes_per_token_squared * factor;
}

/// Replaces `peak` with `candidate` if that is larger for a context of `length` tokens.
void update_peak(ContextPolynomial& peak, const ContextPolynomial& candidate, double length) {
  if (candidate.evaluate(length) > peak.evaluate(length)) peak = candidate;
}

class ContextMemoryEstimator {
 public:
  ContextMemoryEstimator(const Analysis& analysis, std::int64_t context_length)
      : analysis_(analysis), context_length_(context_length) {
    std::set<const MethodAnalysis*> visited_payloads;
    for (const MethodAnalysis& method : analysis.methods) {
      find_prompt_bound(*method.method);
      find_feature_sizes(*method.method);
      for (const auto& payload : method.payloads) {
        if (!payload || !visited_payloads.insert(payload.get()).second) continue;
        payloads_.push_back(payload.get());
        find_feature_sizes(*payload->method);
      }
    }
    for (const CacheBuffer& buffer : analysis.cache->buffers) add_cache_buffer(buffer);
  }

  ContextMemory estimate() const {
    // A further polynomial is listed only if it raises the estimate by this factor.
    constexpr double kMinIncrease = 1.05;
    const auto file_length = static_cast<double>(context_length_);
    const SizesByKind file_sizes = measure_tensors(file_length);
    ContextMemory memory{context_length_,
                         prompt_bound_.has_value(),
                         feature_sizes_.contains(context_length_),
                         {sum_items(file_sizes, file_sizes, /*is_read_only=*/false)},
                         sum_items(file_sizes, file_sizes, /*is_read_only=*/true)};
    for (const double length : {file_length * 16, file_length / 4, file_length / 16}) {
      const ContextPolynomial ram = sum_items(measure_tensors(length), file_sizes, /*is_read_only=*/false);
      if (ram.evaluate(length) > kMinIncrease * memory.estimate_ram_bytes(length)) memory.ram.push_back(ram);
    }
    return memory;
  }

 private:
  using SizesByKind = std::map<MemoryItem::Kind, ContextPolynomial>;

  /// Sums the budget's items that are, or are not, read-only. An item's size also reflects sharing, aliases and
  /// fragmentation, so its entry of `sizes` is scaled by the ratio of that size to its entry of `file_sizes`.
  ContextPolynomial sum_items(const SizesByKind& sizes, const SizesByKind& file_sizes, bool is_read_only) const {
    ContextPolynomial sum;
    for (const MemoryItem& item : analysis_.memory.items) {
      if (item.is_read_only() != is_read_only) continue;
      // The constants of backends are not measured.
      const bool is_measured = file_sizes.contains(item.kind) && (!is_read_only || item.backend.empty());
      const double file_bytes = is_measured ? file_sizes.at(item.kind).evaluate(context_length_) : 0;
      if (file_bytes > 0) {
        add_polynomial(sum, sizes.at(item.kind), item.bytes / file_bytes);
      } else {
        sum.fixed_bytes += item.bytes;
      }
    }
    return sum;
  }

  /// Returns the size of a tensor of the given `degree` that has `bytes` at the file's context length.
  ContextPolynomial make_term(int degree, std::uint64_t bytes) const {
    const double coefficient = bytes / std::pow(context_length_, degree);
    return {degree == 0 ? coefficient : 0, degree == 1 ? coefficient : 0, degree == 2 ? coefficient : 0};
  }

  /// Sets `prompt_bound_` if a dynamic input of `method` has an axis whose bound is the context length, or one less.
  void find_prompt_bound(const Method& method) {
    for (const ValueId id : method.inputs) {
      const Tensor* tensor = method.get_tensor(id);
      if (!tensor || tensor->dynamism == ShapeDynamism::Static) continue;
      for (const std::int64_t size : tensor->sizes) {
        if (size > 1 && (size == context_length_ || size == context_length_ - 1)) prompt_bound_ = size;
      }
    }
  }

  /// Adds the input and output feature counts of the linear layers of `graph`, which are its matrix multiplications
  /// that have an operand of rank 2, to `feature_sizes_`.
  void find_feature_sizes(const Method& graph) {
    for (const Instruction& instruction : graph.instructions) {
      const KernelCall* call = instruction.get_kernel_call();
      if (!call || graph.operators[call->op].get_kind() != OperatorKind::MatMul) continue;
      Shape last_sizes;
      bool has_matrix = false;
      for (const ValueId id : call->args) {
        const Tensor* tensor = graph.get_tensor(id);
        if (!tensor || tensor->sizes.empty()) continue;
        last_sizes.push_back(tensor->sizes.back());
        has_matrix |= tensor->sizes.size() == 2;
      }
      if (has_matrix) feature_sizes_.insert_range(last_sizes);
    }
  }

  void add_cache_buffer(const CacheBuffer& buffer) {
    const MethodAnalysis& method = analysis_.methods[buffer.method_index];
    const StateBuffer& state = method.state[buffer.state_index];
    const int degree = buffer.layout == CacheLayout::Ring ? 0 : 1;
    cache_state_degrees_[&state] = degree;
    if (!state.delegate) cache_storage_degrees_[&method.dataflow.storages[state.storage]] = degree;
    // The last axis is the head size, unless the buffer is stored transposed.
    if (buffer.position_axis && *buffer.position_axis + 1 < std::ssize(buffer.shape))
      feature_sizes_.insert(buffer.shape.back());
  }

  /// A size that is also a feature size counts only in the axes of an activation before its last, and in a Bool mask.
  int get_degree(const Tensor& tensor) const {
    int degree = 0;
    for (std::size_t axis = 0; axis < tensor.sizes.size(); ++axis) {
      const std::int64_t size = tensor.sizes[axis];
      if (size != context_length_ && size != prompt_bound_) continue;
      const bool may_be_feature_axis = tensor.is_constant() || axis + 1 == tensor.sizes.size();
      degree += tensor.dtype == DType::Bool || !may_be_feature_axis || !feature_sizes_.contains(size);
    }
    return std::min(degree, kMaxDegree);
  }

  int get_degree(const MethodAnalysis& graph, const Storage& storage) const {
    if (const auto entry = cache_storage_degrees_.find(&storage); entry != cache_storage_degrees_.end())
      return entry->second;
    const Tensor* tensor = graph.method->get_tensor(storage.get_defining_value());
    return tensor ? get_degree(*tensor) : 0;
  }

  /// Returns the peak of the live storages of `graph` that are not state, and that its arenas or its backend hold, at
  /// the instruction that sets it for a context of `length` tokens.
  ContextPolynomial measure_peak(const MethodAnalysis& graph, double length) const {
    std::vector<LiveBytesSweep> sweeps(kMaxDegree + 1, LiveBytesSweep(graph.method->instructions.size()));
    for (const Storage& storage : graph.dataflow.storages) {
      const bool is_counted = graph.method->graph_traits.is_backend_graph
                                  ? storage.kind == StorageKind::Activation && !storage.is_output
                                  : storage.placement && storage.kind != StorageKind::State;
      if (is_counted && !storage.live_intervals.empty())
        sweeps[get_degree(graph, storage)].add_range(storage.get_lifetime(), storage.bytes);
    }
    std::array<std::vector<std::uint64_t>, kMaxDegree + 1> live_bytes;
    for (int degree = 0; degree <= kMaxDegree; ++degree)
      live_bytes[degree] = std::move(sweeps[degree]).compute_live_bytes();
    ContextPolynomial peak;
    for (std::size_t index = 0; index < graph.method->instructions.size(); ++index) {
      ContextPolynomial live;
      for (int degree = 0; degree <= kMaxDegree; ++degree)
        add_polynomial(live, make_term(degree, live_bytes[degree][index]));
      update_peak(peak, live, length);
    }
    return peak;
  }

  /// Returns the sizes of the tensors that make up each kind of budget item that can grow, with the peaks of a context
  /// of `length` tokens.
  SizesByKind measure_tensors(double length) const {
    using enum MemoryItem::Kind;
    SizesByKind sizes;
    WeightSizeCounter weight_counter;
    for (const MethodAnalysis& method : analysis_.methods) {
      add_polynomial(sizes[Activations], measure_peak(method, length));
      for (const StateBuffer& buffer : method.state) {
        const auto entry = cache_state_degrees_.find(&buffer);
        const int degree = entry != cache_state_degrees_.end() ? entry->second : get_degree(buffer.tensor);
        add_polynomial(sizes[State], make_term(degree, buffer.tensor.get_size_bytes()));
      }
      for (const Storage& storage : method.dataflow.storages) {
        const Tensor* tensor = method.method->get_tensor(storage.get_defining_value());
        if (!tensor || storage.placement) continue;
        const bool is_weight = storage.kind == StorageKind::Constant;
        add_polynomial(
            sizes[is_weight ? Weights : CallerTensors],
            make_term(get_degree(method, storage), is_weight ? weight_counter.add_tensor(*tensor) : storage.bytes));
      }
    }
    for (const MethodAnalysis* payload : payloads_)
      update_peak(sizes[BackendWorkspace], measure_peak(*payload, length), length);
    return sizes;
  }

  const Analysis& analysis_;
  std::int64_t context_length_;
  std::optional<std::int64_t> prompt_bound_;
  std::set<std::int64_t> feature_sizes_;
  std::vector<const MethodAnalysis*> payloads_;  ///< Each distinct payload once.
  std::map<const StateBuffer*, int> cache_state_degrees_;
  std::map<const Storage*, int> cache_storage_degrees_;
};

}  // namespace

double ContextMemory::estimate_ram_bytes(double length) const {
  double bytes = 0;
  for (const ContextPolynomial& polynomial : ram) bytes = std::max(bytes, polynomial.evaluate(length));
  return bytes;
}

std::optional<ContextMemory> estimate_context_memory(const Analysis& analysis) {
  const std::optional<KvCache>& cache = analysis.cache;
  if (!cache) return std::nullopt;
  if (cache->bytes_per_token) {
    // The runner allocates the cache, so its capacity changes nothing in the file.
    const std::uint64_t ram_bytes = analysis.memory.get_ram_bytes();
    return ContextMemory{.context_length = cache->bytes > 0 ? cache->context_length : std::nullopt,
                         .ram = {{1.0 * (ram_bytes - cache->bytes), 1.0 * *cache->bytes_per_token}},
                         .read_only = {1.0 * (analysis.memory.get_total_bytes() - ram_bytes)}};
  }
  const bool can_grow =
      std::ranges::any_of(cache->buffers, [](const CacheBuffer& buffer) { return buffer.layout != CacheLayout::Ring; });
  if (!can_grow || cache->context_length.value_or(0) < 2) return std::nullopt;
  return ContextMemoryEstimator(analysis, *cache->context_length).estimate();
}

}  // namespace ptescope::analysis
