// The Vulkan delegate's operators for training on the device.

#include "core/backends/vulkan/runtime_lowerings.h"
#include "core/runtime/lowering/common.h"

namespace ptescope::backends::vulkan::lowerings {

using namespace runtime;

namespace {

LazyTensor flatten_rows(const LazyTensor& x) { return reshape(x, {-1, x.get_size(-1)}); }

/// Expands `scales`, which is [groups, outputs] and may be padded along its last dimension, to one scale per weight.
LazyTensor expand_group_scales(const LazyTensor& scales, std::int64_t output_count, std::int64_t input_count,
                               int group_size) {
  if (require_rank(scales, 2).sizes[0] * group_size < input_count || scales.sizes[1] < output_count) {
    throw_error("scales of [{}] with group_size {} do not cover a weight of [{}, {}]", fmt::join(scales.sizes, ", "),
                group_size, output_count, input_count);
  }
  return compute_tensor({output_count, input_count}, [&](const Index& i) { return scales({i[1] / group_size, i[0]}); });
}

/// The gradient of `linear_q4gsw` with respect to its input. The argument `input` is the gradient of its output.
OutputTensors compute_input_gradient(Call& call) {
  const LazyTensor output_gradient = call.get_tensor("input");
  const LazyTensor quantized_weight =
      unpack_subbyte_values(require_rank(call.get_tensor("weight"), 2), /*bits=*/4, /*low_bits_first=*/true);
  const LazyTensor scales = expand_group_scales(call.get_tensor("weight_scales"), quantized_weight.sizes[0],
                                                quantized_weight.sizes[1], call.get_checked_int("group_size"));
  return reshape(matmul(flatten_rows(output_gradient), quantized_weight * scales),
                 replace_size(output_gradient.sizes, output_gradient.normalize_dim(-1), quantized_weight.sizes[1]));
}

/// Quantizes the floating-point weight `latent` to 4 bits with a zero point of 8. Each byte of the result holds an even
/// column in its low 4 bits, and the next column in its high 4 bits.
OutputTensors requantize_weight(Call& call) {
  const LazyTensor latent = require_rank(call.get_tensor("latent"), 2);
  const LazyTensor scales = expand_group_scales(call.get_tensor("scales"), latent.sizes[0], latent.sizes[1],
                                                call.get_checked_int("group_size"));
  const LazyTensor quantized_values = map_elements(latent, scales, [](const Expr& value, const Expr& scale) {
    return cast(clamp(select(equal(scale, 0), 0, apply_op("roundEven", {value / scale})), -8, 7), ComputeType::Int) + 8;
  });
  const LazyTensor pairs =
      reshape(pad(quantized_values, {0, 0}, {0, latent.sizes[1] % 2}, 0), {latent.sizes[0], -1, 2});
  return select_index(pairs, 2, 0) + select_index(pairs, 2, 1) * 16;
}

/// Returns the loss, summed over the rows and divided by `n_valid`, and its gradient with respect to `logits`. Rows
/// with a negative label are ignored.
OutputTensors compute_cross_entropy(Call& call) {
  const LazyTensor logits = require_rank(call.get_tensor("logits"), 2);
  const LazyTensor labels = reshape(call.get_tensor("labels"), {logits.sizes[0], 1});
  const double scale = 1 / call.get_double("n_valid");
  const LazyTensor log_probabilities = log_softmax(logits, 1);
  const LazyTensor losses = compute_tensor(labels.sizes, [&](const Index& i) {
    const Expr label = check_range(maximum(labels(i), 0), /*low=*/0, /*end=*/logits.sizes[1]);
    return select(labels(i) < 0, 0, log_probabilities({i[0], label}) * -scale);
  });
  const LazyTensor gradient = compute_tensor(logits.sizes, [&](const Index& i) {
    const Expr label = labels.read_broadcast(i);
    return select(label < 0, 0, (apply_float_function("exp_", {log_probabilities(i)}) - equal(label, i[1])) * scale);
  });
  return {reshape(reduce_dims(ReduceOp::Sum, losses, {0}), {}), gradient};
}

/// Updates the arguments `param`, `m` (the first moment) and `v` (the second moment) in place, and returns all three.
OutputTensors apply_adamw_step(Call& call) {
  const LazyTensor gradient = call.get_tensor("grad");
  const auto update_average = [&](Call::Name name, const LazyTensor& sample, double beta) {
    call.update_argument(name, call.get_tensor(name) * beta + sample * (1 - beta));
    return call.get_tensor(name);
  };
  const LazyTensor first_moment = update_average("m", gradient, call.get_double("beta1"));
  const LazyTensor second_moment = update_average("v", gradient * gradient, call.get_double("beta2"));
  const double learning_rate = call.get_double("lr");
  call.update_argument(
      "param", map_elements({call.get_tensor("param"), first_moment, second_moment}, [&](const Index& values) {
        const Expr denominator =
            apply_op("sqrt_", {values[2] / call.get_double("bias_correction2")}) + call.get_double("eps");
        return values[0] * (1 - learning_rate * call.get_double("weight_decay")) -
               values[1] * (learning_rate / call.get_double("bias_correction1")) / denominator;
      }));
  return {call.get_tensor("param"), first_moment, second_moment};
}

}  // namespace

std::vector<Lowering> get_training_lowerings() {
  return {
      {"et_vk::adamw_step", apply_adamw_step},
      {"et_vk::fused_ce", compute_cross_entropy},
      {"et_vk::linear_dW",
       [](Call& call) {
         return matmul(move_dim(flatten_rows(call.get_tensor("grad_output")), 0, 1),
                       flatten_rows(call.get_tensor("input")));
       }},
      {"et_vk::linear_q4gsw_backward", compute_input_gradient},
      {"et_vk::q4gsw_requant", requantize_weight},
  };
}

}  // namespace ptescope::backends::vulkan::lowerings
