#include "app/command_line/command_line.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <span>

#include <CLI/CLI.hpp>
#include <sys/resource.h>

#include "app/command_line/manual.h"
#include "app/commands/command.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

void configure_process() {
  // With these signals ignored, a closed pipe or a file size limit makes the write fail, and the error is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Each memory-mapped input keeps a file descriptor open, and a --calls file may list thousands of inputs, so raise
  // the soft limit on open files to 8192, or to the hard limit if that is lower.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 8192));
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

/// Returns `arguments` in reverse order, as CLI11 expects. "--name=" is split into "--name" and "", because CLI11 would
/// otherwise consume the next argument as the option's value.
std::vector<std::string> prepare_cli11_arguments(std::span<char*> arguments) {
  std::vector<std::string> reversed_arguments;
  for (const std::string_view argument : arguments) {
    const bool has_empty_value = argument.starts_with("--") && argument.find('=') == argument.size() - 1;
    reversed_arguments.emplace_back(argument.substr(0, argument.size() - (has_empty_value ? 1 : 0)));
    if (has_empty_value) reversed_arguments.emplace_back();
  }
  std::ranges::reverse(reversed_arguments);
  return reversed_arguments;
}

/// Prints `message` to standard error, and returns `status`. Does not throw if standard error cannot be written.
ExitStatus report_failure(const char* message, ExitStatus status) {
  std::fflush(stdout);
  std::fputs(fmt::format("ptescope: {}\n", escape_control_characters(message)).c_str(), stderr);
  return status;
}

/// Returns `status` if all standard output was written. Otherwise reports the failure and returns `Failed`.
ExitStatus flush_standard_output(ExitStatus status) {
  if (std::cout.flush() && std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  return report_failure("cannot write to standard output", ExitStatus::Failed);
}

/// Runs `command`, and throws if an input file changed while it ran. That error replaces any exception from `command`,
/// which the change may have caused.
ExitStatus run_with_guarded_inputs(Command& command) {
  enable_input_tracking();
  ExitStatus status = ExitStatus::Failed;
  try {
    status = command.run();
  } catch (const std::exception&) {
    require_unchanged_inputs();
    throw;
  }
  require_unchanged_inputs();
  return status;
}

ExitStatus parse_and_run(int argc, char** argv) {
  CLI::App app("A workbench for ExecuTorch .pte and .ptn programs. With no command, it opens the window.", "ptescope");
  app.set_version_flag("--version", "ptescope " PTESCOPE_VERSION);
  app.require_subcommand(/*min=*/0, /*max=*/1);
  std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> commands;
  for (const CommandEntry* entry : get_registered_commands()) {
    CLI::App* parser = entry->name.empty() ? &app : app.add_subcommand(entry->name, entry->summary);
    Options options(*parser);
    commands.emplace_back(parser, entry->factory()).second->declare_options(options);
  }
  std::string print_format;
  Options(app).add_choice_option("--print", {"man", "bash"}, print_format,
                                 "Print the man page or the shell completion, and exit");
  try {
    app.parse(prepare_cli11_arguments(std::span(argv, argc).subspan(std::min(argc, 1))));
    const CLI::App* selected_parser = app.get_subcommands().empty() ? &app : app.get_subcommands().front();
    const auto command =
        std::ranges::find_if(commands, [&](const auto& pair) { return pair.first == selected_parser; });
    ExitStatus status = ExitStatus::Success;
    if (!print_format.empty()) {
      fmt::print("{}", print_format == "man" ? generate_man_page(app) : generate_bash_completion(app));
    } else {
      if (command == commands.end()) throw_error("a command is required; see --help");
      status = command->second->is_interactive() ? command->second->run() : run_with_guarded_inputs(*command->second);
    }
    return flush_standard_output(status);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? flush_standard_output(ExitStatus::Success) : ExitStatus::Failed;
  } catch (const TransformRejected& rejection) {
    return report_failure(rejection.what(), ExitStatus::Rejected);
  } catch (const std::system_error& error) {
    // Exit silently when the reader, such as `head`, closes the pipe early.
    if (error.code() == std::errc::broken_pipe) return ExitStatus::Failed;
    return report_failure(error.what(), ExitStatus::Failed);
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory", ExitStatus::Failed);
  } catch (const std::exception& error) {
    return report_failure(error.what(), ExitStatus::Failed);
  }
}

}  // namespace

int run_command_line(int argc, char** argv) {
  configure_process();
  return static_cast<int>(parse_and_run(argc, argv));
}

}  // namespace ptescope::app
