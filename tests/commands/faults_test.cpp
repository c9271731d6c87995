#include <fmt/format.h>

#include "core/format/save.h"
#include "core/support/files.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

using testing::HasSubstr;

/// Provides a directory with two programs, the data file of model.pte, and an earlier output, out.pte. Checks that no
/// test changes, adds or removes a file there.
class FileErrorHandling : public testing::Test {
 protected:
  FileErrorHandling() {
    std::filesystem::copy(get_fixture_path("v1.4-external"), directory_.path());
    std::filesystem::copy("resources/examples/opticks.pte", directory_.path());
    write_file(directory_ / "out.pte", "an earlier result");
    initial_checksums_ = compute_checksums();
  }
  void TearDown() override { EXPECT_EQ(compute_checksums(), initial_checksums_); }

  ProcessResult run_in_directory(const std::string& command) const {
    return run_shell("cd" + format_shell_argument(directory_.path()) + " && " + command);
  }
  std::string compute_checksums() const {
    return run_in_directory("find . -type f -exec cksum {} + | sort").stdout_text;
  }

  TemporaryDirectory directory_;
  std::string initial_checksums_;
};

TEST_F(FileErrorHandling, NoOutputReplacesAnInput) {
  for (const char* command : {"ptescope replan model.pte -o ./model.pte", "ptescope replan model.pte -o *.ptd",
                              "ptescope replan model.pte -o new.pte --map model.pte",
                              "ptescope partition model.pte --backend xnnpack -o model.pte",
                              "ptescope report model.pte --base opticks.pte --format md -o opticks.pte",
                              "ptescope pack out.pte -o out.pte"}) {
    const ProcessResult result = run_in_directory(command);
    EXPECT_EQ(result.exit_status, 2) << command;
    EXPECT_THAT(result.stderr_text, HasSubstr("would replace an input; choose another name")) << command;
  }
}

TEST_F(FileErrorHandling, NoOutputReplacesSettingsOrAnotherOutput) {
  const TemporaryDirectory other_directory;
  const std::string settings_argument = format_shell_argument(other_directory / "settings.json");
  write_file(other_directory / "settings.json", "{}");
  EXPECT_THAT(
      run_in_directory("ptescope replan opticks.pte --target" + settings_argument + " --map" + settings_argument)
          .stderr_text,
      HasSubstr("would replace an input"));
  write_file(other_directory / "settings.json", R"({"name": "mine", "extends": "xnnpack"})");
  EXPECT_THAT(
      run_in_directory("ptescope partition opticks.pte --backend" + settings_argument + " -o" + settings_argument)
          .stderr_text,
      HasSubstr("would replace an input"));
  ASSERT_EQ(run_in_directory("ptescope replan model.pte --save-recipe" + settings_argument).exit_status, 0);
  EXPECT_THAT(run_in_directory("ptescope replan model.pte --recipe" + settings_argument + " -o" + settings_argument)
                  .stderr_text,
              HasSubstr("would replace an input"));
  EXPECT_EQ(
      run_in_directory("ptescope replan model.pte --recipe" + settings_argument + " --save-recipe" + settings_argument)
          .exit_status,
      0);
  EXPECT_THAT(run_in_directory("ptescope replan model.pte -o new --map ./new").stderr_text,
              HasSubstr("is used for two outputs"));
}

TEST_F(FileErrorHandling, WriteOverFileSizeLimitPreservesOldFile) {
  const ProcessResult result =
      run_in_directory("ulimit -f 64 && ptescope replan opticks.pte --offsets-only -o out.pte");
  EXPECT_EQ(result.exit_status, 2);
  EXPECT_THAT(result.stderr_text, HasSubstr("cannot write out.pte: File too large"));
}

TEST_F(FileErrorHandling, EmptyOptionValueIsUsageError) {
  for (const char* arguments :
       {"check model.pte --target ''", "check model.pte --baseline ''", "check model.pte --data ''",
        "check model.pte --target= --json", "replan model.pte -o ''", "replan model.pte --recipe ''",
        "replan model.pte --output= --json", "report model.pte --base ''", "report model.pte --method ''",
        "run model.pte --seed ''", "run model.pte -o ''", "decode opticks.pte --prompt-ids 1 --max-tokens ''",
        "info ''", "--screenshot ''"}) {
    const ProcessResult result = run_in_directory(std::string("ptescope ") + arguments);
    EXPECT_EQ(result.exit_status, 2) << arguments;
    EXPECT_THAT(result.stderr_text, HasSubstr("the value is empty")) << arguments;
  }
  EXPECT_THAT(run_in_directory("ptescope replan model.pte -o $UNSET --json").stderr_text,
              HasSubstr("expected a path, not the option --json"));
  EXPECT_THAT(run_in_directory("ptescope check model.pte --max-arena '1 2 KiB'").stderr_text,
              HasSubstr("is not a size"));
}

TEST_F(FileErrorHandling, AFailedWriteToEitherStandardStreamIsStatus2) {
  for (const char* command :
       {"ptescope info missing.pte 2>/dev/full", "ptescope info missing.pte 2>&-", "ptescope --help >/dev/full",
        "ptescope --version >/dev/full", "ptescope replan opticks.pte --offsets-only -o - >/dev/full"})
    EXPECT_EQ(run_in_directory(command).exit_status, 2) << command;
}

/// Runs shell scripts in a directory with copies of a program and its data file.
class StandardStreams : public testing::Test {
 protected:
  StandardStreams() { std::filesystem::copy(get_fixture_path("v1.4-external"), directory_.path()); }
  ProcessResult run_in_directory(const std::string& script) const {
    return run_shell("cd" + format_shell_argument(directory_.path()) + " && { " + script + "; }");
  }

  TemporaryDirectory directory_;
};

TEST_F(StandardStreams, StandardOutputGetsOnlyTheOutputFile) {
  write_file(directory_ / "in.csv", "id,lower,upper,size\na,0,2,8\n");
  for (const std::string command :
       {"replan model.pte", "replan model.pte --json", "partition model.pte --backend xnnpack", "pack in.csv"}) {
    for (const char* output : {"/dev/stdout", "-"}) {
      const ProcessResult result =
          run_in_directory(fmt::format("ptescope {0} -o file && ptescope {0} -o {1} | cmp - file", command, output));
      EXPECT_EQ(result.exit_status, 0) << command << ' ' << output << ": " << result.stderr_text;
    }
  }
  EXPECT_THAT(
      run_in_directory("echo earlier >a.md; ptescope report model.pte --format md -o /dev/stdout >>a.md; cat a.md")
          .stdout_text,
      testing::StartsWith("earlier\n#"));
  EXPECT_THAT(run_in_directory("ptescope replan model.pte -o - --map /dev/stdout").stderr_text,
              HasSubstr("two outputs"));
}

TEST_F(StandardStreams, StandardInputAndPipesAreRead) {
  ASSERT_EQ(run_in_directory("ptescope replan model.pte -o expected.pte").exit_status, 0);
  for (const char* command : {"cat model.pte | ptescope replan -", "<model.pte ptescope replan -",
                              "cat model.pte | ptescope replan /dev/stdin"})
    EXPECT_EQ(run_in_directory(fmt::format("{} --data *.ptd -o actual.pte && cmp actual.pte expected.pte", command))
                  .exit_status,
              0)
        << command;
  EXPECT_THAT(run_in_directory("ptescope replan - -o model.pte <model.pte").stderr_text,
              HasSubstr("would replace an input"));
}

TEST_F(StandardStreams, RunDoesNotReplaceItsInputs) {
  MethodBuilder builder;
  format::save_program(builder.build_program({builder.add_same_shape_call("aten::exp.out", {builder.add_input({4})})}),
                       directory_ / "exp.pte");
  const ProcessResult result = run_in_directory(
      "ptescope run exp.pte -o out && cp out/0_0.npy first.npy && ptescope run exp.pte out/0_0.npy -o out");
  EXPECT_EQ(result.exit_status, 2);
  EXPECT_THAT(result.stderr_text, HasSubstr("would replace an input"));
  EXPECT_EQ(run_in_directory("cmp out/0_0.npy first.npy").exit_status, 0);
}

/// The command loads model.pte and then blocks on reading base.pte, which is a FIFO. The process that writes to the
/// FIFO first modifies the program or its data file.
TEST_F(StandardStreams, InputModifiedAfterLoadIsRejected) {
  for (const char* input : {"model.pte", "*.ptd"}) {
    for (const char* modification :
         {"printf x | dd conv=notrunc bs=1 seek=900 of=\"$input\"", "truncate -s 64 \"$input\""}) {
      const ProcessResult result = run_in_directory(
          fmt::format("rm -rf work; mkdir work; cp *.pte *.ptd work; cd work; mkfifo base.pte; input=$(echo {}); "
                      "{{ {}; cat ../model.pte; }} >base.pte & ptescope report model.pte --base base.pte -o out.md",
                      input, modification));
      EXPECT_EQ(result.exit_status, 1) << input << ": " << modification;
      EXPECT_THAT(result.stderr_text, HasSubstr("while it was being read"));
      EXPECT_FALSE(std::filesystem::exists(directory_ / "work/out.md"));
    }
  }
}

TEST_F(FileErrorHandling, FullOrClosedStdoutIsErrorWithoutSignal) {
  const ProcessResult full_device_result = run_in_directory("ptescope info opticks.pte --instructions >/dev/full");
  EXPECT_EQ(full_device_result.exit_status, 2);
  EXPECT_THAT(full_device_result.stderr_text, HasSubstr("cannot write"));
  EXPECT_THAT(
      run_in_directory("{ sleep 0.1; ptescope info opticks.pte --instructions; echo \"status $?\" >&2; } | true")
          .stderr_text,
      testing::EndsWith("status 2\n"));
}

}  // namespace
}  // namespace ptescope::app
