#pragma once

#include <map>

#include "core/ops/shape_context.h"
#include "core/support/step_limit.h"

namespace ptescope::backends::coreml {

/// MIL computes shapes and slice bounds in small integer tensors. This evaluates such a tensor symbolically for a shape
/// rule, by following the instructions that produce it back to `mil::shape` calls and constants.
class IntegerEvaluator {
 public:
  explicit IntegerEvaluator(ops::ShapeContext& context) : context_(context) {}

  /// Returns the elements of a literal or tensor argument. An element that cannot be derived is a new opaque symbol.
  ops::SymbolicDims evaluate_argument(std::string_view parameter) { return evaluate(context_.get_argument(parameter)); }

 private:
  ops::SymbolicDims evaluate(ValueId value);
  /// Returns an empty list if the operator is not modeled.
  ops::SymbolicDims evaluate_call(const KernelCall& call);
  /// Evaluates a `mil::slice_by_index`. Returns an empty list unless its start is a literal and its stride is 1.
  ops::SymbolicDims evaluate_slice(const KernelCall& call);
  const KernelCall* find_producer(ValueId tensor) const;

  ops::ShapeContext& context_;
  std::map<ValueId, ops::SymbolicDims> cache_;
  StepLimit step_limit_{128};  ///< One step per tensor. Also bounds the recursion depth.
};

}  // namespace ptescope::backends::coreml
