#include <cmath>
#include <numbers>

#include "core/runtime/lowering/common.h"
#include "core/runtime/lowering/complex.h"

namespace ptescope::runtime {
namespace {

LazyTensor make_full_output(const Call& call, const Shape& sizes, const Expr& value) {
  return make_filled_tensor(sizes, call.get_output_dtype(), value);
}

OutputTensors lower_arange(Call& call) {
  const Expr start = call.get_scalar_expr("start", 0);
  const Expr step = call.get_scalar_expr("step", 1);
  // If `start` and `end` depend on the same symbolic input, their difference is constant and needs no guard.
  const auto constant_distance = (call.get_scalar_expr("end") - start).get_constant_value();
  const double step_value = call.get_double("step", 1);
  const double length = std::ceil(
      (constant_distance ? *constant_distance : call.get_double("end") - call.get_double("start", 0)) / step_value);
  if (!(length >= 0 && length <= INT32_MAX))
    throw_error("start, end and step ({}) imply a length of {}, which is outside [0, {}]", step_value, length,
                INT32_MAX);
  const ComputeType type = std::max({get_compute_type(call.get_output_tensor().dtype), start->type, step->type});
  const Shape sizes{static_cast<std::int64_t>(length)};
  // 32-bit arithmetic does not require Vulkan's shaderInt64 feature. The limit 1e9 is safely below INT32_MAX.
  const bool fits_in_int32 = type == ComputeType::Long && start->type == ComputeType::Int &&
                             std::abs(length * step_value) < 1e9 && start.get_constant_value() == 0;
  return compute_tensor(
      sizes, [&](const Index& i) { return start + cast(i[0], fits_in_int32 ? ComputeType::Int : type) * step; });
}

/// Returns a uniform sample in [0, 1) with 24 random bits. Samples are independent across values of `element_index`,
/// calls of this function, and executions of the method.
Expr draw_uniform(const Call& call, const Expr& element_index) {
  const auto hash_word = [](const Expr& word) { return apply_op("hash_int", {word}); };
  const Expr stream_key = hash_word(call.frame.get_trace().draw_seed());
  return (hash_word(hash_word(element_index) ^ stream_key) & 0xffffff) * 0x1p-24;
}

/// Returns samples of the standard normal distribution if `is_normal` is set, and uniform samples in [0, 1) otherwise.
LazyTensor make_random_tensor(const Call& call, bool is_normal) {
  const Shape sizes = call.get_int_list("size");
  return compute_tensor(sizes, [&](const Index& i) {
    Expr sample = draw_uniform(call, flatten_index(i, sizes));
    if (!is_normal) return sample;
    // The Box-Muller transform.
    const Expr radius = apply_op("sqrt_", {-2.0 * apply_float_function("log_", {1.0 - sample})});
    return radius * apply_float_function("cos_", {2 * std::numbers::pi * draw_uniform(call, flatten_index(i, sizes))});
  });
}

OutputTensors lower_dropout(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  const double drop_probability = call.get_int("train", /*fallback=*/1) ? call.get_double("p") : 0;
  const LazyTensor keep_mask = materialize_tensor(
      x.sizes, [&](const Index& i) { return draw_uniform(call, flatten_index(i, x.sizes)) >= drop_probability; });
  return {x * keep_mask * (drop_probability < 1 ? 1 / (1 - drop_probability) : 0), keep_mask};
}

}  // namespace

std::vector<Lowering> get_creation_lowerings() {
  return {
      {"aten::arange", lower_arange},
      make_componentwise({"aten::zeros aten::empty dim_order_ops::_empty_dim_order",
                          [](Call& call) { return make_full_output(call, call.get_int_list("size"), 0); }}),
      {"aten::ones", [](Call& call) { return make_full_output(call, call.get_int_list("size"), 1); }},
      {"aten::full",
       [](Call& call) {
         return make_full_output(call, call.get_int_list("size"), call.get_scalar_expr("fill_value"));
       }},
      {"aten::full_like",
       [](Call& call) { return make_full_output(call, call.get_sizes("self"), call.get_scalar_expr("fill_value")); }},
      {"aten::zeros_like", [](Call& call) { return make_full_output(call, call.get_sizes("self"), 0); }},
      {"aten::ones_like", [](Call& call) { return make_full_output(call, call.get_sizes("self"), 1); }},
      {"aten::scalar_tensor", [](Call& call) { return make_full_output(call, {}, call.get_scalar_expr("s")); }},
      {"aten::fill",
       [](Call& call) {
         return call.is_tensor("value") ? expand_to(call.get_tensor("value"), call.get_sizes("self"))
                                        : make_full_output(call, call.get_sizes("self"), call.get_scalar_expr("value"));
       }},
      {"aten::rand", [](Call& call) { return make_random_tensor(call, /*is_normal=*/false); }},
      {"aten::randn", [](Call& call) { return make_random_tensor(call, /*is_normal=*/true); }},
      {"aten::native_dropout", lower_dropout},
  };
}

}  // namespace ptescope::runtime
