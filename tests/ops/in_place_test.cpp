// Checks `OperatorDef::in_place`: a result that aliases an operand must have the same bytes as one that does not.

#include "core/ops/in_place.h"

#include "core/analysis/shape_inference.h"
#include "tests/ops/execution.h"

namespace ptescope::ops {
namespace {

/// The shape of elementwise test tensors: large enough for a stock kernel's vector loop, with a remainder for its
/// scalar loop.
const Shape kInPlaceSizes{2, 4, 37};

/// Returns `graph` with the dtype `dtype` for each tensor that is not a mask or an index. Booleans get the range 0 to
/// 1, and every other dtype that is not floating-point gets the range 1 to 3, which is valid for every operator. The
/// caller must regenerate the data with `TestTensor::generate`.
TestGraph change_dtype(TestGraph graph, DType dtype) {
  for (TestTensor& tensor : graph.tensors) {
    if (std::set<std::string_view>{"condition", "mask", "index", "indices"}.contains(tensor.parameter)) continue;
    if (!is_floating_point(dtype))
      tensor.distribution = {.range = {{dtype == DType::Bool ? 0 : 1, dtype == DType::Bool ? 1 : 3}},
                             .seed = tensor.distribution.seed};
    tensor.value.dtype = dtype;
  }
  return graph;
}

/// Returns the graphs in which the result is to alias `graph.tensors[operand_index]`, with regenerated data. An
/// elementwise call with several operands gets one graph per broadcast shape of the others; any other call gets one.
std::vector<TestGraph> make_broadcast_variants(TestGraph graph, int operand_index) {
  const bool is_elementwise = graph.calls[0].def->kind == OperatorKind::Elementwise;
  std::vector<TestGraph> variants;
  for (const Shape& other_sizes : {kInPlaceSizes, Shape{37}, Shape{2, 4, 1}, Shape{4, 1}, Shape{2, 1, 37}, Shape{}}) {
    for (TestTensor& tensor : graph.tensors) {
      const bool is_broadcast = &tensor != &graph.tensors[operand_index] && tensor.role != TestTensor::Role::Result;
      tensor.generate(tensor.value.dtype, !is_elementwise ? tensor.value.sizes
                                          : is_broadcast  ? other_sizes
                                                          : kInPlaceSizes);
    }
    variants.push_back(graph);
    // The operands precede the results, so a first result index of 1 means that there is only one operand.
    if (!is_elementwise || graph.get_first_result_index() == 1) break;
  }
  return variants;
}

bool may_overwrite_tensor(const Invocation& invocation, int tensor_index) {
  const KernelCall& call = invocation.get_first_call();
  const std::vector<Operand> operands = get_tensor_operands(invocation.method, call);
  return may_overwrite(analysis::infer_shapes(invocation.method), call, operands,
                       *std::ranges::find(operands, invocation.tensor_ids[tensor_index], &Operand::value));
}

TEST_P(EveryCase, InPlaceResultsMatchOutOfPlaceResults) {
  std::map<std::string_view, int> comparison_counts;
  const auto add_comparison = [&](const OperatorCase& test_case, const TestGraph& graph, int operand_index) {
    Invocation invocation = build_invocation(graph);
    if (!may_overwrite_tensor(invocation, operand_index)) return;
    const std::string description =
        fmt::format("{}, overwriting {} as {}", test_case.location, graph.tensors[operand_index].parameter,
                    get_dtype_name(graph.tensors[operand_index].value.dtype));
    batch.add(Batch::Executor::Stock, description, std::move(invocation),
              [&, graph, operand_index, description](const CallResult& expected) {
                if (!expected) return;  // The kernel does not support the dtype.
                ++comparison_counts[test_case.get_def().name];
                TestGraph in_place_graph = graph;
                in_place_graph.tensors[graph.get_first_result_index()].aliased_tensor_index = operand_index;
                batch.add_successful(
                    Batch::Executor::Stock, description, build_invocation(in_place_graph),
                    [expected](const auto& actual) { expect_outputs_identical({actual[0]}, {expected->at(0)}); });
              });
  };
  for (const OperatorCase& test_case : cases) {
    const OperatorDef& def = test_case.get_def();
    if (def.in_place == InPlaceSafety::Unsafe) continue;
    // Only the first case of an elementwise operator is run, since the loops below replace its dtypes and shapes.
    if (!comparison_counts.emplace(def.name, 0).second && def.kind == OperatorKind::Elementwise) continue;
    std::set dtypes{DType::Float32, DType::BFloat16, DType::Int64, DType::Bool};
    if (test_case.graph.tensors[0].value.dtype == DType::Complex64) dtypes.insert(DType::Complex64);
    for (const DType dtype : dtypes) {
      for (int operand_index = 0; operand_index < test_case.graph.get_first_result_index(); ++operand_index) {
        for (const TestGraph& graph : make_broadcast_variants(change_dtype(test_case.graph, dtype), operand_index))
          add_comparison(test_case, graph, operand_index);
      }
    }
  }
  batch.run();
  for (const auto& [name, count] : comparison_counts)
    EXPECT_GT(count, 0) << name << " never ran in place on a stock kernel";
}

}  // namespace
}  // namespace ptescope::ops
