#pragma once

#include <vector>

#include "core/partition/partition_context.h"

namespace ptescope::backends::xnnpack {

/// A dynamic quantization is a call that chooses a scale and a zero point from the range of a float32 tensor, the calls
/// that quantize that tensor to int8 and dequantize it again, and their consumers. Each consumer is a linear layer or a
/// convolution with int8 weights, and may read the result through reshapes that keep the last axis. As in ExecuTorch's
/// exporter, XNNPACK replaces all of them by quantizing the input of each consumer, with one range per row or image.
///
/// Returns the indices of those instructions, without the reshapes, if `instruction_index` is one of them. The first
/// is the call that chooses the scale. Otherwise returns an empty list.
std::vector<int> find_dynamic_quantization(const partition::PartitionContext& context, int instruction_index);

}  // namespace ptescope::backends::xnnpack
