#include "core/partition/quantization.h"

#include <cmath>

#include "core/ops/operator_def.h"

namespace ptescope::partition {
namespace {

bool is_valid_scale(double scale) { return scale > 0 && std::isnormal(static_cast<float>(scale)); }

/// Returns nullopt unless `scales` is a constant with a valid scale per channel of `input`, and each zero point is 0.
std::optional<Quantization> find_channel_quantization(const PartitionContext& context, const KernelCall& call,
                                                      const Tensor& input) {
  const ValueId zero_points_id = context.method.find_argument(call, "zero_points");
  const Tensor* scales = context.find_constant(context.method.find_argument(call, "scales"));
  const Tensor* zero_points = context.find_constant(zero_points_id);
  if (!scales || context.method.find_argument(call, "axis") == kNoValue) return std::nullopt;
  const auto axis = context.shapes.get_axis(call, "axis", input.sizes.size());
  if (!axis || input.sizes.empty() || scales->sizes != Shape{input.sizes[*axis]} ||
      (zero_points ? zero_points->sizes != scales->sizes : !context.method.get_if<Null>(zero_points_id)))
    return std::nullopt;
  std::vector<float> channel_scales;
  for (std::int64_t channel = 0; channel < input.sizes[*axis]; ++channel) {
    const double scale = read_dequantized_element(*scales, channel);
    if (!is_valid_scale(scale) || (zero_points && read_dequantized_element(*zero_points, channel) != 0))
      return std::nullopt;
    channel_scales.push_back(static_cast<float>(scale));
  }
  return Quantization{.scheme = Quantization::Scheme::PerChannel,
                      .scales = Blob::from_vector(std::move(channel_scales)),
                      .channel_dim = *axis};
}

}  // namespace

std::optional<Quantization> find_literal_quantization(const PartitionContext& context, const KernelCall& call) {
  const auto scale = get_scalar_literal(context, context.method.find_argument(call, "scale"));
  const auto zero_point = get_scalar_literal(context, context.method.find_argument(call, "zero_point"));
  if (!scale || !is_valid_scale(*scale) || !zero_point || !(*zero_point >= -128 && *zero_point <= 127))
    return std::nullopt;
  return Quantization{.scale = static_cast<float>(*scale), .zero_point = static_cast<std::int32_t>(*zero_point)};
}

std::optional<Tensor> fold_dequantization(const PartitionContext& context, const KernelCall& call) {
  const ops::OperatorDef& def = ops::get_def(context.method, call);
  if (!def.has(ops::Trait::Dequantizes) || !ops::is_stock_library(def.library)) return std::nullopt;
  const Tensor* input = context.find_constant(context.method.find_argument(call, "input"));
  const Tensor& out = *context.method.get_tensor(call.result);
  if (!input || input->quantization || (input->dtype != DType::Int8 && input->dtype != DType::Int32) ||
      input->get_size_bytes() == 0 || out.dtype != DType::Float32 || out.sizes != input->sizes ||
      (out.dim_order != input->dim_order && !(out.is_contiguous() && input->is_contiguous())))
    return std::nullopt;
  std::optional<Quantization> quantization = find_literal_quantization(context, call);
  if (!quantization) quantization = find_channel_quantization(context, call, *input);
  if (!quantization) return std::nullopt;
  Tensor folded = *input;
  folded.quantization = std::make_shared<const Quantization>(*std::move(quantization));
  return folded;
}

}  // namespace ptescope::partition
