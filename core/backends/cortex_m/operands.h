#pragma once

#include "core/runtime/lowering/call.h"

/// The conventions for operands and results that the Cortex-M kernels share.
namespace ptescope::backends::cortex_m::lowerings {

using runtime::Call;
using runtime::Expr;
using runtime::LazyTensor;

/// Returns an integer argument, truncated to 32 bits as the Cortex-M kernels do.
std::int32_t get_int32(const Call& call, Call::Name name);
/// Returns the tensor argument `name`. Throws unless that tensor and the argument `out` are int8.
LazyTensor get_int8_tensor(const Call& call, Call::Name name);
/// Returns `x` plus `offset`, as int32.
LazyTensor add_offset(const LazyTensor& x, std::int32_t offset);
/// Clamps `value` to [`activation_min`, `activation_max`], or to the int8 range if the operator lacks those arguments.
Expr clamp_activation(const Call& call, const Expr& value);
/// Requantizes `accumulators` with `requantize_multipliers` and `requantize_shifts`. Each is a tensor with a value per
/// index of the last dimension, or an integer list whose first item applies to all elements. Then adds `output_offset`
/// and applies `clamp_activation`.
LazyTensor requantize_sums(const Call& call, const LazyTensor& accumulators);

/// Whether the Cortex-M kernels treat the argument `name` as channels-last: it has rank 4, and either has the dim order
/// (0, 2, 3, 1) or has sizes for which that order and the contiguous one give the same memory layout.
bool is_channels_last(const Call& call, Call::Name name);
/// Converts [N, C, H, W] to [N, H, W, C].
Shape to_nhwc_sizes(const Shape& sizes);
/// Returns `result`. Throws unless its sizes are `out_sizes`, since the Cortex-M kernel does not resize `out`.
LazyTensor require_out_sizes(LazyTensor result, const Shape& out_sizes);

}  // namespace ptescope::backends::cortex_m::lowerings
