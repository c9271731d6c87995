#include "core/backends/native/operators.h"

#include "core/ops/cost_rules.h"
#include "core/ops/operator_table.h"
#include "core/ops/shape_rules.h"

namespace ptescope::backends::native {
namespace {

void infer_general_matmul(ops::ShapeContext& context) {
  const ops::SymbolicDims left = context.get_shape("self"), right = context.get_shape("other");
  if (left.empty() || right.empty()) throw ops::UnsupportedArguments();
  const auto get_batch_sizes = [](const ops::SymbolicDims& shape) {
    return ops::SymbolicDims(shape.begin(), shape.end() - std::min<std::size_t>(shape.size(), 2));
  };
  ops::SymbolicDims shape = context.broadcast(get_batch_sizes(left), get_batch_sizes(right));
  // A vector contributes no axis to the result.
  if (left.size() > 1) shape.push_back(left[left.size() - 2]);
  if (right.size() > 1) shape.push_back(right.back());
  context.require_equal(left.back(), right[right.size() > 1 ? right.size() - 2 : 0]);
  context.set_result(std::move(shape));
}

void infer_delta_rule_results(ops::ShapeContext& context) {
  context.mark_may_reject();
  context.set_result(context.get_shape("value"));
  context.set_result(context.get_shape("state"), /*index=*/1);
}

/// For each token, the state is multiplied by the decay (1 FLOP per state element) and takes part in three products
/// with a vector (2 FLOPs per state element each), which makes 7 FLOPs per state element.
double count_delta_rule_flops(const ops::CostContext& context) {
  const Tensor* key = ops::find_tensor_argument(context.method, context.call, {"key"});
  const Tensor* value = ops::find_tensor_argument(context.method, context.call, {"value"});
  return key && value && !key->sizes.empty() ? 7.0 * get_element_count(value->sizes) * key->sizes.back() : 0;
}

}  // namespace

void add_operators(ops::OperatorTable& table) {
  using namespace ops;
  // clang-format off
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None, {infer_broadcast, DataRejection::Never}, {
    {"aten::silu.default", "self out="},
    {"aten::softplus.default", "self beta threshold out="},
    {"native::rope.default", "input position_ids inv_freq interleaved attention_scale out=",
     {infer_same_shape_may_reject}},
  });

  table.add_group(OperatorKind::Norm, KernelLibrary::None, {DataRejection::Never}, {
    {"aten::rms_norm.default", "input normalized_shape weight eps out=", {infer_same_shape_may_reject}},
  });

  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {count_matmul_flops, DataRejection::Never}, {
    {"aten::matmul.default", "self other out=", {infer_general_matmul}},
  });

  table.add_group(OperatorKind::Attention, KernelLibrary::None, {count_attention_flops, DataRejection::Never}, {
    {"aten::scaled_dot_product_attention.default",
     "query key value attn_mask dropout_p is_causal scale enable_gqa out=", {infer_attention}},
  });

  table.add_group(OperatorKind::Quantize, KernelLibrary::None, {infer_same_shape_may_reject, DataRejection::Never}, {
    {"torchao::dequantize_affine.default",
     "input block_size scale zero_point input_dtype quant_min quant_max output_dtype out=", {Trait::Dequantizes}},
    {"torchao::quantize_affine.default", "input block_size scale zero_point output_dtype quant_min quant_max out=",
     {Trait::Quantizes}},
  });

  table.add_group(OperatorKind::Other, KernelLibrary::None, {DataRejection::Never}, {
    {"native::gated_delta_rule.default", "query key value g beta state qk_l2norm snapshots out= state_out=",
     {infer_delta_rule_results, count_delta_rule_flops}},
  });
  // clang-format on
}

}  // namespace ptescope::backends::native
