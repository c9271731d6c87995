// Checks that `analysis::infer_concrete_shapes`, on which `replan --max-shape` relies, rejects the input shapes that an
// operator's lowering in ptescope's runtime rejects.

#include "core/analysis/shape_inference.h"
#include "core/runtime/interpreter.h"
#include "tests/ops/execution.h"

namespace ptescope::ops {
namespace {

/// A shape for each tensor of a graph.
using TensorShapes = std::vector<Shape>;

/// Returns variants of the shapes of `graph`. Each reduces one input size either by one or to 1, and does so either in
/// a single axis or in every input axis that has that size.
std::set<TensorShapes> make_reduced_shapes(const TestGraph& graph) {
  TensorShapes bounds;
  for (const TestTensor& tensor : graph.tensors) bounds.push_back(tensor.value.sizes);
  const auto is_input = [&](std::size_t index) { return graph.tensors[index].role == TestTensor::Role::Input; };
  std::set<TensorShapes> variants;
  for (std::size_t index = 0; index < bounds.size(); ++index) {
    for (std::size_t axis = 0; is_input(index) && axis < bounds[index].size(); ++axis) {
      const std::int64_t bound = bounds[index][axis];
      for (const std::int64_t size : {bound - 1, std::int64_t{1}}) {
        if (bound <= 1) continue;
        TensorShapes shapes = bounds;
        shapes[index][axis] = size;
        variants.insert(shapes);
        for (std::size_t other_tensor_index = 0; other_tensor_index < shapes.size(); ++other_tensor_index) {
          if (is_input(other_tensor_index)) std::ranges::replace(shapes[other_tensor_index], bound, size);
        }
        variants.insert(std::move(shapes));
      }
    }
  }
  return variants;
}

/// Lowers the method's first instruction without running it, and returns the error message. Returns nullopt if the
/// lowering succeeds, or if it needs to read the elements of a tensor.
std::optional<std::string> find_lowering_error(const runtime::MethodInstance& instance,
                                               const std::vector<HostValue>& inputs) {
  struct ReadbackRequired {};
  runtime::Trace trace(inputs, [](const runtime::LazyTensor&) -> Blob { throw ReadbackRequired(); });
  try {
    runtime::Interpreter(instance, trace).step();
  } catch (const ReadbackRequired&) {
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

bool is_rejected_by_shape_rule(const Method& method, const std::map<ValueId, Shape>& input_shapes) try {
  analysis::infer_concrete_shapes(method, input_shapes);
  return false;
} catch (const Error&) {
  return true;
}

void check_reduced_shapes(const OperatorCase& test_case, bool has_dynamic_results) {
  TestGraph graph = test_case.graph;
  for (TestTensor& tensor : graph.tensors) {
    if (tensor.role == TestTensor::Role::Input || (tensor.role == TestTensor::Role::Result && has_dynamic_results))
      tensor.bounds = tensor.value.sizes;
  }
  const Invocation invocation = build_invocation(graph);
  const auto analysis = analyze_program(build_program(std::array{invocation}));
  const runtime::ProgramMemory memory(*analysis, runtime::ArenaSharing::Separate);
  for (const TensorShapes& shapes : make_reduced_shapes(graph)) {
    std::vector<HostValue> inputs;
    std::map<ValueId, Shape> input_shapes;
    for (const auto [original, sizes, id] : std::views::zip(graph.tensors, shapes, invocation.tensor_ids)) {
      if (original.role != TestTensor::Role::Input) continue;
      TestTensor tensor = original;
      tensor.generate(tensor.value.dtype, input_shapes[id] = sizes);
      inputs.emplace_back(tensor.value);
    }
    if (is_rejected_by_shape_rule(invocation.method, input_shapes)) continue;
    if (const auto error = find_lowering_error(*memory.methods[0], inputs)) {
      ADD_FAILURE() << test_case.location << ": the shape rule accepts " << testing::PrintToString(shapes) << " with "
                    << (has_dynamic_results ? "dynamic" : "static") << " results, but the lowering fails: " << *error;
      return;
    }
  }
}

TEST(ReducedBounds, ShapeRulesRejectWhatLoweringsReject) {
  for (const std::string& file_name : list_case_files()) {
    for (const OperatorCase& test_case : load_cases(file_name)) {
      // `--max-shape` infers shapes only through the payloads of these two backends.
      if (!is_stock_library(test_case.get_def().library) && file_name != "vulkan" && file_name != "xnnpack") continue;
      check_reduced_shapes(test_case, /*has_dynamic_results=*/true);
      check_reduced_shapes(test_case, /*has_dynamic_results=*/false);
    }
  }
}

}  // namespace
}  // namespace ptescope::ops
