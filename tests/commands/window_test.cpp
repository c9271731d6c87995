#include "core/support/files.h"
#include "tests/support/testing.h"

namespace ptescope::app {
namespace {

using testing::HasSubstr;

constexpr const char* kCommandWithoutVulkan = "VK_DRIVER_FILES=/dev/null VK_ICD_FILENAMES=/dev/null ptescope";

TEST(WindowCommand, PrintsExampleAndUsageHintWithoutDisplay) {
  const ProcessResult result = run_ptescope({});
  EXPECT_EQ(result.exit_status, 0);
  EXPECT_THAT(result.stdout_text, HasSubstr("embedding, layer × 4"));
  EXPECT_THAT(result.stdout_text, HasSubstr("The Rays of Light, are refracted"));
  EXPECT_THAT(result.stdout_text, HasSubstr("ptescope report FILE.pte"));
}

TEST(WindowCommand, RunsWithoutVulkanAndReportsMissingDriver) {
  EXPECT_THAT(run_shell(kCommandWithoutVulkan).stdout_text, HasSubstr("No tokens were decoded"));
  const TemporaryDirectory directory;
  const ProcessResult result = run_shell(kCommandWithoutVulkan + std::string(" --view decode --screenshot") +
                                         format_shell_argument(directory / "window.svg"));
  ASSERT_EQ(result.exit_status, 0) << result.stderr_text;
  EXPECT_THAT(std::string(map_file(directory / "window.svg").as_string_view()), HasSubstr("There is no Vulkan driver"));
}

TEST(WindowCommand, ScreenshotFailsForUnknownPaletteCommand) {
  const TemporaryDirectory directory;
  const ProcessResult result = run_ptescope({"--do", "Fly", "--screenshot", directory / "window.png"});
  EXPECT_EQ(result.exit_status, 2);
  EXPECT_THAT(result.stderr_text, HasSubstr("no command \"Fly\""));
  EXPECT_FALSE(exists(directory / "window.png"));
}

}  // namespace
}  // namespace ptescope::app
