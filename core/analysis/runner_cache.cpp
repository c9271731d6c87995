#include "core/analysis/runner_cache.h"

#include <algorithm>
#include <set>

#include "core/analysis/cache_access_pattern.h"
#include "core/format/runner_cache.h"
#include "core/ops/operator_def.h"
#include "core/support/step_limit.h"

namespace ptescope::analysis {
namespace {

void set_runner_owner(StateBuffer& buffer) {
  buffer.owner = StateOwner::Runner;
  buffer.bytes_per_token = buffer.tensor.get_size_bytes() / buffer.tensor.sizes[format::kRunnerCachePositionAxis];
}

bool has_runner_state(const MethodAnalysis& analysis) {
  return std::ranges::contains(analysis.state, StateOwner::Runner, &StateBuffer::owner);
}

/// Whether `method` may be a decoder: it has an integer input for the positions, and another input.
bool may_take_positions(const Method& method) {
  return method.inputs.size() >= 2 && std::ranges::any_of(method.inputs, [&](ValueId input) {
           return method.get_tensor(input) && is_integer(method.get_tensor(input)->dtype);
         });
}

/// Returns the index of the input that selects which rows of the runner's cache the method writes.
std::optional<int> find_runner_position_input(const MethodAnalysis& analysis) {
  if (!has_runner_state(analysis)) return std::nullopt;
  const std::vector<CacheAccessPattern> patterns = find_cache_access_patterns(analysis);
  for (std::size_t state_index = 0; state_index < patterns.size(); ++state_index) {
    const auto& write = patterns[state_index].write;
    if (write && analysis.state[state_index].owner == StateOwner::Runner)
      return write->position_input ? write->position_input : write->table_input;
  }
  return std::nullopt;
}

}  // namespace

void mark_runner_state(MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  for (StateBuffer& buffer : analysis.state) {
    if (buffer.delegate || !buffer.is_written() || !format::parse_runner_cache_name(buffer.name)) continue;
    const KernelCall* call = method.instructions[buffer.writers.front()].get_kernel_call();
    if (call && ops::get_def(method, *call).has(ops::Trait::UsesRunnerCache) && buffer.tensor.sizes.size() == 4 &&
        buffer.tensor.get_size_bytes() > 0)
      set_runner_owner(buffer);
  }
}

void add_declared_runner_state(Analysis& analysis) {
  if (std::ranges::any_of(analysis.methods, has_runner_state)) return;
  const std::vector<Tensor> tensors = format::make_declared_cache_tensors(*analysis.program);
  StepLimit step_limit{1'000'000};
  for (MethodAnalysis& method : analysis.methods) {
    if (tensors.empty() || !may_take_positions(*method.method)) continue;
    StateBuffer buffer;
    for (const DelegateBoundary& boundary : method.delegate_boundaries) {
      if (method.payloads[boundary.delegate]) continue;
      if (!buffer.delegate) buffer.delegate = boundary.delegate;
      buffer.writers.push_back(boundary.instruction_index);
    }
    // Each added buffer costs one step per delegate call, plus 10 steps for its fixed overhead.
    if (!buffer.delegate || !step_limit.try_consume(tensors.size() * (buffer.writers.size() + 10))) continue;
    buffer.readers = buffer.writers;
    for (const Tensor& tensor : tensors) {
      buffer.name = tensor.name;
      buffer.tensor = tensor;
      set_runner_owner(method.state.emplace_back(buffer));
    }
  }
}

std::optional<KvCache> detect_runner_cache(const Analysis& analysis) {
  if (std::ranges::none_of(analysis.methods, has_runner_state)) return std::nullopt;
  KvCache cache{.owner = StateOwner::Runner,
                .bytes_per_token = 0,
                .context_length = format::find_max_context_length(*analysis.program)};
  std::set<int> counted_state_ids, layer_indices;
  std::set<std::int64_t> batch_sizes;
  bool is_bounded = true, has_graph = false;
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    const MethodAnalysis& method = analysis.methods[method_index];
    cache.position_inputs.push_back(find_runner_position_input(method));
    for (int state_index = 0; state_index < std::ssize(method.state); ++state_index) {
      const StateBuffer& buffer = method.state[state_index];
      if (buffer.owner != StateOwner::Runner) continue;
      const auto [layer_index, is_values] = *format::parse_runner_cache_name(buffer.name);
      cache.buffers.push_back({method_index, state_index, is_values ? CacheContent::Values : CacheContent::Keys,
                               layer_index, /*shard_index=*/{}, buffer.tensor.sizes, format::kRunnerCachePositionAxis,
                               format::kRunnerCacheHeadAxis});
      batch_sizes.insert(buffer.tensor.sizes[0]);
      if (!counted_state_ids.insert(buffer.id).second) continue;
      layer_indices.insert(layer_index);
      cache.bytes += buffer.tensor.get_size_bytes();
      *cache.bytes_per_token += *buffer.bytes_per_token;
      cache.is_quantized |= buffer.tensor.encoding != nullptr;
      is_bounded &= buffer.is_size_known();
      has_graph |= !buffer.delegate || method.payloads[*buffer.delegate];
    }
  }
  if (!is_bounded) cache.bytes = 0;
  cache.layer_count = std::ssize(layer_indices);
  cache.batch_sizes.assign_range(batch_sizes);
  cache.page_table_inputs.resize(analysis.methods.size());
  cache.evidence = {has_graph ? "update_and_attend appends to a cache that is not in the file, and attends over it."
                              : "get_n_caches, get_kv_heads and get_head_dims declare a cache that is not in the file.",
                    is_bounded ? "The runner chooses the layout, dtype and capacity. The size is that of the longest "
                                 "context, limited by each layer's window."
                               : "The runner chooses the layout, dtype and capacity. The file declares no "
                                 "get_max_context_len, so the size is unknown."};
  return cache;
}

std::int64_t get_allocated_position_count(const KvCache& cache) {
  // A declared context may have over 100,000 positions, which would take tens of gigabytes.
  constexpr std::int64_t kMaxPositionCount = 4096;
  return std::min(cache.context_length.value_or(kMaxPositionCount), kMaxPositionCount);
}

std::shared_ptr<const Analysis> allocate_runner_cache(std::shared_ptr<const Analysis> analysis) {
  const auto has_unallocated_buffer = [](const MethodAnalysis& method) {
    return std::ranges::any_of(method.state, [&](const StateBuffer& buffer) {
      return buffer.owner == StateOwner::Runner && buffer.tensor.dynamism != ShapeDynamism::Static &&
             (!buffer.delegate || method.payloads[*buffer.delegate]);
    });
  };
  if (std::ranges::none_of(analysis->methods, has_unallocated_buffer)) return analysis;
  Program program = *analysis->program;
  format::bind_runner_cache(program, get_allocated_position_count(*analysis->cache));
  return make_shared_analysis(std::move(program));
}

}  // namespace ptescope::analysis
