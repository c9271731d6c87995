#include <numeric>

#include "core/runtime/lowering/common.h"

namespace ptescope::runtime {
namespace {

/// Multiplies `x` by the optional argument `weight` and adds the optional `bias`, both along dimension 1.
LazyTensor apply_channel_affine(const Call& call, const LazyTensor& x) {
  return add_bias(
      call,
      call.has_argument("weight") ? x * broadcast_along_dim(call.get_tensor("weight"), /*dim=*/1, x.get_rank()) : x,
      /*dim=*/1);
}

OutputTensors lower_batch_norm(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  if (call.has_argument("running_mean")) {
    if (call.get_bool("training")) throw_error("training=true is not supported with running_mean and running_var");
    const auto read_per_channel = [&](Call::Name name) {
      return broadcast_along_dim(call.get_tensor(name), /*dim=*/1, x.get_rank());
    };
    return apply_channel_affine(
        call, (x - read_per_channel("running_mean")) * compute_rstd(call, read_per_channel("running_var")));
  }
  // Without running statistics, the mean and variance are computed from `x`. `results` holds the normalized tensor, the
  // mean and the reciprocal standard deviation (rstd).
  const OutputTensors results = normalize_dims(call, reshape(x, {x.get_size(0), x.get_size(1), -1}), {0, 2});
  return {apply_channel_affine(call, reshape(results[0], x.sizes)), reshape(results[1], {-1}),
          reshape(results[2], {-1})};
}

OutputTensors lower_group_norm(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  const Shape statistics_sizes{x.get_size(0), call.get_checked_int("group")};
  // `results` holds the normalized tensor, and the mean and rstd of each group, which are returned as [batch, groups].
  const OutputTensors results = normalize_dims(call, reshape(x, {statistics_sizes[0], statistics_sizes[1], -1}), {2});
  return {apply_channel_affine(call, reshape(results[0], x.sizes)), reshape(results[1], statistics_sizes),
          reshape(results[2], statistics_sizes)};
}

OutputTensors lower_layer_norm(Call& call) {
  Shape dims(call.get_int_list("normalized_shape").size());
  std::ranges::iota(dims, -std::ssize(dims));
  OutputTensors results = normalize_dims(call, call.get_tensor("input"), dims);
  if (call.has_argument("weight")) results[0] = results[0] * call.get_tensor("weight");
  if (call.has_argument("bias")) results[0] = results[0] + call.get_tensor("bias");
  return results;
}

}  // namespace

OutputTensors normalize_dims(const Call& call, const LazyTensor& x, const Shape& dims) {
  const LazyTensor average = mean(x, dims);
  const LazyTensor rstd = compute_rstd(
      call, mean(map_elements(x - average, [](const Expr& deviation) { return deviation * deviation; }), dims));
  return {(x - average) * rstd, average, rstd};
}

LazyTensor compute_rstd(const Call& call, const LazyTensor& variance) {
  return map_elements(variance,
                      [&](const Expr& value) { return 1.0 / apply_op("sqrt_", {value + call.get_double("eps")}); });
}

std::vector<Lowering> get_norm_lowerings() {
  return {
      {"aten::_native_batch_norm_legit aten::_native_batch_norm_legit_no_training", lower_batch_norm},
      {"aten::native_group_norm", lower_group_norm},
      {"aten::native_layer_norm", lower_layer_norm},
  };
}

}  // namespace ptescope::runtime
