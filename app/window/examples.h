#pragma once

#include <filesystem>
#include <span>

namespace ptescope::app {

/// A program that is embedded in the executable as a Qt resource.
struct Example {
  const char* file_name;
  const char* title;
  const char* description;
};

/// The embedded examples. The first opens when the command line has no file argument.
std::span<const Example> get_examples();

/// Copies the embedded program and its tokenizer to a temporary directory that is deleted at process exit, and
/// returns the program's path.
std::filesystem::path extract_example(const Example& example);
/// Returns true if `path` is in the temporary directory that `extract_example` writes to.
bool is_example_path(const std::filesystem::path& path);

}  // namespace ptescope::app
