#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/analysis/analysis.h"

namespace ptescope::inline test_support {

/// Returns the absolute path of `name` under tests/fixtures.
std::filesystem::path get_fixture_path(const std::string& name);

std::shared_ptr<const analysis::Analysis> analyze_program(Program program);
/// Loads and analyzes a fixture.
std::shared_ptr<const analysis::Analysis> load_and_analyze(const std::string& fixture_name);

/// Returns the message of the Error that `action` throws, or "no error".
std::string get_error_message(const std::function<void()>& action);

/// A new directory with a space in its name, which the destructor removes recursively.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

struct ProcessResult {
  int exit_status = 0;  ///< -1 if a signal terminated the process.
  std::string stdout_text;
  std::string stderr_text;
};

std::filesystem::path get_ptescope_path();
/// Returns a space followed by `argument` in shell quotes.
std::string format_shell_argument(const std::string& argument);
/// Runs `command` in a shell with no display, and with the built ptescope on PATH.
ProcessResult run_shell(const std::string& command);
ProcessResult run_ptescope(const std::vector<std::string>& arguments);

}  // namespace ptescope::inline test_support
