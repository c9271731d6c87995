#include "core/format/load.h"
#include "core/format/save.h"
#include "core/support/files.h"
#include "core/support/json.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

using testing::HasSubstr;

TEST(ReplanCommand, WritesSmallerPlanAndReportsSavingsPerRewrite) {
  const TemporaryDirectory directory;
  const ProcessResult result = run_ptescope({"replan", get_fixture_path("sharded-bs1/model.pte"), "-o",
                                             directory / "out.pte", "--without", "split", "--json"});
  ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
  const Json method = Json::parse(result.stdout_text)["methods"][0];
  EXPECT_EQ(method["working_before"], 221824);
  EXPECT_GT(method["saved"]["state"], 200000);
  EXPECT_EQ(method["saved"]["split"], 0);
  EXPECT_EQ(method["arenas"][0]["bytes"], format::load_program(directory / "out.pte").methods[0].arenas[0].bytes);
  EXPECT_EQ(run_ptescope({"check", directory / "out.pte"}).exit_status, 0);
}

TEST(ReplanCommand, RamBudgetGivesAPlanThatCheckAcceptsOrElseTheSmallest) {
  const TemporaryDirectory directory;
  const std::string program = get_fixture_path("cortex-m-residual/model.pte");
  const auto run_replan = [&](const std::string& option, const std::string& value, int expected_status) {
    const ProcessResult result = run_ptescope({"replan", program, option, value, "-o", directory / "out.pte",
                                               "--save-recipe", directory / "saved.json", "--json"});
    EXPECT_EQ(result.exit_status, expected_status) << result.stderr_text;
    return Json::parse(result.stdout_text);
  };
  const Json smallest = run_replan("--max-ram", "1KiB", 1);
  EXPECT_EQ(run_ptescope({"check", directory / "out.pte", "--max-ram", smallest["ram_after"].dump()}).exit_status, 0);
  EXPECT_EQ(run_replan("--max-ram", "1GiB", 0)["estimated_slowdown"], 0);

  const Json fitting = run_replan("--max-ram", "100KiB", 0);
  EXPECT_GT(fitting["ram_after"], smallest["ram_after"]);
  EXPECT_LT(fitting["estimated_slowdown"], smallest["estimated_slowdown"]);
  EXPECT_EQ(run_ptescope({"check", directory / "out.pte", "--max-ram", "100KiB"}).exit_status, 0);
  std::filesystem::rename(directory / "saved.json", directory / "recipe.json");
  EXPECT_EQ(run_replan("--recipe", directory / "recipe.json", 0)["ram_after"], fitting["ram_after"]);
}

TEST(PartitionCommand, ProveRunsBothPrograms) {
  const ProcessResult result = run_ptescope(
      {"partition", get_fixture_path("portable-classifier/model.pte"), "--backend", "xnnpack", "--prove", "--json"});
  ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
  const Json trials = Json::parse(result.stdout_text)["trials"];
  ASSERT_EQ(trials.size(), 1);
  EXPECT_TRUE(trials[0]["skipped"].is_null());
}

TEST(ReplanCommand, AResultWithAnErrorIsNotWritten) {
  const TemporaryDirectory directory;
  for (std::vector<std::string> arguments :
       std::vector<std::vector<std::string>>{{"replan"}, {"partition", "--backend", "xnnpack"}}) {
    arguments.insert(arguments.end(),
                     {get_fixture_path("unshared-state-conflict/model.pte"), "-o", directory / "out.pte"});
    const ProcessResult result = run_ptescope(arguments);
    EXPECT_EQ(result.exit_status, 1);
    EXPECT_THAT(result.stderr_text, HasSubstr("`unshared-state`"));
    EXPECT_THAT(result.stdout_text, testing::Not(HasSubstr("Verified")));
    EXPECT_FALSE(std::filesystem::exists(directory / "out.pte"));
  }
}

TEST(ReplanCommand, AddsNoKernelsMissingFromTarget) {
  const TemporaryDirectory directory;
  write_file(directory / "target.json", R"({"version": 1, "kernels": ["aten::mm.out"]})");
  MethodBuilder builder;
  const ValueId weights = builder.add_constant({64, 512}, std::vector<float>(32768, 1));
  const ValueId x = builder.add_input({256, 64});
  std::get<Tensor>(builder.method.values[x]).placement.reset();
  const ValueId scores = builder.add_call("aten::mm.out", {x, weights, builder.add_tensor({256, 512})});
  const ValueId max_scores = builder.add_call(
      "aten::amax.out", {scores, builder.add_int_list({1}), builder.add_value(true), builder.add_tensor({256, 1})});
  format::save_program(builder.build_program({max_scores}), directory / "wide.pte");
  const auto get_added_kernels = [&](std::vector<std::string> options) {
    options.insert(options.begin(), {"replan", directory / "wide.pte", "--json"});
    return Json::parse(run_ptescope(options).stdout_text)["added_kernels"];
  };
  EXPECT_FALSE(get_added_kernels({}).empty());
  EXPECT_TRUE(get_added_kernels({"--target", directory / "target.json"}).empty());
}

TEST(ReplanCommand, UnconfirmedMatchesAreShownAndNothingIsWritten) {
  const TemporaryDirectory directory;
  const std::string program = get_fixture_path("accessors-custom-arenas/model.pte");
  const ProcessResult rejected = run_ptescope({"replan", program, "--share-state", "-o", directory / "out.pte"});
  EXPECT_EQ(rejected.exit_status, 1);
  // "get_state:c0" is the label of a constant in the method `get_state`, which is proposed as a copy of the buffer.
  EXPECT_THAT(rejected.stdout_text, testing::ContainsRegex("= get_state:c0 +proposed"));
  EXPECT_FALSE(std::filesystem::exists(directory / "out.pte"));

  const ProcessResult accepted = run_ptescope(
      {"replan", program, "--share-state", "--accept-matches", "--save-recipe", directory / "recipe.json"});
  EXPECT_THAT(accepted.stdout_text, HasSubstr("share_memory_arenas"));
  EXPECT_EQ(
      run_ptescope({"replan", program, "--recipe", directory / "recipe.json", "-o", directory / "out.pte"}).exit_status,
      0);
  EXPECT_EQ(format::load_program(directory / "out.pte").find_method("get_state")->arenas.size(), 2);
}

TEST(ReplanCommand, RemapsEtrecordToNewInstructionIndices) {
  const TemporaryDirectory directory;
  const std::filesystem::path program = get_fixture_path("xnnpack-kv-cache/model.pte");
  const std::filesystem::path etrecord_path = get_fixture_path("xnnpack-kv-cache/model.etrecord");
  const ProcessResult result =
      run_ptescope({"replan", program, "-o", directory / "out.pte", "--etrecord", etrecord_path, "--save-etrecord",
                    directory / "out.etrecord", "--map", directory / "map.json"});
  ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
  const Method old_method = format::load_program(program, {.etrecord = etrecord_path}).methods[0];
  const Method new_method =
      format::load_program(directory / "out.pte", {.etrecord = directory / "out.etrecord"}).methods[0];
  const Json new_to_old_indices = read_json(directory / "map.json")["methods"][old_method.name]["new_to_old"];
  ASSERT_EQ(new_to_old_indices.size(), new_method.instructions.size());
  int moved_instruction_count = 0;
  for (std::size_t new_index = 0; new_index < new_to_old_indices.size(); ++new_index) {
    if (new_to_old_indices[new_index].is_null() || !old_method.instructions[new_to_old_indices[new_index]].origin)
      continue;
    ASSERT_TRUE(new_method.instructions[new_index].origin);
    EXPECT_EQ(new_method.instructions[new_index].origin->node,
              old_method.instructions[new_to_old_indices[new_index]].origin->node);
    moved_instruction_count += new_to_old_indices[new_index] != new_index ? 1 : 0;
  }
  EXPECT_GT(moved_instruction_count, 0);
}

TEST(PackCommand, WritesOffsetsOrRejectsInsufficientCapacity) {
  const TemporaryDirectory directory;
  write_file(directory / "in.csv", "id,lower,upper,size\na,0,2,8\nb,1,3,4\nc,2,4,8\n");
  const ProcessResult rejected =
      run_ptescope({"pack", directory / "in.csv", "-o", directory / "out.csv", "--capacity", "11"});
  EXPECT_EQ(rejected.exit_status, 1);
  EXPECT_THAT(rejected.stderr_text, HasSubstr("need at least 12"));
  EXPECT_FALSE(std::filesystem::exists(directory / "out.csv"));
  EXPECT_THAT(run_ptescope({"pack", directory / "in.csv", "-o", directory / "out.csv"}).stdout_text,
              HasSubstr("3 buffers in 12 bytes, at the bound"));
  EXPECT_EQ(map_file(directory / "out.csv").as_string_view(),
            "id,lower,upper,size,offset\na,0,2,8,0\nb,1,3,4,8\nc,2,4,8,0\n");
}

}  // namespace
}  // namespace ptescope::app
