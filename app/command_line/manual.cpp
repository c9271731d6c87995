#include "app/command_line/manual.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace ptescope::app {
namespace {

/// Escapes each hyphen, which roff would otherwise typeset as a typographic hyphen. Other characters are unchanged.
std::string escape_roff(std::string_view text) {
  std::string escaped;
  for (const char character : text) escaped += character == '-' ? "\\-" : std::string(1, character);
  return escaped;
}

/// Returns a roff paragraph for each option of `command`. For a subcommand, --help is omitted.
std::string format_man_options(const CLI::App& command) {
  std::string text;
  for (const CLI::Option* option : command.get_options()) {
    if (command.get_parent() && option == command.get_help_ptr()) continue;
    text += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n\\&{}\n",
                        escape_roff(option->get_name(/*positional=*/false, /*all_options=*/true)),
                        escape_roff(option->get_option_text()), escape_roff(option->get_description()));
  }
  return text;
}

/// Returns the long option names of `command`, each preceded by a space, e.g. " --help --json".
std::string format_long_options(const CLI::App& command) {
  std::string result;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) result += " --" + name;
  }
  return result;
}

}  // namespace

std::string generate_man_page(const CLI::App& app) {
  std::string text = fmt::format(R"(.TH PTESCOPE 1 "" "{}"
.SH NAME
ptescope \- inspect, check, replan and debug ExecuTorch programs
.SH SYNOPSIS
\fBptescope\fR [\fIOPTION\fR...] [\fIFILE\fR...]
.br
\fBptescope\fR \fICOMMAND FILE\fR [\fIOPTION\fR...]
.SH DESCRIPTION
{}
{}.SH COMMANDS
)",
                                 app.version(), app.get_description(), format_man_options(app));
  for (const CLI::App* command : app.get_subcommands({})) {
    text += fmt::format(".SS {}\n{}.\n{}", command->get_name(), escape_roff(command->get_description()),
                        format_man_options(*command));
  }
  return text + R"(.SH EXIT STATUS
0 for success; 1 for an error-level finding, an exceeded budget or a rejected transformation;
2 for invalid usage, unreadable input or a runtime error.
)";
}

std::string generate_bash_completion(const CLI::App& app) {
  std::string command_names, case_branches;
  for (const CLI::App* command : app.get_subcommands({})) {
    command_names += ' ' + command->get_name();
    case_branches += fmt::format("    {}) words='{}' ;;\n", command->get_name(), format_long_options(*command));
  }
  return fmt::format(R"sh(_ptescope() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words
  case ${{COMP_WORDS[1]}} in
{}    *) words='{}' ;;
  esac
  if [[ $word != -* ]]; then
    words=
    ((COMP_CWORD > 1)) || words='{}'
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _ptescope ptescope
)sh",
                     case_branches, format_long_options(app), command_names);
}

}  // namespace ptescope::app
