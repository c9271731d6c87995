// Checks `OperatorDef::map_tiled_axis`: a call on slices of the operands must compute that slice of the results.

#include "core/analysis/shape_inference.h"
#include "core/ops/axes.h"
#include "tests/ops/execution.h"
#include "tests/ops/variants.h"

namespace ptescope::ops {
namespace {

/// Returns the axis of each tensor of the case that corresponds to `result_axis`, or nullopt if it cannot be tiled.
std::optional<std::vector<int>> find_tensor_axes(const TestGraph& graph, int result_axis) {
  const Invocation invocation = build_invocation(graph);
  const KernelCall& call = invocation.get_first_call();
  const std::vector<Operand> operands = get_tensor_operands(invocation.method, call);
  const auto operand_axes = find_parallel_axes(analysis::infer_shapes(invocation.method), call, operands, result_axis);
  if (!operand_axes) return std::nullopt;
  std::vector<int> tensor_axes;
  for (const ValueId id : invocation.tensor_ids)
    tensor_axes.push_back(operand_axes->at(std::ranges::find(operands, id, &Operand::value) - operands.begin()));
  return tensor_axes;
}

/// Returns the tile under test: `array` without its first entry along `axis`, or all of it for `kReplicatedAxis`.
Array get_tile(const Array& array, int axis) {
  return axis == kReplicatedAxis ? array : slice_array(array, axis, 1, array.sizes.at(axis) - 1);
}

/// Returns `graph` with each tensor reduced to its tile along its entry of `tensor_axes`.
TestGraph make_tile_graph(TestGraph graph, const std::vector<int>& tensor_axes, int result_axis) {
  for (const auto [tensor, axis] : std::views::zip(graph.tensors, tensor_axes)) {
    if (tensor.role != TestTensor::Role::Result) tensor.value = get_tile(tensor.value, axis);
    if (tensor.role == TestTensor::Role::Result && axis != kReplicatedAxis) --tensor.value.sizes[axis];
  }
  // Like the Split rewrite, update the arguments that state the length of the tiled axis: the list `size`, and a
  // convolution's `groups` if its input (tensor 0) is tiled along the channel axis (axis 1).
  const std::int64_t length = graph.tensors[graph.get_first_result_index()].value.sizes[result_axis];
  if (TestArgument* groups = graph.calls[0].find_argument("groups"); groups && tensor_axes[0] == 1)
    *groups = Value(length);
  if (TestArgument* sizes = graph.calls[0].find_argument("size")) std::get<Shape>(*sizes).at(result_axis) = length;
  return graph;
}

TEST_P(EveryCase, TilesMatchSlicesOfTheResult) {
  for (const OperatorCase& test_case : cases) {
    const TestGraph& graph = test_case.graph;
    if (!test_case.get_def().map_tiled_axis || !test_case.is_executable) continue;
    const Batch::Executor executor = get_baseline_executor(test_case);
    batch.add_successful(
        executor, test_case.location, build_invocation(graph), [&, executor](const std::vector<Array>& outputs) {
          for (int axis = 0; axis < std::ssize(graph.tensors[graph.get_first_result_index()].value.sizes); ++axis) {
            const auto tensor_axes = find_tensor_axes(graph, axis);
            if (!tensor_axes) continue;
            std::vector<Array> expected;
            for (const auto [output, tensor_index] : std::views::zip(outputs, graph.outputs))
              expected.push_back(get_tile(output, (*tensor_axes)[tensor_index]));
            batch.add_comparison(executor, fmt::format("{}, tiled along axis {}", test_case.location, axis),
                                 build_invocation(make_tile_graph(graph, *tensor_axes, axis)), expected);
          }
        });
  }
  batch.run();
}

TEST(TileRules, EachRuleTilesSomeCase) {
  std::map<TileRule*, std::string_view> unused_rules;
  for (const OperatorDef& def : get_operator_table()) {
    if (def.map_tiled_axis) unused_rules.emplace(def.map_tiled_axis, def.name);
  }
  for (const OperatorCase& test_case : load_all_cases()) {
    if (find_tensor_axes(test_case.graph, 0) || find_tensor_axes(test_case.graph, 1))
      unused_rules.erase(test_case.get_def().map_tiled_axis);
  }
  for (const std::string_view name : std::views::values(unused_rules))
    ADD_FAILURE() << "The tile rule of " << name << " tiles no case.";
}

}  // namespace
}  // namespace ptescope::ops
