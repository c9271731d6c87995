#include "tests/support/testing.h"

#include <cstdlib>
#include <random>

#include <sys/wait.h>

#include "core/format/load.h"
#include "core/runtime/driver_environment.h"
#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::inline test_support {
namespace {

/// True if the initializer added the recommended Vulkan driver setting to the environment, as the application does in
/// `main`. This is done in a static initializer because most tests use GoogleTest's `main`.
[[maybe_unused]] const bool kHasDriverSetting = [] {
  char* entry = runtime::find_recommended_environment_entry();
  return entry && putenv(entry) == 0;
}();

}  // namespace

std::filesystem::path get_fixture_path(const std::string& name) {
  return std::filesystem::absolute("tests/fixtures") / name;
}

std::shared_ptr<const analysis::Analysis> analyze_program(Program program) {
  return analysis::make_shared_analysis(std::move(program));
}

std::shared_ptr<const analysis::Analysis> load_and_analyze(const std::string& fixture_name) {
  return analyze_program(format::load_program(get_fixture_path(fixture_name)));
}

std::string get_error_message(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TemporaryDirectory::TemporaryDirectory()
    : path_(std::filesystem::temp_directory_path() / fmt::format("ptescope test {:08x}", std::random_device()())) {
  std::filesystem::create_directory(path_);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path get_ptescope_path() {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("ptescope");
}

std::string format_shell_argument(const std::string& argument) {
  std::string quoted = " '";
  for (const char character : argument)
    quoted += character == '\'' ? std::string(R"('\'')") : std::string(1, character);
  return quoted + "'";
}

ProcessResult run_shell(const std::string& command) {
  const TemporaryDirectory directory;
  const std::string script =
      fmt::format("unset DISPLAY WAYLAND_DISPLAY QT_QPA_PLATFORM; export{}:\"$PATH\"; exec >{} 2>{}; {}",
                  format_shell_argument("PATH=" + get_ptescope_path().parent_path().string()),
                  format_shell_argument(directory / "out"), format_shell_argument(directory / "err"), command);
  const int status = std::system(script.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, std::string(map_file(directory / "out").as_string_view()),
          std::string(map_file(directory / "err").as_string_view())};
}

ProcessResult run_ptescope(const std::vector<std::string>& arguments) {
  std::string command = "ptescope";
  for (const std::string& argument : arguments) command += format_shell_argument(argument);
  return run_shell(command);
}

}  // namespace ptescope::inline test_support
