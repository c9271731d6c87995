// Checks `OperandConstraints::dim_orders` and `indexing`, by making the rank-4 tensors of each case channels-last.

#include "core/ops/dim_order_faults.h"
#include "core/runtime/compare.h"
#include "tests/ops/execution.h"
#include "tests/ops/variants.h"

namespace ptescope::ops {
namespace {

struct DimOrderVariant {
  TestGraph graph;
  std::string description;
};

/// Returns the variants of `graph` with channels-last inputs, results, or both.
std::vector<DimOrderVariant> make_dim_order_variants(const TestGraph& graph, const std::string& location) {
  using enum TestTensor::Role;
  // A view has no memory of its own to order.
  if (graph.calls[0].def->kind == OperatorKind::View) return {};
  std::vector<DimOrderVariant> variants;
  for (const auto& [roles, name] : std::map<std::set<TestTensor::Role>, std::string_view>{
           {{Input}, "inputs"}, {{Result}, "results"}, {{Input, Result}, "inputs and results"}}) {
    DimOrderVariant variant{graph, fmt::format("{}, channels-last {}", location, name)};
    std::set<TestTensor::Role> changed_roles;
    for (TestTensor& tensor : variant.graph.tensors) {
      tensor.is_channels_last = tensor.value.sizes.size() == 4 && roles.contains(tensor.role);
      if (tensor.is_channels_last) changed_roles.insert(tensor.role);
    }
    if (changed_roles == roles) variants.push_back(std::move(variant));
  }
  return variants;
}

/// Whether the operator's `dim_orders` constraint allows the dim orders in `graph`, which has a channels-last tensor.
bool is_declared_supported(const TestGraph& graph) {
  const auto is_channels_last = [&](int index) { return graph.tensors[index].is_channels_last; };
  switch (graph.calls[0].def->constraints.dim_orders) {
    case DimOrderSupport::ContiguousOnly:
    case DimOrderSupport::SameAndContiguous:
      return false;
    case DimOrderSupport::ContiguousOutput:
      return std::ranges::none_of(graph.outputs, is_channels_last);
    case DimOrderSupport::SameForAll:
      return std::ranges::all_of(graph.tensors, &TestTensor::is_channels_last);
    case DimOrderSupport::SameInputAndOutput:
      return is_channels_last(0) == is_channels_last(graph.outputs[0]);
    case DimOrderSupport::Any:
      return true;
  }
  std::unreachable();
}

/// Returns the graph of `test_case`. For an elementwise operator, all of its tensors get one shape of rank 4.
TestGraph make_rank4_if_elementwise(const OperatorCase& test_case) {
  TestGraph graph = test_case.graph;
  if (test_case.get_def().kind != OperatorKind::Elementwise) return graph;
  for (TestTensor& tensor : graph.tensors) tensor.generate(tensor.value.dtype, {2, 3, 4, 5});
  return graph;
}

TEST_P(EveryCase, SupportedDimOrdersGiveTheSameValues) {
  for (const OperatorCase& test_case : cases) {
    if (!test_case.has_stock_kernel() || test_case.has_unspecified_values) continue;
    const TestGraph graph = make_rank4_if_elementwise(test_case);
    for (const DimOrderVariant& variant : make_dim_order_variants(graph, test_case.location)) {
      if (!is_declared_supported(variant.graph)) continue;
      batch.add_successful(Batch::Executor::Stock, test_case.location, build_invocation(graph),
                           [&, variant](std::vector<Array> expected) {
                             for (const auto [output, index] : std::views::zip(expected, variant.graph.outputs)) {
                               if (variant.graph.tensors[index].is_channels_last)
                                 output = get_channels_last_bytes(output);
                             }
                             batch.add_comparison(Batch::Executor::Stock, variant.description,
                                                  build_invocation(variant.graph), expected);
                           });
    }
  }
  batch.run();
}

TEST_P(EveryCase, DimOrderFaultsPredictTheStockKernel) {
  for (const OperatorCase& test_case : cases) {
    if (!test_case.has_stock_kernel() || test_case.has_unspecified_values || test_case.graph.outputs.empty()) continue;
    const TestGraph graph = make_rank4_if_elementwise(test_case);
    const std::vector<DimOrderVariant> variants = make_dim_order_variants(graph, test_case.location);
    const auto add_variants = [&, variants](const std::vector<Array>& contiguous_outputs) {
      for (const DimOrderVariant& variant : variants) {
        Invocation invocation = build_invocation(variant.graph);
        const auto fault = find_dim_order_fault(invocation.method, invocation.get_first_call());
        batch.add(Batch::Executor::Stock, variant.description, std::move(invocation), [=](const CallResult& result) {
          ASSERT_EQ(!result, fault && fault->outcome == DimOrderFault::Outcome::Rejected);
          bool differs = false;
          for (std::size_t index = 0; result && index < result->size(); ++index) {
            const Array& output = contiguous_outputs[index];
            const bool is_channels_last = variant.graph.tensors[variant.graph.outputs[index]].is_channels_last;
            differs |= runtime::find_value_difference((*result)[index],
                                                      is_channels_last ? get_channels_last_bytes(output) : output,
                                                      {.relative = 1e-2, .absolute = 1e-4})
                           .has_value();
          }
          EXPECT_EQ(differs, result && fault && fault->outcome != DimOrderFault::Outcome::RejectedByPortableKernel);
        });
      }
    };
    if (!variants.empty())
      batch.add_successful(Batch::Executor::Stock, test_case.location, build_invocation(graph), add_variants);
  }
  batch.run();
}

/// If a stock kernel ignores a tensor's dim order, ptescope's runtime must compute the same wrong values, so that it
/// shows what the program does under ExecuTorch.
TEST_P(EveryCase, LoweringIndexesDimOrdersAsTheStockKernelDoes) {
  for (const OperatorCase& test_case : cases) {
    if (!test_case.has_stock_kernel() || test_case.has_unspecified_values) continue;
    for (const DimOrderVariant& variant : make_dim_order_variants(test_case.graph, test_case.location)) {
      batch.add(Batch::Executor::Stock, variant.description, build_invocation(variant.graph),
                [&, variant](const CallResult& expected) {
                  if (expected)
                    batch.add_comparison(Batch::Executor::Vulkan, variant.description, build_invocation(variant.graph),
                                         *expected);
                });
    }
  }
  batch.run();
}

}  // namespace
}  // namespace ptescope::ops
