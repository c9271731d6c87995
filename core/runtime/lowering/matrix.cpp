#include "core/runtime/lowering/common.h"
#include "core/runtime/lowering/complex.h"

namespace ptescope::runtime {
namespace {

/// Flattens `x` to a matrix of rows, applies `multiply`, and restores the leading dimensions.
LazyTensor apply_to_rows(const LazyTensor& x, const std::function<LazyTensor(const LazyTensor&)>& multiply) {
  const LazyTensor result =
      multiply(reshape(x, {count_elements_checked(replace_size(x.sizes, x.normalize_dim(-1), 1)), x.get_size(-1)}));
  return reshape(result, replace_size(x.sizes, x.normalize_dim(-1), result.get_size(-1)));
}

LazyTensor lower_matrix_product(const Call& call) { return matmul(call.get_tensor("self"), call.get_tensor("mat2")); }

OutputTensors lower_addmm(Call& call) {
  const LazyTensor product = matmul(call.get_tensor("mat1"), call.get_tensor("mat2")) * call.get_scalar_expr("alpha");
  return call.get_double("beta") == 0 ? product : product + call.get_tensor("self") * call.get_scalar_expr("beta");
}

/// Returns the integer weight of a mixed-dtype operator, whose input is floating point. Throws if it has zero points.
LazyTensor read_mixed_weight(const Call& call) {
  if (call.has_argument("weight_zero_points")) throw_error("weight_zero_points is not supported and must be None");
  return call.get_tensor("weight");
}

}  // namespace

LazyTensor linear(const LazyTensor& x, const LazyTensor& weight) {
  return apply_to_rows(x, [&](const LazyTensor& rows) { return matmul(rows, transpose(require_rank(weight, 2))); });
}

LazyTensor compute_quantized_linear(const LazyTensor& x, const LazyTensor& quantized_weight, const LazyTensor& scales) {
  const std::int64_t output_feature_count = require_rank(quantized_weight, 2).sizes[0];
  const LazyTensor group_scales = scales.get_element_count() == 1
                                      ? expand_to(reshape(scales, {1, 1}), {output_feature_count, 1})
                                      : reshape(scales, {output_feature_count, -1});
  const std::int64_t group_count = group_scales.sizes[1];
  if (x.get_size(-1) != quantized_weight.sizes[1] || group_count == 0 || x.get_size(-1) % group_count != 0)
    throw_error("input features ({}) must equal weight columns ({}) and be divisible by the group count ({})",
                x.get_size(-1), quantized_weight.sizes[1], group_count);
  const std::int64_t group_size = x.get_size(-1) / group_count;
  return apply_to_rows(x, [&](const LazyTensor& rows) {
    return compute_tensor({rows.sizes[0], output_feature_count}, [&](const Index& i) {
      return sum_over(group_count, [&](const Expr& group_index) {
        const auto compute_product = [&](const Expr& k) {
          return rows({i[0], group_index * group_size + k}) * quantized_weight({i[1], group_index * group_size + k});
        };
        return sum_over(group_size, compute_product) * group_scales({i[1], group_index});
      });
    });
  });
}

LazyTensor transpose(const LazyTensor& x) { return move_dim(x, -1, -2); }

std::vector<Lowering> get_matrix_lowerings() {
  return {
      {"aten::mm", lower_matrix_product},
      {"aten::bmm", lower_matrix_product, lower_complex_bmm},
      {"aten::addmm", lower_addmm},
      {"aten::linear",
       [](Call& call) {
         return add_bias(call, linear(call.get_tensor("input"), call.get_tensor("weight")), /*dim=*/-1);
       }},
      {"quantized_decomposed::mixed_mm",
       [](Call& call) {
         return matmul(
             call.get_tensor("input") * broadcast_along_dim(call.get_tensor("weight_scales"), /*dim=*/1, /*rank=*/2),
             read_mixed_weight(call));
       }},
      {"quantized_decomposed::mixed_linear aten::_weight_int8pack_mm",
       [](Call& call) {
         return compute_quantized_linear(call.get_tensor("input"), read_mixed_weight(call),
                                         call.get_tensor("weight_scales"));
       }},
  };
}

}  // namespace ptescope::runtime
