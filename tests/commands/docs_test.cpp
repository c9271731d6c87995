#include <fstream>

#include <fmt/format.h>

#include "core/check/check.h"
#include "core/support/files.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

namespace fs = std::filesystem;

/// Returns the lines in the `sh` code blocks of `page` that run ptescope.
std::vector<std::string> extract_commands(const fs::path& page) {
  std::vector<std::string> commands;
  std::ifstream stream(page);
  bool is_in_shell_block = false;
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with("```")) is_in_shell_block = line == "```sh";
    if (is_in_shell_block && line.starts_with("ptescope ")) commands.push_back(line);
  }
  return commands;
}

TEST(Docs, EveryDocumentedCommandRunsOnTheExamples) {
  std::vector<fs::path> pages{"README.md"};
  std::copy_if(fs::directory_iterator("docs"), {}, std::back_inserter(pages),
               [](const fs::path& path) { return path.extension() == ".md"; });
  int command_count = 0;
  for (const fs::path& page : pages) {
    const TemporaryDirectory directory;
    fs::copy("resources/examples", directory.path());
    for (const std::string& line : extract_commands(page)) {
      const ProcessResult result = run_shell("cd" + format_shell_argument(directory.path()) + " && " + line);
      const bool lacks_gui = !PTESCOPE_GUI && result.stderr_text.contains("-DPTESCOPE_GUI=OFF");
      const int expected_status = lacks_gui ? 2 : line.ends_with("# exits 1") ? 1 : 0;
      EXPECT_EQ(result.exit_status, expected_status) << page << ": " << line << '\n' << result.stderr_text;
      ++command_count;
    }
  }
  EXPECT_GT(command_count, 20);
}

TEST(Docs, EveryRuleAndOptionIsDocumented) {
  const Blob findings_page = map_file("docs/findings.md");
  for (const check::Rule& rule : check::get_all_rules())
    EXPECT_THAT(findings_page.as_string_view(), testing::HasSubstr(fmt::format("`{}`", rule.name)));

  // Prints each long option in the Bash completion script that no page in docs/ mentions.
  const ProcessResult undocumented_options =
      run_shell(R"(ptescope --print bash | grep -o -e '--[a-z-]*[a-z]' | sort -u |
      while read -r option; do grep -qPe "$option(?!-)\b" docs/*.md || echo "$option"; done)");
  EXPECT_EQ(undocumented_options.stdout_text + undocumented_options.stderr_text, "");
}

}  // namespace
}  // namespace ptescope::app
