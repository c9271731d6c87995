#include "core/runtime/lowering/attention.h"

#include <cmath>

#include "core/support/text.h"

namespace ptescope::runtime {
namespace {

/// The smallest count that `round_up_key_count` returns for a symbolic key count.
constexpr std::int64_t kMinKeyCount = 64;

LazyTensor swap_heads_and_positions(const LazyTensor& x) { return permute(x, {0, 2, 1, 3}); }

/// Returns the argument `scale`, which defaults to 1 / sqrt(the feature count of `q`).
LazyTensor get_attention_scale(const Call& call, const LazyTensor& q) {
  return call.has_argument("scale") ? call.get_operand("scale")
                                    : make_filled_tensor({}, DType::Float32, 1 / std::sqrt(q.get_size(-1)));
}

void require_no_dropout(const Call& call) {
  if (call.get_double("dropout_p", 0) != 0) throw_error("dropout_p must be 0, got {}", call.get_double("dropout_p", 0));
}

/// Computes attention over the KV cache `k` and `v`. `q`, `k` and `v` are [batch, heads, positions, features].
LazyTensor compute_cached_attention(const Call& call, const LazyTensor& q, LazyTensor k, LazyTensor v) {
  require_no_dropout(call);
  std::optional<LazyTensor> mask = call.get_optional_tensor("attn_mask");
  const bool is_causal = call.get_bool("is_causal") || call.get_def().has(ops::Trait::UsesRunnerCache);
  if (!is_causal) {
    // With `attn_mask`, the mask alone selects the keys. Without it, execution continues below and excludes the keys
    // after the last query position, because their cache rows have not been written yet.
    if (mask)
      return compute_attention(q, k, v, get_attention_scale(call, q), mask,
                               [](const Expr&, const Expr&) { return true; });
  }
  const Expr start_position = get_start_position(call, q.sizes[2], k.sizes[2]);
  const Expr end_position = start_position + q.sizes[2];
  const std::int64_t key_count = std::min({round_up_key_count(call, end_position), k.sizes[2], v.sizes[2]});
  k = slice(k, 2, 0, key_count);
  v = slice(v, 2, 0, key_count);
  if (mask) mask = slice(*mask, -1, 0, std::min(key_count, mask->get_size(-1)));
  if (const std::int64_t window_size = call.get_int("window", 0); window_size > 0)
    mask = compute_tensor({q.sizes[2], key_count}, DType::Bool,
                          [&](const Index& i) { return i[1] + window_size > start_position + i[0]; });
  return compute_attention(q, k, v, get_attention_scale(call, q), mask,
                           [&](const Expr& query_index, const Expr& key_index) {
                             return is_causal ? key_index <= start_position + query_index : key_index < end_position;
                           });
}

OutputTensors lower_custom_sdpa(Call& call) {
  const auto read_dequantized = [&](Call::Name name, const std::string& prefix) {
    LazyTensor x = require_rank(call.get_tensor(name), 4);
    if (call.has_argument(prefix + "_scales"))
      x = dequantize(x, call.get_tensor(prefix + "_scales"), call.get_tensor(prefix + "_zero_points"));
    return call.get_bool("is_seq_at_dim_2") ? x : swap_heads_and_positions(x);
  };
  const LazyTensor result = compute_cached_attention(call, read_dequantized("query", "q"), read_dequantized("key", "k"),
                                                     read_dequantized("value", "v"));
  return call.get_bool("is_seq_at_dim_2") ? result : swap_heads_and_positions(result);
}

/// Writes `rows` into the argument `cache_name`, at `get_start_position` along `dim`. Returns the updated cache.
LazyTensor append_cache_rows(Call& call, Call::Name cache_name, const LazyTensor& rows, int dim = 1) {
  const LazyTensor cache = require_rank(call.get_tensor(cache_name), 4);
  call.update_argument(
      cache_name, replace_slice(cache, rows, dim, get_start_position(call, rows.get_size(dim), cache.get_size(dim))));
  return call.get_tensor(cache_name);
}

OutputTensors lower_indexed_cache_update(Call& call) {
  const LazyTensor cache = require_rank(call.get_tensor("cache"), 4);
  const LazyTensor rows = require_rank(call.get_tensor("value"), 4);
  const LazyTensor row_indices = reshape(call.get_tensor("indices"), {rows.sizes[0], rows.sizes[1]});
  if (replace_size(cache.sizes, 1, rows.sizes[1]) != rows.sizes)
    throw_error("value shape [{}] must equal cache shape [{}] except in dimension 1", fmt::join(rows.sizes, ", "),
                fmt::join(cache.sizes, ", "));
  call.update_argument("cache", scatter(cache, rows.sizes, [&](const Index& i) {
                         const Expr row_index = check_range(row_indices({i[0], i[1]}), 0, cache.sizes[1],
                                                            "row {0} is out of range for a cache of length {2}");
                         return ScatterWrite{replace_index(i, 1, row_index), rows(i)};
                       }));
  return {};
}

/// Lowers the gated delta rule, a linear attention whose state is a [key features, value features] matrix per head.
/// Each position computes `state *= decay`, `state += transpose(k) @ (beta * (v - k @ state))` and
/// `output = q @ state`. Returns the outputs of all positions and the final state.
OutputTensors lower_gated_delta_rule(Call& call) {
  const LazyTensor q = require_rank(call.get_tensor("query"), 4);
  const LazyTensor k = require_rank(call.get_tensor("key"), 4);
  const LazyTensor v = require_rank(call.get_tensor("value"), 4);
  const LazyTensor decay = reshape(call.get_tensor("decay"), replace_size(k.sizes, 3, -1));
  const LazyTensor beta = reshape(call.get_tensor("beta"), replace_size(k.sizes, 3, 1));
  LazyTensor state = require_rank(call.get_tensor("initial_state"), 4);
  LazyTensor outputs = make_uninitialized_tensor(replace_size(q.sizes, 3, v.sizes[3]), DType::Float32);
  for (std::int64_t position = 0; position < q.sizes[2]; ++position) {
    const auto get_row = [&](const LazyTensor& x) { return slice(x, 2, position, 1); };
    const auto get_column = [&](const LazyTensor& x) { return move_dim(get_row(x), 3, 2); };
    const LazyTensor decayed_state = state * get_column(decay);
    const LazyTensor corrected_state =
        decayed_state + get_column(k) * ((get_row(v) - matmul(get_row(k), decayed_state)) * get_row(beta));
    // Materializing the state keeps each position's expression from being inlined into the next. Adding 0.0 prevents
    // `materialize_tensor` from treating this as an identity copy and returning the fusible source node.
    state = materialize_tensor(corrected_state.sizes, [&](const Index& i) { return corrected_state(i) + 0.0; });
    const LazyTensor output = matmul(reshape(get_row(q), {q.sizes[0], k.sizes[1], -1, q.sizes[3]}), state);
    outputs = replace_slice(outputs, reshape(output, replace_size(outputs.sizes, 2, 1)), 2, position);
  }
  return {outputs, state};
}

}  // namespace

LazyTensor compute_attention(const LazyTensor& q, const LazyTensor& k, const LazyTensor& v, const LazyTensor& scale,
                             const std::optional<LazyTensor>& mask,
                             const std::function<Expr(const Expr&, const Expr&)>& is_visible, bool zeroes_masked_rows) {
  if (k.sizes[1] == 0 || q.sizes[1] % k.sizes[1] != 0 || q.sizes[0] != k.sizes[0] || q.sizes[3] != k.sizes[3] ||
      replace_size(k.sizes, 3, v.sizes[3]) != v.sizes) {
    throw_error("incompatible attention shapes: query [{}], key [{}], value [{}]", fmt::join(q.sizes, ", "),
                fmt::join(k.sizes, ", "), fmt::join(v.sizes, ", "));
  }
  const std::int64_t heads_per_group = q.sizes[1] / k.sizes[1];
  const Shape grouped_sizes{q.sizes[0], k.sizes[1], heads_per_group, q.sizes[2], k.sizes[2]};
  const LazyTensor queries =
      reshape(scale.get_element_count() == 1 ? q : q * scale, replace_size(grouped_sizes, 4, q.sizes[3]));
  LazyTensor scores = reshape(matmul(queries, unsqueeze(move_dim(k, 3, 2), 2)), replace_size(q.sizes, 3, k.sizes[2]));
  if (scale.get_element_count() == 1) scores = scores * scale;
  if (mask)
    scores =
        mask->get_dtype() == DType::Bool
            ? map_elements(*mask, scores,
                           [](const Expr& is_unmasked, const Expr& x) { return select(is_unmasked, x, -HUGE_VAL); })
            : scores + *mask;
  LazyTensor weights =
      softmax(compute_tensor(scores.sizes,
                             [&](const Index& i) { return select(is_visible(i[2], i[3]), scores(i), -HUGE_VAL); }),
              -1);
  if (mask && zeroes_masked_rows) {
    weights = map_elements(
        weights, reduce_dims(ReduceOp::Max, scores, {-1}),
        [](const Expr& weight, const Expr& row_max) { return select(equal(row_max, -HUGE_VAL), 0, weight); });
  }
  weights = reshape(weights, grouped_sizes);
  // A zero weight times NaN is NaN, so the rows of `v` that are not visible to the last query are replaced with zero.
  const LazyTensor visible_values =
      compute_tensor(v.sizes, [&](const Index& i) { return select(is_visible(q.sizes[2] - 1, i[2]), v(i), 0); });
  return reshape(matmul(weights, unsqueeze(visible_values, 2)), replace_size(q.sizes, 3, v.sizes[3]));
}

std::int64_t round_up_key_count(const Call& call, const Expr& key_count) {
  std::int64_t rounded_count = key_count.get_constant_value().value_or(kMinKeyCount);
  while (!call.evaluate_guard(key_count <= rounded_count)) rounded_count *= 2;
  return rounded_count;
}

Expr get_start_position(const Call& call, std::int64_t token_count, std::int64_t cache_length) {
  Trace& trace = call.frame.get_trace();
  const HostScalar scalar =
      call.is_tensor("position") ? trace.read_item(call.get_tensor("position")) : call.get_scalar("start_pos");
  Expr start = scalar.symbol.value_or(std::visit([](auto value) { return Expr(value); }, scalar.value));
  if (start->type != ComputeType::Int || !call.evaluate_guard(start >= 0 && start <= cache_length - token_count)) {
    throw_error("{} at position {} would exceed the cache length of {}", format_count(token_count, "token"),
                trace.specialize_scalar(scalar), cache_length);
  }
  return start;
}

OutputTensors lower_sdpa(const Call& call, bool zeroes_masked_rows) {
  require_no_dropout(call);
  const bool is_causal = call.get_bool("is_causal");
  const auto read_batched = [&](Call::Name name) {
    const LazyTensor x = call.get_tensor(name);
    const bool has_heads = x.get_rank() == std::ssize(call.get_sizes("query")) && x.get_rank() > 2;
    return reshape(x, {-1, has_heads ? x.get_size(-3) : 1, x.get_size(-2), x.get_size(-1)});
  };
  const LazyTensor q = read_batched("query");
  const LazyTensor result = compute_attention(
      q, read_batched("key"), read_batched("value"), get_attention_scale(call, q),
      call.get_optional_tensor("attn_mask"),
      [&](const Expr& query_index, const Expr& key_index) { return is_causal ? key_index <= query_index : Expr(true); },
      zeroes_masked_rows);
  return reshape(result, replace_size(call.get_sizes("query"), call.get_sizes("query").size() - 1, result.sizes[3]));
}

std::vector<Lowering> get_attention_lowerings() {
  return {
      {"llama::custom_sdpa llama::custom_quantized_sdpa", lower_custom_sdpa},
      {"llama::sdpa_with_kv_cache",
       [](Call& call) {
         const LazyTensor keys = append_cache_rows(call, "key_cache", call.get_tensor("key"));
         const LazyTensor values = append_cache_rows(call, "value_cache", call.get_tensor("value"));
         return swap_heads_and_positions(
             compute_cached_attention(call, swap_heads_and_positions(call.get_tensor("query")),
                                      swap_heads_and_positions(keys), swap_heads_and_positions(values)));
       }},
      {"kvcache::update_and_attend",
       [](Call& call) {
         const LazyTensor keys = append_cache_rows(call, "key_cache", call.get_tensor("key"), /*dim=*/2);
         const LazyTensor values = append_cache_rows(call, "value_cache", call.get_tensor("value"), /*dim=*/2);
         return compute_cached_attention(call, require_rank(call.get_tensor("query"), 4), keys, values);
       }},
      {"llama::update_cache",
       [](Call& call) {
         append_cache_rows(call, "cache", call.get_tensor("value"));
         return OutputTensors();
       }},
      {"llama::update_cache_with_indices", lower_indexed_cache_update},
      {"llama::gated_delta_rule llama::channelwise_gated_delta_rule", lower_gated_delta_rule},
  };
}

}  // namespace ptescope::runtime
