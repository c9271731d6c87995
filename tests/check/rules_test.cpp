#include "core/check/check.h"
#include "core/partition/partition.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::check {
namespace {

/// Returns the highest severity that `rule` reports, if any: that of its first finding, since findings are sorted by
/// severity. Also expects the message and the fix of that finding to end with a period.
std::optional<Severity> get_severity(const analysis::Analysis& analysis, std::string_view rule,
                                     const Target& target = {}) {
  const std::vector<Finding> findings = run_checks(analysis, target);
  const auto finding = std::ranges::find(findings, rule, &Finding::rule);
  if (finding == findings.end()) return std::nullopt;
  EXPECT_THAT(finding->message, testing::EndsWith("."));
  EXPECT_THAT(finding->fix, testing::EndsWith("."));
  return finding->severity;
}

TEST(Rules, ReportExpectedSeverityOnPositiveAndNegativeFixtures) {
  using enum Severity;
  // Each case is a fixture, a rule, and the expected severity; `{}` means that the rule reports nothing.
  const std::vector<std::tuple<std::string, std::string, std::optional<Severity>>> cases{
      {"overlap-state", "overlap", Error},
      {"v1.0-two-conds", "overlap", Error},
      {"overlap-not-exclusive-arms", "overlap", {}},
      {"silent-views-of-reused-bytes", "overlap", {}},
      {"missing-data-initial-state", "missing-data", Error},
      {"missing-data-key", "missing-data", Error},
      {"missing-data-layout", "missing-data", Error},
      {"missing-data-not-supplied", "missing-data", Note},
      {"unavailable-kernel", "unavailable-kernel", Warning},
      {"uninitialised-state", "uninitialised-state", Warning},
      {"ring", "uninitialised-state", Note},
      {"uninitialised-state-not-with-data", "uninitialised-state", {}},
      {"unshared-state", "unshared-state", Warning},
      {"accessors-custom-arenas", "unshared-state", Warning},
      {"unshared-state-conflict", "unshared-state", Error},
      {"sharded-bs1", "unshared-state", Note},
      {"unshared-state-not-stateless-sibling", "unshared-state", {}},
      {"frozen-state-dropped-copy", "frozen-state", Warning},
      {"frozen-state-no-cache", "frozen-state", Warning},
      {"frozen-state-written-constant", "frozen-state", Warning},
      {"indirect-frozen", "frozen-state", Error},
      {"v1.0-frozen-cache", "frozen-state", Error},
      {"vulkan-cache", "frozen-state", {}},
      {"cache-copy", "cache-copy", Warning},
      {"ring", "cache-copy", {}},
      {"state-never-reset", "state-never-reset", Note},
      {"state-never-reset-not-gated", "state-never-reset", {}},
      {"state-never-reset-not-with-method", "state-never-reset", {}},
      {"dominant-tensor", "dominant-tensor", Warning},
      {"undelegated-work", "undelegated-work", Warning},
      {"graph-break", "graph-break", Warning},
      {"graph-break-not-at-end", "graph-break", {}},
      {"llm-metadata-context", "llm-metadata", Warning},
      {"llm-metadata-sequence", "llm-metadata", Warning},
      {"llm-metadata-static", "llm-metadata", Warning},
      {"llm-metadata-vocabulary", "llm-metadata", Warning},
      {"llm-metadata-not-padded", "llm-metadata", {}},
      {"mixed-dim-order", "mixed-dim-order", Error},
      {"mixed-dim-order-not-converted", "mixed-dim-order", {}},
      {"texture-limit", "texture-limit", Warning},
      {"texture-limit-not-buffers", "texture-limit", {}},
  };
  for (const auto& [fixture_name, rule, expected_severity] : cases)
    EXPECT_EQ(get_severity(*load_and_analyze(fixture_name + "/model.pte"), rule), expected_severity)
        << fixture_name << ' ' << rule;
}

/// Returns a chain of `length` unary operators on float32 tensors of `element_count` elements, with no buffer reuse.
Program make_unary_chain(std::int64_t element_count, int length) {
  MethodBuilder builder;
  ValueId x = builder.add_input({element_count});
  for (int i = 0; i < length; ++i) x = builder.add_same_shape_call("aten::sin.out", {x});
  return builder.build_program({x});
}

TEST(Rules, OneByteOutsideTheArenaIsAnError) {
  Program program = make_unary_chain(/*element_count=*/4, /*length=*/1);
  EXPECT_EQ(get_severity(*analyze_program(program), "out-of-arena"), std::nullopt);
  --program.methods[0].arenas[0].bytes;
  EXPECT_EQ(get_severity(*analyze_program(program), "out-of-arena"), Severity::Error);
  program.methods[0].arenas.clear();
  EXPECT_EQ(get_severity(*analyze_program(program), "out-of-arena"), Severity::Error);
}

/// Returns the first finding of `rule`, or a default-constructed one if there is none.
Finding get_finding(const Program& program, std::string_view rule) {
  const std::vector<Finding> findings = run_checks(*analyze_program(program));
  const auto finding = std::ranges::find(findings, rule, &Finding::rule);
  return finding == findings.end() ? Finding() : *finding;
}

TEST(Rules, OutOfArenaNamesAViewAndItsBound) {
  MethodBuilder builder;
  const ValueId base = builder.add_input({4});
  const ValueId view = builder.add_view(base, {2, 8});
  for (const ValueId value : {base, view})
    std::get<Tensor>(builder.method.values[value]).dynamism = ShapeDynamism::Bounded;
  builder.add_call("executorch_prim::et_view.default", {base, builder.add_int_list({2, -1}), view});
  const Finding finding = get_finding(builder.build_program({view}), "out-of-arena");
  // "%1" is the value ID of `view`.
  EXPECT_THAT(finding.message,
              testing::AllOf(testing::HasSubstr("view %1"), testing::HasSubstr("upper bound float32[2, 8]")));
  EXPECT_THAT(finding.fix, testing::HasSubstr("torch._check"));
}

TEST(Rules, NonFiniteWeightsAreReportedButMasksAreNot) {
  const auto get_message = [](float value) {
    MethodBuilder builder;
    const ValueId weights = builder.add_constant({4}, std::vector<float>{1, value, 2, value});
    return get_finding(
               builder.build_program({builder.add_same_shape_call("aten::mul.out", {builder.add_input({4}), weights})}),
               "non-finite-weights")
        .message;
  };
  using Limits = std::numeric_limits<float>;
  for (const float value : {Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::infinity()})
    EXPECT_EQ(get_message(value), "2 weights are NaN or infinite, in float32[4].");
  for (const float value : {-Limits::infinity(), Limits::max()}) EXPECT_EQ(get_message(value), "");
}

TEST(Rules, ViewCopyAcceptsChannelsLastInput) {
  const auto get_rule_severity = [](const char* operator_name) {
    MethodBuilder builder;
    const ValueId input = builder.add_input({1, 2, 3, 4});
    std::get<Tensor>(builder.method.values[input]).dim_order = {0, 2, 3, 1};
    const ValueId result =
        builder.add_call(operator_name, {input, builder.add_int_list({1, 2, 3, 4}), builder.add_tensor({1, 2, 3, 4})});
    return get_severity(*analyze_program(builder.build_program({result})), "mixed-dim-order");
  };
  EXPECT_EQ(get_rule_severity("aten::view_copy.out"), Severity::Note);
  EXPECT_EQ(get_rule_severity("aten::flip.out"), Severity::Error);
}

TEST(Rules, LlmMetadataMatchesStockTextRunnerBehavior) {
  const auto get_message = [](const std::map<std::string, std::int64_t>& metadata) {
    Program program = *load_and_analyze("llm-metadata-not-padded/model.pte")->program;
    std::erase_if(program.methods, std::mem_fn(&Method::is_constant));
    for (const auto& [name, value] : metadata) {
      Method& method = program.methods.emplace_back(Method{name});
      method.outputs = {method.values.add(value)};
    }
    return get_finding(program, "llm-metadata").message;
  };
  using testing::HasSubstr;
  EXPECT_EQ(get_message({{"get_max_seq_len", 4}, {"get_max_context_len", 8}, {"get_is_ring_only", 0}}), "");
  EXPECT_THAT(get_message({{"get_max_seq_len", 4}, {"get_is_ring_only", 1}}), HasSubstr("the cache is not a ring"));
  EXPECT_THAT(get_message({{"use_kv_cache", 1}}), HasSubstr("get_max_seq_len is absent"));
}

TEST(Rules, OversizedArenaReportsBytesSavedByPacking) {
  // The chain has 9 tensors of 4096 bytes, of which 2 are live at once.
  EXPECT_EQ(run_checks(*analyze_program(make_unary_chain(/*element_count=*/1024, /*length=*/8))).at(0).bytes, 7 * 4096);
  EXPECT_EQ(get_severity(*analyze_program(make_unary_chain(/*element_count=*/64, /*length=*/8)), "oversized-arena"),
            std::nullopt);
}

TEST(Rules, RecomputedWeightsRequireEmbeddedConstants) {
  const auto get_rule_severity = [](DataSource source) {
    MethodBuilder builder;
    const ValueId weight = builder.add_constant({128, 128}, std::vector<float>(16384));
    std::get<Tensor>(builder.method.values[weight]).source = source;
    const ValueId x = builder.add_input({128, 128});
    return get_severity(*analyze_program(builder.build_program({builder.add_same_shape_call(
                            "aten::mm.out", {x, builder.add_same_shape_call("aten::exp.out", {weight})})})),
                        "recomputed-weights");
  };
  EXPECT_EQ(get_rule_severity(DataSource::Embedded), Severity::Warning);
  EXPECT_EQ(get_rule_severity(DataSource::External), std::nullopt);
}

TEST(Rules, DelegateInputIsWeightOnlyIfMatmulOperand) {
  const auto get_rule_severity = [](bool is_matmul_operand) {
    MethodBuilder builder;
    const ValueId x = builder.add_input({128, 128});
    const ValueId table =
        builder.add_same_shape_call("aten::erf.out", {builder.add_constant({128, 128}, std::vector<float>(16384))});
    const ValueId y = is_matmul_operand
                          ? builder.add_same_shape_call("aten::permute_copy.out", {table, builder.add_int_list({1, 0})})
                          : builder.add_same_shape_call("aten::add.out", {x, table, builder.add_int(1)});
    const auto undelegated =
        analyze_program(builder.build_program({builder.add_same_shape_call("aten::mm.out", {x, y})}));
    partition::PartitionSettings settings{partition::find_profile("vulkan")};
    settings.profile.deny_operator("aten::erf");
    const auto delegated = analyze_program(
        partition::apply_partitions(*undelegated, settings, partition::partition_program(*undelegated, settings)));
    EXPECT_EQ(delegated->methods[0].delegate_boundaries.size(), 1);
    return get_severity(*delegated, "recomputed-weights");
  };
  EXPECT_EQ(get_rule_severity(/*is_matmul_operand=*/true), Severity::Warning);
  EXPECT_EQ(get_rule_severity(/*is_matmul_operand=*/false), Severity::Note);
}

TEST(Rules, UnquantizedEmbeddingIsListedFirstEvenIfMostOfTheModel) {
  MethodBuilder builder;
  const auto add_weight = [&](std::int64_t row_count) {
    return builder.add_constant({row_count, 256}, std::vector<float>(row_count * 256, row_count));
  };
  const ValueId quantized = builder.add_constant({4000, 256}, std::vector<std::int8_t>(4000 * 256), DType::Int8);
  const auto findings =
      run_checks(*analyze_program(builder.build_program({add_weight(300), add_weight(5000), quantized})));
  // The subject "wide" identifies the finding about weights that are left unquantized in a quantized model.
  const auto finding = std::ranges::find(findings, "wide", &Finding::subject);
  ASSERT_NE(finding, findings.end());
  EXPECT_THAT(finding->message, testing::HasSubstr("(float32[5000, 256] and float32[300, 256])"));
}

TEST(Rules, ChannelsLastTensorIsWarningOnlyIfKernelMisreadsIt) {
  const auto get_rule_severity = [](Shape sizes, const auto& add_consumer) {
    MethodBuilder builder;
    const auto set_channels_last = [&](ValueId value) {
      std::get<Tensor>(builder.method.values[value]).dim_order = {0, 2, 3, 1};
      return value;
    };
    const ValueId x = set_channels_last(
        builder.add_same_shape_call("aten::relu.out", {set_channels_last(builder.add_input(std::move(sizes)))}));
    return get_severity(*analyze_program(builder.build_program({add_consumer(builder, x, set_channels_last)})),
                        "mixed-dim-order");
  };
  // Each `add_*` lambda adds a consumer of the channels-last tensor `x`, and returns the consumer's result.
  const auto add_erf = [](MethodBuilder& builder, ValueId x, auto set_channels_last) {
    return set_channels_last(builder.add_same_shape_call("aten::erf.out", {x}));
  };
  const auto add_flip = [](MethodBuilder& builder, ValueId x, auto set_channels_last) {
    return set_channels_last(builder.add_same_shape_call("aten::flip.out", {x, builder.add_int_list({2})}));
  };
  const auto add_contiguous_view = [](MethodBuilder& builder, ValueId x, auto) {
    return builder.add_same_shape_call("aten::erf.out", {builder.add_view(x, {2, 36})});
  };
  EXPECT_EQ(get_rule_severity({2, 4, 3, 3}, add_erf), Severity::Note);
  const auto add_broadcast_mul = [](MethodBuilder& builder, ValueId x, auto set_channels_last) {
    return set_channels_last(
        builder.add_same_shape_call("aten::mul.out", {x, builder.add_constant({1, 4, 1, 1}, std::vector<float>(4))}));
  };
  EXPECT_EQ(get_rule_severity({2, 4, 3, 3}, add_broadcast_mul), Severity::Error);
  EXPECT_EQ(get_rule_severity({2, 4, 3, 3}, add_flip), Severity::Warning);
  EXPECT_EQ(get_rule_severity({2, 4, 3, 3}, add_contiguous_view), Severity::Warning);
  EXPECT_EQ(get_rule_severity({2, 36, 1, 1}, add_contiguous_view), std::nullopt);
}

TEST(Rules, UnreadUpdateMentionsDelegateOnlyIfOneExists) {
  MethodBuilder builder;
  // `total` is a state buffer that accumulates `x`. The method's output depends only on `x`.
  const ValueId total = builder.add_tensor({4});
  const ValueId x = builder.add_input({4});
  builder.add_call("aten::copy_", {total, builder.add_same_shape_call("aten::add.out", {total, x, builder.add_int(1)}),
                                   builder.add_value(false)});
  const auto findings =
      run_checks(*analyze_program(builder.build_program({builder.add_same_shape_call("aten::relu.out", {x})})));
  const auto finding = std::ranges::find(findings, "never observed", &Finding::subject);
  ASSERT_NE(finding, findings.end());
  EXPECT_THAT(finding->message, testing::EndsWith("no output depends on it."));
}

TEST(Rules, UninitializedStateIsWarningIfUsedAsIndex) {
  const auto get_rule_severity = [](bool indexes_with_state) {
    MethodBuilder builder;
    const ValueId state_indices = builder.add_tensor({4}, DType::Int64);
    const ValueId new_indices = builder.add_input({4}, DType::Int64);
    const ValueId table = builder.add_input({4, 8});
    const ValueId old_indices = builder.add_same_shape_call("aten::abs.out", {state_indices});
    const ValueId rows = builder.add_same_shape_call(
        "aten::index_select.out", {table, builder.add_int(0), indexes_with_state ? old_indices : new_indices});
    builder.add_call("aten::copy_", {state_indices, new_indices, builder.add_value(false)});
    return get_severity(*analyze_program(builder.build_program({rows, old_indices})), "uninitialised-state");
  };
  EXPECT_EQ(get_rule_severity(/*indexes_with_state=*/true), Severity::Warning);
  EXPECT_EQ(get_rule_severity(/*indexes_with_state=*/false), Severity::Note);
}

TEST(Rules, DuplicatesAreEqualInEveryByte) {
  const auto get_rule_severity = [](float last_element) {
    MethodBuilder builder;
    std::vector<float> elements(8192, 1);
    const ValueId first_constant = builder.add_constant({8192}, elements);
    elements.back() = last_element;
    return get_severity(
        *analyze_program(builder.build_program(
            {first_constant, builder.add_view(first_constant, {2, 4096}), builder.add_constant({8192}, elements)})),
        "duplicate-weights");
  };
  EXPECT_EQ(get_rule_severity(/*last_element=*/1), Severity::Warning);
  EXPECT_EQ(get_rule_severity(/*last_element=*/2), std::nullopt);
}

TEST(Rules, KernelBackendOrDtypeMissingFromTargetIsError) {
  const auto analysis = load_and_analyze("xnnpack-kv-cache/model.pte");
  using Names = std::set<std::string>;
  EXPECT_EQ(get_severity(*analysis, "unavailable-kernel",
                         {.kernels = Names{"portable"}, .backends = Names{"XnnpackBackend"}}),
            std::nullopt);
  EXPECT_EQ(get_severity(*analysis, "unavailable-kernel", {.kernels = Names{"aten::*", "dim_order_ops::*"}}),
            std::nullopt);
  EXPECT_EQ(get_severity(*analysis, "unavailable-kernel", {.kernels = Names{"quantized"}}), Severity::Error);
  EXPECT_EQ(get_severity(*analysis, "unavailable-kernel", {.backends = Names{}}), Severity::Error);
  EXPECT_EQ(get_severity(*analysis, "unavailable-kernel", {.dtypes = Names{"float32"}}), Severity::Error);
}

}  // namespace
}  // namespace ptescope::check
