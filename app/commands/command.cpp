#include "app/commands/command.h"

#include <algorithm>
#include <set>

#include "core/format/save.h"
#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::app {
namespace {

std::vector<const CommandEntry*>& get_command_registry() {
  static std::vector<const CommandEntry*> entries;
  return entries;
}

}  // namespace

void declare_auxiliary_file_options(Options& options, format::LoadOptions& load_options) {
  options.add_option("--data", "FILE.ptd", load_options.data_files,
                     "External weights (default: search the program's directory)");
  options.add_option("--etrecord", "FILE", load_options.etrecord, "The export's ETRecord, for names and source lines");
  options.add_option("--etdump", "FILE", load_options.etdump, "An ETDump of a run, for measured times");
  options.add_option("--tick-rate", "HZ", load_options.ticks_per_second,
                     "The ETDump's ticks per second, such as 400e6 for cycles (default 1e9)");
}

void ProgramArguments::declare_options(Options& options) {
  options.add_required_option("FILE", "", file, "A .pte, .bpte or .ptn program");
  declare_auxiliary_file_options(options, load_options);
  options.add_flag("--json", json, "Print the result as JSON");
}

std::shared_ptr<const analysis::Analysis> ProgramArguments::load_and_analyze(const Paths& outputs,
                                                                             Paths other_inputs) const {
  other_inputs.insert(other_inputs.end(), {load_options.etrecord, load_options.etdump});
  std::set<std::filesystem::path> output_paths;
  Program program = format::load_program(file, load_options);
  for (const std::filesystem::path& output : outputs) {
    format::require_not_source(program, output);
    for (const auto& input : other_inputs) require_distinct_files(input, output);
    // Several outputs may share a special file, such as /dev/null or a pipe, for which `is_other` is true.
    if (std::error_code ignored_error;
        !output.empty() && !is_other(output, ignored_error) && !output_paths.insert(resolve_output_path(output)).second)
      throw_error("{} is used for two outputs; output paths must be distinct", output.string());
    reserve_standard_output(output);
  }
  auto analysis = analysis::make_shared_analysis(std::move(program));
  require_unchanged_inputs();
  return analysis;
}

CommandEntry::CommandEntry(int order, std::string name, std::string summary, Factory factory)
    : order(order), name(std::move(name)), summary(std::move(summary)), factory(std::move(factory)) {
  std::vector<const CommandEntry*>& entries = get_command_registry();
  entries.insert(std::ranges::upper_bound(entries, order, {}, &CommandEntry::order), this);
}

const std::vector<const CommandEntry*>& get_registered_commands() { return get_command_registry(); }

}  // namespace ptescope::app
