#include <cfloat>
#include <numeric>

#include "core/runtime/lowering/common.h"

namespace ptescope::runtime {
namespace {

using Scheme = Quantization::Scheme;

/// Quantized arithmetic uses 32-bit types, although scales and zero points are stored as 64-bit values.
Expr cast_to_float(const Expr& x) { return cast(x, ComputeType::Float); }
Expr round_to_even(const Expr& x) { return apply_op("roundEven", {x}); }

struct ValueRange {
  LazyTensor low;
  LazyTensor high;
};

/// Returns the minimum and maximum over the last `dim_count` dimensions, extended to include zero.
ValueRange compute_range_with_zero(const LazyTensor& x, int dim_count) {
  Shape reduced_dims(dim_count);
  std::ranges::iota(reduced_dims, -dim_count);
  Shape stacked_sizes = x.sizes;
  stacked_sizes.insert(stacked_sizes.begin(), 2);
  // One GPU kernel computes both extremes: entry 0 of the added dimension is the maximum of -x, and entry 1 that of x.
  const LazyTensor extremes =
      reduce_dims(ReduceOp::Max,
                  compute_tensor(stacked_sizes,
                                 [&](const Index& i) { return cast_to_float(x.read_broadcast(i)) * (i[0] * 2 - 1); }),
                  reduced_dims);
  return {map_elements(select_index(extremes, 0, 0), [](const Expr& value) { return 0.0 - maximum(value, 0); }),
          map_elements(select_index(extremes, 0, 1), [](const Expr& value) { return maximum(value, 0); })};
}

/// Returns the scale and zero point that map `range` onto [`quant_min`, `quant_max`].
OutputTensors compute_affine_qparams(const ValueRange& range, std::int64_t quant_min, std::int64_t quant_max,
                                     double min_scale) {
  const LazyTensor scale = map_elements(range.high - range.low, [&](const Expr& width) {
    return maximum(width / static_cast<double>(quant_max - quant_min), min_scale);
  });
  return {scale, map_elements(range.low / scale, [&](const Expr& scaled_min) {
            return clamp(round_to_even(quant_min - scaled_min), quant_min, quant_max);
          })};
}

/// Returns the scale and zero point of each slice over the last `dim_count` dimensions. As in ExecuTorch's quantized
/// kernels, an all-zero slice gets a scale of 0.1, and a scale is at least 6.1e-5, about the smallest normal float16.
OutputTensors choose_qparams(const LazyTensor& x, int dim_count, std::int64_t quant_min, std::int64_t quant_max) {
  const ValueRange range = compute_range_with_zero(x, dim_count);
  OutputTensors qparams = compute_affine_qparams(range, quant_min, quant_max, FLT_MIN);
  qparams[0] =
      map_elements(qparams[0], [](const Expr& scale) { return select(scale <= FLT_MIN, 0.1, maximum(scale, 6.1e-5)); });
  return qparams;
}

/// Returns the scale or zero point argument `per_tensor_name`, or else `per_axis_name`, reshaped to broadcast over the
/// argument `input`. `per_axis_name` has one entry per index of dimension `axis` or, if the call has no `axis`, one
/// per token (row of the last dimension). Returns 0 if the call has neither `per_tensor_name` nor `per_axis_name`.
LazyTensor get_qparam(const Call& call, Call::Name per_tensor_name, Call::Name per_axis_name) {
  if (call.has_argument(per_tensor_name)) return reshape(call.get_operand(per_tensor_name), {});
  if (!call.has_argument(per_axis_name)) return make_filled_tensor({}, DType::Int32, 0);
  const Shape sizes = call.get_sizes("input");
  if (call.has_argument("axis"))
    return broadcast_along_dim(call.get_tensor(per_axis_name), call.get_int("axis"), sizes.size());
  return reshape(call.get_tensor(per_axis_name), replace_size(sizes, wrap_dim(-1, sizes.size()), 1));
}

OutputTensors lower_quantized_add(Call& call) {
  const LazyTensor sum = dequantize_argument(call, "a") + dequantize_argument(call, "b") * call.get_double("alpha", 1);
  return quantize(sum, call.get_operand("out_scale"), call.get_operand("out_zero_point"),
                  call.get_int("out_quant_min", -128), call.get_int("out_quant_max", 127));
}

/// Quantizes each slice over the last `dim_count` dimensions to int8 with its own range, and returns it dequantized.
/// If `dim_count` is 1, the result is cached in `trace.quantized_rows`.
LazyTensor quantize_dynamically(Trace& trace, const LazyTensor& x, int dim_count) {
  const auto it = trace.quantized_rows.find(x.node->id);
  if (dim_count == 1 && it != trace.quantized_rows.end() && it->second.dequantized.get_size(-1) == x.get_size(-1))
    return reshape(it->second.dequantized, x.sizes);
  // `qparams` holds the scale and the zero point.
  const OutputTensors qparams = compute_affine_qparams(compute_range_with_zero(x, dim_count), -128, 127, FLT_MIN);
  const LazyTensor quantized_values =
      quantize(x, qparams[0], qparams[1], -128, 127) - convert_tensor(qparams[1], DType::Int32);
  const DynamicQuantizedRows rows{quantized_values, qparams[0], quantized_values * qparams[0]};
  if (dim_count == 1) trace.quantized_rows.insert({{x.node->id, rows}, {rows.dequantized.node->id, rows}});
  return rows.dequantized;
}

OutputTensors lower_choose_qparams_affine(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  if (const std::string_view mapping_type = call.get_string("mapping_type"); mapping_type.starts_with("SYMMETRIC"))
    throw_error("mapping_type {} is not supported", mapping_type);
  constexpr std::int64_t kInt8 = std::to_underlying(DType::Int8);
  if (!call.has_argument("quant_min") && call.get_int("target_dtype", kInt8) != kInt8)
    throw_error("quant_min and quant_max are required unless target_dtype is int8");
  const ValueRange range = compute_range_with_zero(x, /*dim_count=*/1);
  OutputTensors qparams = compute_affine_qparams(range, call.get_int("quant_min", -128), call.get_int("quant_max", 127),
                                                 call.get_double("eps", FLT_EPSILON));
  for (LazyTensor& qparam : qparams)
    qparam = std::ssize(call.get_output_tensor().sizes) < x.get_rank() ? select_index(qparam, -1, 0) : qparam;
  return qparams;
}

}  // namespace

LazyTensor unpack_subbyte_values(const LazyTensor& bytes, int bits, bool low_bits_first) {
  const int values_per_byte = 8 / bits;
  return compute_tensor(
      replace_size(bytes.sizes, bytes.normalize_dim(-1), bytes.get_size(-1) * values_per_byte), [&](const Index& i) {
        const Expr slot_index =
            low_bits_first ? i.back() % values_per_byte : values_per_byte - 1 - i.back() % values_per_byte;
        return (bytes(replace_index(i, bytes.normalize_dim(-1), i.back() / values_per_byte)) >> slot_index * bits &
                ((1 << bits) - 1)) -
               (1 << (bits - 1));
      });
}

LazyTensor quantize(const LazyTensor& x, const LazyTensor& scale, const LazyTensor& zero_point, std::int64_t quant_min,
                    std::int64_t quant_max) {
  return map_elements({x, scale, zero_point}, [&](const Index& operands) {
    const Expr quantized =
        round_to_even(cast_to_float(operands[0]) * (1.0 / cast_to_float(operands[1]))) + cast_to_float(operands[2]);
    // Compared before the cast, because INT32_MAX is not representable as a float.
    return select(quantized >= quant_max, quant_max, cast(maximum(quantized, quant_min), ComputeType::Int));
  });
}

LazyTensor dequantize(const LazyTensor& quantized_values, const LazyTensor& scale, const LazyTensor& zero_point) {
  return map_elements({quantized_values, scale, zero_point}, [](const Index& operands) {
    return (cast_to_float(operands[0]) - cast_to_float(operands[2])) * cast_to_float(operands[1]);
  });
}

LazyTensor get_quantized_values(const LazyTensor& stored, const Tensor& declared) {
  if (declared.quantization->bits == 4)
    return slice(unpack_subbyte_values(stored, /*bits=*/4, /*low_bits_first=*/true), -1, 0, declared.sizes.back());
  return map_elements(stored, [&](const Expr& quantized) { return quantized - declared.quantization->zero_point; });
}

LazyTensor get_scales(const Tensor& declared) {
  const Quantization& quantization = *declared.quantization;
  if (quantization.scheme == Scheme::PerTensor) return make_filled_tensor({}, DType::Float32, quantization.scale);
  const Shape& sizes = declared.sizes;
  const Shape scale_sizes =
      quantization.scheme == Scheme::PerGroup
          ? Shape{sizes[0], sizes[1] / quantization.group_size, 1}
          : replace_size(Shape(sizes.size(), 1), quantization.channel_dim, sizes[quantization.channel_dim]);
  return make_constant_tensor(quantization.scales, quantization.scale_dtype, scale_sizes);
}

LazyTensor dequantize_tensor(const LazyTensor& stored, const Tensor& declared) {
  if (declared.quantization->scheme == Scheme::PerToken) return stored;
  const LazyTensor quantized_values = get_quantized_values(stored, declared);
  const LazyTensor scales = get_scales(declared);
  if (declared.quantization->scheme != Scheme::PerGroup) return quantized_values * scales;
  return reshape(reshape(quantized_values, replace_size(scales.sizes, 2, -1)) * scales, quantized_values.sizes);
}

LazyTensor quantize_tensor(Trace& trace, const LazyTensor& values, const Tensor& declared) {
  const Quantization& quantization = *declared.quantization;
  if (quantization.scheme == Scheme::PerToken) return quantize_dynamically(trace, values, quantization.token_dim_count);
  if (quantization.scheme != Scheme::PerTensor || get_element_bytes(declared.dtype) != 1)
    throw_error("a quantized output must be per-token or 8-bit per-tensor, got {}", describe_tensor(declared));
  const int quant_min = declared.dtype == DType::UInt8 ? 0 : -128;
  return quantize(values, get_scales(declared), make_filled_tensor({}, DType::Int32, quantization.zero_point),
                  quant_min, quant_min + 255);
}

LazyTensor dequantize_argument(const Call& call, const std::string& name) {
  return dequantize(call.get_tensor(name), call.get_operand(name + "_scale"), call.get_operand(name + "_zero_point"));
}

std::vector<Lowering> get_quantization_lowerings() {
  return {
      {"quantized_decomposed::quantize_per_tensor quantized_decomposed::quantize_per_channel "
       "quantized_decomposed::quantize_per_token",
       [](Call& call) {
         return quantize(call.get_tensor("input"), get_qparam(call, "scale", "scales"),
                         get_qparam(call, "zero_point", "zero_points"), call.get_int("quant_min"),
                         call.get_int("quant_max"));
       }},
      {"quantized_decomposed::dequantize_per_tensor quantized_decomposed::dequantize_per_channel "
       "quantized_decomposed::dequantize_per_token",
       [](Call& call) {
         return dequantize(call.get_tensor("input"), get_qparam(call, "scale", "scales"),
                           get_qparam(call, "zero_point", "zero_points"));
       }},
      {"quantized_decomposed::choose_qparams",
       [](Call& call) {
         return choose_qparams(reshape(call.get_tensor("input"), {-1}), /*dim_count=*/1,
                               call.get_checked_int("quant_min", /*min_value=*/INT32_MIN),
                               call.get_checked_int("quant_max", /*min_value=*/INT32_MIN));
       }},
      {"quantized_decomposed::choose_qparams_per_token_asymmetric",
       [](Call& call) {
         return choose_qparams(call.get_tensor("input"), /*dim_count=*/1, /*quant_min=*/-128, /*quant_max=*/127);
       }},
      {"torchao::choose_qparams_affine", lower_choose_qparams_affine},
      {"quantized_decomposed::add", lower_quantized_add},
  };
}

}  // namespace ptescope::runtime
