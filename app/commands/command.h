#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "app/command_line/options.h"
#include "core/analysis/analysis.h"
#include "core/format/load.h"

namespace ptescope::app {

/// `Rejected`: a check failed or a transformation was rejected. `Failed`: invalid usage, unreadable input or any other
/// error.
enum class ExitStatus { Success = 0, Rejected = 1, Failed = 2 };

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare_options(Options& options) = 0;
  /// May throw: TransformRejected exits with `Rejected`, and any other exception with `Failed`.
  virtual ExitStatus run() = 0;
  /// An interactive command reloads an input file that changes. A non-interactive command fails instead.
  virtual bool is_interactive() const { return false; }
};

/// Declares --data, --etrecord and --etdump.
void declare_auxiliary_file_options(Options& options, format::LoadOptions& load_options);

/// The program file and the options that are common to the commands that read one program.
struct ProgramArguments {
  using Paths = std::vector<std::filesystem::path>;

  std::filesystem::path file;
  /// The auxiliary files and load settings for `file`.
  format::LoadOptions load_options;
  bool json = false;  ///< The --json flag.

  void declare_options(Options& options);
  /// Loads and analyzes `file`. `outputs` are the paths that the command will write, and `other_inputs` are the paths
  /// that it reads besides the program's files. Throws if an output is also an input, or appears twice. If an output is
  /// standard output, printed text is redirected to standard error.
  std::shared_ptr<const analysis::Analysis> load_and_analyze(const Paths& outputs = {}, Paths other_inputs = {}) const;
};

/// Registers a command. Each command's source file defines one at namespace scope.
struct CommandEntry {
  using Factory = std::function<std::unique_ptr<Command>()>;

  /// `order` is the sort key in --help. The entry with an empty `name` is the default command.
  CommandEntry(int order, std::string name, std::string summary, Factory factory);

  int order;
  std::string name;
  std::string summary;
  Factory factory;
};

/// Returns the registered commands, sorted by `order`.
const std::vector<const CommandEntry*>& get_registered_commands();

}  // namespace ptescope::app
