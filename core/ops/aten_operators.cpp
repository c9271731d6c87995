#include "core/ops/axis_signature.h"
#include "core/ops/call_validator.h"
#include "core/ops/cost_rules.h"
#include "core/ops/operator_table.h"
#include "core/ops/shape_rules.h"
#include "core/ops/tile_rules.h"
#include "core/ops/window_rules.h"

namespace ptescope::ops {

void add_aten_operators(OperatorTable& table) {
  using enum Trait;
  // Each row is {name, parameters, properties}. See `OperatorRow` for the suffixes `=`, `!` and `#`.
  // Preconditions that several rows share. preconditions.h describes the notation.
  constexpr Requires kScalarOther{"other: Scalar"};
  constexpr Requires kFloatingResult{"out: floating"};
  constexpr Requires kSameDType{"same_dtype(self, out)"};
  constexpr Requires kSameRealDType{"*: real; same_dtype(self, out)"};
  constexpr Requires kSameFloatingDType{"*: floating; same_dtype(self, out)"};
  constexpr Requires kCastsResult{"can_cast(promote(self, other, exponent, min, max, tensors), dtype(out))"};
  constexpr Requires kPromotesResult{"dtype(out) == promote(self, other, min, max)"};
  constexpr Requires kBitwise{
      "self other: integer bool; !is_floating(other); can_cast(promote(self, other), dtype(out))"};
  constexpr Requires kNonBoolResult{
      "out: real; promote(self, other, exponent) != bool; can_cast(promote(self, other, exponent), dtype(out))"};
  constexpr Requires kScalarDivisor{"other: Scalar; is_floating(self, other) || other != 0 || numel(self) == 0"};
  constexpr Requires kRoundingMode{
      "rounding_mode: 'trunc' 'floor'; out: real; given(rounding_mode) || is_floating(out); "
      "!given(rounding_mode) || promote(self, other) != bool; can_cast(promote(self, other), dtype(out))"};
  constexpr Requires kComplexOperands{
      "*: real bool complex; !is_complex(self, other, out) || same_dtype(self, other, out)"};
  constexpr Requires kAlpha{
      "is_floating(self, other) || is_complex(self, other) || !is_floating(alpha); "
      "promote(alpha) != bool || promote(self, other) == bool || is_complex(self, other); "
      "dtype(out) != promote(self, other) || is_floating(out) || alpha >= dtype_min(out) && alpha <= dtype_max(out)"};
  constexpr Requires kSubtractedAlpha{
      "optimized dtype(out) != promote(self, other) || is_floating(out) || "
      "alpha >= dtype_min(out) && alpha <= dtype_max(out)"};
  constexpr Requires kSubtraction{"*: real; alpha: Int Double; is_floating(self, other) || !is_floating(alpha)"};
  constexpr Requires kSameOrder{"*: same_order"};
  constexpr Requires kStandardOrder{"*: contiguous channels_last"};
  constexpr Requires kAnyOrder{"*: any_order"};
  constexpr Requires kNonemptyAxis{"size(self, dim) > 0"};
  // An empty list selects all axes.
  constexpr Requires kAxisList{
      "dim: Int[]?; len(dim) != 0 || numel(out) == 1 && rank(out) == keepdim * rank(self); "
      "len(dim) != 0 || numel(out0) == 1 && rank(out0) == keepdim * rank(self)"};
  constexpr Requires kBatchNorm{
      "weight bias running_mean running_var save_mean save_invstd out1 out2: 1d; rank(input) >= 2"};
  constexpr Requires kEmptyStatistics{"numel(save_mean) + numel(save_invstd) == 0; numel(out1) + numel(out2) == 0"};
  constexpr Requires kAveragePool{"*: floating int64; divisor_override != 0"};
  constexpr Requires kPool2d{
      "self: 3d 4d; size(self, -3) * size(self, -2) * size(self, -1) > 0; "
      "len(kernel_size) == 1 || len(kernel_size) == 2; len(padding) == 1 || len(padding) == 2; "
      "assumes len(stride) <= 2; assumes len(dilation) == 1 || len(dilation) == 2"};
  constexpr Requires kUpsample{
      "self input out: 4d; len(output_size) == 2; output_size >= 1; len(scale_factors) == 2; scale_factors > 0"};
  constexpr Requires kVectorUpsample{"*: same_order; output_size: Int[]?; given(output_size) != given(scale_factors)"};
  constexpr Requires kSqueeze{"same_dtype(self, out); rank(out) <= rank(self)"};
  constexpr Requires kAssignment{
      "rank(src) <= rank(self); "
      "same_dtype(self, src) || !is_complex(self, src) && dtype(self) != uint16 && dtype(src) != uint16"};
  constexpr Requires kSplit{
      "out: Tensor[] real bool; self: real bool; rank(self) >= 1; assumes same_dtype(out); is_axis(dim, self)"};
  constexpr Requires kPadding{
      "same_dtype(self, out); rank(self) == len(padding) / 2 + 1 || rank(self) == len(padding) / 2 + 2"};
  constexpr Requires kIndexList{"indices: Tensor?[] int64 int32 uint8 bool any_order; same_dtype(self, values, out)"};
  constexpr Requires kIndexRange{"index >= 0 && index < size(self, dim)"};
  constexpr Requires kScatter{
      "index: int64; same_dtype(self, src, out); "
      "numel(index) == 0 || rank(index) == rank(self) || rank(index) + rank(self) == 1; "
      "numel(index) == 0 || rank(src) == rank(self) || rank(src) + rank(self) == 1"};
  constexpr Requires kBucketize{
      "self boundaries: real; boundaries: 1d; out: int32 int64; (dtype(out) == int32) == out_int32"};
  constexpr Requires kFourier{
      "dim: Int[]; *: same_order; len(dim) >= 1; dim >= 0 && dim < rank(self); "
      "normalization >= 0 && normalization <= 2; "
      "optimized distinct_axes(dim, self)"};
  constexpr Requires kAxisOfSelf{"is_axis(dim, self)"};
  // clang-format off
  table.add_group(OperatorKind::Elementwise, KernelLibrary::Portable,
                  {infer_broadcast, tile_elementwise, InPlaceSafety::Safe, DimOrderSupport::SameForAll,
                   DataRejection::Never, AcceptsEmptyOperands, Requires{"*: real bool same_order"}}, {
    {"aten::_conj_physical.out", "self out=", {kSameDType, Requires{"*: complex"}}},
    {"aten::abs.out", "self out=",
     {Requires{"self: real complex; is_complex(self) || same_dtype(self, out); "
               "!is_complex(self) || is_floating(out)"}}},
    {"aten::acos.out", "self out=", {kFloatingResult}},
    {"aten::acosh.out", "self out=", {kFloatingResult}},
    {"aten::add.Scalar_out", "self other alpha out=", {Addition, kScalarOther, kAlpha,
      Requires{"portable dtype(out) == promote(self, other); optimized dtype(self) == promote(self, other); "
               "dtype(out) == promote(self, other) || is_floating(self) && dtype(self) != float64 && "
               "is_floating(out) && dtype(out) != float64"}}},
    {"aten::add.out", "self other alpha out=", {Addition, kComplexOperands, kCastsResult, kAlpha}},
    {"aten::asin.out", "self out=", {kFloatingResult}},
    {"aten::asinh.out", "self out=", {kFloatingResult}},
    {"aten::atan.out", "self out=", {kFloatingResult}},
    {"aten::atan2.out", "self other out=", {kFloatingResult}},
    {"aten::atanh.out", "self out=", {kFloatingResult}},
    {"aten::bitwise_and.Scalar_out", "self other out=", {kScalarOther, kBitwise}},
    {"aten::bitwise_and.Tensor_out", "self other out=", {kBitwise}},
    {"aten::bitwise_left_shift.Tensor_Scalar_out", "self other out=", {kScalarOther, kBitwise}},
    {"aten::bitwise_left_shift.Tensor_out", "self other out=", {kBitwise}},
    {"aten::bitwise_not.out", "self out=", {kBitwise, kSameDType}},
    {"aten::bitwise_or.Scalar_out", "self other out=", {kScalarOther, kBitwise}},
    {"aten::bitwise_or.Tensor_out", "self other out=", {kBitwise}},
    {"aten::bitwise_right_shift.Tensor_Scalar_out", "self other out=", {kScalarOther, kBitwise}},
    {"aten::bitwise_right_shift.Tensor_out", "self other out=", {kBitwise}},
    {"aten::bitwise_xor.Scalar_out", "self other out=", {kScalarOther, kBitwise}},
    {"aten::bitwise_xor.Tensor_out", "self other out=", {kBitwise}},
    {"aten::ceil.out", "self out=", {kSameRealDType}},
    {"aten::clamp.Tensor_out", "self min max out=", {kCastsResult,
      Requires{"min max: Tensor?; given(min) || given(max)"}}},
    {"aten::clamp.out", "self min max out=", {kPromotesResult,
      Requires{"min max: Scalar?; given(min) || given(max); fits(min, out); fits(max, out); "
               "dtype(out) != uint8 || min >= 0 && max >= 0"}}},
    {"aten::cos.out", "self out=", {kFloatingResult}},
    {"aten::cosh.out", "self out=", {kFloatingResult}},
    {"aten::div.Scalar_mode_out", "self other rounding_mode out=", {DataRejection::IntegerZeroDivisor, kScalarOther,
      kRoundingMode, Requires{"!given(rounding_mode) || is_floating(self, other) || other != 0"}}},
    {"aten::div.Scalar_out", "self other out=", {DataRejection::IntegerZeroDivisor, kScalarOther,
      Requires{"is_floating(self) && same_dtype(self, out) || !is_floating(self) && dtype(out) == float32"}}},
    {"aten::div.out", "self other out=", {DataRejection::IntegerZeroDivisor, kComplexOperands,
      Requires{"is_floating(out) || is_complex(out) || same_dtype(self, other, out); "
               "portable is_floating(out) || is_complex(out)"}}},
    {"aten::div.out_mode", "self other rounding_mode out=", {DataRejection::IntegerZeroDivisor, kRoundingMode}},
    {"aten::elu.out", "self alpha scale input_scale out=", {kSameFloatingDType, Requires{"scale: Scalar"}}},
    {"aten::eq.Scalar_out", "self other out=", {kScalarOther}},
    {"aten::eq.Tensor_out", "self other out="},
    {"aten::erf.out", "self out=", {kFloatingResult}},
    {"aten::exp.out", "self out=", {DimOrderIndexing::AllAsContiguous, kFloatingResult,
      Requires{"*: portable_same_order"}}},
    {"aten::expm1.out", "self out=", {kFloatingResult}},
    {"aten::floor.out", "self out=", {kSameRealDType}},
    {"aten::floor_divide.out", "self other out=", {DataRejection::IntegerZeroDivisor, kNonBoolResult}},
    {"aten::fmod.Scalar_out", "self other out=", {DataRejection::IntegerZeroDivisor, Modulo, kScalarDivisor,
      kNonBoolResult}},
    {"aten::fmod.Tensor_out", "self other out=", {DataRejection::IntegerZeroDivisor, Modulo, kNonBoolResult}},
    {"aten::ge.Scalar_out", "self other out=", {kScalarOther}},
    {"aten::ge.Tensor_out", "self other out="},
    {"aten::gelu.out", "self approximate out=", {DimOrderIndexing::AllAsContiguous, kSameFloatingDType,
      Requires{"*: portable_same_order; approximate: 'none' 'tanh'"}}},
    {"aten::gt.Scalar_out", "self other out=", {kScalarOther}},
    {"aten::gt.Tensor_out", "self other out="},
    {"aten::hardtanh.out", "self min_val max_val out=", {kSameRealDType,
      Requires{"fits(min_val, out); fits(max_val, out)"}}},
    {"aten::isinf.out", "self out=", {Requires{"out: bool"}}},
    {"aten::isnan.out", "self out=", {Requires{"out: bool"}}},
    {"aten::le.Scalar_out", "self other out=", {kScalarOther}},
    {"aten::le.Tensor_out", "self other out="},
    {"aten::leaky_relu.out", "self negative_slope out=", {kSameFloatingDType, Requires{"fits(negative_slope, out)"}}},
    {"aten::log.out", "self out=", {kFloatingResult}},
    {"aten::log10.out", "self out=", {kFloatingResult}},
    {"aten::log1p.out", "self out=", {kFloatingResult}},
    {"aten::log2.out", "self out=", {kFloatingResult}},
    {"aten::logical_and.out", "self other out="},
    {"aten::logical_not.out", "self out="},
    {"aten::logical_or.out", "self other out="},
    {"aten::logical_xor.out", "self other out="},
    {"aten::logit.out", "self eps out=", {Requires{"eps: Double?; out: float32 float64"}}},
    {"aten::lt.Scalar_out", "self other out=", {kScalarOther}},
    {"aten::lt.Tensor_out", "self other out="},
    {"aten::masked_fill.Scalar_out", "self mask value out=", {kSameDType, Requires{"mask: bool; value: Scalar"}}},
    {"aten::maximum.out", "self other out=", {kCastsResult}},
    {"aten::minimum.out", "self other out=", {kCastsResult}},
    {"aten::mul.Scalar_out", "self other out=", {kScalarOther, kPromotesResult}},
    {"aten::mul.out", "self other out=", {kComplexOperands, kCastsResult}},
    {"aten::ne.Scalar_out", "self other out=", {kScalarOther}},
    {"aten::ne.Tensor_out", "self other out="},
    {"aten::neg.out", "self out=", {kSameRealDType}},
    {"aten::pow.Scalar_out", "self exponent out=", {kNonBoolResult, Requires{"self: Scalar"}}},
    {"aten::pow.Tensor_Scalar_out", "self exponent out=", {kNonBoolResult, Requires{"exponent: Scalar"}}},
    {"aten::pow.Tensor_Tensor_out", "self exponent out=", {kNonBoolResult}},
    {"aten::reciprocal.out", "self out=", {kFloatingResult}},
    {"aten::relu.out", "self out=", {kSameRealDType}},
    {"aten::remainder.Scalar_out", "self other out=", {DataRejection::IntegerZeroDivisor, Modulo, kScalarDivisor,
      kNonBoolResult}},
    {"aten::remainder.Tensor_out", "self other out=", {DataRejection::IntegerZeroDivisor, Modulo, kNonBoolResult}},
    {"aten::round.out", "self out=", {kSameRealDType}},
    {"aten::rsqrt.out", "self out=", {kFloatingResult}},
    {"aten::rsub.Scalar_out", "self other alpha out=", {kScalarOther, kSubtraction, kPromotesResult}},
    {"aten::sigmoid.out", "self out=", {kFloatingResult}},
    {"aten::sign.out", "self out=", {kSameDType}},
    {"aten::sin.out", "self out=", {kFloatingResult}},
    {"aten::sinh.out", "self out=", {kFloatingResult}},
    {"aten::sqrt.out", "self out=", {kFloatingResult}},
    {"aten::sub.Scalar_out", "self other alpha out=", {kScalarOther, kSubtraction, kSubtractedAlpha, kPromotesResult}},
    {"aten::sub.out", "self other alpha out=", {kSubtraction, kSubtractedAlpha, kCastsResult,
      Requires{"self other: real bool; promote(self, other) != bool; "
               "portable dtype(self) != bool && dtype(other) != bool"}}},
    {"aten::tan.out", "self out=", {kFloatingResult}},
    {"aten::tanh.out", "self out=", {kFloatingResult}},
    {"aten::trunc.out", "self out=", {kSameRealDType}},
    {"aten::where.self_out", "condition self other out=", {kPromotesResult, Requires{"condition: bool uint8"}}},
  });

  table.add_group(OperatorKind::Reduction, KernelLibrary::Portable,
                  {tile_reduction, DimOrderSupport::ContiguousOnly, DataRejection::Never,
                   Requires{"*: real bool contiguous; is_axis(dim, self); distinct_axes(dim, self); "
                            "dtype(out) == dtype"}}, {
    {"aten::_cdist_forward.out", "x1 x2 p compute_mode out=", {apply_if_concrete<infer_cross_distances>,
      Requires{"*: floating; same_dtype(x1, x2, out); rank(x1) >= 2 && rank(x2) >= 2; p >= 0; "
               "compute_mode >= 0 && compute_mode <= 2"}}},
    {"aten::_pdist_forward.out", "self p out=", {apply_if_concrete<infer_pairwise_distances>, kSameFloatingDType,
      Requires{"self: 2d; p >= 0"}}},
    {"aten::allclose.out", "self other rtol atol equal_nan dummy_param out=", {match_axes<"self:* other:* out:1">,
      Requires{"*: any_dtype same_order; out: bool; same_dtype(self, other); same_shape(self, other); "
               "numel(out) == 1"}}},
    // ExecuTorch's kernels for `amax`, `amin` and `var` abort on an empty operand, so they lack `AcceptsEmptyOperands`.
    {"aten::amax.out", "self dim keepdim out=",
     {infer_reduction, DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder, kSameDType, kSameOrder,
      kNonemptyAxis, kAxisList, Requires{"dim: Int[]; numel(self) > 0 || len(dim) > 0"}}},
    {"aten::amin.out", "self dim keepdim out=",
     {infer_reduction, DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder, kSameDType, kSameOrder,
      kNonemptyAxis, kAxisList, Requires{"dim: Int[]; numel(self) > 0 || len(dim) > 0"}}},
    {"aten::any.all_out", "self out=", {infer_reduction, DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder,
      Requires{"*: same_order; out: bool uint8"}}},
    {"aten::any.dims_out", "self dim keepdim out=",
     {infer_reduction, DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder,
      Requires{"*: same_order; out: bool uint8; dim: Int[]?; len(dim) != 0 || same_shape(self, out)"}}},
    {"aten::any.out", "self dim keepdim out=",
     {infer_reduction, DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder, AcceptsEmptyOperands,
      Requires{"*: same_order; out: bool uint8"}}},
    {"aten::argmax.out", "self dim keepdim out=",
     {infer_reduction, DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder, kNonemptyAxis,
      Requires{"*: real same_order; dim: Int?; out: int64"}}},
    {"aten::argmin.out", "self dim keepdim out=",
     {infer_reduction, DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder, kNonemptyAxis,
      Requires{"*: real same_order; dim: Int?; out: int64"}}},
    {"aten::cummin.out", "self dim values= indices=", {infer_same_shape_two_results,
      Requires{"indices: int64; same_dtype(self, values)"}}},
    {"aten::cumsum.out", "self dim dtype out=", {infer_same_shape, Requires{"rank(self) >= 1"}}},
    {"aten::max.dim_max", "self dim keepdim max= max_values=", {infer_reduction, kNonemptyAxis,
      Requires{"max_values: int64; same_dtype(self, max)"}}},
    {"aten::max.unary_out", "self out=", {infer_reduction, kCastsResult}},
    {"aten::mean.dtype_out", "self dtype out=", {infer_reduction, kStandardOrder,
      Requires{"out: floating; given(dtype) || is_floating(self)"}}},
    {"aten::mean.out", "self dim keepdim dtype out=", {infer_reduction, AcceptsEmptyOperands, kAxisList, kStandardOrder,
      Requires{"out: floating; given(dtype) || is_floating(self)"}}},
    {"aten::min.dim_min", "self dim keepdim min= min_indices=", {infer_reduction, kNonemptyAxis,
      Requires{"min_indices: int64; same_dtype(self, min)"}}},
    {"aten::min.unary_out", "self out=", {infer_reduction, kCastsResult}},
    {"aten::prod.int_out", "self dim keepdim dtype out=", {infer_reduction, DimOrderIndexing::OutputAsContiguous,
      kStandardOrder}},
    {"aten::prod.out", "self dtype out=", {infer_reduction, DimOrderIndexing::OutputAsContiguous, kAnyOrder,
      Requires{"given(dtype) || is_floating(self) && same_dtype(self, out) || !is_floating(self) && "
               "dtype(out) == int64"}}},
    {"aten::sort.values", "self dim descending values= indices=", {infer_same_shape_two_results,
      Requires{"*: real bool uint16 uint32 uint64 same_order; indices: int64; same_dtype(self, values)"}}},
    {"aten::sort.values_stable", "self stable dim descending values= indices=", {infer_same_shape_two_results,
      Requires{"*: real bool uint16 uint32 uint64 same_order; indices: int64; same_dtype(self, values)"}}},
    {"aten::sum.IntList_out", "self dim keepdim dtype out=", {infer_reduction, AcceptsEmptyOperands, kAxisList,
      kComplexOperands}},
    {"aten::topk.values", "self k dim largest sorted values= indices=", {infer_top_k, AllocatesTemporaryMemory,
      Requires{"*: real; indices: int64; same_dtype(self, values); k >= 0 && k <= size(self, dim); "
               "rank(self) > 0 || rank(values) == 0 && rank(indices) == 0"}}},
    {"aten::var.correction_out", "self dim correction keepdim out=",
     {infer_reduction, DimOrderSupport::ContiguousOutput, DimOrderIndexing::OutputAsContiguous, kAxisList,
      kStandardOrder, Requires{"*: floating"}}},
    {"aten::var.out", "self dim unbiased keepdim out=", {infer_reduction, kAxisList, Requires{"*: floating"}}},
    {"aten::var_mean.correction_out", "self dim correction keepdim out0= out1=", {infer_reduction, kAxisList,
      kStandardOrder, Requires{"*: floating; assumes same_dtype(out0, out1)"}}},
  });

  table.add_group(OperatorKind::Norm, KernelLibrary::Portable,
                  {DimOrderSupport::ContiguousOnly, DataRejection::Never,
                   Requires{"*: floating contiguous; weight bias: Tensor?; "
                            "same_dtype(input, weight, bias, running_mean, running_var, out, save_mean, "
                            "save_invstd, out0, out1, out2)"}}, {
    {"aten::_native_batch_norm_legit.no_stats_out",
     "input weight bias training momentum eps out= save_mean= save_invstd=",
     {infer_batch_or_group_norm, kBatchNorm,
      Requires{"numel(save_mean) == size(input, 1); numel(save_invstd) == size(input, 1)"}}},
    {"aten::_native_batch_norm_legit.out",
     "input weight bias running_mean! running_var! training momentum eps out= save_mean= save_invstd=",
     {infer_batch_or_group_norm, kBatchNorm, kEmptyStatistics, Requires{"!training"}}},
    {"aten::_native_batch_norm_legit_no_training.out",
     "input weight bias running_mean running_var momentum eps out0= out1= out2=",
     {infer_batch_or_group_norm, tile_batch_norm, InPlaceSafety::Safe, kBatchNorm, kEmptyStatistics}},
    {"aten::native_group_norm.out", "input weight bias N C HxW group eps out0= out1= out2=",
     {infer_batch_or_group_norm, InPlaceSafety::Safe,
      Requires{"weight bias: 1d; out1 out2: 2d; rank(input) >= 2; size(input, 0) == N; size(input, 1) == C; "
               "numel(input) == N * C * HxW; group >= 1; C % group == 0; "
               "size(out1, 0) == N && size(out1, 1) == group; size(out2, 0) == N && size(out2, 1) == group"}}},
    {"aten::native_layer_norm.out", "input normalized_shape weight bias eps out0= out1= out2=",
     {infer_layer_norm, tile_layer_norm, InPlaceSafety::Safe, AcceptsEmptyOperands,
      Requires{"len(normalized_shape) >= 1 && len(normalized_shape) <= rank(input); "
               "rank(weight) == len(normalized_shape) && sizes(weight) == normalized_shape; "
               "rank(bias) == len(normalized_shape) && sizes(bias) == normalized_shape"}}},
  });

  table.add_group(OperatorKind::Softmax, KernelLibrary::Portable,
                  {infer_same_shape, tile_except_dim, DimOrderSupport::SameAndContiguous, DataRejection::Never,
                   AcceptsEmptyOperands,
                   Requires{"*: floating; same_dtype(self, out); is_axis(dim, self); !half_to_float"}}, {
    // Not safe in place: the optimized kernel writes its output before it has read all of its input.
    {"aten::_log_softmax.out", "self dim half_to_float out=", {DimOrderIndexing::AllAsContiguous, LogSoftmax,
      Requires{"*: contiguous channels_last portable_same_order"}}},
    {"aten::_softmax.out", "self dim half_to_float out=", {InPlaceSafety::Safe, kSameOrder}},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::Portable,
                  {infer_matrix_product, count_matmul_flops, DimOrderSupport::Any, DataRejection::Never,
                   AcceptsEmptyOperands,
                   Requires{"*: real contiguous; mat1 mat2 out: 2d; same_dtype(self, mat1, mat2, out)"}}, {
    {"aten::addmm.out", "self mat1 mat2 beta alpha out=", {tile_addmm, Requires{"beta: Scalar; self: 0d 1d 2d"}}},
    {"aten::bmm.out", "self mat2 out=", {tile_bmm, BatchedMatMul,
      Requires{"*: real complex 3d; size(self, 0) == size(mat2, 0); assumes size(self, 2) == size(mat2, 1)"}}},
    {"aten::mm.out", "self mat2 out=", {tile_mm, Requires{"self: 2d"}}},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::Optimized,
                  {count_matmul_flops, DimOrderSupport::ContiguousOnly, DataRejection::Never,
                   Requires{"*: real; weight: 2d; bias: 1d; rank(input) >= 2; same_dtype(input, weight, bias, out)"}}, {
    {"aten::linear.out", "input weight bias out=",
     {infer_linear, tile_linear, DimOrderIndexing::AllAsContiguous, AcceptsEmptyOperands}},
  });

  table.add_group(OperatorKind::Convolution, KernelLibrary::Portable,
                  {count_convolution_flops, DimOrderSupport::Any, DataRejection::Never,
                   Requires{"*: real; input out grad_output: 3d 4d 5d contiguous channels_last; bias: 1d; "
                            "same_dtype(input, weight, out, grad_output); rank(weight) == rank(input); "
                            "transposed || is_contiguous(weight) || is_channels_last(weight); "
                            "len(stride) == 1 || len(stride) == rank(input) - 2; stride >= 1; "
                            "len(padding) == 1 || len(padding) == rank(input) - 2; padding >= 0; "
                            "len(dilation) == 1 || len(dilation) == rank(input) - 2; dilation >= 1; "
                            "!transposed || len(output_padding) == 1 || len(output_padding) == rank(input) - 2; "
                            "!transposed || output_padding >= 0 && (output_padding < stride || "
                            "output_padding < dilation); groups >= 1; "
                            "size(weight, 0) >= groups && size(weight, 0) % groups == 0; "
                            "size(weight, 2) * size(weight, -2) * size(weight, -1) > 0; "
                            "transposed || size(input, 1) == groups * size(weight, 1); "
                            "!transposed || size(input, 1) == size(weight, 0); "
                            "transposed || size(out, 1) == size(weight, 0); "
                            "!transposed || size(out, 1) == groups * size(weight, 1); size(bias, 0) == size(out, 1); "
                            "stride < 2147483648 && padding < 2147483648 && dilation < 2147483648"}}, {
    {"aten::convolution.out", "input weight bias stride padding dilation transposed output_padding groups out=",
     {infer_convolution, tile_convolution, map_convolution_window}},
    {"aten::convolution_backward.out",
     "grad_output input weight bias_sizes stride padding dilation transposed output_padding groups output_mask "
     "out0= out1= out2=",
     {match_axes<"input:nchw weight:==== out0:nchw", apply_if_concrete<check_convolution_gradient>>, DimOrderSupport::ContiguousOnly,
      WritesGradientsInOperandOrder, validate_convolution_gradients,
      Requires{"*: floating; input: 4d; out0 out1 out2: any_dtype; !transposed; len(output_mask) == 3; "
               "size(grad_output, 1) == size(weight, 0)"}}},
  });

  table.add_group(OperatorKind::Pooling, KernelLibrary::Portable,
                  {tile_pool2d, DimOrderSupport::Any, DataRejection::Never,
                   Requires{"*: real contiguous; same_dtype(self, input, grid, out, grad_output, grad_input); "
                            "kernel_size >= 1; stride >= 1; padding >= 0 && padding <= kernel_size / 2; "
                            "assumes dilation >= 1"}}, {
    {"aten::_adaptive_avg_pool2d.out", "self output_size out=", {infer_resize, DimOrderSupport::ContiguousOnly,
      kAveragePool, kPool2d, Requires{"len(output_size) == 2; output_size >= 1"}}},
    {"aten::_upsample_bicubic2d_aa.out", "self output_size align_corners scales_h scales_w out=",
     {infer_resize, DimOrderSupport::SameForAll, AllocatesTemporaryMemory, kUpsample,
      Requires{"*: floating uint8 same_order"}}},
    {"aten::_upsample_bilinear2d_aa.out", "self output_size align_corners scales_h scales_w out=",
     {infer_resize, DimOrderSupport::SameForAll, DimOrderIndexing::OutputInInputDimOrder, kUpsample, kAnyOrder}},
    {"aten::adaptive_avg_pool1d.out", "self output_size out=", {match_axes<"self:*_ out:*=">}},
    {"aten::avg_pool1d.out", "self kernel_size stride padding ceil_mode count_include_pad out=",
     {infer_average_pool1d, kAveragePool,
      Requires{"self: 2d 3d; len(kernel_size) == 1; len(stride) <= 1; len(padding) == 1"}}},
    {"aten::avg_pool2d.out", "self kernel_size stride padding ceil_mode count_include_pad divisor_override out=",
     {infer_pool, map_pool2d_window, DimOrderSupport::ContiguousOnly, kAveragePool, kPool2d}},
    {"aten::avg_pool3d.out", "self kernel_size stride padding ceil_mode count_include_pad divisor_override out=",
     {infer_average_pool3d, tile_pool3d, kAveragePool,
      Requires{"self: 4d 5d; len(kernel_size) == 1 || len(kernel_size) == 3; "
               "len(padding) == 1 || len(padding) == 3; len(stride) <= 1 || len(stride) == 3"}}},
    {"aten::grid_sampler_2d.out", "input grid interpolation_mode padding_mode align_corners out=",
     {match_axes<"input:nc__ grid:nhw2 out:nchw">, DimOrderSupport::ContiguousOnly,
      Requires{"*: 4d; grid out: any_order; interpolation_mode >= 0 && interpolation_mode <= 2; "
               "padding_mode >= 0 && padding_mode <= 2"}}},
    {"aten::max_pool2d_with_indices.out", "self kernel_size stride padding dilation ceil_mode out= indices=",
     {infer_pool, map_pool2d_window, kPool2d, kStandardOrder, SkipsUnplannedIndices,
      Requires{"indices: int64 any_order"}}},
    {"aten::max_pool2d_with_indices_backward.grad_input",
     "grad_output self kernel_size stride padding dilation ceil_mode indices grad_input=",
     {match_axes<"self:* grad_input:*", apply_if_concrete<check_pool_gradient>>, kPool2d,
      Requires{"*: floating contiguous channels_last; indices: int64; indices grad_input: any_order; "
               "rank(grad_output) == rank(self); rank(grad_input) == rank(self); "
               "assumes same_shape(grad_output, indices)"}}},
    {"aten::upsample_bilinear2d.vec_out", "input output_size align_corners scale_factors out=",
     {infer_resize, DimOrderSupport::SameForAll, kUpsample, kVectorUpsample}},
    {"aten::upsample_nearest2d.vec_out", "input output_size scale_factors out=",
     {infer_resize, DimOrderSupport::SameForAll, kUpsample, kVectorUpsample}},
  });

  table.add_group(OperatorKind::Layout, KernelLibrary::Portable,
                  {DimOrderSupport::ContiguousOnly, DataRejection::Never,
                   Requires{"*: contiguous; is_axis(dims, self); !non_blocking"}}, {
    {"aten::_to_copy.out", "self non_blocking memory_format out=",
     {infer_same_shape, tile_elementwise, CopyKind::Identity, AcceptsEmptyOperands,
      Requires{"*: real bool; memory_format == 0"}}},
    {"aten::alias_copy.out", "self out=", {infer_same_shape, CopyKind::Identity, DimOrderSupport::SameForAll,
      kSameDType, kSameOrder}},
    {"aten::as_strided_copy.out", "self size stride storage_offset out=", {apply_if_concrete<infer_strided_copy>,
      kSameDType, Requires{"len(size) == len(stride); stride >= 0; storage_offset >= 0"}}},
    {"aten::cat.out", "tensors dim out=",
     {infer_concatenation, tile_concatenation, CopyKind::Concat, DimOrderSupport::SameAndContiguous,
      AcceptsEmptyOperands, kCastsResult, validate_concatenated_ranks,
      Requires{"*: real bool complex; len(tensors) >= 1; is_axis(dim, out); "
               "!is_complex(out) || same_dtype(tensors, out)"}}},
    {"aten::clone.out", "self memory_format out=",
     {infer_same_shape, tile_elementwise, CopyKind::Identity, DimOrderSupport::SameForAll, AcceptsEmptyOperands,
      kSameDType, kSameOrder, Requires{"memory_format == 0"}}},
    {"aten::constant_pad_nd.out", "self pad value out=",
     {infer_pad, map_constant_pad_window, ForbiddenOverlap::Any, DimOrderSupport::SameForAll, kSameDType,
      Requires{"*: real bool same_order; value: Scalar; len(pad) % 2 == 0 && len(pad) / 2 <= rank(self); "
               "pad <= 0 || fits(value, out)"}}},
    {"aten::copy.out", "self# src non_blocking out=",
     {infer_copy, tile_elementwise, CopyKind::Assign, DimOrderSupport::SameForAll, AcceptsEmptyOperands, kSameDType,
      kAssignment, Requires{"self out: same_order; src: any_order"}}},
    {"aten::copy_", "self= src non_blocking", {infer_copy, CopyKind::Assign, DimOrderSupport::SameForAll, UpdatesSelf,
      kSameOrder, kAssignment}},
    {"aten::detach_copy.out", "self out=", {infer_same_shape, CopyKind::Identity, DimOrderSupport::SameForAll,
      kSameDType, kSameOrder}},
    {"aten::diagonal_copy.out", "self offset dim1 dim2 out=", {apply_if_concrete<infer_diagonal>, kSameDType,
      Requires{"rank(self) >= 2; is_axis(dim1, self); is_axis(dim2, self); (dim1 - dim2) % rank(self) != 0"}}},
    {"aten::expand_copy.out", "self size implicit out=",
     {infer_expand, tile_elementwise, CopyKind::Expand, AcceptsEmptyOperands, kSameDType,
      Requires{"!implicit; len(size) >= rank(self); size >= -1"}}},
    {"aten::flip.out", "self dims out=",
     {infer_same_shape, ForbiddenOverlap::Any, DimOrderIndexing::AllAsContiguous, RequiresSameDimOrder, kSameDType,
      Requires{"*: real bool same_order; distinct_axes(dims, self)"}}},
    {"aten::lift_fresh_copy.out", "self out=", {infer_same_shape, CopyKind::Identity, DimOrderSupport::SameForAll,
      kSameDType, kSameOrder}},
    {"aten::narrow_copy.out", "self dim start length out=",
     {infer_narrow, CopyKind::Narrow, DimOrderIndexing::AllAsContiguous, kSameDType, kAxisOfSelf, kAnyOrder,
      Requires{"start: Int; rank(self) >= 1; length >= 0"}}},
    {"aten::permute_copy.out", "self dims out=",
     {infer_permute, tile_permutation, CopyKind::Permute, ForbiddenOverlap::Any, DimOrderIndexing::AllAsContiguous,
      RequiresSameDimOrder, AcceptsEmptyOperands, kSameDType, kSameOrder,
      Requires{"len(dims) == rank(self); distinct_axes(dims, self)"}}},
    {"aten::pixel_shuffle.out", "self upscale_factor out=", {infer_pixel_shuffle, kSameDType,
      Requires{"rank(self) >= 3; upscale_factor >= 1"}}},
    {"aten::pixel_unshuffle.out", "self downscale_factor out=", {infer_pixel_unshuffle, kSameDType,
      Requires{"rank(self) >= 3; downscale_factor >= 1"}}},
    {"aten::reflection_pad1d.out", "self padding out=", {infer_reflection_pad, kPadding,
      Requires{"len(padding) == 2"}}},
    {"aten::reflection_pad2d.out", "self padding out=", {infer_reflection_pad, kPadding,
      Requires{"len(padding) == 4"}}},
    {"aten::reflection_pad3d.out", "self padding out=", {infer_reflection_pad, kPadding,
      Requires{"len(padding) == 6"}}},
    {"aten::repeat.out", "self repeats out=", {infer_repeat, CopyKind::Repeat, kSameDType,
      Requires{"len(repeats) >= rank(self)"}}},
    {"aten::replication_pad1d.out", "self padding out=", {infer_pad, DimOrderIndexing::AllAsContiguous, kPadding,
      kAnyOrder, Requires{"len(padding) == 2"}}},
    {"aten::replication_pad2d.out", "self padding out=", {infer_pad, DimOrderIndexing::AllAsContiguous, kPadding,
      kAnyOrder, Requires{"len(padding) == 4"}}},
    {"aten::replication_pad3d.out", "self padding out=", {infer_pad, DimOrderIndexing::AllAsContiguous, kPadding,
      kAnyOrder, Requires{"len(padding) == 6"}}},
    {"aten::roll.out", "self shifts dims out=",
     {infer_same_shape, ForbiddenOverlap::Any, DimOrderIndexing::AllAsContiguous, RequiresSameDimOrder, kSameDType,
      Requires{"*: real bool same_order; rank(self) >= 1; len(shifts) >= 1; len(shifts) == len(dims)"}}},
    {"aten::select_copy.int_out", "self dim index out=",
     {infer_select, tile_select, CopyKind::Select, DimOrderIndexing::AllAsContiguous, RequiresSameDimOrder,
      AcceptsEmptyOperands, kSameDType, kAxisOfSelf, kSameOrder, Requires{"index: Int; rank(self) >= 1"}}},
    {"aten::slice_copy.Tensor_out", "self dim start end step out=",
     {infer_slice, tile_except_dim, CopyKind::Slice, DimOrderIndexing::AllAsContiguous, RequiresSameDimOrder,
      AcceptsEmptyOperands, kSameDType, kAxisOfSelf, kSameOrder, Requires{"rank(self) >= 1; step >= 1"}}},
    {"aten::split_copy.Tensor_out", "self split_size dim out=", {infer_split, CopyKind::Split, kSplit,
      Requires{"split_size >= 1 || split_size == 0 && size(self, dim) == 0; "
               "size(self, dim) == 0 || len(out) == (size(self, dim) + split_size - 1) / split_size"}}},
    {"aten::split_with_sizes_copy.out", "self split_sizes dim out=", {infer_split, CopyKind::Split, kSplit,
      Requires{"len(split_sizes) == len(out); split_sizes >= 0"}}},
    {"aten::squeeze_copy.dim_out", "self dim out=",
     {infer_squeeze, tile_squeeze, CopyKind::Reshape, AcceptsEmptyOperands, kSqueeze, kAxisOfSelf}},
    {"aten::squeeze_copy.dims_out", "self dim out=",
     {infer_squeeze, tile_squeeze, CopyKind::Reshape, AcceptsEmptyOperands, kSqueeze, kAxisOfSelf,
      Requires{"dim: Int[]; distinct_axes(dim, self)"}}},
    {"aten::stack.out", "tensors dim out=", {infer_stack, CopyKind::Stack, kCastsResult,
      Requires{"*: real bool; len(tensors) >= 1; is_axis(dim, out); same_shape(tensors)"}}},
    {"aten::t_copy.out", "self out=",
     {infer_transpose, tile_permutation, CopyKind::ReverseAxes, ForbiddenOverlap::Any, AcceptsEmptyOperands, kSameDType,
      Requires{"self: 0d 1d 2d"}}},
    {"aten::transpose_copy.int_out", "self dim0 dim1 out=",
     {infer_transpose, tile_permutation, CopyKind::SwapAxes, ForbiddenOverlap::Any,
      DimOrderIndexing::OutputAsContiguous, RequiresSameDimOrder, AcceptsEmptyOperands, kSameDType, kSameOrder,
      Requires{"is_axis(dim0, self); is_axis(dim1, self)"}}},
    {"aten::unbind_copy.int_out", "self dim out=", {infer_unbind, CopyKind::Split, kSplit}},
    {"aten::unfold_copy.out", "self dimension size step out=", {infer_unfold,
      Requires{"*: real bool; size: Int; is_axis(dimension, self); size >= 0; step >= 1"}}},
    {"aten::unsqueeze_copy.out", "self dim out=",
     {infer_unsqueeze, tile_squeeze, CopyKind::Reshape, DimOrderIndexing::AllAsContiguous, AcceptsEmptyOperands,
      kSameDType, kAnyOrder, Requires{"is_axis(dim, out)"}}},
    {"aten::view_as_real_copy.out", "self out=", {match_axes<"self:* out:*2">,
      Requires{"*: same_order; self: complex; out: float16 float32 float64; rank(out) == rank(self) + 1"}}},
    // ExecuTorch's kernel reads its input in logical order, so only the output must be contiguous.
    {"aten::view_copy.out", "self size out=", {infer_view, CopyKind::Reshape, DimOrderSupport::ContiguousOutput,
      kSameDType, Requires{"self: any_order; size >= -1"}}},
  });

  table.add_group(OperatorKind::Gather, KernelLibrary::Portable,
                  {DimOrderSupport::ContiguousOnly, DataRejection::InvalidIndex,
                   Requires{"*: contiguous; is_axis(dim, self)"}}, {
    {"aten::_embedding_bag.out",
     "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights include_last_offset padding_idx "
     "out0= out1= out2= out3=", {match_axes<"indices:n per_sample_weights:n out1:n", apply_if_concrete<infer_embedding_bag>>,
      MayOmitSecondaryResults, kAnyOrder,
      Requires{"weight: floating 2d; indices offsets per_sample_weights out1 out2: 1d; "
               "indices offsets out1 out2 out3: int64 int32; same_dtype(weight, per_sample_weights, out0); "
               "mode >= 0 && mode <= 2; mode == 0 || !given(per_sample_weights); numel(out2) == size(out0, 0); "
               "rank(out3) == 1 + (mode == 2); size(out3, 0) == size(out0, 0); size(out3, 1) == size(out0, 1); "
               "indices >= 0 && indices < size(weight, 0); offsets >= 0 && offsets <= numel(indices)"}}},
    {"aten::bucketize.Scalar_out", "self boundaries out_int32 right out=", {kBucketize,
      Requires{"self: Scalar; out: 0d"}}},
    {"aten::bucketize.Tensor_out", "self boundaries out_int32 right out=", {match_axes<"self:* out:*">, kBucketize,
      Requires{"self out: same_order; rank(out) == rank(self)"}}},
    {"aten::embedding.out", "weight indices padding_idx scale_grad_by_freq sparse out=",
     {match_axes<"weight:_d indices:* out:*d", infer_embedding>, tile_embedding, AcceptsEmptyOperands, EmbeddingLookup,
      Requires{"weight: 2d; indices: int64 int32; same_dtype(weight, out); size(out, -1) == size(weight, 1); "
               "indices >= 0 && indices < size(weight, 0)"}}},
    {"aten::gather.out", "self dim index sparse_grad out=", {infer_gather, DimOrderIndexing::AllAsContiguous, kScatter,
      kIndexRange, Requires{"*: any_order; self: real bool"}}},
    {"aten::index.Tensor_out", "self indices out=", {infer_index, IndexCheckKind::Index, kIndexList,
      validate_index_list}},
    {"aten::index_select.out", "self dim index out=",
     {infer_index_select, tile_index_select, IndexCheckKind::IndexSelect, AcceptsEmptyOperands, kSameDType, kIndexRange,
      kNonemptyAxis, Requires{"index: int64 int32 0d 1d"}}},
    {"aten::masked_select.out", "self mask out=", {apply_if_concrete<check_broadcast_operands>, kSameDType,
      Requires{"*: real bool same_order; mask: bool; out: 1d contiguous same_order"}}},
    {"aten::nonzero.out", "self out=", {DimOrderIndexing::AllAsContiguous,
      Requires{"*: any_order; self: real bool; out: int64 2d; size(out, 1) == rank(self) || rank(self) == 0"}}},
    {"aten::repeat_interleave.Tensor_out", "repeats output_size out=",
     {Requires{"repeats: Tensor; *: int64 int32 1d; output_size: Int?; same_dtype(repeats, out); repeats >= 0; "
               "numel(out) == output_size"}}},
  });

  table.add_group(OperatorKind::Update, KernelLibrary::Portable,
                  {DimOrderSupport::ContiguousOnly, DataRejection::InvalidIndex,
                   Requires{"*: real bool contiguous; is_axis(dim, self)"}}, {
    {"aten::index_put.out", "self indices values accumulate out=",
     {infer_index_put, InPlaceSafety::SelfCopying, IndexCheckKind::IndexPut, AcceptsEmptyOperands, kIndexList,
      validate_index_list, Requires{"values: any_order"}}},
    {"aten::index_put_", "self! indices values accumulate", {infer_index_put, UpdatesSelf, kIndexList,
      validate_single_index, Requires{"*: any_dtype; indices: int64 int32 1d"}}},
    {"aten::masked_scatter.out", "self mask source out=",
     {infer_masked_scatter, DimOrderIndexing::SourceAsContiguous, RequiresSameDimOrder,
      Requires{"*: same_order; source: any_order; mask: bool; same_dtype(self, source, out)"}}},
    {"aten::scatter.src_out", "self dim index src out=",
     {infer_scatter, InPlaceSafety::SelfCopying, DimOrderIndexing::AllAsContiguous, RejectsBeforeWriting, kScatter,
      kIndexRange, kAnyOrder}},
    {"aten::scatter.value_out", "self dim index value out=",
     {infer_scatter, InPlaceSafety::SelfCopying, DimOrderIndexing::AllAsContiguous, RejectsBeforeWriting, kScatter,
      kIndexRange, kAnyOrder, Requires{"value: Scalar; fits(value, out)"}}},
    {"aten::scatter_add.out", "self dim index src out=",
     {infer_scatter, InPlaceSafety::SelfCopying, RejectsBeforeWriting, kScatter, kIndexRange,
      Requires{"self src out: same_order"}}},
    {"aten::select_scatter.out", "self src dim index out=", {infer_select_scatter, InPlaceSafety::SelfCopying,
      kSameDType, Requires{"index: Int; rank(self) == rank(src) + 1"}}},
    {"aten::slice_scatter.out", "self src dim start end step out=",
     {infer_slice_scatter, InPlaceSafety::SelfCopying, kSameDType,
      Requires{"rank(self) >= 1; rank(src) == rank(self); step >= 1"}}},
  });

  table.add_group(OperatorKind::Create, KernelLibrary::Portable,
                  {DimOrderSupport::Any, DataRejection::Never, Requires{"out: real bool"}}, {
    {"aten::arange.out", "end out=", {infer_arange, validate_range_length,
      Requires{"start end step: Scalar; out: real 1d; end >= 0 || given(start); "
               "step > 0 && end >= start || step < 0 && end <= start"}}},
    {"aten::arange.start_out", "start end step out=", {infer_arange, validate_range_length,
      Requires{"start end step: Scalar; out: real 1d; end >= 0 || given(start); "
               "step > 0 && end >= start || step < 0 && end <= start"}}},
    {"aten::empty.out", "size memory_format out=", {infer_factory, ReturnsUninitialized, Requires{"out: any_dtype"}}},
    {"aten::fill.Scalar_out", "self# value out=", {infer_same_shape, kSameDType, kSameOrder,
      Requires{"value: Scalar; fits(value, out)"}}},
    {"aten::fill.Tensor_out", "self# value out=", {infer_same_shape, kSameDType,
      Requires{"self out: same_order; value: 0d real bool"}}},
    {"aten::full.out", "size fill_value out=", {infer_factory, FillsWithScalar, Requires{"fits(fill_value, out)"}}},
    {"aten::full_like.out", "self# fill_value memory_format out=",
     {infer_same_shape, tile_elementwise, DimOrderSupport::ContiguousOnly, AcceptsEmptyOperands,
      Requires{"*: contiguous; fits(fill_value, out); memory_format == 0 || memory_format == 1"}}},
    {"aten::ones.out", "size out=", {infer_factory}},
    {"aten::scalar_tensor.out", "s out=", {FillsWithScalar, Requires{"out: 0d; fits(s, out)"}}},
    {"aten::zeros.out", "size out=", {infer_factory, Requires{"out: any_dtype"}}},
  });

  table.add_group(OperatorKind::Random, KernelLibrary::Portable,
                  {DimOrderSupport::Any, DataRejection::Never, Requires{"*: floating"}}, {
    {"aten::native_dropout.out", "input p train out0= out1=", {infer_same_shape_two_results,
      Requires{"*: same_order; out1: bool; same_dtype(input, out0); p >= 0 && p <= 1"}}},
    {"aten::rand.out", "size out=", {infer_factory}},
    {"aten::randn.out", "size out=", {infer_factory}},
  });

  table.add_group(OperatorKind::Scalar, KernelLibrary::Runtime, {DimOrderSupport::Any, DataRejection::Never}, {
    {"aten::_local_scalar_dense", "self", {infer_tensor_item,
      Requires{"self: integer float32 float64 bool; numel(self) >= 1"}}},
    {"aten::sym_numel", "self#", {infer_element_count, Requires{"return: Int"}}},
    {"aten::sym_size.int", "self# dim", {infer_axis_size, Requires{"return: Int; dim >= 0 && dim < rank(self)"}}},
  });

  table.add_group(OperatorKind::Other, KernelLibrary::Optimized,
                  {DimOrderSupport::Any, DataRejection::Never,
                   Requires{"self: complex64 complex128; out: float32 float64"}}, {
    {"aten::_fft_c2r.out", "self dim normalization last_dim_size out=", {apply_if_concrete<infer_real_fft>, kFourier,
      Requires{"last_dim_size >= 1; (dtype(self) == complex64) == (dtype(out) == float32)"}}},
  });

  table.add_group(OperatorKind::Other, KernelLibrary::Portable, {DataRejection::Never}, {
    {"aten::_fft_r2c.out", "self dim normalization onesided out=",
     {apply_if_concrete<infer_real_fft>, DimOrderSupport::SameForAll, AllocatesTemporaryMemory, kFourier,
      Requires{"self: float32 float64; out: complex64 complex128; onesided; "
               "(dtype(self) == float32) == (dtype(out) == complex64)"}}},
    {"aten::glu.out", "self dim out=", {infer_glu, DimOrderSupport::SameForAll, kAxisOfSelf,
      Requires{"*: floating same_order; size(self, dim) % 2 == 0"}}},
    {"aten::tril.out", "self diagonal out=",
     {infer_same_shape, ForbiddenOverlap::Any, DimOrderSupport::ContiguousOnly, kSameDType,
      Requires{"*: real bool contiguous; rank(self) >= 2"}}},
  });
  // clang-format on
}

}  // namespace ptescope::ops
