#include "core/ops/axis_signature.h"
#include "core/ops/cost_rules.h"
#include "core/ops/operator_table.h"
#include "core/ops/shape_rules.h"
#include "core/ops/tile_rules.h"

namespace ptescope::ops {

void add_quantized_operators(OperatorTable& table) {
  using enum Trait;
  // Each row is {name, parameters, properties}. See `OperatorRow` for the suffix `=`.
  // Preconditions that several rows share. preconditions.h describes the notation.
  constexpr Requires kEmbeddingOutput{"same_dtype(weight_scales, out)"};
  constexpr Requires kEmbeddingBytes{"weight: uint8 int8; indices: int64; size(out, -1) == size(weight, 1)"};
  constexpr Requires kEmbedding4Bit{"size(out, -1) == 2 * size(weight, 1)"};
  constexpr Requires kEmbedding2Bit{"size(out, -1) == 4 * size(weight, 1)"};
  constexpr Requires kQuantize{
      "input: float32 float16 float64; out: uint8 int8 int16 uint16 bits16 int32; dtype(out) == dtype; "
      "quant_min >= dtype_min(out); quant_max <= dtype_max(out); assumes quant_min <= quant_max; "
      "assumes scale != 0; assumes scales != 0"};
  constexpr Requires kDequantize{
      "input: uint8 int8 int16 uint16 bits16 int32; out: floating; dtype(input) == dtype; dtype(out) == out_dtype; "
      "dtype(out) == output_dtype; quant_min <= quant_max"};
  constexpr Requires kScalarQParams{"scale: Double; zero_point: Int"};
  constexpr Requires kTensorQParams{
      "scale: Tensor float64; zero_point: int64; numel(scale) == 1; numel(zero_point) == 1"};
  constexpr Requires kQuantizeQParams{"scales: float64; zero_points: int64; is_axis(axis, input); rank(input) >= 1"};
  constexpr Requires kDequantizeQParams{
      "scales: float32 float64; zero_points: int32 int64; is_axis(axis, input); rank(input) >= 1; "
      "dtype(input) != int8 || dtype(out) != float32 || !is_contiguous(input) || numel(input) == 0 || "
      "zero_points >= quant_min && zero_points <= quant_max"};
  // clang-format off
  table.add_group(OperatorKind::MatMul, KernelLibrary::Quantized,
                  {infer_packed_linear, count_matmul_flops, DimOrderSupport::Any, DataRejection::Never,
                   Requires{"input weight out: 2d; input: float32 float16; weight: int8; "
                            "same_dtype(input, weight_scales); !given(weight_zero_points)"}}, {
    {"quantized_decomposed::mixed_linear.out", "input weight weight_scales weight_zero_points dtype out=",
     {Requires{"weight_scales: 1d 2d; out: float32 float16 float64; dtype(out) == dtype; "
               "size(input, 1) == size(weight, 1); size(weight_scales, 0) == size(weight, 0); "
               "size(out, 1) == size(weight, 0)"}}},
    {"quantized_decomposed::mixed_mm.out", "input weight weight_scales weight_zero_points out=",
     {Requires{"weight_scales: 1d; same_dtype(input, out); size(input, 1) == size(weight, 0); "
               "size(weight_scales, 0) == size(weight, 0); size(out, 1) == size(weight, 1)"}}},
  });

  table.add_group(OperatorKind::Gather, KernelLibrary::Quantized,
                  {infer_embedding, tile_packed_embedding, DimOrderSupport::Any, DataRejection::InvalidIndex,
                   EmbeddingLookup,
                   Requires{"weight: uint8 2d; weight_scales: 1d 2d; weight_scales out: float32 float16 bfloat16; "
                            "indices: int64 int32; dtype(out) == dtype; "
                            "same_dtype(weight_scales, weight_zero_points); "
                            "same_shape(weight_scales, weight_zero_points); "
                            "size(weight_scales, 0) == size(weight, 0); "
                            "size(out, -1) % size(weight_scales, 1) == 0; weight_quant_min <= weight_quant_max; "
                            "indices >= 0 && indices < size(weight, 0)"}}, {
    {"quantized_decomposed::embedding_2bit.dtype_out",
     "weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices dtype out=", {kEmbedding2Bit}},
    {"quantized_decomposed::embedding_2bit.out",
     "weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices out=", {kEmbedding2Bit,
      kEmbeddingOutput}},
    {"quantized_decomposed::embedding_4bit.dtype_out",
     "weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices dtype out=", {kEmbedding4Bit}},
    {"quantized_decomposed::embedding_4bit.out",
     "weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices out=", {kEmbedding4Bit,
      kEmbeddingOutput}},
    {"quantized_decomposed::embedding_byte.dtype_out",
     "weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices dtype out=", {kEmbeddingBytes}},
    {"quantized_decomposed::embedding_byte.out",
     "weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices out=", {kEmbeddingBytes,
      kEmbeddingOutput}},
  });

  table.add_group(OperatorKind::Quantize, KernelLibrary::Quantized,
                  {DimOrderSupport::Any, DataRejection::Never,
                   Requires{"dtype: Int; scale_out: float64; zero_point_out: int64; assumes is_finite(scale); "
                            "assumes is_finite(scales)"}}, {
    {"quantized_decomposed::add.out",
     "a a_scale a_zero_point a_quant_min a_quant_max b b_scale b_zero_point b_quant_min b_quant_max out_scale "
     "out_zero_point out_quant_min out_quant_max out=", {apply_if_concrete<infer_broadcast>,
      Requires{"*: integer; same_dtype(a, b, out); same_shape(a, b, out); "
               "0 <= a_quant_min && a_quant_min <= a_quant_max && a_quant_max <= 255; "
               "0 <= b_quant_min && b_quant_min <= b_quant_max && b_quant_max <= 255; "
               "0 <= out_quant_min && out_quant_min <= out_quant_max && out_quant_max <= 255"}}},
    {"quantized_decomposed::choose_qparams.Tensor_out",
     "input quant_min quant_max eps dtype scale_out= zero_point_out=",
     {Requires{"input: float32; quant_min < quant_max; numel(scale_out) == 1; numel(zero_point_out) == 1"}}},
    {"quantized_decomposed::choose_qparams_per_token_asymmetric.out", "input dtype scale_out= zero_point_out=",
     {infer_per_token_qparams, Requires{"input: float32; rank(input) >= 1"}}},
    {"quantized_decomposed::dequantize_per_channel.out",
     "input scales zero_points axis quant_min quant_max dtype out_dtype out=",
     {infer_per_channel_or_token_quantization, DimOrderSupport::SameInputAndOutput,
      DimOrderIndexing::OutputInInputDimOrder, Dequantizes, kDequantize, kDequantizeQParams,
      Requires{"zero_points: Tensor?"}}},
    {"quantized_decomposed::dequantize_per_tensor.Tensor_out",
     "input scale zero_point quant_min quant_max dtype out_dtype out=",
     {infer_same_shape, tile_elementwise, DimOrderIndexing::AllAsContiguous, Dequantizes, kDequantize, kTensorQParams}},
    {"quantized_decomposed::dequantize_per_tensor.out",
     "input scale zero_point quant_min quant_max dtype out_dtype out=",
     {infer_same_shape, tile_elementwise, DimOrderSupport::SameForAll, DimOrderIndexing::AllAsContiguous,
      AcceptsEmptyOperands, Dequantizes, kDequantize, kScalarQParams}},
    {"quantized_decomposed::dequantize_per_token.out",
     "input scales zero_points quant_min quant_max dtype output_dtype out=",
     {infer_per_channel_or_token_quantization, Dequantizes, kDequantize, kDequantizeQParams}},
    {"quantized_decomposed::quantize_per_channel.out", "input scales zero_points axis quant_min quant_max dtype out=",
     {infer_per_channel_or_token_quantization, DimOrderSupport::ContiguousOnly, DimOrderIndexing::AllAsContiguous,
      Quantizes, kQuantize, kQuantizeQParams}},
    {"quantized_decomposed::quantize_per_tensor.Tensor_out", "input scale zero_point quant_min quant_max dtype out=",
     {infer_same_shape, tile_elementwise, DimOrderIndexing::AllAsContiguous, Quantizes, kQuantize, kTensorQParams}},
    {"quantized_decomposed::quantize_per_tensor.out", "input scale zero_point quant_min quant_max dtype out=",
     {infer_same_shape, tile_elementwise, DimOrderSupport::SameForAll, DimOrderIndexing::AllAsContiguous,
      AcceptsEmptyOperands, Quantizes, kQuantize, kScalarQParams}},
    {"quantized_decomposed::quantize_per_token.out", "input scales zero_points quant_min quant_max dtype out=",
     {infer_per_channel_or_token_quantization, Quantizes, kQuantize, kQuantizeQParams}},
  });
  // clang-format on
}

}  // namespace ptescope::ops
