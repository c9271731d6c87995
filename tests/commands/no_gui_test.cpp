#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

constexpr const char* kExampleProgram = "resources/examples/opticks.pte";

/// Expects ptescope to fail on `arguments`, with a message that names the CMake option that disabled the GUI.
void expect_gui_required(const std::vector<std::string>& arguments) {
  const ProcessResult result = run_ptescope(arguments);
  EXPECT_EQ(result.exit_status, 2) << testing::PrintToString(arguments);
  EXPECT_THAT(result.stderr_text, testing::HasSubstr("-DPTESCOPE_GUI=OFF"));
  EXPECT_EQ(result.stdout_text, "");
}

TEST(BuildWithoutGui, WindowFailsAndNamesTheBuildOption) {
  const TemporaryDirectory directory;
  expect_gui_required({});
  expect_gui_required({kExampleProgram});
  expect_gui_required({kExampleProgram, "--view", "timeline", "--screenshot", directory / "window.png"});
  EXPECT_TRUE(is_empty(directory.path()));
}

TEST(BuildWithoutGui, PictureFormatsFailAndNameTheBuildOption) {
  const TemporaryDirectory directory;
  for (const char* name : {"a.html", "a.pdf", "a.svg", "a.png"})
    expect_gui_required({"report", kExampleProgram, "-o", directory / name});
  EXPECT_TRUE(is_empty(directory.path()));
}

TEST(BuildWithoutGui, WritesEveryTextFormat) {
  for (const auto& [format, prefix] : {std::pair("md", "### ptescope: opticks.pte"),
                                       {"json", "{\n \"version\": 1"},
                                       {"csv", "value,name,"},
                                       {"lifetimes", "id,lower,"},
                                       {"dot", "digraph "}}) {
    const ProcessResult result = run_ptescope({"report", kExampleProgram, "--format", format});
    EXPECT_EQ(result.exit_status, 0) << result.stderr_text;
    EXPECT_THAT(result.stdout_text, testing::StartsWith(prefix));
  }
}

}  // namespace
}  // namespace ptescope::app
