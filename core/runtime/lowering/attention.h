#pragma once

#include "core/runtime/lowering/common.h"

/// The parts of the attention lowerings that backends use for their own operators.
namespace ptescope::runtime {

/// Computes scaled dot-product attention. `q`, `k` and `v` are [batch, heads, positions, features]. Adjacent query
/// heads may share a key and value head (grouped-query attention). A Bool `mask` is true for the keys to attend to;
/// any other `mask` is added to the scores. A key for which `is_visible(query_index, key_index)` is false gets zero
/// weight. A key that is not visible to the last query may even have NaN in `v`.
/// A query whose keys are all excluded by `mask` yields NaN, or 0 if `zeroes_masked_rows` is set.
LazyTensor compute_attention(const LazyTensor& q, const LazyTensor& k, const LazyTensor& v, const LazyTensor& scale,
                             const std::optional<LazyTensor>& mask,
                             const std::function<Expr(const Expr&, const Expr&)>& is_visible,
                             bool zeroes_masked_rows = false);

/// Rounds a symbolic `key_count` up to a power of two of at least `kMinKeyCount`, and records that range as guards of
/// the `Trace`, so that one recorded call can be replayed at many positions. A constant `key_count` is returned
/// unchanged.
std::int64_t round_up_key_count(const Call& call, const Expr& key_count);

/// Returns the first element of the tensor argument `position` if the call has one, and otherwise the scalar argument
/// `start_pos`. Throws unless `token_count` positions from there fit in `cache_length`.
Expr get_start_position(const Call& call, std::int64_t token_count, std::int64_t cache_length);

/// Lowers scaled dot-product attention without a cache, over tensors of shape [..., heads, positions, features].
/// A query whose keys are all excluded by the argument `attn_mask` yields NaN, or 0 if `zeroes_masked_rows` is set.
OutputTensors lower_sdpa(const Call& call, bool zeroes_masked_rows);

}  // namespace ptescope::runtime
