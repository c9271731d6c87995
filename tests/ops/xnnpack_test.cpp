// Checks the XNNPACK payloads that ptescope writes and reads.

#include "core/format/load.h"
#include "core/format/save.h"
#include "core/partition/partition.h"
#include "tests/ops/execution.h"
#include "tests/ops/variants.h"

namespace ptescope::ops {
namespace {

/// Returns the invocation with its first call delegated, or nullopt if the partitioner leaves the call in the method.
std::optional<Invocation> delegate_invocation(Invocation invocation, const partition::PartitionSettings& settings) {
  const auto analysis = analyze_program(build_program(std::array{invocation}));
  const auto partitioning = partition::partition_program(*analysis, settings);
  if (partitioning[0].partition_indices[0] == partition::MethodPartitioning::kOnCpu) return std::nullopt;
  Program program = partition::apply_partitions(*analysis, settings, partitioning);
  return Invocation{std::move(program.methods[0]), std::move(invocation.inputs), {}, std::move(program.named_data)};
}

/// Negates the output of `graph`.
void append_negation(TestGraph& graph) {
  const TensorArgument operand{graph.outputs[0]}, result{static_cast<int>(graph.tensors.size())};
  graph.tensors.push_back(TestTensor(graph.tensors[operand.index]));
  graph.calls.push_back({find_operator("aten::neg.out"), {operand, result}});
  graph.outputs = {result.index};
}

using XnnpackPartitions = StockRuntime;

TEST_F(XnnpackPartitions, ComputeTheValuesOfTheKernelsThatTheyReplace) {
  const partition::PartitionSettings settings{partition::find_profile("xnnpack")};
  std::map<std::string_view, int> delegated_counts;
  Batch batch;
  for (OperatorCase& test_case : load_all_cases()) {
    const OperatorDef& def = test_case.get_def();
    if (!settings.profile.find_support(make_operator(def.name))) continue;
    // A dynamic quantization is delegated only with its consumers, which tests/partition covers.
    if (def.kind == OperatorKind::Quantize && !def.name.ends_with("per_tensor.out")) continue;
    // XNNPACK does not compute secondary results such as indices or statistics, so only the first output is kept. The
    // exception is a split operator, all of whose outputs XNNPACK computes.
    if (def.copy_kind != CopyKind::Split) test_case.graph.outputs.resize(1);
    // The partitioner does not delegate a view by itself, so the graph gets a second call.
    if (def.kind == OperatorKind::View) append_negation(test_case.graph);
    const auto add_comparison = [&](const std::string& description, const Invocation& original, Invocation delegated) {
      delegated.inputs = original.inputs;
      batch.add(Batch::Executor::Stock, description, original,
                [&batch, description, delegated](const CallResult& expected) {
                  if (expected)
                    batch.add_comparison(Batch::Executor::Stock, description + ", delegated", delegated, *expected);
                });
    };
    SCOPED_TRACE(test_case.location);
    const Invocation original = build_invocation(test_case.graph);
    const auto delegated = delegate_invocation(original, settings);
    delegated_counts[def.name] += delegated.has_value();
    if (delegated) add_comparison(test_case.location, original, *delegated);

    const std::vector<DynamicVariant> variants = make_dynamic_variants(test_case);
    if (const auto dynamic = delegate_invocation(build_invocation(variants[0].graph), settings)) {
      for (const DynamicVariant& variant : variants)
        add_comparison(variant.description, build_invocation(variant.graph), *dynamic);
    }
  }
  batch.run();
  ASSERT_FALSE(delegated_counts.empty());
  for (const auto& [name, count] : delegated_counts) EXPECT_GT(count, 0) << "No case of " << name << " is delegated.";
}

std::vector<std::string> describe_call(const Method& method) {
  const KernelCall& call = *method.instructions.at(0).get_kernel_call();
  std::vector<std::string> parts{method.operators[call.op].get_full_name()};
  for (const ValueId argument : call.args) {
    for (const ValueId item : method.get_list_items(argument)) parts.push_back(describe_value(method, item));
  }
  return parts;
}

TEST(XnnpackPayloads, ReadBackAsTheSerializedNode) {
  const TemporaryDirectory directory;
  for (const OperatorCase& test_case : load_cases("xnnpack")) {
    if (!test_case.runs_on_stock()) continue;
    const Invocation invocation = build_invocation(test_case.graph);
    format::save_program(build_stock_program(std::array{invocation}), directory / "node.pte");
    const Program program = format::load_program(directory / "node.pte");
    const Delegate& delegate = program.methods[0].delegates[DelegateId{0}];
    ASSERT_TRUE(delegate.graph) << test_case.location << ": " << delegate.opaque_reason;
    EXPECT_EQ(describe_call(*delegate.graph), describe_call(invocation.method)) << test_case.location;
  }
}

}  // namespace
}  // namespace ptescope::ops
