#include "core/backends/cortex_m/runtime_lowerings.h"

#include <algorithm>

#include "core/backends/cortex_m/fixed_point.h"
#include "core/backends/cortex_m/operands.h"
#include "core/runtime/lowering/common.h"

namespace ptescope::backends::cortex_m::lowerings {
namespace {

using namespace runtime;

/// Returns the argument `name` rounded to float32, as the Cortex-M kernels round a scale before they use it.
float get_float32(const Call& call, Call::Name name) { return static_cast<float>(call.get_double(name)); }

OutputTensors lower_quantize(Call& call) {
  const double inverse_scale = 1.0F / get_float32(call, "scale");
  const std::int32_t zero_point = get_int32(call, "zero_point");
  return map_elements(call.get_tensor("input"), [&](const Expr& x) {
    // Arm's conversion to an integer maps NaN to 0.
    const Expr rounded = select(is_nan(x), 0, apply_op("roundEven", {cast(x, ComputeType::Float) * inverse_scale}));
    return cast(clamp(rounded + zero_point, get_int32(call, "quant_min"), get_int32(call, "quant_max")),
                ComputeType::Int);
  });
}

OutputTensors lower_dequantize(Call& call) {
  const LazyTensor centered = add_offset(call.get_tensor("input"), -call.get_checked_int("zero_point", INT16_MIN));
  // The result is materialized. If it were fused into the shader of a following quantization, the shader compiler
  // could multiply the two scales first, which changes the rounding.
  return materialize_tensor(centered.sizes, [&](const Index& i) {
    return cast(centered(i), ComputeType::Float) * double{get_float32(call, "scale")};
  });
}

/// Subtracts the zero points from `self` and `other`, and applies `function` to each pair of elements. One operand may
/// have the shape [1, channels, 1, 1]; its elements are then repeated cyclically over the other's memory order.
LazyTensor map_centered_operands(const Call& call, const LazyTensor& self, const LazyTensor& other,
                                 const std::function<Expr(const Expr&, const Expr&)>& function) {
  const bool is_self_smaller = self.get_element_count() < other.get_element_count();
  const LazyTensor &smaller = is_self_smaller ? self : other, &larger = is_self_smaller ? other : self;
  if (self.sizes != other.sizes && (larger.get_rank() != 4 || smaller.sizes != Shape{1, larger.sizes[1], 1, 1}))
    throw_error("self and other must have equal shapes, or one must be [1, channels, 1, 1]; got [{}] and [{}]",
                fmt::join(self.sizes, ", "), fmt::join(other.sizes, ", "));
  const LazyTensor result = compute_tensor(larger.sizes, [&](const Index& i) {
    const auto read_centered = [&](const LazyTensor& x, Call::Name zero_point) {
      const Expr offset = flatten_index(i, larger.sizes);
      return x.read_flat(x.sizes == larger.sizes ? offset : offset % std::max<std::int64_t>(x.get_element_count(), 1)) -
             get_int32(call, zero_point);
    };
    return function(read_centered(self, "self_zero_point"), read_centered(other, "other_zero_point"));
  });
  return require_out_sizes(result, call.get_sizes("out"));
}

/// Requantizes `value` with the arguments `<prefix>_multiplier` and `<prefix>_shift`.
Expr requantize_per_tensor(const Call& call, const std::string& prefix, const Expr& value) {
  return requantize(value, get_int32(call, prefix + "_multiplier"), get_int32(call, prefix + "_shift"));
}

Expr requantize_to_output(const Call& call, const Expr& value) {
  return clamp_activation(call, requantize_per_tensor(call, "output", value) + get_int32(call, "output_zero_point"));
}

OutputTensors lower_add(Call& call) {
  constexpr int kExtraPrecisionBits = 20;
  return map_centered_operands(
      call, get_int8_tensor(call, "self"), get_int8_tensor(call, "other"), [&](const Expr& a, const Expr& b) {
        return requantize_to_output(call, requantize_per_tensor(call, "self", a << kExtraPrecisionBits) +
                                              requantize_per_tensor(call, "other", b << kExtraPrecisionBits));
      });
}

OutputTensors lower_multiply(Call& call) {
  return map_centered_operands(call, get_int8_tensor(call, "self"), get_int8_tensor(call, "other"),
                               [&](const Expr& a, const Expr& b) { return requantize_to_output(call, a * b); });
}

/// Divides in float32. A divisor that equals its zero point gives a quotient of 0.
OutputTensors lower_divide(Call& call) {
  constexpr double kMaxMagnitude = 1 << 24;  // Beyond the range of int16, and safe to convert to an integer.
  const std::int32_t max_value = call.get_output_dtype() == DType::Int16 ? INT16_MAX : INT8_MAX;
  const LazyTensor other = require_out_sizes(call.get_tensor("other"), call.get_sizes("out"));
  return map_centered_operands(call, call.get_tensor("self"), other, [&](const Expr& a, const Expr& b) {
    const Expr quotient = apply_op("accurate_divide_", {cast(a, ComputeType::Float), b});
    const Expr scaled = select(equal(b, 0), 0, quotient) * double{get_float32(call, "output_scale")};
    // Rounds ties away from zero, with no floating-point addition that could be fused with the product.
    const Expr magnitude = (cast(minimum(apply_op("abs", {scaled}), kMaxMagnitude) * 2, ComputeType::Int) + 1) >> 1;
    return clamp(select(scaled < 0, -magnitude, magnitude) + get_int32(call, "output_zero_point"), -max_value - 1,
                 max_value);
  });
}

OutputTensors lower_table_lookup(Call& call) {
  const LazyTensor table = reshape(get_int8_tensor(call, "lut"), {256});
  return reshape(map_elements(get_int8_tensor(call, "input"), [&](const Expr& x) { return table({x - INT8_MIN}); }),
                 call.get_sizes("out"));
}

OutputTensors lower_softmax(Call& call) {
  constexpr int kSumIntegerBits = 12, kOutputBits = 8;
  const LazyTensor x = require_out_sizes(get_int8_tensor(call, "input"), call.get_sizes("out"));
  if (x.normalize_dim(call.get_int("dim")) != x.normalize_dim(-1) || call.get_int("output_zero_point") != INT8_MIN)
    throw_error("dim must be the last dimension and output_zero_point must be -128, got {} and {}", call.get_int("dim"),
                call.get_int("output_zero_point"));
  const LazyTensor differences = x - reduce_dims(ReduceOp::Max, x, {-1});
  const LazyTensor exponentials = materialize_tensor(x.sizes, [&](const Index& i) {
    const Expr scaled = multiply_q31(differences(i) << clamp(get_int32(call, "input_shift"), Expr(0), 31),
                                     get_int32(call, "input_multiplier"));
    return select(differences(i) >= get_int32(call, "diff_min"), compute_fixed_point_exp(scaled), 0);
  });
  const LazyTensor row_sums = reduce_dims(
      ReduceOp::Sum,
      map_elements(exponentials, [&](const Expr& value) { return divide_by_power_of_two(value, kSumIntegerBits); }),
      {-1});
  return map_elements(exponentials, row_sums, [&](const Expr& exponential, const Expr& sum) {
    const Expr leading_zero_count = select(sum > 0, 31 - apply_op("findMSB", {sum}), 0);
    // Normalizes `sum` to [1, 2), and removes its leading bit.
    const Expr reciprocal = compute_fixed_point_reciprocal((sum << leading_zero_count) & INT32_MAX);
    const Expr shift = kSumIntegerBits - leading_zero_count + 31 - kOutputBits;
    const Expr probability = divide_by_power_of_two(multiply_q31(reciprocal, exponential), minimum(shift, 31));
    return clamp_activation(call, select(shift > 31, 0, probability) + INT8_MIN);
  });
}

/// An export for Helium, the vector extension of Cortex-M, has `kernel_sum` instead of `bias`. `kernel_sum` includes
/// the bias and the products of the weights with `input_offset`.
OutputTensors lower_linear(Call& call) {
  const bool has_kernel_sum = call.has_argument("kernel_sum");
  const LazyTensor x = add_offset(get_int8_tensor(call, "input"), has_kernel_sum ? 0 : get_int32(call, "input_offset"));
  const LazyTensor weights =
      add_offset(require_rank(get_int8_tensor(call, "weights"), 2), get_int32(call, "filter_offset"));
  LazyTensor accumulators = matmul(reshape(x, {-1, x.get_size(-1)}), transpose(weights));
  if (const auto addend = call.get_optional_tensor(has_kernel_sum ? "kernel_sum" : "bias"))
    accumulators = accumulators + reshape(convert_tensor(*addend, DType::Int32), {weights.sizes[0]});
  return require_out_sizes(
      reshape(requantize_sums(call, accumulators), replace_size(x.sizes, x.normalize_dim(-1), weights.sizes[0])),
      call.get_sizes("out"));
}

/// Despite their names, `lhs_zero_point` and `rhs_zero_point` are added to the operands, not subtracted.
OutputTensors lower_batch_matmul(Call& call) {
  const LazyTensor lhs = add_offset(require_rank(get_int8_tensor(call, "lhs"), 3), get_int32(call, "lhs_zero_point"));
  const LazyTensor rhs =
      add_offset(require_rank(get_int8_tensor(call, "rhs_transposed"), 3), get_int32(call, "rhs_zero_point"));
  if (lhs.sizes[0] != rhs.sizes[0])
    throw_error("lhs and rhs_transposed must have equal batch sizes, got {} and {}", lhs.sizes[0], rhs.sizes[0]);
  return require_out_sizes(
      map_elements(matmul(lhs, transpose(rhs)), [&](const Expr& sum) { return requantize_to_output(call, sum); }),
      call.get_sizes("out"));
}

/// `pre_pad` and `post_pad` have four entries in memory order. A tensor of lower rank uses the last ones.
OutputTensors lower_pad(Call& call) {
  const auto get_memory_sizes = [&](Call::Name name) {
    Shape sizes = call.get_sizes(name);
    if (sizes.size() > 4) throw_error("{} must have at most 4 dimensions, got {}", name, sizes.size());
    if (sizes.size() == 4 && is_channels_last(call, "input")) return to_nhwc_sizes(sizes);
    sizes.insert(sizes.begin(), 4 - sizes.size(), 1);
    return sizes;
  };
  const LazyTensor padded =
      pad(reshape(get_int8_tensor(call, "input"), get_memory_sizes("input")),
          call.get_checked_int_list("pre_pad", 4, /*min_value=*/0),
          call.get_checked_int_list("post_pad", 4, /*min_value=*/0), get_int32(call, "pad_value"));
  // If `input` has one channel, `out` need not be channels-last, so `reshape` checks only the element count.
  return reshape(padded, call.get_sizes("out"));
}

OutputTensors lower_transpose(Call& call) {
  return require_out_sizes(permute(get_int8_tensor(call, "input"), call.get_int_list("perm")), call.get_sizes("out"));
}

}  // namespace

std::vector<Lowering> get_runtime_lowerings() {
  std::vector<Lowering> lowerings{
      {"cortex_m::dequantize_per_tensor", lower_dequantize},
      reuse_stock_lowering("cortex_m::maximum", "aten::maximum"),
      reuse_stock_lowering("cortex_m::minimum", "aten::minimum"),
      {"cortex_m::pad", lower_pad},
      {"cortex_m::quantize_per_tensor", lower_quantize},
      {"cortex_m::quantized_activation", lower_table_lookup},
      {"cortex_m::quantized_add", lower_add},
      {"cortex_m::quantized_batch_matmul", lower_batch_matmul},
      {"cortex_m::quantized_div", lower_divide},
      {"cortex_m::quantized_linear cortex_m::quantized_linear_per_channel", lower_linear},
      {"cortex_m::quantized_mul", lower_multiply},
      {"cortex_m::softmax", lower_softmax},
      {"cortex_m::transpose", lower_transpose},
  };
  lowerings.append_range(get_image_lowerings());
  return lowerings;
}

}  // namespace ptescope::backends::cortex_m::lowerings
