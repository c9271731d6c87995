#pragma once

#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace ptescope::app {

/// Declares a command's options. This wrapper confines CLI11, which is slow to compile, to this directory.
/// `names` uses CLI11 syntax: "-o,--output" for an option, "FILE" for a positional argument. `metavar` is the value's
/// placeholder in --help. The parsed value is stored in `target`, whose initial value is the default.
class Options {
 public:
  explicit Options(CLI::App& app) : app_(app) {}

  void add_flag(const std::string& names, bool& target, const std::string& help);
  /// T is a string, path, int64 or double; an optional string, int64 or double; or a vector of strings or paths. A
  /// vector option may be repeated. An empty value, as from an unset shell variable, is a usage error.
  template <class T>
  void add_option(const std::string& names, const std::string& metavar, T& target, const std::string& help);
  /// Like `add_option`, but accepts an empty string.
  template <class T>
  void add_option_allowing_empty(const std::string& names, const std::string& metavar, T& target,
                                 const std::string& help);
  template <class T>
  void add_required_option(const std::string& names, const std::string& metavar, T& target, const std::string& help);
  /// Adds an option whose value must be one of `choices`, which are appended to `help`.
  void add_choice_option(const std::string& names, const std::vector<std::string>& choices, std::string& target,
                         const std::string& help);

 private:
  CLI::App& app_;
};

}  // namespace ptescope::app
