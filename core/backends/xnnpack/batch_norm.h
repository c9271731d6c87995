#pragma once

#include <optional>
#include <vector>

#include "core/partition/partition_context.h"

namespace ptescope::backends::xnnpack {

/// A batch norm at inference: `(x - mean) * scale + bias` for each channel.
struct BatchNormParameters {
  std::vector<float> means, scales, biases;
};

/// Returns nullopt unless `eps` is a literal, and the running statistics, weight and bias of `call` are constants with
/// `channel_count` elements. The weight and the bias may also be None.
std::optional<BatchNormParameters> get_batch_norm_parameters(const partition::PartitionContext& context,
                                                             const KernelCall& call, std::int64_t channel_count);

struct ConvolutionConstants {
  Tensor weight;  ///< Its first axis is the output channel axis.
  std::optional<Tensor> bias;
};

/// Returns the float32 constants of one convolution that computes `convolution` followed by `batch_norm`.
ConvolutionConstants fold_batch_norm(const ConvolutionConstants& convolution, const BatchNormParameters& batch_norm);

}  // namespace ptescope::backends::xnnpack
