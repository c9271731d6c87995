#pragma once

#include <string>

namespace CLI {
class App;
}

/// Generates the man page and the bash completion script from the CLI11 option definitions.
namespace ptescope::app {

std::string generate_man_page(const CLI::App& app);
std::string generate_bash_completion(const CLI::App& app);

}  // namespace ptescope::app
