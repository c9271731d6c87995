#include "core/backends/mlx/runtime_lowerings.h"

#include <cmath>

#include "core/runtime/lowering/attention.h"
#include "core/runtime/lowering/convolution.h"
#include "core/runtime/lowering/elementwise.h"

namespace ptescope::backends::mlx::lowerings {

using namespace runtime;

namespace {

Expr compute_exp(const Expr& x) { return apply_float_function("exp_", {x}); }

/// Returns `x`, or 0 if it is infinite. Callers apply this to a maximum before they subtract it, so that the difference
/// is never infinity minus infinity, which is NaN.
Expr replace_infinity(const Expr& x) { return select(equal(apply_op("abs", {x}), HUGE_VAL), 0.0, x); }

Expr compute_logaddexp(const Expr& a, const Expr& b) {
  const Expr smaller = cast(minimum(a, b), ComputeType::Float), larger = cast(maximum(a, b), ComputeType::Float);
  return larger + apply_float_function("log1p_", {compute_exp(minimum(smaller - replace_infinity(larger), 0.0))});
}

OutputTensors lower_logsumexp(Call& call) {
  const LazyTensor x = convert_tensor(call.get_tensor("self"), DType::Float32);
  const Shape dims = get_reduced_dims(call);
  const LazyTensor shift = map_elements(reduce_dims(ReduceOp::Max, x, dims), replace_infinity);
  const LazyTensor sums = reduce_dims(ReduceOp::Sum, map_elements(x - shift, compute_exp), dims);
  return apply_keepdim(call,
                       shift + map_elements(sums, [](const Expr& sum) { return apply_op("accurate_log_", {sum}); }));
}

Expr round_to_decimals(const Call& call, const Expr& x) {
  const double scale = std::pow(10.0, call.get_double("decimals"));
  if (scale == 1) return is_float_type(x->type) ? apply_op("roundEven", {x}) : x;
  return apply_op("roundEven", {x * scale}) * (1 / scale);
}

OutputTensors lower_cumsum(Call& call) {
  const LazyTensor x = convert_tensor(call.get_tensor("self"), call.get_output_dtype());
  const int dim = x.normalize_dim(call.get_int("dim"));
  const std::int64_t size = x.get_size(dim);
  const auto apply_direction = [&](const LazyTensor& tensor) {
    return call.get_bool("reverse") ? slice(tensor, dim, size - 1, size, /*step=*/-1) : tensor;
  };
  const LazyTensor sums = cumsum(apply_direction(x), dim);
  if (call.get_bool("inclusive")) return apply_direction(sums);
  const Shape zeros(x.get_rank());
  return apply_direction(pad(sums, replace_size(zeros, dim, 1), replace_size(zeros, dim, -1), 0));
}

/// Divides `x` by the root mean square of its last axis, rounds the result to the output dtype as MLX does, and applies
/// `weight` and `bias`.
OutputTensors normalize_rows(const Call& call, const LazyTensor& x) {
  const LazyTensor rstd = compute_rstd(call, mean(x * x, {-1}));
  const LazyTensor normalized = convert_tensor(x * rstd, call.get_output_dtype());
  const LazyTensor scaled = call.has_argument("weight") ? normalized * call.get_tensor("weight") : normalized;
  return call.has_argument("bias") ? scaled + call.get_tensor("bias") : scaled;
}

/// Rotates pairs among the first `dims` features of `self`, which is [batch, ..., positions, features]. A pair is two
/// adjacent features if `traditional` is set, and otherwise features i and i + dims / 2.
OutputTensors lower_rope(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const int rotated_count = call.get_checked_int("dims"), pair_count = rotated_count / 2, last_dim = x.get_rank() - 1;
  if (x.get_rank() < 3 || rotated_count % 2 != 0 || rotated_count > x.get_size(-1))
    throw_error("dims ({}) must be even and at most the last size of self [{}], whose rank must be at least 3",
                rotated_count, fmt::join(x.sizes, ", "));
  const LazyTensor offsets = expand_to(reshape(call.get_operand("offset"), {-1}), {x.sizes[0]});
  // Despite its name, `freqs` holds the reciprocals of the frequencies.
  const std::optional<LazyTensor> periods = call.get_optional_tensor("freqs");
  if (periods && periods->sizes != Shape{pair_count})
    throw_error("freqs must have the shape [{}], got [{}]", pair_count, fmt::join(periods->sizes, ", "));
  const double log_step = -std::log(call.get_double("base")) / pair_count;
  const bool is_interleaved = call.get_bool("traditional");
  return compute_tensor(x.sizes, [&](const Index& i) {
    const Expr feature = minimum(i.back(), rotated_count - 1);
    const Expr pair_index = is_interleaved ? feature / 2 : feature % pair_count;
    const Expr is_second = is_interleaved ? feature % 2 : feature / pair_count;
    const Expr partner = feature + (1 - 2 * is_second) * (is_interleaved ? 1 : pair_count);
    const Expr frequency = periods ? apply_op("accurate_divide_", {1.0, (*periods)({pair_index})})
                                   : apply_op("accurate_exp_", {pair_index * log_step});
    const Expr position = cast(offsets({i[0]}) + i[last_dim - 1], ComputeType::Float);
    const Expr angle = position * call.get_double("scale") * frequency;
    const Expr rotated = x(i) * apply_float_function("cos_", {angle}) + x(replace_index(i, last_dim, partner)) *
                                                                            apply_float_function("sin_", {angle}) *
                                                                            (2 * is_second - 1);
    return select(i.back() < rotated_count, rotated, x(i));
  });
}

OutputTensors lower_mlx_sdpa(Call& call) {
  const LazyTensor query = require_rank(call.get_tensor("query"), 4), key = require_rank(call.get_tensor("key"), 4);
  const LazyTensor value = require_rank(call.get_tensor("value"), 4);
  const std::optional<LazyTensor> mask = call.get_optional_tensor("attn_mask");
  if (key.sizes[2] != value.sizes[2]) throw_error("there are {} keys, but {} values", key.sizes[2], value.sizes[2]);
  Expr key_count = call.get_scalar_expr("key_count", key.sizes[2]);
  if (call.evaluate_guard(key_count < 0))
    throw_error("key_count must not be negative, got {}", call.get_int("key_count"));
  if (call.evaluate_guard(key_count > key.sizes[2])) key_count = key.sizes[2];
  // A mask has one column for each key that is used.
  const std::int64_t read_count =
      std::min(mask ? call.get_int("key_count", key.sizes[2]) : round_up_key_count(call, key_count), key.sizes[2]);
  const auto is_visible = [&](const Expr& query_index, const Expr& key_index) {
    return call.get_bool("is_causal") ? key_index <= key_count - query.sizes[2] + query_index : key_index < key_count;
  };
  return compute_attention(query, slice(key, 2, 0, read_count), slice(value, 2, 0, read_count),
                           call.get_operand("scale"), mask, is_visible, /*zeroes_masked_rows=*/true);
}

/// Images are [N, ..., C], and weights are [output channels, ..., input channels of a group].
OutputTensors lower_mlx_convolution(Call& call) {
  const LazyTensor weight = call.get_tensor("weight"),
                   input = require_rank(call.get_tensor("input"), weight.get_rank());
  return move_dim(lower_convolution(call, move_dim(input, -1, 1), move_dim(weight, -1, 1),
                                    call.get_def().has(ops::Trait::TransposedConvolution)),
                  1, -1);
}

LazyTensor fill_output(const Call& call, const Shape& sizes) {
  // A literal is stored as a double, whereas an `Expr` of a double has the precision of a float.
  const double* literal = call.frame.get_method().get_if<double>(call.get_value_id("fill_value"));
  const bool is_integer_literal = literal && is_integer(call.get_output_dtype());
  if (is_integer_literal && !(*literal >= -0x1p63 && *literal < 0x1p63))
    throw_error("fill_value {} does not fit in 64 bits", *literal);
  return make_filled_tensor(
      sizes, call.get_output_dtype(),
      is_integer_literal ? Expr(static_cast<std::int64_t>(*literal)) : call.get_scalar_expr("fill_value"));
}

/// Returns the number of columns by which the element at `index` is right of the diagonal that the argument `diagonal`
/// selects. The result is negative for an element below that diagonal.
Expr get_diagonal_distance(const Call& call, const Index& index) {
  if (index.size() < 2) throw_error("a triangular tensor must have at least 2 dimensions, got {}", index.size());
  return index.back() - index[index.size() - 2] -
         std::clamp<std::int64_t>(call.get_int("diagonal"), -(1 << 30), 1 << 30);
}

}  // namespace

OutputTensors apply_stock_lowering(std::string_view stock_name, Call& call) {
  return reuse_stock_lowering(call.get_def().name, stock_name).lower(call);
}

std::vector<Lowering> get_runtime_lowerings() {
  std::vector<Lowering> result{
      reuse_stock_lowering("mlx::arange", "aten::arange"),
      reuse_stock_lowering("mlx::as_strided", "aten::as_strided_copy"),
      reuse_stock_lowering("mlx::astype", "aten::clone"),
      reuse_stock_lowering("mlx::tile", "aten::repeat"),
      make_unary_lowering("mlx::round", round_to_decimals),
      make_unary_lowering("mlx::silu", silu),
      make_unary_lowering("mlx::square", [](const Expr& x) { return x * x; }),
      make_binary_lowering("mlx::logaddexp", compute_logaddexp),
      {"mlx::logsumexp", lower_logsumexp},
      {"mlx::std",
       [](Call& call) {
         return map_elements(apply_stock_lowering("aten::var", call)[0],
                             [](const Expr& variance) { return apply_op("accurate_sqrt_", {variance}); });
       }},
      // A sorted axis is a valid partition for every `kth`.
      {"mlx::sort mlx::partition", [](Call& call) { return apply_stock_lowering("aten::sort", call)[0]; }},
      {"mlx::argsort mlx::argpartition", [](Call& call) { return apply_stock_lowering("aten::sort", call)[1]; }},
      {"mlx::cumsum", lower_cumsum},
      {"mlx::cummax",
       [](Call& call) {
         return scan(call.get_tensor("self"), call.get_int("dim"),
                     [](const Index&, const Expr& earlier, const Expr& later) { return maximum(earlier, later); });
       }},
      {"mlx::rms_norm", [](Call& call) { return normalize_rows(call, call.get_tensor("input")); }},
      {"mlx::layer_norm",
       [](Call& call) {
         return normalize_rows(call, call.get_tensor("input") - mean(call.get_tensor("input"), {-1}));
       }},
      {"mlx::rope", lower_rope},
      {"mlx::sdpa", lower_mlx_sdpa},
      {"mlx::conv1d mlx::conv2d mlx::conv3d mlx::conv_transpose1d mlx::conv_transpose2d mlx::conv_transpose3d",
       lower_mlx_convolution},
      {"mlx::full", [](Call& call) { return fill_output(call, call.get_int_list("size")); }},
      {"mlx::full_like", [](Call& call) { return fill_output(call, call.get_sizes("self")); }},
      {"mlx::tri",
       [](Call& call) {
         return compute_tensor(call.get_int_list("size"),
                               [&](const Index& i) { return get_diagonal_distance(call, i) <= 0; });
       }},
      {"mlx::triu",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         // `false` is a zero that does not promote the type of `x`.
         return compute_tensor(
             x.sizes, [&](const Index& i) { return select(get_diagonal_distance(call, i) >= 0, x(i), false); });
       }},
  };
  result.append_range(get_layout_and_index_lowerings());
  result.append_range(get_matmul_lowerings());
  return result;
}

}  // namespace ptescope::backends::mlx::lowerings
