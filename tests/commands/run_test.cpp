#include <cstdlib>

#include "core/format/load.h"
#include "core/format/npy.h"
#include "core/runtime/inputs.h"
#include "core/support/files.h"
#include "core/support/json.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

using testing::HasSubstr;

ProcessResult run_fixture(const std::string& fixture_file, std::vector<std::string> options = {}) {
  options.insert(options.begin(), {"run", get_fixture_path(fixture_file).string()});
  return run_ptescope(options);
}

/// Writes input 0 of the classifier's first bundled test case to x.npy in `directory`, with `delta` added to its last
/// element. Returns the path of that file.
std::string write_classifier_input(const TemporaryDirectory& directory, float delta = 0) {
  Array input = std::get<Array>(runtime::to_host_value(
      format::load_program(get_fixture_path("portable-classifier/model.bpte")).bundled_test_cases[0].inputs[0]));
  std::vector<float> values(get_element_count(input.sizes));
  std::memcpy(values.data(), input.data.data(), input.data.size());
  values.back() += delta;
  input.data = Blob::from_vector(std::move(values));
  format::write_npy(directory / "x.npy", input);
  return directory / "x.npy";
}

TEST(RunCommand, ChecksBundledTestCases) {
  const ProcessResult result = run_fixture("xnnpack-kv-cache/model.bpte", {"--validate"});
  EXPECT_EQ(result.exit_status, 0) << result.stderr_text;
  EXPECT_THAT(result.stdout_text, HasSubstr("Output 0 matches the bundled expected output."));
  // `--poison` fills uninitialized memory with NaN, which reaches the output through the fixture's KV cache.
  const ProcessResult poisoned_result = run_fixture("xnnpack-kv-cache/model.bpte", {"--poison"});
  EXPECT_EQ(poisoned_result.exit_status, 1) << poisoned_result.stderr_text;
  EXPECT_THAT(poisoned_result.stdout_text, HasSubstr("NaN"));
}

TEST(RunCommand, ReadsAndWritesNpyFiles) {
  const TemporaryDirectory directory;
  const ProcessResult result =
      run_fixture("portable-classifier/model.pte", {write_classifier_input(directory), "--out", directory / "out"});
  ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
  const Array actual = format::read_npy(directory / "out" /
                                        read_json(directory / "out/results.json")[0]["outputs"][0].get<std::string>());
  const HostValue expected =
      runtime::to_host_value(format::load_program(get_fixture_path("portable-classifier/model.bpte"))
                                 .bundled_test_cases[0]
                                 .expected_outputs[0]);
  EXPECT_NEAR(actual.get_element(0), std::get<Array>(expected).get_element(0), 1e-5);
}

TEST(RunCommand, RejectsEmptyArrayWithOverflowingShape) {
  const TemporaryDirectory directory;
  format::write_npy(directory / "x.npy", {DType::Float32, {0, INT64_MAX, 3}, {}});
  EXPECT_THAT(run_fixture("portable-classifier/model.pte", {directory / "x.npy"}).stderr_text,
              testing::HasSubstr("invalid shape"));
}

TEST(RunCommand, GeneratesRandomInputsFromSeed) {
  const auto run_with_seed = [](const char* seed) {
    return run_fixture("portable-classifier/model.pte", {"--seed", seed}).stdout_text;
  };
  EXPECT_EQ(run_with_seed("1"), run_with_seed("1"));
  EXPECT_NE(run_with_seed("1"), run_with_seed("2"));
}

TEST(RunCommand, ReportsFirstInstructionThatDiffersFromEtdump) {
  const TemporaryDirectory directory;
  const auto compare_with_etdump = [&](float delta) {
    return run_fixture("portable-classifier/model.pte", {write_classifier_input(directory, delta), "--etdump",
                                                         get_fixture_path("portable-classifier/model.etdump")});
  };
  EXPECT_THAT(compare_with_etdump(0).stdout_text, HasSubstr("Matches the ETDump"));
  const ProcessResult changed_input_result = compare_with_etdump(5);
  EXPECT_EQ(changed_input_result.exit_status, 1);
  EXPECT_THAT(changed_input_result.stdout_text, HasSubstr("instruction 0 (convolution)"));
  const ProcessResult delegated_result =
      run_fixture("xnnpack-kv-cache/model.bpte", {"--etdump", get_fixture_path("xnnpack-kv-cache/model.etdump")});
  EXPECT_EQ(delegated_result.exit_status, 0) << delegated_result.stdout_text << delegated_result.stderr_text;
}

TEST(RunCommand, ProfilesOperatorsInsideDelegates) {
  const Json profile =
      Json::parse(run_fixture("xnnpack-kv-cache/model.pte", {"--profile", "--json"}).stdout_text)["profiles"][0];
  EXPECT_GT(profile["call_seconds"], 0);
  EXPECT_THAT(profile["operators"].dump(), HasSubstr("fully_connected"));
}

TEST(RunCommand, ReportsUnsupportedInstructionsBeforeRunning) {
  const ProcessResult result = run_fixture("delegate-scratch/model.pte");
  EXPECT_EQ(result.exit_status, 2);
  EXPECT_THAT(result.stderr_text,
              testing::AllOf(HasSubstr("ScratchDemoBackend"), HasSubstr("--until 1"), HasSubstr("--supply 1=")));
  EXPECT_THAT(run_fixture("delegate-scratch/model.pte", {"--until", "1"}).stdout_text,
              HasSubstr("stopped before instruction 1"));
}

TEST(RunCommand, ReportsMissingDeviceOrDriver) {
  EXPECT_THAT(run_fixture("portable-classifier/model.pte", {"--device", "abacus"}).stderr_text,
              HasSubstr("no Vulkan device matches \"abacus\"; available devices: 0: "));
  const TemporaryDirectory directory;
  const std::string previous_drivers = std::getenv("VK_DRIVER_FILES") ? std::getenv("VK_DRIVER_FILES") : "";
  setenv("VK_DRIVER_FILES", (directory / "none.json").c_str(), /*replace=*/1);
  const ProcessResult result = run_fixture("portable-classifier/model.pte");
  previous_drivers.empty() ? unsetenv("VK_DRIVER_FILES")
                           : setenv("VK_DRIVER_FILES", previous_drivers.c_str(), /*replace=*/1);
  EXPECT_EQ(result.exit_status, 2);
  EXPECT_THAT(result.stderr_text, HasSubstr("mesa-vulkan-drivers"));
}

}  // namespace
}  // namespace ptescope::app
