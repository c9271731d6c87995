#include <utility>

#include "core/ops/axis_signature.h"
#include "core/ops/shape_rules.h"
#include "core/support/error.h"

namespace ptescope::ops {
namespace {

/// Throws unless `query_head_count` is a multiple of `key_head_count`: each group of query heads shares a key head.
void check_head_counts(std::int64_t query_head_count, std::int64_t key_head_count) {
  if (key_head_count > 0 && query_head_count % key_head_count != 0)
    throw_error("the query's {} heads must be a multiple of the key's {}", query_head_count, key_head_count);
}

/// Checks the concrete shapes of `query`, `key`, `value`, the caches and the mask against each other. Throws
/// UnsupportedArguments if a shape that it needs is not concrete.
void check_attention_shapes(ShapeContext& context) {
  const Shape query_sizes = context.get_concrete_shape("query"), key_sizes = context.get_concrete_shape("key");
  const Shape value_sizes = context.get_concrete_shape("value");
  const bool is_sequence_first = context.has_trait(Trait::SequenceBeforeHeads) && !context.get_flag("is_seq_at_dim_2");
  const auto get_token_count = [&](const Shape& sizes) {
    return SymbolicDim{sizes.at(sizes.size() - (is_sequence_first ? 3 : 2))};
  };
  context.require_equal(get_token_count(key_sizes), get_token_count(value_sizes));
  context.require_equal({query_sizes.at(query_sizes.size() - 1)}, {key_sizes.back()});
  const auto get_head_count = [&](const Shape& sizes) {
    return sizes.size() < 3 ? 1 : sizes[sizes.size() - (is_sequence_first ? 2 : 3)];
  };
  context.require_equal({get_head_count(key_sizes)}, {get_head_count(value_sizes)});
  check_head_counts(get_head_count(query_sizes), get_head_count(key_sizes));
  if (!context.is_absent("key_cache")) {
    apply_axis_signature(context, "key_cache:_t__ value_cache:_t__");
    // The caches are [batch, tokens, heads, head size]; every axis but the token axis must match.
    for (const std::size_t axis : {0, 2, 3}) {
      context.require_equal({key_sizes.at(axis)}, context.get_shape("key_cache").at(axis));
      context.require_equal({value_sizes.at(axis)}, context.get_shape("value_cache").at(axis));
    }
  }
  for (const Shape* sizes : {&key_sizes, &value_sizes}) {
    if (query_sizes.size() == 4 && sizes->size() == 4) context.require_equal({query_sizes[0]}, {sizes->front()});
  }
  const SymbolicDim key_count =
      get_token_count(context.is_absent("key_cache") ? key_sizes : context.get_concrete_shape("key_cache"));
  context.check_at_most(get_token_count(key_sizes), key_count, "the token count");
  // If `reads_all_keys` is false, ExecuTorch's attention kernel reads only the keys up to the last query position.
  const bool reads_all_keys =
      context.is_absent("start_pos") || (!context.is_absent("attn_mask") && !context.get_flag("is_causal"));
  const SymbolicDim start_position{context.shapes.get_literal(context.get_argument("start_pos")).value_or(0)};
  if (!reads_all_keys)
    context.check_at_most(context.symbols.add(start_position, get_token_count(query_sizes)), key_count,
                          "the end position");
  if (context.is_absent("attn_mask")) return;
  if (context.is_absent("start_pos"))
    return context.require_broadcastable(context.get_shape("attn_mask"), {get_token_count(query_sizes), key_count});
  // `SymbolicDim{}` is size 1, which is compatible with any mask width.
  context.broadcast(context.get_shape("attn_mask"),
                    {get_token_count(query_sizes), reads_all_keys ? key_count : SymbolicDim{}});
}

}  // namespace

void infer_matrix_product(ShapeContext& context) {
  const bool has_addend = !context.is_absent("mat1");
  SymbolicDims left = context.get_shape(has_addend ? "mat1" : "self"), right = context.get_shape("mat2");
  if (left.size() < 2 || right.size() < 2) throw UnsupportedArguments();
  if (context.get_flag("transposed")) std::swap(right.back(), right[right.size() - 2]);
  context.require_equal(left.back(), right[right.size() - 2]);
  const SymbolicDims left_batch(left.begin(), left.end() - 2), right_batch(right.begin(), right.end() - 2);
  if (left_batch != right_batch) context.mark_may_reject();
  SymbolicDims shape = context.broadcast(left_batch, right_batch);
  shape.insert(shape.end(), {left[left.size() - 2], right.back()});
  if (has_addend) context.require_broadcastable(context.get_shape("self"), shape);
  context.set_result(std::move(shape));
}

void infer_linear(ShapeContext& context) {
  SymbolicDims shape = context.get_shape("input");
  const SymbolicDims weight_shape = context.get_shape("weight");
  const bool is_transposed = context.get_flag("transposed");
  SymbolicDim& feature_count = shape.at(shape.size() - 1);
  context.require_equal(feature_count, weight_shape.at(is_transposed ? 0 : 1));
  feature_count = weight_shape.at(is_transposed ? 1 : 0);
  if (context.symbols.is_concrete() && !context.is_absent("bias"))
    context.require_broadcastable(context.get_shape("bias"), shape);
  context.set_result(std::move(shape));
}

void infer_packed_linear(ShapeContext& context) {
  SymbolicDims shape = context.get_shape("input");
  context.get_shape("weight");  // Throws UnsupportedArguments unless `weight` is a tensor.
  if (!shape.at(shape.size() - 1).is_fixed()) context.mark_may_reject();
  check_feature_count(context, shape.size() - 1);
  shape.back() = get_output_feature_count(context);
  context.set_result(std::move(shape));
}

void infer_cached_attention(ShapeContext& context) {
  SymbolicDims shape = context.get_shape("query");
  const SymbolicDims value_shape = context.get_shape("value");
  const auto get_declared_head_size = [&](std::string_view parameter) {
    const Shape& sizes = context.method.get_tensor(context.get_argument(parameter))->sizes;
    return sizes.at(sizes.size() - 1);
  };
  // The result has the head size of `value`. If that size is dynamic, and `value` and `query` declare the same maximum
  // head size, the two sizes are assumed to be equal, and the result keeps that of `query`.
  if (value_shape.at(value_shape.size() - 1).is_fixed() ||
      get_declared_head_size("value") != get_declared_head_size("query"))
    shape.at(shape.size() - 1) = value_shape.back();
  context.mark_may_reject();
  context.set_result(std::move(shape));
}

void infer_attention(ShapeContext& context) {
  infer_cached_attention(context);
  check_attention_shapes(context);
}

void infer_quantized_attention(ShapeContext& context) {
  infer_attention(context);
  apply_axis_signature(context,
                       "query:abc_ q_scales:abc1 q_zero_points:abc1 key:def_ k_scales:def1 k_zero_points:def1 "
                       "v_scales:def1 v_zero_points:def1");
}

void infer_gated_delta_rule(ShapeContext& context) {
  // The letters are b: batch, q: query heads, h: key heads, t: tokens, k: key head size and v: value head size.
  // `decay` has one element per token, or per token and key feature.
  apply_axis_signature(context,
                       "query:bqtk key:bhtk value:bhtv decay:bht decay:bhtk beta:bht initial_state:bhkv out:bqtv "
                       "final_state_out:bhkv");
  check_head_counts(context.get_concrete_shape("query").at(1), context.get_concrete_shape("key").at(1));
}

}  // namespace ptescope::ops
