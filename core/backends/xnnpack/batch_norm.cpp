#include "core/backends/xnnpack/batch_norm.h"

#include <array>
#include <cmath>
#include <cstring>

#include "core/backends/xnnpack/constants.h"

namespace ptescope::backends::xnnpack {

std::optional<BatchNormParameters> get_batch_norm_parameters(const partition::PartitionContext& context,
                                                             const KernelCall& call, std::int64_t channel_count) {
  std::array<std::vector<double>, 4> parameter_values;
  const std::array parameter_names{"weight", "bias", "running_mean", "running_var"};
  for (std::size_t i = 0; i < parameter_names.size(); ++i) {
    const ValueId value = context.method.find_argument(call, parameter_names[i]);
    const Tensor* tensor = context.find_constant(value);
    // The weight and the bias (i < 2) may be None, and then default to 1 and 0.
    if (tensor ? tensor->sizes != Shape{channel_count} : i >= 2 || context.method.get_tensor(value))
      return std::nullopt;
    for (std::int64_t channel = 0; channel < channel_count; ++channel)
      parameter_values[i].push_back(tensor ? read_dequantized_element(*tensor, channel) : i == 0 ? 1 : 0);
  }
  const auto& [weights, biases, means, variances] = parameter_values;
  const auto eps = partition::get_scalar_literal(context, context.method.find_argument(call, "eps"));
  if (!eps) return std::nullopt;
  BatchNormParameters parameters{{means.begin(), means.end()}, {}, {biases.begin(), biases.end()}};
  for (std::int64_t channel = 0; channel < channel_count; ++channel)
    parameters.scales.push_back(static_cast<float>(weights[channel] / std::sqrt(variances[channel] + *eps)));
  return parameters;
}

ConvolutionConstants fold_batch_norm(const ConvolutionConstants& convolution, const BatchNormParameters& batch_norm) {
  std::vector<float> weights(get_element_count(convolution.weight.sizes));
  std::memcpy(weights.data(), convert_to_float32(convolution.weight).data.data(), weights.size() * sizeof(float));
  const std::size_t channel_count = batch_norm.scales.size();
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] *= batch_norm.scales[i / (weights.size() / channel_count)];
  std::vector<float> biases;
  for (std::size_t channel = 0; channel < channel_count; ++channel) {
    const double bias = convolution.bias ? read_dequantized_element(*convolution.bias, channel) : 0;
    biases.push_back(static_cast<float>((bias - batch_norm.means[channel]) * batch_norm.scales[channel] +
                                        batch_norm.biases[channel]));
  }
  return {partition::make_float_constant(convolution.weight.sizes, std::move(weights)),
          partition::make_float_constant({std::int64_t(channel_count)}, std::move(biases))};
}

}  // namespace ptescope::backends::xnnpack
