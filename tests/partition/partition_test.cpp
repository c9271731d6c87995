#include "core/partition/partition.h"

#include <random>

#include <rapidcheck.h>

#include "core/check/check.h"
#include "core/format/load.h"
#include "core/format/save.h"
#include "core/ops/operator_def.h"
#include "core/runtime/runtime.h"
#include "core/support/error.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::partition {
namespace {

using testing::HasSubstr;
using enum TagDecision::Outcome;

PartitionSettings make_settings(const std::string& profile_name,
                                const std::vector<std::string>& denied_operators = {}) {
  PartitionSettings settings{find_profile(profile_name)};
  for (const std::string& op : denied_operators) settings.profile.deny_operator(op);
  return settings;
}

std::shared_ptr<const analysis::Analysis> partition_and_reload(const analysis::Analysis& analysis,
                                                               const PartitionSettings& settings) {
  return analyze_program(format::read_program(
      {{}, format::serialize_to_blob(apply_partitions(analysis, settings, partition_program(analysis, settings)))}));
}

/// Runs method 0 three times and returns all output elements. Float inputs are random with a fixed seed, and integer
/// inputs equal the call index.
std::vector<double> run_three_calls(const std::shared_ptr<const analysis::Analysis>& analysis) {
  const Method& method = *analysis->methods[0].method;
  runtime::Runtime runtime(analysis);
  std::mt19937 generator(1);
  std::vector<double> elements;
  for (std::int64_t call_index = 0; call_index < 3; ++call_index) {
    std::vector<HostValue> inputs;
    for (const ValueId input : method.inputs) {
      const Tensor& tensor = *method.get_tensor(input);
      std::vector<float> float_values(get_element_count(tensor.sizes));
      for (float& float_value : float_values) float_value = std::uniform_real_distribution<float>(-1, 1)(generator);
      inputs.emplace_back(Array{tensor.dtype, tensor.sizes,
                                tensor.dtype == DType::Int64
                                    ? Blob::from_vector(std::vector(float_values.size(), call_index))
                                    : Blob::from_vector(float_values)});
    }
    for (const HostValue& output : runtime.run(0, inputs)) {
      const auto& array = std::get<Array>(output);
      for (std::uint64_t i = 0; i < get_element_count(array.sizes); ++i) elements.push_back(array.get_element(i));
    }
  }
  return elements;
}

/// Partitions fixture `name`, and returns the partitioning of method 0. Expects unchanged outputs, no error findings,
/// and `owner` as the owner of every state buffer. `owner` is nullopt for a fixture without state.
MethodPartitioning expect_same_values(const std::string& name, const PartitionSettings& settings,
                                      std::optional<analysis::StateOwner> owner) {
  SCOPED_TRACE(name + " for " + settings.profile.name);
  const auto before = load_and_analyze(name + "/model.pte");
  const auto after = partition_and_reload(*before, settings);
  EXPECT_THAT(run_three_calls(after), testing::Pointwise(testing::DoubleNear(1e-4), run_three_calls(before)));
  EXPECT_EQ(after->methods[0].state.size(), before->methods[0].state.size());
  for (const analysis::StateBuffer& buffer : after->methods[0].state) EXPECT_EQ(buffer.owner, owner);
  for (const check::Finding& finding : check::run_checks(*after))
    EXPECT_TRUE(finding.severity != check::Severity::Error && finding.rule != "frozen-state") << finding.message;
  return partition_program(*before, settings)[0];
}

TEST(Partition, IndirectlyMutatedBufferStaysInMethod) {
  for (const char* name : {"indirect-undelegated", "split-method-owned", "reader-delegated"}) {
    const MethodPartitioning partitioning =
        expect_same_values(name, make_settings("xnnpack"), analysis::StateOwner::Method);
    EXPECT_FALSE(partitioning.partitions.empty());
    EXPECT_EQ(partitioning.tags.at(0).outcome, KeptInMethod);
  }
}

TEST(Partition, FullyDelegatedDecoderPreservesKvCache) {
  const MethodPartitioning partitioning =
      expect_same_values("update-index-put", make_settings("mps"), analysis::StateOwner::Method);
  EXPECT_EQ(partitioning.partitions.size(), 1);
  ASSERT_EQ(partitioning.undelegated_groups.size(), 1);
  EXPECT_EQ(partitioning.undelegated_groups[0].name, "aten::copy_");
  EXPECT_GT(*expect_same_values("update-slice-scatter", make_settings("mps"), analysis::StateOwner::Method)
                 .flop_counts.get_delegated_fraction(),
            0.999);
  expect_same_values("update-index-put", make_settings("xnnpack"), analysis::StateOwner::Method);
}

TEST(Partition, StateMovesOnlyOnRequestAndOnlyIntoOnePartition) {
  PartitionSettings settings = make_settings("coreml");
  expect_same_values("indirect-undelegated", settings, analysis::StateOwner::Method);
  settings.move_state_to_delegates = true;
  EXPECT_EQ(expect_same_values("indirect-undelegated", settings, analysis::StateOwner::Delegate).tags.at(0).outcome,
            Moved);
  EXPECT_EQ(expect_same_values("update-index-put", settings, analysis::StateOwner::Delegate).undelegated_groups.size(),
            0);
  EXPECT_THAT(partition_program(*load_and_analyze("accessors-shared/model.pte"), settings)[0].tags.at(0).reason,
              HasSubstr("another entry point"));
  settings.profile.deny_operator("mul");
  EXPECT_THAT(expect_same_values("indirect-undelegated", settings, analysis::StateOwner::Method).tags.at(0).reason,
              HasSubstr("on the CPU, by mul #1"));
}

TEST(Partition, RejectsTaggedBufferThatIsMutatedOnCpu) {
  PartitionSettings settings = make_settings("coreml", {"mul"});
  settings.tagged_buffers = {"0"};
  const auto analysis = load_and_analyze("indirect-undelegated/model.pte");
  EXPECT_THROW(partition_program(*analysis, settings), TransformRejected);
  EXPECT_THAT(get_error_message([&] { partition_program(*analysis, settings); }),
              testing::AllOf(HasSubstr("state float32[4, 8]"), HasSubstr("mul #1"),
                             HasSubstr("does not point to a buffer that exists")));
}

TEST(Partition, PredictsFrozenAndLostBuffersForDirectUserTagging) {
  const auto predict_outcome = [](const std::string& name, const std::vector<std::string>& denied_operators) {
    PartitionSettings settings = make_settings("mps", denied_operators);
    settings.tagging_policy = TaggingPolicy::DirectUser;
    const auto analysis = load_and_analyze(name + "/model.pte");
    const auto partitionings = partition_program(*analysis, settings);
    if (partitionings[0].tags.at(0).outcome != KeptInMethod) {
      EXPECT_THROW(apply_partitions(*analysis, settings, partitionings), TransformRejected);
    }
    return partitionings[0].tags[0].outcome;
  };
  EXPECT_EQ(predict_outcome("indirect-undelegated", {}), Frozen);
  EXPECT_EQ(predict_outcome("indirect-undelegated", {"mul"}), Lost);
  EXPECT_EQ(predict_outcome("update-index-put", {}), KeptInMethod);
}

TEST(Partition, FusesActivationIntoConvolution) {
  const MethodPartitioning partitioning =
      expect_same_values("portable-classifier", make_settings("xnnpack"), std::nullopt);
  EXPECT_TRUE(partitioning.undelegated_groups.empty());
  const auto after = partition_and_reload(*load_and_analyze("portable-classifier/model.pte"), make_settings("xnnpack"));
  const Method& graph = *after->methods[0].method->delegates.front().graph;
  const KernelCall& convolution = *graph.instructions.at(1).get_kernel_call();
  EXPECT_EQ(graph.operators[convolution.op].name, "xnnpack::conv2d");
  EXPECT_EQ(describe_value(graph, graph.find_argument(convolution, "min")), "0");
}

TEST(Partition, RanksBlockingOperatorsAndCountsDuplicatedBytes) {
  MethodBuilder builder;
  const ValueId weight = builder.add_constant({4}, std::vector<float>(4));
  ValueId x = builder.add_input({4});
  for (const char* unsupported_operator : {"aten::erf.out", "aten::tan.out", "aten::erf.out"})
    x = builder.add_same_shape_call(unsupported_operator, {builder.add_same_shape_call("aten::mul.out", {x, weight})});
  const auto analysis = analyze_program(builder.build_program({builder.add_same_shape_call("aten::sin.out", {x})}));
  PartitionSettings settings = make_settings("xnnpack");
  const MethodPartitioning partitioning = partition_program(*analysis, settings)[0];
  EXPECT_EQ(partitioning.partitions.size(), 4);
  EXPECT_EQ(partitioning.describe_assignment(1), "not delegated: the backend does not support the operator");
  EXPECT_EQ(partitioning.blocking_operators.at(0).name, "aten::erf");
  EXPECT_EQ(partitioning.blocking_operators[0].partitions_saved, 2);
  EXPECT_EQ(partitioning.tags.at(0).outcome, Duplicated);
  // Three partitions use the 16-byte `weight`, so it has two extra copies.
  EXPECT_EQ(partitioning.tags[0].extra_bytes, 32);
  settings.profile.allow_operator("erf");
  EXPECT_EQ(partition_program(*analysis, settings)[0].partitions.size(), 2);
  EXPECT_THAT(get_error_message([&] { partition_and_reload(*analysis, settings); }),
              HasSubstr("erf #1 was allowed, but cannot be lowered"));
}

TEST(Partition, DoesNotCrossBranchesOrLoops) {
  for (const char* name : {"scan-carry", "map-with-cond"}) {
    for (const char* profile : {"xnnpack", "coreml"})
      EXPECT_FALSE(expect_same_values(name, make_settings(profile), std::nullopt).partitions.empty());
  }
}

/// In the new order, every read must have the same reaching write as before, and each partition must be contiguous.
TEST(Partition, PreservesReadWriteOrderInRandomGraphs) {
  EXPECT_TRUE(rc::check([] {
    MethodBuilder builder;
    const ValueId state = builder.add_tensor({4});
    std::vector values{state, builder.add_input({4})};
    for (int remaining_count = *rc::gen::inRange(1, 30); remaining_count > 0; --remaining_count) {
      const ValueId x = *rc::gen::elementOf(values), y = *rc::gen::elementOf(values);
      // Kind 0 writes the state, kinds 1 and 2 are unsupported by XNNPACK, and the others are supported.
      const int kind = *rc::gen::inRange(0, 6);
      if (kind == 0) builder.add_call("aten::copy_", {state, x, builder.add_value(false)});
      if (kind > 0)
        values.push_back(builder.add_same_shape_call(kind < 3 ? "aten::atan2.out" : "aten::mul.out", {x, y}));
    }
    const auto analysis = analyze_program(builder.build_program({values.back()}));
    const analysis::Dataflow& dataflow = analysis->methods[0].dataflow;
    const MethodPartitioning partitioning = partition_program(*analysis, make_settings("xnnpack"))[0];
    RC_ASSERT(partitioning.order.size() == partitioning.partition_indices.size());
    // The last writer of each storage in the new order, or -1 if there is none yet.
    std::map<analysis::StorageId, int> writers;
    for (const int index : partitioning.order) {
      for (const analysis::Access& access : dataflow.get_accesses(index)) {
        RC_ASSERT(writers.try_emplace(access.storage, -1).first->second ==
                  dataflow.find_previous_writer(access.storage, index).value_or(-1));
        if (access.is_write()) writers[access.storage] = index;
      }
    }
    for (const Partition& partition_entry : partitioning.partitions)
      RC_ASSERT(!std::ranges::search(partitioning.order, partition_entry.instructions).empty());
  }));
}

TEST(Profile, BuiltInProfileMayExtendAnother) {
  const std::vector<std::string_view> sources{R"({"name": "derived", "extends": "base", "operators": ["sin"]})",
                                              R"({"name": "base", "dtypes": ["int8"], "operators": ["cos"]})",
                                              R"({"name": "cycle", "extends": "cycle"})"};
  const BackendProfile derived = parse_profile(sources[0], sources);
  EXPECT_THAT(derived.dtypes, testing::ElementsAre("int8"));
  EXPECT_THAT(derived.operators, testing::ElementsAre(testing::Key("aten::cos"), testing::Key("aten::sin")));
  EXPECT_EQ(parse_profile(R"({"name": "custom", "extends": "derived"})", sources).operators.size(), 2);
  EXPECT_THAT(get_error_message([&] { parse_profile(sources[2], sources); }), HasSubstr("'extends' names 'cycle'"));
}

TEST(Profile, ExtendsBuiltInProfileAndRejectsInvalidInput) {
  const BackendProfile custom =
      parse_profile("\xEF\xBB\xBF{\"extends\": \"xnnpack\", \"name\": \"mine\",\r\n\"operators\": [\"erf\"]}");
  EXPECT_NE(custom.find_support(ops::make_operator("aten::erf.out")), nullptr);
  EXPECT_NE(custom.find_support(ops::make_operator("aten::sin.out")), nullptr);
  EXPECT_EQ(custom.checked_against, "");
  EXPECT_THAT(get_error_message([] { parse_profile(R"({"name": "a", "dtype": []})"); }),
              HasSubstr("unknown key 'dtype'"));
  EXPECT_THAT(get_error_message([] { parse_profile(R"({"name": "a", "dtypes": ["fp32"]})"); }),
              HasSubstr("'fp32' is not a dtype"));
  EXPECT_THAT(get_error_message([] { parse_profile(R"({"name": "a", "dtypes": [], "operators": ["conv"]})"); }),
              HasSubstr("'conv' is not an operator"));
  EXPECT_THAT(get_error_message([] { find_profile("npu"); }), HasSubstr("mlx, mps, vulkan, xnnpack"));
}

TEST(Partition, DelegatesConvolution1dWhoseChannelAxisIsNotProvedFixed) {
  MethodBuilder builder;
  const ValueId input = builder.make_dynamic(builder.add_input({32, 8}));
  const ValueId transposed =
      builder.add_dynamic_call("aten::permute_copy.out", {input, builder.add_int_list({1, 0})}, {8, 32});
  const ValueId batched =
      builder.add_dynamic_call("aten::unsqueeze_copy.out", {transposed, builder.add_int(0)}, {1, 8, 32});
  std::vector<float> weights(std::size_t{4} * 8 * 3);
  std::iota(weights.begin(), weights.end(), 0.0F);
  const ValueId result =
      builder.add_dynamic_call("aten::convolution.out",
                               {batched, builder.add_constant({4, 8, 3}, weights), builder.add_none(),
                                builder.add_int_list({1}), builder.add_int_list({1}), builder.add_int_list({1}),
                                builder.add_value(false), builder.add_int_list({0}), builder.add_int(1)},
                               {1, 4, 32});
  const auto original = analyze_program(builder.build_program({result}));
  PartitionSettings settings = make_settings("xnnpack");
  settings.has_nonempty_inputs = true;
  const auto partitioned = partition_and_reload(*original, settings);
  EXPECT_NE(partitioned->methods[0].method->instructions.back().get_delegate_call(), nullptr);
  EXPECT_THAT(run_three_calls(partitioned), testing::Pointwise(testing::DoubleNear(1e-2), run_three_calls(original)));
}

}  // namespace
}  // namespace ptescope::partition
