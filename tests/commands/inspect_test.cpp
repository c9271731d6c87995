#include "core/format/save.h"
#include "core/support/files.h"
#include "core/support/json.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

using testing::HasSubstr;

TEST(InfoCommand, PrintsTheDocumentedKeys) {
  const ProcessResult result = run_ptescope({"info", get_fixture_path("xnnpack-kv-cache/model.pte"), "--json"});
  ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
  const Json info = Json::parse(result.stdout_text);
  EXPECT_EQ(info["file"]["bytes"], 16832);
  EXPECT_EQ(info["cache"]["context"], 8);
  EXPECT_EQ(info["methods"][0]["arenas"][0]["peak_live"], 2224);
  EXPECT_EQ(info["methods"][0]["state"][0]["name"], "attention.k_cache");
  EXPECT_EQ(info["methods"][0]["state"][0]["offset"], 1536);
  EXPECT_EQ(info["methods"][0]["delegate_calls"][1]["outputs"], 2);
}

TEST(InfoCommand, ListsInstructionsWithNamedArguments) {
  const ProcessResult result =
      run_ptescope({"info", "--instructions", "--etrecord", get_fixture_path("xnnpack-kv-cache/model.etrecord"),
                    get_fixture_path("xnnpack-kv-cache/model.pte")});
  EXPECT_THAT(result.stdout_text, HasSubstr("accumulate = false"));
  EXPECT_THAT(result.stdout_text, HasSubstr("devtools.py:53"));
}

TEST(InfoCommand, InvalidInputPrintsOneLineErrorAndExitsWithStatus2) {
  const TemporaryDirectory directory;
  write_file(directory / "cut.pte",
             map_file(get_fixture_path("xnnpack-kv-cache/model.pte")).as_string_view().substr(0, 16000));
  const ProcessResult result = run_ptescope({"info", directory / "cut.pte"});
  EXPECT_EQ(result.exit_status, 2);
  EXPECT_EQ(result.stdout_text, "");
  EXPECT_THAT(result.stderr_text,
              testing::EndsWith("cut.pte: the file is truncated: expected 16,832 bytes, got 16,000\n"));
  EXPECT_EQ(run_ptescope({"check", directory / "cut.pte"}).exit_status, 1);
  EXPECT_EQ(run_ptescope({"info", "--no-such-option"}).exit_status, 2);
}

TEST(InfoCommand, EscapesControlCharactersInNames) {
  const TemporaryDirectory directory;
  MethodBuilder builder("\x1b[2J\xff");
  format::save_program(
      builder.build_program({builder.add_same_shape_call("evil::\x1b]0;.out", {builder.add_input({2})})}),
      directory / "a.pte");
  for (const char* command : {"info", "check"}) {
    const ProcessResult text_result = run_ptescope({command, directory / "a.pte"});
    EXPECT_THAT(text_result.stdout_text, HasSubstr("\\x1b"));
    EXPECT_THAT(text_result.stdout_text, testing::Not(HasSubstr("\x1b")));
    EXPECT_TRUE(Json::accept(run_ptescope({command, directory / "a.pte", "--json"}).stdout_text));
  }
}

TEST(CheckCommand, BudgetsDetermineExitStatus) {
  const auto get_exit_status = [](const char* option, const char* limit) {
    return run_ptescope({"check", get_fixture_path("xnnpack-kv-cache/model.pte"), option, limit}).exit_status;
  };
  // The fixture's arena has 2288 bytes, and its file has 16,832.
  EXPECT_EQ(get_exit_status("--max-arena", "2288"), 0);
  EXPECT_EQ(get_exit_status("--max-arena", "2287"), 1);
  EXPECT_EQ(get_exit_status("--max-file", "16KiB"), 1);
  EXPECT_EQ(get_exit_status("--min-delegated", "60%"), 0);
  EXPECT_EQ(get_exit_status("--min-delegated", "100%"), 1);
  EXPECT_EQ(get_exit_status("--max-arena", "lots"), 2);
}

TEST(CheckCommand, BaselineAndIgnoreSuppressFindings) {
  const TemporaryDirectory directory;
  const std::string program = get_fixture_path("overlap-state/model.pte");
  const ProcessResult first_result = run_ptescope({"check", program, "--json"});
  EXPECT_EQ(first_result.exit_status, 1);
  write_file(directory / "old.json", first_result.stdout_text);
  EXPECT_EQ(run_ptescope({"check", program, "--baseline", directory / "old.json"}).exit_status, 0);
  EXPECT_EQ(run_ptescope(
                {"check", get_fixture_path("unshared-state-conflict/model.pte"), "--baseline", directory / "old.json"})
                .exit_status,
            1);
  EXPECT_EQ(run_ptescope({"check", "--ignore", "overlap", program}).exit_status, 0);
  EXPECT_THAT(run_ptescope({"check", program, "--ignore", "overlaps"}).stderr_text,
              HasSubstr("unknown rule 'overlaps'"));
}

TEST(CheckCommand, ReadsTargetProfileAndRejectsUnknownKey) {
  const TemporaryDirectory directory;
  const std::vector<std::string> command{"check", get_fixture_path("xnnpack-kv-cache/model.pte"), "--target",
                                         directory / "m55.json"};
  write_file(directory / "m55.json", R"({"version": 1, "backends": ["EthosUBackend"], "max_arena": "2KiB"})");
  const ProcessResult result = run_ptescope(command);
  EXPECT_EQ(result.exit_status, 1);
  EXPECT_THAT(result.stdout_text, HasSubstr("The target m55 lacks XnnpackBackend."));
  EXPECT_THAT(result.stdout_text, HasSubstr("240 B over the budget"));
  write_file(directory / "m55.json", R"({"max_arenas": 1})");
  EXPECT_THAT(run_ptescope(command).stderr_text, HasSubstr("\"max_arenas\": unknown key; the keys are"));
}

}  // namespace
}  // namespace ptescope::app
