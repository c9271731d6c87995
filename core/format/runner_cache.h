#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/program/program.h"

/// A KV cache that the runner owns. The file has no tensors for it: a call of `kvcache::update_and_attend` names a
/// cache layer, and constant methods declare each layer's geometry. The functions here create those tensors.
namespace ptescope::format {

/// A cache tensor is [batch, heads, positions, head size].
inline constexpr int kRunnerCacheHeadAxis = 1;
inline constexpr int kRunnerCachePositionAxis = 2;

/// What a cache tensor stores. Its name encodes this, as "kv_cache.3.keys" or "kv_cache.3.values", so tensors with
/// equal names are one buffer, in every method.
struct RunnerCacheRole {
  int layer_index = 0;
  bool is_values = false;  ///< True for the attention values, and false for the keys.
};
/// Returns nullopt if `name` is not the name of a cache tensor.
std::optional<RunnerCacheRole> parse_runner_cache_name(std::string_view name);

/// Returns `get_max_context_len`, or nullopt if it is absent or out of range.
std::optional<std::int64_t> find_max_context_length(const Program& program);

/// Returns the key tensor and then the value tensor of each layer that the metadata declares, sized as by
/// `bind_runner_cache` without a `capacity`. Returns no tensors if the metadata is absent or inconsistent.
std::vector<Tensor> make_declared_cache_tensors(const Program& program);

/// Sets the arguments `key_cache`, `value_cache` and `window` of every call that uses the runner's cache.
/// If `capacity` is set, each tensor is static and has that many unquantized positions. Otherwise its position count is
/// dynamic, up to the smaller of the layer's window and `get_max_context_len`, or unbounded if neither is declared.
void bind_runner_cache(Program& program, std::optional<std::int64_t> capacity = std::nullopt);

}  // namespace ptescope::format
