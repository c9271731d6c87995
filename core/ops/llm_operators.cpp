#include "core/ops/axis_signature.h"
#include "core/ops/cost_rules.h"
#include "core/ops/operator_table.h"
#include "core/ops/shape_rules.h"

namespace ptescope::ops {

void add_llm_operators(OperatorTable& table) {
  using enum Trait;
  // Each row is {name, parameters, properties}. See `OperatorRow` for the suffixes `=` and `!`.
  // clang-format off
  table.add_group(OperatorKind::Attention, KernelLibrary::Llm,
                  {infer_attention, count_attention_flops, DimOrderSupport::Any, DataRejection::Never,
                   SequenceBeforeHeads, AllocatesTemporaryMemory,
                   Requires{"query key value key_cache value_cache: 4d contiguous; "
                            "query key value: float32 float16 bfloat16 int8; attn_mask: float32 2d contiguous; "
                            "out: floating; same_dtype(query, key, value, key_cache, value_cache); "
                            "dtype(query) == int8 || same_dtype(query, out); size(query, 3) == size(value, 3); "
                            "!given(attn_mask) || !is_causal; assumes start_pos >= 0"}}, {
    {"llama::custom_quantized_sdpa.out",
     "query key value start_pos attn_mask dropout_p is_causal scale q_zero_points q_scales k_zero_points k_scales "
     "v_zero_points v_scales is_seq_at_dim_2 out=", {infer_quantized_attention,
      Requires{"q_scales k_scales v_scales: float32 4d; *_zero_points: int8 4d; "
               "dtype(query) != int8 || given(q_scales) && given(k_scales) && given(v_scales) && "
               "given(q_zero_points) && given(k_zero_points) && given(v_zero_points)"}}},
    {"llama::custom_sdpa.out", "query key value start_pos attn_mask dropout_p is_causal scale out=",
     {Requires{"query key value: float32 float16 bfloat16"}}},
    {"llama::sdpa_with_kv_cache.out",
     "query key value key_cache! value_cache! start_pos seq_len attn_mask dropout_p is_causal scale out=",
     {Requires{"query key value: float32 float16 bfloat16; start_pos + seq_len <= size(key_cache, 1)"}}},
  });

  // No library has this kernel: the backends that support it implement it themselves.
  table.add_group(OperatorKind::Attention, KernelLibrary::None, {count_attention_flops, DataRejection::Never}, {
    {"kvcache::update_and_attend.default",
     "query key value position layer_id scale out_dtype key_cache! value_cache! window out=",
     {infer_cached_attention, UsesRunnerCache}},
  });

  table.add_group(OperatorKind::Layout, KernelLibrary::Llm,
                  {DimOrderSupport::Any, DataRejection::Never, Requires{"same_dtype(input, output, out)"}}, {
    {"llama::fallback.out", "input output=", {infer_same_shape}},
    {"preprocess::tile_crop.out", "input tile_size out=", {apply_if_concrete<infer_tile_crop>,
      Requires{"input: 3d; tile_size >= 1"}}},
  });

  table.add_group(OperatorKind::Update, KernelLibrary::Llm,
                  {DimOrderSupport::Any, DataRejection::InvalidIndex, HasDummyOutput,
                   Requires{"value cache: 4d contiguous; assumes same_dtype(value, cache)"}}, {
    {"llama::update_cache.out", "value cache! start_pos out=", {infer_cache_update,
      Requires{"start_pos + size(value, 1) <= size(cache, 1); assumes start_pos >= 0"}}},
    {"llama::update_cache_with_indices.out", "value cache! start_pos indices out=", {infer_cache_update,
      Requires{"indices: int64 2d contiguous; size(indices, 1) == size(value, 1); "
               "indices >= 0 && indices < size(cache, 1)"}}},
  });

  table.add_group(OperatorKind::Other, KernelLibrary::Llm,
                  {DimOrderSupport::Any, DataRejection::Never, Requires{"*: float32 contiguous"}}, {
    {"llama::channelwise_gated_delta_rule.out", "query key value decay beta initial_state out= final_state_out=",
     {apply_if_concrete<infer_gated_delta_rule>, Requires{"*: 4d; beta: 3d; decay: 3d 4d"}}},
    {"llama::fast_hadamard_transform.out", "mat out=", {infer_hadamard_transform,
      Requires{"*: float32 float16 float64; same_dtype(mat, out)"}}},
    {"llama::gated_delta_rule.out", "query key value decay beta initial_state out= final_state_out=",
     {apply_if_concrete<infer_gated_delta_rule>, Requires{"*: 4d; beta: 3d; decay: 3d 4d"}}},
    {"llama::quantized_moe_ffn.out",
     "x gate_weight expert_bias packed_w13 packed_w2 num_activated_experts num_experts hidden_dim dim group_size "
     "weight_nbit score_func route_scale out=", {match_axes<"x:*= out:*=">,
      Requires{"*: 2d any_order; expert_bias: any_dtype 1d; packed_w13 packed_w2: uint8; "
               "score_func: 'sigmoid' 'softmax'; size(x, 1) == dim; "
               "size(gate_weight, 0) == num_experts && size(gate_weight, 1) == dim; "
               "size(packed_w13, 0) == num_experts && size(packed_w2, 0) == num_experts; "
               "numel(expert_bias) == 0 || numel(expert_bias) == num_experts && dtype(expert_bias) == float32; "
               "num_activated_experts >= 1 && num_activated_experts <= num_experts; group_size >= 1; "
               "dim % group_size == 0 && hidden_dim % group_size == 0; weight_nbit == 4 || weight_nbit == 8"}}},
  });
  // clang-format on
}

}  // namespace ptescope::ops
