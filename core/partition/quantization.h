#pragma once

#include <optional>

#include "core/partition/partition_context.h"

/// Reads the parameters of quantize and dequantize calls.
namespace ptescope::partition {

/// Returns the per-tensor quantization that the arguments `scale` and `zero_point` of `call` state. Returns nullopt
/// unless both are literals, the scale is a positive normal float32 and the zero point is in the range of int8.
std::optional<Quantization> find_literal_quantization(const PartitionContext& context, const KernelCall& call);

/// If `call` dequantizes an int8 or int32 constant to float32 with a stock kernel, returns that constant with the
/// call's quantization. Returns nullopt for any other call, and if a per-channel zero point is not 0.
std::optional<Tensor> fold_dequantization(const PartitionContext& context, const KernelCall& call);

}  // namespace ptescope::partition
