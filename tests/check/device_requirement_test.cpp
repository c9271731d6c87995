#include "core/check/check.h"
#include "core/program/payload_summary.h"
#include "core/support/files.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::check {
namespace {

using testing::HasSubstr;

Target parse_target_profile(const std::string& json) {
  const TemporaryDirectory directory;
  write_file(directory / "board.json", json);
  return load_target(directory / "board.json");
}

/// Returns the findings of the rule "device-requirement" for the target profile `profile_json`. The program has two
/// methods, each with two delegate calls whose payloads have `requirements`.
std::vector<Finding> check_device(const DeviceRequirements& requirements, const std::string& profile_json) {
  const Delegate delegate{
      .backend = "NpuBackend",
      .summary = std::make_shared<const PayloadSummary>(PayloadSummary{.requirements = requirements})};
  MethodBuilder builder;
  const ValueId input = builder.add_input({4}), intermediate = builder.add_tensor({4}),
                output = builder.add_tensor({4});
  builder.method.instructions = {{DelegateCall{builder.method.delegates.add(delegate), {input, intermediate}}},
                                 {DelegateCall{builder.method.delegates.add(delegate), {intermediate, output}}}};
  Program program = builder.build_program({output});
  program.methods.push_back(program.methods[0]);
  program.methods[1].name = "other";
  std::vector<Finding> findings = run_checks(*analyze_program(std::move(program)), parse_target_profile(profile_json));
  std::erase_if(findings, [](const Finding& finding) { return finding.rule != "device-requirement"; });
  return findings;
}

TEST(DeviceRequirement, ComparesEachKindOfRequirement) {
  const DeviceRequirements chips{.chips = {"SM8650", "imxrt700"}}, npu{.npu = "ethos-u55-128"};
  const DeviceRequirements os{.min_os_versions = {{"iOS", "17.4"}, {"macOS", "15.0"}}};
  const DeviceRequirements gpu{.gpu_architectures = {80}, .min_gpu_architecture = 90};
  // Each case is a payload's requirements, a profile, and whether the payload loads.
  const std::vector<std::tuple<DeviceRequirements, std::string, bool>> cases{
      {chips, R"({"chip": "sm8650"})", true},      {chips, R"({"chip": "i.MX RT700"})", true},
      {chips, R"({"chip": "SM8750"})", false},     {npu, R"({"npu": "Ethos-U55-128"})", true},
      {npu, R"({"npu": "ethos-u55-256"})", false}, {os, R"({"os": "iOS 17.10"})", true},
      {os, R"({"os": "iPadOS 18"})", true},        {os, R"({"os": "macOS 15"})", true},
      {os, R"({"os": "iOS 17"})", false},          {os, R"({"os": "watchOS 26"})", false},
      {gpu, R"({"gpu": "sm_80"})", true},          {gpu, R"({"gpu": "sm_120"})", true},
      {gpu, R"({"gpu": "sm_86"})", false},
  };
  for (const auto& [requirements, profile_json, is_load_expected] : cases) {
    const std::vector<Finding> findings = check_device(requirements, profile_json);
    ASSERT_EQ(findings.size(), is_load_expected ? 0 : 1) << profile_json;
    for (const Finding& finding : findings) EXPECT_EQ(finding.severity, Severity::Error) << profile_json;
  }
}

TEST(DeviceRequirement, EqualFindingsAreMerged) {
  const std::vector<Finding> findings = check_device({.min_os_versions = {{"iOS", "18"}}}, R"({"os": "iOS 17.4"})");
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].message, "A payload of NpuBackend requires iOS 18+, but the target board has iOS 17.4.");
  EXPECT_EQ(findings[0].method, "forward");
  EXPECT_EQ(findings[0].locations.size(), 2);
}

TEST(DeviceRequirement, ANoteSaysWhatWasNotCompared) {
  const auto is_single_note_containing = [](const char* text) {
    return testing::ElementsAre(testing::AllOf(testing::Field(&Finding::severity, Severity::Note),
                                               testing::Field(&Finding::message, HasSubstr(text))));
  };
  EXPECT_THAT(check_device({}, R"({"chip": "SM8650"})"), is_single_note_containing("states no chip"));
  EXPECT_THAT(check_device({.npu = "ethos-u85-256"}, R"({"chip": "SM8650"})"),
              is_single_note_containing("has no \"npu\""));
  EXPECT_THAT(check_device({.npu = "ethos-u85-256"}, "{}"), testing::IsEmpty());
}

TEST(DeviceRequirement, AProfileValidatesItsKeys) {
  EXPECT_EQ(parse_target_profile(R"({"max_ram": "2KiB"})").budgets.max_ram_bytes, 2048);
  EXPECT_THAT(get_error_message([] { parse_target_profile(R"({"os": "iOS"})"); }), HasSubstr("a name and a version"));
  EXPECT_THAT(get_error_message([] { parse_target_profile(R"({"gpu": "A100"})"); }), HasSubstr("sm_86"));
}

}  // namespace
}  // namespace ptescope::check
