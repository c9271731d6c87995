#include "app/command_line/options.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>

#include "core/support/text.h"

namespace ptescope::app {
namespace {

// The `store_value` overloads convert an option's `texts` into `target`, and return false if the conversion fails.
// They replace CLI11's typed `add_option`, which instantiates many templates for each type.
template <class T>
bool store_value(const CLI::results_t& texts, T& target) {
  if constexpr (std::is_arithmetic_v<T>) {
    return CLI::detail::lexical_cast(texts.front(), target);
  } else {
    target = texts.front();
    return true;
  }
}

template <class T>
bool store_value(const CLI::results_t& texts, std::optional<T>& target) {
  return store_value(texts, target.emplace());
}

template <class T>
bool store_value(const CLI::results_t& texts, std::vector<T>& target) {
  target.assign(texts.begin(), texts.end());
  return true;
}

template <class T>
CLI::Option* add_cli_option(CLI::App& app, const std::string& names, T& target, const std::string& help) {
  CLI::Option* option = app.add_option(
      names, CLI::callback_t([&target](const CLI::results_t& texts) { return store_value(texts, target); }), help);
  if constexpr (std::is_same_v<T, std::vector<std::string>> || std::is_same_v<T, std::vector<std::filesystem::path>>) {
    // A named vector option consumes one value per occurrence, so that a positional argument may follow it. A
    // positional vector, whose name does not start with '-', consumes all remaining values.
    option->expected(1, CLI::detail::expected_max_vector_size)->allow_extra_args(!names.starts_with('-'));
  }
  return option;
}

/// Returns an error message, or an empty string if `text` is valid. A path that starts with "--" is rejected: it is
/// the next option, which CLI11 consumed because an unquoted shell variable expanded to nothing.
template <class T>
std::string validate_option_value(const std::string& text) {
  constexpr bool kIsPath =
      std::is_same_v<T, std::filesystem::path> || std::is_same_v<T, std::vector<std::filesystem::path>>;
  if (text.empty()) return "the value is empty";
  return kIsPath && text.starts_with("--")
             ? fmt::format("expected a path, not the option {}", escape_control_characters(text))
             : "";
}

}  // namespace

void Options::add_flag(const std::string& names, bool& target, const std::string& help) {
  app_.add_flag(names, target, help);
}

template <class T>
void Options::add_option(const std::string& names, const std::string& metavar, T& target, const std::string& help) {
  // CLI11 replaces an empty option text with its own description of the type, so a space stands for no `metavar`.
  add_cli_option(app_, names, target, help)
      ->option_text(metavar.empty() ? " " : metavar)
      ->check(validate_option_value<T>);
}

template <class T>
void Options::add_option_allowing_empty(const std::string& names, const std::string& metavar, T& target,
                                        const std::string& help) {
  add_cli_option(app_, names, target, help)->option_text(metavar);
}

template <class T>
void Options::add_required_option(const std::string& names, const std::string& metavar, T& target,
                                  const std::string& help) {
  add_cli_option(app_, names, target, help)
      ->option_text(metavar.empty() ? " " : metavar)
      ->required()
      ->check(validate_option_value<T>);
}

void Options::add_choice_option(const std::string& names, const std::vector<std::string>& choices, std::string& target,
                                const std::string& help) {
  const std::string choice_list = fmt::format("{}", fmt::join(choices, ", "));
  const auto validate_choice = [choices, choice_list](const std::string& text) {
    return std::ranges::contains(choices, text)
               ? std::string()
               : fmt::format("expected one of {}, got '{}'", choice_list, escape_control_characters(text));
  };
  add_cli_option(app_, names, target, help + ": " + choice_list)->check(validate_choice)->option_text("NAME");
}

using StringRef = const std::string&;
template void Options::add_option(StringRef, StringRef, std::string&, StringRef);
template void Options::add_option(StringRef, StringRef, std::filesystem::path&, StringRef);
template void Options::add_option(StringRef, StringRef, std::int64_t&, StringRef);
template void Options::add_option(StringRef, StringRef, double&, StringRef);
template void Options::add_option(StringRef, StringRef, std::optional<std::string>&, StringRef);
template void Options::add_option(StringRef, StringRef, std::optional<std::int64_t>&, StringRef);
template void Options::add_option(StringRef, StringRef, std::optional<double>&, StringRef);
template void Options::add_option(StringRef, StringRef, std::vector<std::string>&, StringRef);
template void Options::add_option(StringRef, StringRef, std::vector<std::filesystem::path>&, StringRef);
template void Options::add_option_allowing_empty(StringRef, StringRef, std::optional<std::string>&, StringRef);
template void Options::add_option_allowing_empty(StringRef, StringRef, std::vector<std::string>&, StringRef);
template void Options::add_required_option(StringRef, StringRef, std::string&, StringRef);
template void Options::add_required_option(StringRef, StringRef, std::filesystem::path&, StringRef);

}  // namespace ptescope::app
