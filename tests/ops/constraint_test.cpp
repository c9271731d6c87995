// Checks `OperandConstraints::forbidden_overlap`, `index_checks` and `Trait::RejectsBeforeWriting`.

#include "core/analysis/shape_inference.h"
#include "core/ops/rejection.h"
#include "tests/ops/execution.h"

namespace ptescope::ops {
namespace {

constexpr auto kStock = Batch::Executor::Stock;

/// Places the first result `offset_bytes` after the start of the input `graph.tensors[input_index]`.
Invocation build_overlapping_invocation(TestGraph graph, int input_index, std::uint64_t offset_bytes) {
  TestTensor& result = graph.tensors[graph.get_first_result_index()];
  result.aliased_tensor_index = input_index;
  result.alias_offset = offset_bytes;
  return build_invocation(graph);
}

/// Whether the elements of `array` are not all equal. If they are all equal, a call whose input an overlap corrupted
/// may still produce the expected result, so the test cannot require a difference.
bool has_unequal_elements(const Array& array) {
  const std::string_view bytes = array.data.as_string_view();
  return !bytes.empty() && !bytes.starts_with(bytes.substr(get_element_bytes(array.dtype)));
}

/// For each operator, a forbidden overlap of the result with an input must corrupt the result of at least one case.
/// If only partial overlap is forbidden, a result at exactly the address of an input must be correct in every case.
TEST_P(EveryCase, ForbiddenOverlapsCorruptTheResult) {
  std::map<std::string_view, int> corruption_counts;
  const auto add_overlaps = [&](const OperatorCase& test_case, const TestGraph& graph, const Array& expected) {
    const OperatorDef& def = test_case.get_def();
    if (has_unequal_elements(expected)) corruption_counts.emplace(def.name, 0);
    for (int input_index = 0; input_index < graph.get_first_result_index(); ++input_index) {
      if (graph.tensors[input_index].role != TestTensor::Role::Input) continue;
      const Array& input = graph.tensors[input_index].value;
      if (def.constraints.forbidden_overlap == ForbiddenOverlap::Partial && input.sizes == expected.sizes &&
          input.data.size() >= expected.data.size()) {
        batch.add_successful(kStock, test_case.location + ", in place",
                             build_overlapping_invocation(graph, input_index, 0),
                             [expected](const auto& actual) { expect_outputs_identical({actual[0]}, {expected}); });
      }
      // The result starts near the middle of the input, at a multiple of every element size.
      const std::uint64_t offset = input.data.size() / 16 * 8;
      batch.add(kStock, test_case.location, build_overlapping_invocation(graph, input_index, offset),
                [&, expected](const CallResult& actual) {
                  if (!actual || actual->at(0).data.as_string_view() != expected.data.as_string_view())
                    ++corruption_counts[test_case.get_def().name];
                });
    }
  };
  for (const OperatorCase& test_case : cases) {
    const OperatorDef& def = test_case.get_def();
    if (!test_case.has_stock_kernel() || def.constraints.forbidden_overlap == ForbiddenOverlap::Unknown) continue;
    TestGraph graph = test_case.graph;
    // A vectorized kernel may read all of a small input before its first write.
    for (TestTensor& tensor : graph.tensors) {
      if (def.kind == OperatorKind::Elementwise) tensor.generate(tensor.value.dtype, {8, 37});
    }
    batch.add_successful(kStock, test_case.location, build_invocation(graph),
                         [&, graph](const std::vector<Array>& outputs) { add_overlaps(test_case, graph, outputs[0]); });
  }
  batch.run();
  for (const auto& [name, count] : corruption_counts) EXPECT_GT(count, 0) << "No overlap corrupts " << name;
}

/// Replaces the last element of the integer `tensor`.
void set_last_element(TestTensor& tensor, std::int64_t value) {
  std::vector<double>& values = tensor.distribution.values;
  values.resize(get_element_count(tensor.value.sizes));
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = tensor.value.get_element(index);
  values.back() = static_cast<double>(value);
  tensor.generate(tensor.value.dtype, tensor.value.sizes);
}

TEST_P(EveryCase, IndexChecksPredictWhichIndicesAreRejected) {
  std::map<std::string_view, std::size_t> check_counts;
  for (const OperatorCase& test_case : cases) {
    if (test_case.get_def().constraints.index_checks == IndexCheckKind::None) continue;
    const Invocation invocation = build_invocation(test_case.graph);
    const auto checks = get_index_checks(analysis::infer_shapes(invocation.method), invocation.get_first_call())
                            .value_or(std::vector<IndexCheck>());
    check_counts[test_case.get_def().name] += checks.size();
    for (const auto& [indices, axis_size, allows_negative] : checks) {
      for (const std::int64_t index : Shape{-axis_size - 1, -axis_size, -1, axis_size - 1, axis_size}) {
        TestGraph graph = test_case.graph;
        set_last_element(
            graph.tensors[std::ranges::find(invocation.tensor_ids, indices) - invocation.tensor_ids.begin()], index);
        const bool is_valid = index < axis_size && index >= (allows_negative ? -axis_size : 0);
        batch.add(kStock, fmt::format("{}, index {}", test_case.location, index), build_invocation(graph),
                  [is_valid](const CallResult& result) { EXPECT_EQ(result.has_value(), is_valid); });
      }
    }
  }
  batch.run();
  for (const auto& [name, count] : check_counts) EXPECT_GT(count, 0U) << "No case of " << name << " has index checks.";
}

/// All inputs are zeros, except for one invalid index, at whose address the result is placed. Writing zeros to the
/// result makes that index valid, so the call fails only if the stock kernel checks the index before it writes.
/// `index_put` writes first, and is included to show that the test detects such a write.
TEST_P(EveryCase, KernelsThatRejectBeforeWritingDoSo) {
  constexpr std::int64_t kInvalidIndex = 1 << 20;
  for (const OperatorCase& test_case : cases) {
    const OperatorDef& def = test_case.get_def();
    const bool rejects_first = def.has(Trait::RejectsBeforeWriting);
    if (!rejects_first && def.constraints.index_checks != IndexCheckKind::IndexPut) continue;
    TestGraph graph = test_case.graph;
    for (TestTensor& tensor : graph.tensors) {
      tensor.distribution.values = {0};
      tensor.generate(tensor.value.dtype, tensor.value.sizes);
    }
    const auto indices = std::ranges::find_if(graph.tensors, [](const TestTensor& tensor) {
      return tensor.parameter == "index" || tensor.parameter == "indices";
    });
    ASSERT_TRUE(indices != graph.tensors.end()) << test_case.location;
    set_last_element(*indices, kInvalidIndex);
    const std::uint64_t offset = indices->value.data.size() - get_element_bytes(indices->value.dtype);
    batch.add(kStock, test_case.location, build_overlapping_invocation(graph, indices - graph.tensors.begin(), offset),
              [rejects_first](const CallResult& result) { EXPECT_EQ(result.has_value(), !rejects_first); });
  }
  batch.run();
}

}  // namespace
}  // namespace ptescope::ops
