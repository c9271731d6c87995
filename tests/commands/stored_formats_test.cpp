#include <set>

#include "core/support/json.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

using testing::HasSubstr;

/// Runs commands in a directory with the recipes, profiles, baseline and JSON outputs that ptescope 0.1.0 read or
/// wrote, and the programs that they were made for.
class StoredFormats : public testing::Test {
 protected:
  StoredFormats() {
    std::filesystem::copy(get_fixture_path("stored-formats"), directory_.path());
    std::filesystem::copy("resources/examples/opticks-xnnpack.pte", directory_.path());
    std::filesystem::copy(get_fixture_path("accessors-unshared/model.pte"), directory_ / "accessors-unshared.pte");
  }

  /// Runs the shell `command`, expects the exit status `expected_status`, and returns the standard output.
  std::string run_command(const std::string& command, int expected_status) const {
    const ProcessResult result = run_shell("cd" + format_shell_argument(directory_.path()) + " && " + command);
    EXPECT_EQ(result.exit_status, expected_status) << command << '\n' << result.stderr_text;
    return result.stdout_text;
  }

  /// Returns the path of every key in a JSON file. All items of an array share the path component "[]".
  std::set<std::string> list_key_paths(const std::string& file_name) const {
    std::set<std::string> paths;
    const auto collect_key_paths = [&](this const auto& self, const Json& json, const std::string& path) -> void {
      paths.insert(path);
      if (!json.is_structured()) return;
      for (const auto& item : json.items()) self(item.value(), path + (json.is_array() ? "[]" : '/' + item.key()));
    };
    collect_key_paths(read_json(directory_ / file_name), "");
    return paths;
  }

  TemporaryDirectory directory_;
};

/// The recipe reduces the upper bounds of dynamic input shapes, as `--max-shape` does.
TEST_F(StoredFormats, ARecipeLowersBounds) {
  EXPECT_THAT(run_command("ptescope replan opticks-xnnpack.pte --recipe recipe-max-shape.json", 0),
              HasSubstr("forward: working memory 345 KiB → 57.1 KiB"));
}

TEST_F(StoredFormats, ARecipeSharesStateWithNoNewConfirmation) {
  EXPECT_THAT(run_command("ptescope replan accessors-unshared.pte --recipe recipe-share-state.json --map new.json", 0),
              HasSubstr("forward: working memory 292 B → 192 B"));
  EXPECT_THAT(list_key_paths("new.json"), testing::IsSupersetOf(list_key_paths("map.json")));
}

TEST_F(StoredFormats, ABackendProfilePartitions) {
  EXPECT_THAT(run_command("ptescope partition accessors-unshared.pte --backend backend-profile.json", 0),
              HasSubstr("3, with 6 of 9 instructions undelegated"));
}

TEST_F(StoredFormats, ATargetProfileIsChecked) {
  EXPECT_THAT(run_command("ptescope check opticks-xnnpack.pte --target target-profile.json", 1),
              HasSubstr("4 errors, 1 warning and 1 note."));
}

TEST_F(StoredFormats, BaselineSuppressesItsFindings) {
  EXPECT_EQ(run_command("ptescope check opticks-xnnpack.pte --strict --baseline baseline.json", 0),
            "No findings. 2 more ignored or in the baseline.\n");
  run_command("ptescope check opticks-xnnpack.pte --strict", 1);
}

TEST_F(StoredFormats, AReportKeepsEveryKey) {
  run_command("ptescope report opticks-xnnpack.pte -o new.json", 0);
  const std::set<std::string> actual_key_paths = list_key_paths("new.json");
  for (const std::string& path : list_key_paths("report.json")) EXPECT_TRUE(actual_key_paths.contains(path)) << path;
}

TEST_F(StoredFormats, AReportFollowsTheCurrentSchema) {
  if (run_shell("command -v jsonschema").exit_status != 0) GTEST_SKIP() << "jsonschema is not installed";
  run_command("jsonschema -i report.json" +
                  format_shell_argument(std::filesystem::absolute("resources/report/report.schema.json")),
              0);
}

}  // namespace
}  // namespace ptescope::app
