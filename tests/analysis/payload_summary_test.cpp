// Tests delegates whose payload reader provides a `PayloadSummary` and no graph.

#include "core/program/payload_summary.h"

#include "core/analysis/recurrence.h"
#include "core/check/check.h"
#include "core/report/summary.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::analysis {
namespace {

constexpr std::size_t kSummarizedPayloadBytes = 100;

/// Analyzes a method that calls two delegates with the same payload and `summary`. Each call has
/// `planned_scratch_bytes` of scratch in the arena.
std::shared_ptr<const Analysis> analyze_summarized_delegates(const PayloadSummary& summary,
                                                             const std::string& backend = "NpuBackend",
                                                             std::int64_t planned_scratch_bytes = 0) {
  const Delegate delegate{.backend = backend,
                          .payload = Blob::from_vector(std::vector<char>(kSummarizedPayloadBytes)),
                          .summary = std::make_shared<const PayloadSummary>(summary)};
  MethodBuilder builder;
  ValueId value = builder.add_input({4});
  for (int call_index = 0; call_index < 2; ++call_index) {
    const ValueId result = builder.add_tensor({4});
    DelegateCall call{builder.method.delegates.add(delegate), {value, result}};
    if (planned_scratch_bytes > 0) {
      const Tensor& scratch = *builder.method.get_tensor(builder.add_tensor({planned_scratch_bytes}, DType::UInt8));
      call.scratch.push_back({*scratch.placement, scratch.get_size_bytes()});
    }
    builder.method.instructions.push_back({std::move(call)});
    value = result;
  }
  return analyze_program(builder.build_program({value}));
}

/// Returns the size of the memory item `name` in the JSON summary, or 0 if there is no such item.
std::uint64_t get_memory_item_bytes(const Analysis& analysis, const std::string& name) {
  const Json summary = report::serialize_summary(analysis, /*include_instructions=*/false);
  for (const Json& item : summary["memory"]["items"]) {
    if (item["name"] == name) return item["bytes"];
  }
  return 0;
}

TEST(PayloadSummary, WorkspaceIsCountedAndWeightsStayUnknown) {
  const auto analysis = analyze_summarized_delegates({.workspace_bytes = 4096});
  EXPECT_EQ(get_memory_item_bytes(*analysis, "NpuBackend workspace"), 2 * 4096);
  EXPECT_EQ(get_memory_item_bytes(*analysis, "NpuBackend"), kSummarizedPayloadBytes);
  EXPECT_EQ(analysis->memory.get_accuracy(), Accuracy::Unknown);
}

TEST(PayloadSummary, WeightsAreCountedOncePerPayloadAndStateOncePerDelegate) {
  const auto analysis = analyze_summarized_delegates(
      {.workspace_bytes = 0, .weight_bytes = 1000, .state = {Tensor::make_contiguous(DType::Float32, {8})}});
  EXPECT_EQ(get_memory_item_bytes(*analysis, "NpuBackend weights"), 1000);
  EXPECT_EQ(get_memory_item_bytes(*analysis, "NpuBackend state"), 2 * 32);
  EXPECT_EQ(get_memory_item_bytes(*analysis, "NpuBackend"), 0);
  EXPECT_EQ(analysis->memory.get_accuracy(), Accuracy::Estimated);
}

TEST(PayloadSummary, PlannedScratchIsNotCountedTwice) {
  const auto analysis =
      analyze_summarized_delegates({.workspace_bytes = 4096}, "NpuBackend", /*planned_scratch_bytes=*/4000);
  // 96 is the 4096 bytes of workspace minus the 4000 that the arena provides.
  EXPECT_EQ(analysis->methods[0].delegate_boundaries[0].workspace_bytes, 96);
  EXPECT_EQ(get_memory_item_bytes(*analysis, "NpuBackend workspace"), 2 * 96);
}

TEST(PayloadSummary, SharedWorkspaceIsMaximumOverCalls) {
  const auto analysis = analyze_summarized_delegates({.workspace_bytes = 4096}, "XnnpackBackend");
  EXPECT_EQ(get_memory_item_bytes(*analysis, "XnnpackBackend workspace"), 4096);
}

TEST(PayloadSummary, UnknownSizesAndFlopsAreNullInJson) {
  const Json json =
      report::serialize_summary(*analyze_summarized_delegates({.weight_bytes = 1000}), /*include_instructions=*/false);
  EXPECT_EQ(json["memory"]["accuracy"], "unknown");
  EXPECT_EQ(json["memory"]["items"].back()["name"], "NpuBackend workspace");
  EXPECT_TRUE(json["memory"]["items"].back()["bytes"].is_null());
  EXPECT_TRUE(json["operations"]["delegated"].is_null());
  EXPECT_EQ(json["operations"]["undelegated"], 0);
  EXPECT_EQ(json["operations"]["complete"], false);
}

TEST(PayloadSummary, RamBudgetIsCheckedOrReportedAsUnverified) {
  // Returns the subject and severity of each finding, for a RAM budget of the program's RAM size plus `spare_bytes`.
  const auto check_ram = [](const PayloadSummary& summary, std::int64_t spare_bytes) {
    const auto analysis = analyze_summarized_delegates(summary);
    std::vector<std::pair<std::string, check::Severity>> results;
    for (const check::Finding& finding :
         check::run_checks(*analysis, {.budgets = {.max_ram_bytes = analysis->memory.get_ram_bytes() + spare_bytes}}))
      results.emplace_back(finding.subject, finding.severity);
    return results;
  };
  const PayloadSummary complete_summary{.workspace_bytes = 4096, .weight_bytes = 1000};
  EXPECT_THAT(check_ram(complete_summary, 0), testing::IsEmpty());
  EXPECT_THAT(check_ram(complete_summary, -1), testing::ElementsAre(testing::Pair("max-ram", check::Severity::Error)));
  EXPECT_THAT(check_ram({.weight_bytes = 1000}, 1 << 30),
              testing::ElementsAre(testing::Pair("max-ram unverified", check::Severity::Warning)));
}

TEST(PayloadSummary, StateAndTargetAreReported) {
  const auto analysis =
      analyze_summarized_delegates({.target = "npu-256", .state = {Tensor::make_contiguous(DType::Float16, {2, 8})}});
  const MethodAnalysis& method = analysis->methods[0];
  ASSERT_EQ(method.state.size(), 2);
  EXPECT_EQ(method.state[1].owner, StateOwner::Delegate);
  EXPECT_THAT(method.state[1].readers, testing::ElementsAre(1));
  EXPECT_THAT(method.state[1].writers, testing::ElementsAre(1));
  EXPECT_THAT(find_recurrences(method), testing::Each(Recurrence::None));
  EXPECT_THAT(check::run_checks(*analysis), testing::IsEmpty());

  const Json json = report::serialize_summary(*analysis, /*include_instructions=*/false)["methods"][0];
  EXPECT_EQ(json["state"][0]["bytes"], 32);
  EXPECT_EQ(json["delegate_calls"][0]["target"], "npu-256");
  EXPECT_TRUE(json["delegate_calls"][0]["workspace_bytes"].is_null());
}

}  // namespace
}  // namespace ptescope::analysis
