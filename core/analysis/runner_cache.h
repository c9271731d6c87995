#pragma once

#include "core/analysis/analysis.h"

/// The analysis of a KV cache that is not in the file but is owned by the runner, the application code that calls the
/// methods. core/format/runner_cache.h creates its tensors.
namespace ptescope::analysis {

/// Sets the owner and `bytes_per_token` of each buffer of `analysis.state` that is a tensor of the runner's cache.
void mark_runner_state(MethodAnalysis& analysis);

/// If no graph uses the runner's cache, adds the buffers that the metadata declares to each method that passes
/// positions to an opaque delegate.
void add_declared_runner_state(Analysis& analysis);

/// Returns nullopt if no method has runner-owned state. Requires `link_state_buffers`.
std::optional<KvCache> detect_runner_cache(const Analysis& analysis);

/// Returns the number of positions that ptescope's runtime allocates for `cache`, which the runner owns.
std::int64_t get_allocated_position_count(const KvCache& cache);

/// Returns the analysis of the same program with a runner-owned cache of `get_allocated_position_count` positions, or
/// `analysis` itself if there is nothing to allocate. Every method, instruction and state buffer keeps its index.
std::shared_ptr<const Analysis> allocate_runner_cache(std::shared_ptr<const Analysis> analysis);

}  // namespace ptescope::analysis
