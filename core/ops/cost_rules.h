#pragma once

#include <initializer_list>
#include <string_view>

#include "core/ops/operator_def.h"

namespace ptescope::ops {

/// The argument of a `CostRule`. A multiply-add counts as two FLOPs.
struct CostContext {
  const Method& method;
  const KernelCall& call;
  double read_element_count = 0;     ///< The total element count of the tensors that the call reads.
  double written_element_count = 0;  ///< The element count of the call's largest result.
};

/// Returns the tensor argument of the first of `parameters` that has one, or null.
const Tensor* find_tensor_argument(const Method& method, const KernelCall& call,
                                   std::initializer_list<std::string_view> parameters);

/// Returns the cost rule for operators of `kind`. Returns null for matmuls, convolutions and attention, whose cost
/// depends on the meaning of their parameters.
CostRule* get_default_cost_rule(OperatorKind kind);

/// Counts a multiply-add per result element and per element of the last axis of `input`, `mat1`, `self` or else the
/// first argument. For a backward operator, the elements of `grad_output` are counted instead of the result's.
CostRule count_matmul_flops;
/// Requires the parameters `input` and `weight`, and either `out` or `grad_output`.
CostRule count_convolution_flops;
/// Requires the parameter `query`, and either `key_cache` or `key`.
CostRule count_attention_flops;

}  // namespace ptescope::ops
