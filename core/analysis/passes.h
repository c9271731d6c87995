#pragma once

#include <span>

#include "core/analysis/analysis.h"
#include "core/analysis/cache_access_pattern.h"

/// The passes of `analyse` that depend on each other, in execution order.
namespace ptescope::analysis {

/// Requires `analysis.dataflow`, `analysis.costs` and `analysis.payloads`.
std::vector<StateBuffer> find_state_buffers(const MethodAnalysis& analysis);

/// Marks the state buffers that methods share, and assigns each `StateBuffer::id`.
void link_state_buffers(std::vector<MethodAnalysis>& methods);

/// Whether the metadata says that the program has a KV cache.
bool declares_kv_cache(const Program& program);

/// `patterns_by_method` has the access patterns of each method's state.
std::optional<KvCache> detect_kv_cache(const Analysis& analysis,
                                       std::span<const std::vector<CacheAccessPattern>> patterns_by_method);

/// Sets `analysis.cache` and `analysis.decoder`.
void analyze_decoder(Analysis& analysis);

/// Returns the weights, the state and the workspace of each backend. Includes items of 0 bytes.
std::vector<MemoryItem> compute_delegate_memory(const Analysis& analysis);
MemoryBudget compute_memory_budget(const Analysis& analysis);

}  // namespace ptescope::analysis
