// Checks `OperatorDef::map_window`: each tile must compute its valid range of the result on the real kernel.

#include "core/analysis/shape_inference.h"
#include "core/ops/window_rules.h"
#include "tests/ops/execution.h"
#include "tests/ops/variants.h"

namespace ptescope::ops {
namespace {

/// Returns the window of the case's call, with `operand_axes` in the order of `graph.tensors`.
std::optional<Window> find_case_window(const TestGraph& graph, int axis) {
  const Invocation invocation = build_invocation(graph);
  const KernelCall& call = invocation.get_first_call();
  const std::vector<Operand> operands = get_tensor_operands(invocation.method, call);
  auto window = find_window(analysis::infer_shapes(invocation.method), call, operands, axis);
  if (!window) return std::nullopt;
  const std::vector<int> operand_axes = std::exchange(window->operand_axes, {});
  for (const ValueId id : invocation.tensor_ids)
    window->operand_axes.push_back(
        operand_axes.at(std::ranges::find(operands, id, &Operand::value) - operands.begin()));
  return window;
}

TestGraph make_window_tile_graph(TestGraph graph, const Window& window, const WindowTile& tile) {
  for (const auto [tensor, axis] : std::views::zip(graph.tensors, window.operand_axes)) {
    if (axis == kReplicatedAxis) continue;
    if (tensor.role == TestTensor::Role::Result) {
      tensor.value.sizes[axis] = tile.result.get_length();
    } else {
      tensor.value = slice_array(tensor.value, axis, tile.input.begin, tile.input.get_length());
    }
  }
  for (const auto& [argument_index, integers] : get_tile_arguments(window, tile))
    graph.calls[0].arguments[argument_index] = integers;
  return graph;
}

/// Returns `rows` of the first result that is not scratch, in logical order. `outputs` are those of `graph`.
Array get_result_rows(const TestGraph& graph, const std::vector<Array>& outputs, int axis, IndexRange rows) {
  std::size_t output_index = 0;
  while (graph.tensors[graph.outputs.at(output_index)].parameter.ends_with("scratch")) ++output_index;
  Array result = outputs.at(output_index);
  if (graph.tensors[graph.outputs[output_index]].is_channels_last) {
    result.sizes = {result.sizes[0], result.sizes[2], result.sizes[3], result.sizes[1]};
    result = permute_array(result, {0, 3, 1, 2});
  }
  return slice_array(result, axis, rows.begin, rows.get_length());
}

/// Queues the first, a middle and the last tile along `axis`, and compares each with `outputs`, the case's own.
void add_window_tiles(Batch& batch, const OperatorCase& test_case, const std::vector<Array>& outputs, int axis) {
  const auto window = find_case_window(test_case.graph, axis);
  if (!window || window->result_size < 3) return;
  const std::int64_t size = window->result_size;
  for (const IndexRange required : {IndexRange{0, size / 2}, {size / 3, size - size / 3}, {size / 2, size}}) {
    const auto tile = make_window_tile(*window, required);
    if (!tile) continue;
    const IndexRange valid = *find_valid_range(*window, *tile);
    const IndexRange own_rows{valid.begin - tile->result.begin, valid.end - tile->result.begin};
    const TestGraph graph = make_window_tile_graph(test_case.graph, *window, *tile);
    const Array expected = get_result_rows(test_case.graph, outputs, axis, valid);
    batch.add_successful(Batch::Executor::Stock,
                         fmt::format("{}, [{}, {}) of axis {}", test_case.location, valid.begin, valid.end, axis),
                         build_invocation(graph), [=](const std::vector<Array>& tile_outputs) {
                           (is_floating_point(expected.dtype) ? expect_outputs_close : expect_outputs_identical)(
                               {get_result_rows(graph, tile_outputs, axis, own_rows)}, {expected});
                         });
  }
}

/// A vendor's kernels run only if they are preloaded into the stock runner; see README.md.
TEST_P(EveryCase, WindowTilesMatchRangesOfTheResult) {
  static const std::set<std::string> registered_kernels = list_kernels();
  for (const OperatorCase& test_case : cases) {
    const OperatorDef& def = test_case.get_def();
    if (!def.map_window || (def.library != KernelLibrary::None && !registered_kernels.contains(std::string(def.name))))
      continue;
    batch.add_successful(Batch::Executor::Stock, test_case.location, build_invocation(test_case.graph),
                         [&](const std::vector<Array>& outputs) {
                           for (int axis = 0; axis < std::ssize(outputs.back().sizes); ++axis)
                             add_window_tiles(batch, test_case, outputs, axis);
                         });
  }
  batch.run();
}

TEST(WindowRules, EachOperatorHasAWindowInSomeCase) {
  std::set<std::string_view> unused_names;
  for (const OperatorDef& def : get_operator_table()) {
    if (def.map_window) unused_names.insert(def.name);
  }
  for (const OperatorCase& test_case : load_all_cases()) {
    for (int axis = 0; test_case.get_def().map_window && axis < 4; ++axis) {
      if (find_case_window(test_case.graph, axis)) unused_names.erase(test_case.get_def().name);
    }
  }
  EXPECT_THAT(unused_names, testing::IsEmpty());
}

TEST(WindowRules, SymmetricPaddingAddsRowsOnlyAtTheEdges) {
  // A 3 × 3 convolution with a padding of 1, over 12 rows.
  const Window window{{}, 12, 12, /*extent=*/3, /*stride=*/1, {1}, {1}, TilePadding::NoneOrOriginal};
  const WindowTile first = *make_window_tile(window, {0, 4}), middle = *make_window_tile(window, {4, 8});
  EXPECT_EQ(first.result, (IndexRange{0, 5}));
  EXPECT_EQ(find_valid_range(window, first), (IndexRange{0, 4}));
  EXPECT_EQ(middle.input, (IndexRange{3, 9}));
  EXPECT_EQ(middle.result, (IndexRange{4, 8}));
  EXPECT_EQ(find_valid_range(window, {{0, 5}, {0, 4}, /*padding_before=*/1, /*padding_after=*/0}), std::nullopt);
}

}  // namespace
}  // namespace ptescope::ops
