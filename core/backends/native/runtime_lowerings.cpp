#include <cfloat>
#include <numeric>

#include "core/backends/native/operators.h"
#include "core/runtime/lowering/attention.h"
#include "core/runtime/lowering/elementwise.h"

namespace ptescope::backends::native {
namespace lowerings {

using namespace runtime;

namespace {

OutputTensors lower_general_matmul(Call& call) {
  const LazyTensor left = call.get_tensor("self"), right = call.get_tensor("other");
  if (right.get_rank() == 2) return linear(left, transpose(right));
  // A vector is a row on the left and a column on the right, and that axis is removed from the product.
  LazyTensor product =
      matmul(left.get_rank() == 1 ? unsqueeze(left, 0) : left, right.get_rank() == 1 ? unsqueeze(right, 1) : right);
  if (left.get_rank() == 1) product = select_index(product, -2, 0);
  return right.get_rank() == 1 ? select_index(product, -1, 0) : product;
}

OutputTensors lower_rms_norm(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  Shape dims(call.get_int_list("normalized_shape").size());
  std::ranges::iota(dims, -std::ssize(dims));
  const double epsilon = call.get_double("eps", x.get_dtype() == DType::Float64 ? DBL_EPSILON : FLT_EPSILON);
  const LazyTensor normalized = x * map_elements(mean(x * x, dims), [&](const Expr& mean_square) {
                                  return 1.0 / apply_op("sqrt_", {mean_square + epsilon});
                                });
  return call.has_argument("weight") ? normalized * call.get_tensor("weight") : normalized;
}

Expr compute_softplus(const Call& call, const Expr& x) {
  const Expr scaled = x * call.get_double("beta");
  return select(
      scaled > call.get_double("threshold"), x,
      apply_float_function("log1p_", {apply_float_function("exp_", {scaled})}) * (1 / call.get_double("beta")));
}

/// Rotates the leading features of `input`, [batch, heads, positions, features], in pairs. A pair is two adjacent
/// features if `interleaved` is set, and otherwise features i and i + the number of frequencies.
OutputTensors lower_rope(Call& call) {
  const LazyTensor x = require_rank(call.get_tensor("input"), 4);
  const LazyTensor frequencies = require_rank(call.get_tensor("inv_freq"), 1);
  const LazyTensor positions = expand_to(call.get_tensor("position_ids"), {x.sizes[0], x.sizes[2]});
  const std::int64_t pair_count = frequencies.sizes[0];
  if (pair_count == 0 || 2 * pair_count > x.sizes[3])
    throw_error("inv_freq must have 1 to {} elements, got {}", x.sizes[3] / 2, pair_count);
  const bool is_interleaved = call.get_bool("interleaved");
  return compute_tensor(x.sizes, [&](const Index& i) {
    const Expr feature = minimum(i[3], 2 * pair_count - 1);
    const Expr paired_element = x(replace_index(
        i, 3, is_interleaved ? feature / 2 * 2 + 1 - feature % 2 : (feature + pair_count) % (2 * pair_count)));
    const Expr is_first_in_pair = is_interleaved ? equal(feature % 2, 0) : feature < pair_count;
    const Expr angle = positions({i[0], i[2]}) * frequencies({is_interleaved ? feature / 2 : feature % pair_count});
    const Expr rotated =
        x(i) * apply_float_function("cos_", {angle}) +
        select(is_first_in_pair, -paired_element, paired_element) * apply_float_function("sin_", {angle});
    return select(i[3] < 2 * pair_count, rotated * call.get_double("attention_scale"), x(i));
  });
}

/// Returns the argument `name`, which has one element per `block_size` block of `x`, expanded to the shape of `x`.
/// An absent or empty argument is 0.
LazyTensor expand_block_parameter(const Call& call, Call::Name name, const LazyTensor& x) {
  if (!call.has_argument(name) || call.get_tensor(name).get_element_count() == 0)
    return make_filled_tensor({}, DType::Int32, 0);
  const Shape block_sizes = call.get_checked_int_list("block_size", x.get_rank(), /*min_value=*/1);
  Shape block_counts = x.sizes;
  for (int dim = 0; dim < x.get_rank(); ++dim) {
    if (x.sizes[dim] % block_sizes[dim] != 0)
      throw_error("block_size [{}] does not divide the shape [{}]", fmt::join(block_sizes, ", "),
                  fmt::join(x.sizes, ", "));
    block_counts[dim] /= block_sizes[dim];
  }
  const LazyTensor parameters = reshape(call.get_tensor(name), block_counts);
  return compute_tensor(x.sizes, [&](Index i) {
    for (int dim = 0; dim < x.get_rank(); ++dim) i[dim] = i[dim] / block_sizes[dim];
    return parameters(i);
  });
}

OutputTensors lower_quantize_affine(Call& call) {
  const DType dtype = call.get_output_dtype();
  if (!is_integer(dtype) || get_element_bytes(dtype) > 4 || dtype == DType::UInt16 || dtype == DType::UInt32)
    throw_error("output_dtype must be uint8, int8, int16 or int32, got {}", get_dtype_name(dtype));
  const std::int64_t code_count = std::int64_t{1} << 8 * get_element_bytes(dtype);
  const std::int64_t dtype_min = dtype == DType::UInt8 ? 0 : -code_count / 2;
  const LazyTensor x = call.get_tensor("input");
  return quantize(x, expand_block_parameter(call, "scale", x), expand_block_parameter(call, "zero_point", x),
                  call.get_int("quant_min", dtype_min), call.get_int("quant_max", dtype_min + code_count - 1));
}

OutputTensors lower_dequantize_affine(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  return dequantize(x, expand_block_parameter(call, "scale", x), expand_block_parameter(call, "zero_point", x));
}

}  // namespace
}  // namespace lowerings

std::vector<runtime::Lowering> get_runtime_lowerings() {
  using namespace lowerings;
  return {
      make_unary_lowering("aten::silu", silu),
      make_unary_lowering("aten::softplus", compute_softplus),
      {"aten::matmul", lower_general_matmul},
      {"aten::rms_norm", lower_rms_norm},
      {"aten::scaled_dot_product_attention", [](Call& call) { return lower_sdpa(call, /*zeroes_masked_rows=*/true); }},
      {"native::rope", lower_rope},
      {"torchao::quantize_affine", lower_quantize_affine},
      {"torchao::dequantize_affine", lower_dequantize_affine},
  };
}

}  // namespace ptescope::backends::native
