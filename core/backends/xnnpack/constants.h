#pragma once

#include <optional>

#include "core/program/tensor.h"

/// Converts the constants of a lowered graph. Each has data, and is float32, float16, or int8 or int32 with a
/// per-tensor or per-channel quantization. The real value of an element is its value after any dequantization.
namespace ptescope::backends::xnnpack {

/// Returns `constant` with a contiguous dim order, and with the same dtype and quantization.
Tensor make_contiguous_constant(const Tensor& constant);
/// Returns the real values of `constant` as a contiguous float32 constant.
Tensor convert_to_float32(const Tensor& constant);

/// Returns whether `weight` is int8 with a zero point of 0, and has one scale or one per index of `output_axis`.
bool is_symmetric_int8_weight(const Tensor& weight, int output_axis = 0);
/// Returns the scale of each output channel of a weight for which `is_symmetric_int8_weight` is true.
std::vector<float> list_channel_scales(const Tensor& weight);

/// Returns the float32 `bias` rounded to int32, with `input_scale` times the scales of the int8 `weight` as its scales.
/// Returns nullopt if the magnitude of a rounded element exceeds 2^30, or if a scale is not a normal number.
std::optional<Tensor> quantize_bias(const Tensor& bias, float input_scale, const Tensor& weight);

/// Returns the contiguous int8 `weight` with one scale per output channel. With `may_pack`, a matrix whose elements fit
/// in 4 bits, and whose rows have an even length, is stored with two elements per byte. No real value changes.
Tensor convert_to_per_channel(const Tensor& weight, bool may_pack);

}  // namespace ptescope::backends::xnnpack
