#include <algorithm>
#include <charconv>

#include "app/commands/command.h"
#include "app/commands/runtime_faults.h"
#include "core/analysis/method_selection.h"
#include "core/analysis/statistics.h"
#include "core/check/baseline.h"
#include "core/format/npy.h"
#include "core/runtime/inputs.h"
#include "core/runtime/run_output.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

/// The maximum number of outputs of one call that are printed as text.
constexpr std::size_t kMaxPrintedOutputs = 12;

std::string format_output(const HostValue& output) {
  const Array* array = std::get_if<Array>(&output);
  if (!array) {
    const std::string line = serialize_json(runtime::serialize_host_value(output));
    return line.substr(0, line.size() - 1);  // Removes the trailing newline.
  }
  const analysis::Statistics statistics = analysis::compute_statistics(*array, /*bin_count=*/1);
  std::string text = fmt::format("{}[{}]", get_dtype_name(array->dtype), fmt::join(array->sizes, ", "));
  if (get_element_count(array->sizes) > statistics.nan_count + statistics.infinity_count)
    text += fmt::format("  min {:.6g}, max {:.6g}, mean {:.6g}", statistics.min, statistics.max, statistics.mean);
  if (statistics.nan_count > 0) text += fmt::format("  {} NaN", format_thousands(statistics.nan_count));
  if (statistics.infinity_count > 0) text += fmt::format("  {} infinite", format_thousands(statistics.infinity_count));
  return text;
}

void print_call_result(const runtime::CallResult& call) {
  fmt::print("\n{}{}\n", escape_control_characters(call.method_name),
             call.stopped_before
                 ? fmt::format(", stopped before instruction {}, whose inputs are", *call.stopped_before)
                 : "");
  std::vector<std::vector<std::string>> rows;
  for (const HostValue& output : call.outputs) {
    if (rows.size() < kMaxPrintedOutputs) rows.push_back({std::to_string(rows.size()), format_output(output)});
  }
  if (rows.size() < call.outputs.size())
    rows.push_back({"", fmt::format("and {} more", call.outputs.size() - rows.size())});
  fmt::print("{}", format_table(rows, "rl"));
  for (const runtime::CallResult::Comparison& comparison : call.comparisons)
    fmt::print("{}", wrap_text(comparison.message, "  "));
}

void print_profile_rows(const char* title, const std::vector<runtime::ProfileRow>& rows, double total_seconds) {
  if (rows.empty()) return;
  std::vector<std::vector<std::string>> table{{title, "dispatches", "ms", "percent"}};
  for (const runtime::ProfileRow& row : rows) {
    table.push_back({row.name, format_thousands(row.dispatch_count), fmt::format("{:.3f}", row.seconds * 1e3),
                     format_percent(total_seconds > 0 ? row.seconds / total_seconds : 0)});
  }
  fmt::print("\n{}", format_table(table, "lrrr"));
}

void print_run_result(const runtime::RunResult& result) {
  fmt::print("Device: {}\n", escape_control_characters(result.device_name));
  for (const runtime::CallResult& call : result.calls) print_call_result(call);
  if (!result.profiles) return;
  for (const auto& [method_name, min_call_seconds, dispatches] : *result.profiles) {
    fmt::print("\nTime in {}: {:.3f} ms for the fastest call; {:.3f} ms in total with per-dispatch timing\n",
               escape_control_characters(method_name), min_call_seconds * 1e3, dispatches.seconds * 1e3);
    print_profile_rows("operator", dispatches.operators, dispatches.seconds);
    print_profile_rows("layer", dispatches.layers, dispatches.seconds);
  }
}

void print_unsupported_instructions(const std::vector<runtime::UnsupportedInstruction>& instructions) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(instructions.size());
  for (const auto& [instruction_index, reason] : instructions)
    rows.push_back({fmt::format("instruction {}", instruction_index), reason});
  fmt::print(stderr, "{}", format_table(rows, "ll"));
}

class RunCommand : public Command {
 public:
  void declare_options(Options& options) override {
    program_.declare_options(options);
    options.add_option(
        "INPUT", "", input_arguments_,
        "A .npy file or a number for each input (default: a .bpte's test cases, or random inputs for a .pte)");
    options.add_option("--method", "NAME", method_name_,
                       "The method to call (default: forward, or else the longest method)");
    options.add_option("--calls", "CALLS.json", calls_path_, "A list of calls to run in order on one loaded program");
    options.add_option("--seed", "N", seed_, "The seed for random inputs");
    options.add_option("-o,--out", "DIR", output_directory_, "Save the outputs in DIR, as .npy files and results.json");
    options.add_choice_option("--arenas", {"planned", "shared", "separate"}, arena_sharing_,
                              "Which methods use the same arenas");
    options.add_flag("--poison", run_options_.runtime.poison_arenas,
                     "Fill the arenas with NaN, to expose uninitialized reads");
    options.add_option("--until", "N", run_options_.stop_instruction,
                       "Stop before instruction N, and output its inputs");
    options.add_option("--supply", "N=FILE.npy", supply_arguments_,
                       "Skip instruction N and use FILE as its output; repeat for each output");
    options.add_flag("--profile", run_options_.profile,
                     "Repeat the calls, and show the time for each operator and layer");
    options.add_option("--debug-buffer", "FILE", debug_buffer_path_,
                       "The tensors that --etdump refers to (default: debug_buffer.bin in the same directory)");
    options.add_option("--rtol", "X", run_options_.tolerance.relative,
                       "Relative tolerance for a .bpte's cases and an ETDump (1e-3)");
    options.add_option("--atol", "X", run_options_.tolerance.absolute,
                       "Absolute tolerance for a .bpte's cases and an ETDump (1e-4)");
    options.add_option("--device", "NAME", run_options_.runtime.device,
                       "The Vulkan device, by index or name substring (default: selected automatically)");
    options.add_flag("--validate", run_options_.runtime.validate, "Run under the Vulkan validation layers");
  }

  ExitStatus run() override {
    const auto analysis = program_.load_and_analyze();
    const std::vector<runtime::MethodCall> calls = collect_calls(*analysis);
    std::set<std::string> called_methods;
    for (const runtime::MethodCall& call : calls) called_methods.insert(analysis->program->methods[call.method].name);
    const std::vector<check::Finding> faults = warn_of_runtime_faults(*analysis, called_methods);
    read_supplied_outputs();
    read_traced_runs(*analysis->program);
    run_options_.runtime.sharing = arena_sharing_ == "shared"     ? runtime::ArenaSharing::Shared
                                   : arena_sharing_ == "separate" ? runtime::ArenaSharing::Separate
                                                                  : runtime::ArenaSharing::AsPlanned;
    runtime::RunResult result;
    try {
      result = runtime::run_program(analysis, calls, run_options_);
    } catch (const runtime::UnsupportedInstructionsError& error) {
      print_unsupported_instructions(error.instructions);
      throw;
    }
    if (!output_directory_.empty()) runtime::save_run_outputs(result, output_directory_);
    if (program_.json) {
      Json json = runtime::serialize_run_result(result);
      json["runtime_faults"] = check::serialize_findings(faults).at("findings");
      fmt::print("{}", serialize_json(json));
    } else {
      print_run_result(result);
    }
    return std::ranges::any_of(result.calls, &runtime::CallResult::has_mismatch) ? ExitStatus::Rejected
                                                                                 : ExitStatus::Success;
  }

 private:
  /// Returns the calls from the first source that has any: --calls, the INPUT arguments, the bundled test cases, or
  /// else one call with random inputs. In the last case, sets `has_generated_inputs_` if the method has inputs.
  std::vector<runtime::MethodCall> collect_calls(const analysis::Analysis& analysis) {
    const Program& program = *analysis.program;
    if (!calls_path_.empty() && (!input_arguments_.empty() || !method_name_.empty()))
      throw_error("--calls cannot be combined with --method or INPUT arguments");
    const int method_index = analysis::select_method(analysis, method_name_);
    if (!calls_path_.empty()) return runtime::read_calls_file(program, calls_path_);
    if (!input_arguments_.empty()) return {runtime::parse_call_arguments(program, method_index, input_arguments_)};
    std::vector<runtime::MethodCall> calls = runtime::get_bundled_calls(program);
    std::erase_if(
        calls, [&](const runtime::MethodCall& call) { return !method_name_.empty() && call.method != method_index; });
    if (!calls.empty()) return calls;
    has_generated_inputs_ = !program.methods[method_index].inputs.empty();
    if (has_generated_inputs_)
      fmt::print(stderr, "No inputs were specified; using random inputs from seed {}.\n", seed_);
    return {{method_index, runtime::generate_seeded_inputs(program.methods[method_index], seed_)}};
  }

  /// Parses each --supply argument, N=FILE.npy, and appends the file's array to `run_options_.supplied_outputs[N]`.
  void read_supplied_outputs() {
    for (const std::string& argument : supply_arguments_) {
      int instruction_index = 0;
      const auto [index_end, error] =
          std::from_chars(argument.data(), argument.data() + argument.size(), instruction_index);
      if (error != std::errc() || *index_end != '=')
        throw_error("--supply expects N=FILE.npy, such as 7=out.npy, got \"{}\"", argument);
      run_options_.supplied_outputs[instruction_index].push_back(format::read_npy(index_end + 1));
    }
  }

  /// Stores the ETDump's runs and debug buffer in `run_options_`, so that its logged tensors are compared with the
  /// computed ones. The ETDump is ignored with --until, or if it has no logged tensors. Call it after `collect_calls`.
  void read_traced_runs(const Program& program) {
    const std::filesystem::path& etdump_path = program_.load_options.etdump;
    if (etdump_path.empty() || run_options_.stop_instruction) return;
    std::vector<format::TracedRun> runs = format::read_etdump(map_file(etdump_path), program);
    if (std::ranges::all_of(runs, [](const format::TracedRun& run) { return run.logged_tensors.empty(); }))
      return fmt::print(stderr, "The ETDump has no logged tensors, so there are no values to compare.\n");
    if (has_generated_inputs_)
      throw_error("an ETDump does not contain its inputs; pass the inputs of the traced run, or run its .bpte");
    run_options_.traced_runs = std::move(runs);
    run_options_.debug_buffer =
        map_file(debug_buffer_path_.empty() ? etdump_path.parent_path() / "debug_buffer.bin" : debug_buffer_path_);
  }

  ProgramArguments program_;
  runtime::RunOptions run_options_;
  std::vector<std::string> input_arguments_, supply_arguments_;
  std::filesystem::path calls_path_, output_directory_, debug_buffer_path_;
  std::string method_name_;
  std::string arena_sharing_ = "planned";  ///< The value of --arenas, which selects the `runtime::ArenaSharing`.
  std::int64_t seed_ = 0;
  bool has_generated_inputs_ = false;
};

const CommandEntry kRunEntry(60, "run", "Execute methods on a Vulkan device",
                             [] { return std::make_unique<RunCommand>(); });

}  // namespace
}  // namespace ptescope::app
