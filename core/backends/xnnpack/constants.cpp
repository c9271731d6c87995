#include "core/backends/xnnpack/constants.h"

#include <algorithm>
#include <cmath>

#include "core/partition/partition_context.h"
#include "core/program/constant_data.h"

namespace ptescope::backends::xnnpack {

Tensor make_contiguous_constant(const Tensor& constant) {
  Tensor stored_elements = constant;
  stored_elements.quantization = nullptr;
  Tensor contiguous = Tensor::make_contiguous(constant.dtype, constant.sizes);
  contiguous.source = DataSource::Embedded;
  contiguous.data = make_contiguous(stored_elements).data;
  contiguous.quantization = constant.quantization;
  return contiguous;
}

Tensor convert_to_float32(const Tensor& constant) {
  Tensor contiguous = make_contiguous_constant(constant);
  if (contiguous.dtype == DType::Float32) return contiguous;
  const Quantization quantization = constant.quantization ? *constant.quantization : Quantization{};
  const bool is_per_channel = quantization.scheme == Quantization::Scheme::PerChannel;
  std::vector<float> elements(get_element_count(constant.sizes));
  // Consecutive elements in runs of this length share a scale.
  const std::size_t run_length =
      is_per_channel ? compute_dense_strides(constant.sizes, contiguous.dim_order)[quantization.channel_dim]
                     : elements.size();
  const std::size_t element_bytes = get_element_bytes(constant.dtype);
  for (std::size_t start = 0; start < elements.size(); start += run_length) {
    const float scale =
        is_per_channel
            ? quantization.scales.read<float>(start / run_length * sizeof(float) % quantization.scales.size())
            : quantization.scale;
    for (std::size_t index = start; index < start + run_length; ++index) {
      const double stored = read_element(constant.dtype, contiguous.data.data() + index * element_bytes);
      elements[index] = static_cast<float>((stored - quantization.zero_point) * scale);
    }
  }
  return partition::make_float_constant(constant.sizes, std::move(elements));
}

bool is_symmetric_int8_weight(const Tensor& weight, int output_axis) {
  const Quantization* quantization = weight.quantization.get();
  return weight.has_data() && weight.dtype == DType::Int8 && quantization && quantization->zero_point == 0 &&
         (quantization->scheme == Quantization::Scheme::PerTensor || quantization->channel_dim == output_axis);
}

std::vector<float> list_channel_scales(const Tensor& weight) {
  std::vector<float> scales(weight.sizes.at(0), weight.quantization->scale);
  if (weight.quantization->scheme == Quantization::Scheme::PerTensor) return scales;
  for (std::size_t channel = 0; channel < scales.size(); ++channel)
    scales[channel] = weight.quantization->scales.read<float>(channel * sizeof(float));
  return scales;
}

std::optional<Tensor> quantize_bias(const Tensor& bias, float input_scale, const Tensor& weight) {
  // Half of the range of int32 is left for the products that XNNPACK adds to the bias.
  constexpr double kMaxMagnitude = 0x1p30;
  std::vector<float> scales = list_channel_scales(weight);
  std::vector<std::int32_t> elements;
  for (float& scale : scales) {
    scale *= input_scale;
    const double element = std::nearbyint(read_dequantized_element(bias, elements.size()) / scale);
    if (!std::isnormal(scale) || !(std::abs(element) <= kMaxMagnitude)) return std::nullopt;
    elements.push_back(static_cast<std::int32_t>(element));
  }
  Quantization quantization{.scheme = weight.quantization->scheme};
  if (quantization.scheme == Quantization::Scheme::PerTensor) {
    quantization.scale = scales.front();
  } else {
    quantization.scales = Blob::from_vector(std::move(scales));
  }
  Tensor quantized = Tensor::make_contiguous(DType::Int32, bias.sizes);
  quantized.source = DataSource::Embedded;
  quantized.data = Blob::from_vector(std::move(elements));
  quantized.quantization = std::make_shared<const Quantization>(std::move(quantization));
  return quantized;
}

Tensor convert_to_per_channel(const Tensor& weight, bool may_pack) {
  Tensor result = weight;
  Quantization quantization{.scheme = Quantization::Scheme::PerChannel,
                            .scales = Blob::from_vector(list_channel_scales(weight))};
  const std::span<const std::byte> bytes = weight.data.as_bytes();
  // A 4-bit element is stored as an unsigned value with an offset of 8.
  const auto add_offset = [](std::byte element) {
    return static_cast<std::uint8_t>(std::to_integer<int>(element) + 8);
  };
  if (may_pack && weight.sizes.size() == 2 && weight.sizes[1] % 2 == 0 &&
      std::ranges::all_of(bytes, [&](std::byte element) { return add_offset(element) < 16; })) {
    std::vector<std::uint8_t> packed(bytes.size() / 2);
    for (std::size_t index = 0; index < packed.size(); ++index)
      packed[index] = add_offset(bytes[2 * index]) | add_offset(bytes[2 * index + 1]) << 4;
    result.dtype = DType::UInt8;
    result.data = Blob::from_vector(std::move(packed));
    quantization.bits = 4;
    quantization.zero_point = 8;
  }
  result.quantization = std::make_shared<const Quantization>(std::move(quantization));
  return result;
}

}  // namespace ptescope::backends::xnnpack
