// Checks `OperatorDef::infer_shape` and `Trait::AcceptsEmptyOperands`, at each case's declared input sizes (the upper
// bounds of its dynamic variants) and at smaller sizes.

#include "core/analysis/shape_inference.h"
#include "core/ops/rejection.h"
#include "core/support/error.h"
#include "tests/ops/execution.h"
#include "tests/ops/variants.h"
#include "tests/support/method_builder.h"

namespace ptescope::ops {
namespace {

/// Like `build_invocation`, but if the call returns an integer, the method instead outputs a dynamic tensor of that
/// size, with the upper bound 64. The shape checks then test the value that shape inference predicts for the integer.
Invocation build_shape_invocation(const TestGraph& graph) {
  Invocation invocation = build_invocation(graph);
  const ValueId output = invocation.method.outputs[0];
  if (!invocation.method.get_if<std::int64_t>(output)) return invocation;
  MethodBuilder builder;
  builder.method = std::move(invocation.method);
  builder.method.outputs = {builder.add_dynamic_call("aten::zeros.out", {builder.add_value(IntList{{output}})}, {64})};
  invocation.method = std::move(builder.method);
  return invocation;
}

std::map<ValueId, Shape> get_input_shapes(const Invocation& invocation) {
  std::map<ValueId, Shape> shapes;
  for (const auto [id, input] : std::views::zip(invocation.method.inputs, invocation.inputs))
    shapes[id] = std::get<Array>(input).sizes;
  return shapes;
}

/// Expects each predicted range to contain the actual size, and equal symbolic dims to have equal sizes.
void expect_sound_shapes(const SymbolicShapes& shapes, const Invocation& invocation,
                         const std::vector<Array>& outputs) {
  std::map<Hash64, std::int64_t> sizes_by_dim;
  const auto check_tensor = [&](ValueId id, const Shape& sizes) {
    const SymbolicDims dims = shapes.get_shape(id);
    ASSERT_EQ(dims.size(), sizes.size());
    for (const auto [dim, size] : std::views::zip(dims, sizes)) {
      const ValueRange range = shapes.get_range(dim);
      EXPECT_TRUE(range.contains(size)) << fmt::format("The size {} of [{}] is outside [{}, {}].", size,
                                                       fmt::join(sizes, ", "), range.min, range.max);
      EXPECT_EQ(sizes_by_dim.emplace(dim.get_hash(), size).first->second, size)
          << "Equal symbolic dims differ in size.";
    }
  };
  for (const auto& [id, sizes] : get_input_shapes(invocation)) check_tensor(id, sizes);
  for (const auto [id, output] : std::views::zip(invocation.method.outputs, outputs)) {
    if (invocation.method.get_tensor(id)) check_tensor(id, output.sizes);
  }
}

/// Expects `shapes` to give a single value for each size of the tensor `result`.
void expect_exact_shape(const SymbolicShapes& shapes, ValueId result) {
  for (const SymbolicDim& dim : shapes.get_shape(result))
    EXPECT_EQ(shapes.get_range(dim).min, shapes.get_range(dim).max) << "The shape rule does not determine a size.";
}

/// Expects the rule to accept the concrete shapes of a call that succeeded, and to give the shapes of its outputs.
void expect_concrete_shapes(const OperatorDef& def, const Invocation& invocation,
                            const std::vector<Array>& outputs) try {
  expect_sound_shapes(analysis::infer_concrete_shapes(invocation.method, get_input_shapes(invocation)), invocation,
                      outputs);
} catch (const Error& error) {
  // PyTorch and the shape rule reject an input axis that is shorter than the convolution or pooling window. The stock
  // kernels accept it if the difference is less than one stride.
  EXPECT_TRUE(def.kind == OperatorKind::Convolution || def.kind == OperatorKind::Pooling) << error.what();
}

void check_shape_rule(const OperatorCase& test_case, const DynamicVariant& variant, const CallResult& result) {
  const Invocation invocation = build_shape_invocation(variant.graph);
  const Method& method = invocation.method;
  const SymbolicShapes shapes = analysis::infer_shapes(method, {.min_input_size = variant.is_empty() ? 0 : 1});
  if (!result) {
    // A scalar operator's result is used as a tensor size here, so the call fails if that result is negative.
    if (variant.graph.outputs.empty()) return;
    ASSERT_FALSE(variant.is_at_bounds()) << "The call failed: " << result.error();
    EXPECT_FALSE(variant.is_empty() && test_case.get_def().has(Trait::AcceptsEmptyOperands))
        << "The kernel rejects an empty operand: " << result.error();
    EXPECT_TRUE(!test_case.has_stock_kernel() || shapes.may_reject_shapes(0) ||
                may_reject_data(method, method.instructions[0]))
        << "The shape rule predicts success, but the call failed: " << result.error();
    return;
  }
  expect_sound_shapes(shapes, invocation, *result);
  // `min_input_size` is clamped to each of `input_bounds`, so with INT64_MAX the range of each input size contains
  // only the actual size.
  const SymbolicShapes exact_shapes =
      analysis::infer_shapes(method, {.min_input_size = INT64_MAX, .input_bounds = get_input_shapes(invocation)});
  expect_sound_shapes(exact_shapes, invocation, *result);
  if (!variant.is_empty()) expect_concrete_shapes(test_case.get_def(), invocation, *result);
  if (test_case.get_def().infer_shape && !test_case.has_inexact_shape && !variant.is_empty() &&
      method.get_tensor(method.outputs[0]))
    expect_exact_shape(exact_shapes, method.outputs[0]);
}

/// Compares the shape rule with the result shapes that the case declares.
void check_declared_shapes(const OperatorCase& test_case) {
  SCOPED_TRACE(test_case.location);
  std::vector<Array> outputs;
  for (const int index : test_case.graph.outputs) outputs.push_back(test_case.graph.tensors[index].value);
  check_shape_rule(test_case, make_dynamic_variants(test_case)[0], outputs);
}

TEST_P(EveryCase, ShapeRulePredictsResultShapesAndFailures) {
  for (const OperatorCase& test_case : cases) {
    if (!test_case.is_executable) {
      check_declared_shapes(test_case);
      continue;
    }
    for (const DynamicVariant& variant : make_dynamic_variants(test_case)) {
      // ptescope's runtime compiles a shader for each shape, so a case that runs on it is tested only at its upper
      // bounds and, if the operator has a shape rule, with each size reduced by one.
      if (!test_case.runs_on_stock() && !variant.is_at_bounds() &&
          (variant.size != variant.bound - 1 || !test_case.get_def().infer_shape))
        continue;
      batch.add(get_baseline_executor(test_case), variant.description, build_shape_invocation(variant.graph),
                [&, variant](const CallResult& result) { check_shape_rule(test_case, variant, result); });
    }
  }
  batch.run();
}

}  // namespace
}  // namespace ptescope::ops
