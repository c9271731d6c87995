#include "core/partition/partition.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "app/commands/command.h"
#include "app/commands/differential_test_output.h"
#include "core/analysis/describe.h"
#include "core/check/remaining_errors.h"
#include "core/format/save.h"
#include "core/plan/replan.h"
#include "core/report/command_json.h"
#include "core/runtime/run_output.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

/// Formats where each constant and mutable buffer is stored after partitioning, grouped by `TagDecision::Outcome`.
/// An unsafe group also lists its members, and a group of buffers shows the reason for its first buffer's outcome.
std::string format_tag_decisions(const analysis::MethodAnalysis& analysis,
                                 const partition::MethodPartitioning& partitioning) {
  // The key is (is a constant, outcome), so buffers sort before constants.
  std::map<std::pair<bool, partition::TagDecision::Outcome>, std::vector<const partition::TagDecision*>> groups;
  for (const partition::TagDecision& tag : partitioning.tags) groups[{!tag.is_state, tag.outcome}].push_back(&tag);
  std::string text;
  for (const auto& [key, tags] : groups) {
    std::uint64_t total_bytes = 0, extra_bytes = 0;
    std::vector<std::string> storage_names;
    for (const partition::TagDecision* tag : tags) {
      total_bytes += analysis.dataflow.storages[tag->storage].bytes;
      extra_bytes += tag->extra_bytes;
      storage_names.push_back(analysis::describe_storage(analysis, tag->storage));
    }
    // `Frozen` and `Lost`, the last two enumerators, are the unsafe outcomes: each is a predicted exporter bug.
    const bool is_unsafe = key.second >= partition::TagDecision::Outcome::Frozen;
    text += fmt::format("  {:<11} {}, {}{}\n", partition::get_outcome_name(key.second),
                        format_count(tags.size(), key.first ? "constant" : "buffer"), format_bytes(total_bytes),
                        extra_bytes > 0 ? fmt::format(", and {} more in copies", format_bytes(extra_bytes)) : "");
    if (is_unsafe)
      text += wrap_text(analysis::format_truncated_list(storage_names, /*max_item_count=*/8), std::string(14, ' '));
    if (!key.first)
      text += wrap_text((tags.size() > 1 ? "first buffer: " : "") + tags[0]->reason, std::string(14, ' '));
  }
  return text;
}

std::string format_partitioning(const analysis::MethodAnalysis& analysis,
                                const partition::MethodPartitioning& partitioning) {
  constexpr std::size_t kMaxRows = 14;
  const auto undelegated_count =
      std::ranges::count(partitioning.partition_indices, partition::MethodPartitioning::kOnCpu) -
      partitioning.kept_call_count;
  const auto delegated_fraction = partitioning.flop_counts.get_delegated_fraction();
  std::string text = fmt::format("{}\n", escape_control_characters(analysis.method->name));
  text += format_table(
      {{"partitions", fmt::format("{}, with {} of {} undelegated", format_thousands(partitioning.partitions.size()),
                                  format_thousands(undelegated_count),
                                  format_count(partitioning.partition_indices.size(), "instruction"))},
       {"existing calls", partitioning.describe_existing_calls()},
       {"delegated", delegated_fraction ? format_percent(*delegated_fraction) + " of FLOPs"
                                        : "unknown, because a delegate is opaque"},
       {"transferred", "at most " + format_bytes(partitioning.boundary_bytes) + " per call"},
       {"arenas", fmt::format("{} live at the peak; current size {}", format_bytes(partitioning.peak_live_bytes),
                              format_bytes(analysis::get_total_arena_bytes(*analysis.method)))}},
      "ll");
  std::vector<std::vector<std::string>> rows;
  for (const partition::UndelegatedGroup& group : partitioning.undelegated_groups | std::views::take(kMaxRows))
    rows.push_back({format_thousands(group.instructions.size()) + " ×", group.name, group.reason});
  if (partitioning.undelegated_groups.size() > kMaxRows)
    rows.push_back({"", "and " + format_count(partitioning.undelegated_groups.size() - kMaxRows, "more group"),
                    "--json lists them all"});
  if (!rows.empty()) text += "\nUndelegated operators\n" + format_table(rows, "rll");
  rows.clear();
  for (const partition::BlockingOperator& blocker : partitioning.blocking_operators | std::views::take(5))
    rows.push_back({blocker.name, format_count(blocker.partitions_saved, "partition") + " fewer"});
  if (!rows.empty()) text += "\nUnsupported operators that split partitions\n" + format_table(rows, "lr");
  if (!partitioning.tags.empty()) text += "\nConstants and buffers\n" + format_tag_decisions(analysis, partitioning);
  return text + '\n';
}

/// Returns the analysis of the program that --prove compares against. If the memory plan of `analysis` overwrites a
/// live tensor, that is the same program with new offsets that separate the tensors. Otherwise it is `analysis` itself.
std::shared_ptr<const analysis::Analysis> repair_overlaps(const std::shared_ptr<const analysis::Analysis>& analysis) {
  const auto repaired = plan::repair_hazards(*analysis);
  return repaired ? repaired : analysis;
}

class PartitionCommand : public Command {
  void declare_options(Options& options) override {
    program_.declare_options(options);
    options.add_required_option("--backend", "NAME", backend_,
                                "A built-in profile, such as xnnpack, or a profile file");
    options.add_option("-o,--output", "OUT.pte", output_path_, "Write the partitioned program");
    options.add_option("--allow", "OPERATOR", allowed_operators_,
                       "Treat this operator as supported by the backend; may be repeated");
    options.add_option("--deny", "OPERATOR", denied_operators_, "Keep this operator on the CPU; may be repeated");
    options.add_flag("--prove", run_differential_test_,
                     "Also run both programs on the Vulkan runtime, with poisoned arenas");
    options.add_flag("--as-exporter", settings_.match_exporter,
                     "Delegate only the operators that the stock partitioner does");
    options.add_flag("--nonempty-inputs", settings_.has_nonempty_inputs,
                     "Declare that no input has an axis of size 0, so that more is delegated");
    options.add_flag("--own-state", settings_.move_state_to_delegates,
                     "Move buffers into delegates wherever that is safe");
    options.add_option("--tag", "BUFFER", settings_.tagged_buffers,
                       "Move this buffer, by name or index, into a delegate; fail if that is unsafe");
    options.add_choice_option("--tagging", {"safe", "direct-user"}, tagging_,
                              "The buffer tagging rule; direct-user matches exporters up to 1.4");
  }

  ExitStatus run() override {
    settings_.profile = partition::find_profile(backend_);
    for (const std::string& name : allowed_operators_) settings_.profile.allow_operator(name);
    for (const std::string& name : denied_operators_) settings_.profile.deny_operator(name);
    settings_.tagging_policy =
        tagging_ == "safe" ? partition::TaggingPolicy::Safe : partition::TaggingPolicy::DirectUser;
    // `backend_` is passed as an input path because it may name a profile file, which the output must not overwrite.
    const auto analysis = program_.load_and_analyze({output_path_}, {backend_});
    const std::vector<partition::MethodPartitioning> partitionings = partition::partition_program(*analysis, settings_);
    std::optional<Program> partitioned_program;
    if (!output_path_.empty() || run_differential_test_) {
      partitioned_program = partition::apply_partitions(*analysis, settings_, partitionings);
      check::require_no_errors(*partitioned_program);
      if (run_differential_test_)
        test_results_ = runtime::compare_outputs(repair_overlaps(analysis), *partitioned_program);
      if (!output_path_.empty()) format::save_program(*partitioned_program, output_path_);
    }
    if (program_.json) {
      fmt::print("{}",
                 serialize_json(report::serialize_partitioning(*analysis, settings_.profile, partitionings,
                                                               runtime::serialize_differential_tests(test_results_))));
    } else {
      print_text(*analysis, partitionings, partitioned_program);
    }
    // `Frozen` and `Lost`, the last two enumerators, are the unsafe outcomes.
    const auto has_unsafe_tag = [](const partition::MethodPartitioning& partitioning) {
      return std::ranges::any_of(partitioning.tags, [](const partition::TagDecision& tag) {
        return tag.outcome >= partition::TagDecision::Outcome::Frozen;
      });
    };
    return std::ranges::any_of(partitionings, has_unsafe_tag) ? ExitStatus::Rejected : ExitStatus::Success;
  }

  void print_text(const analysis::Analysis& analysis, const std::vector<partition::MethodPartitioning>& partitionings,
                  const std::optional<Program>& partitioned_program) const {
    const partition::BackendProfile& profile = settings_.profile;
    fmt::print("{}\n", wrap_text(fmt::format("The profile {} is {}.", profile.name,
                                             profile.checked_against.empty() ? "not checked against a real export"
                                                                             : "checked " + profile.checked_against),
                                 ""));
    for (std::size_t i = 0; i < partitionings.size(); ++i) {
      if (!analysis.methods[i].method->is_constant())
        fmt::print("{}", format_partitioning(analysis.methods[i], partitionings[i]));
    }
    print_differential_tests(test_results_);
    if (output_path_.empty()) return;
    std::uint64_t max_arena_bytes = 0;
    for (const Method& method : partitioned_program->methods)
      max_arena_bytes = std::max(max_arena_bytes, analysis::get_total_arena_bytes(method));
    fmt::print("Verified. Wrote {}, replanned: the largest method's arenas total {}.\n",
               escape_control_characters(output_path_.string()), format_bytes(max_arena_bytes));
    if (profile.has_own_writer()) return;
    fmt::print("{}", wrap_text(fmt::format(
                                   "These are not {} payloads. Each partition is a nested program for ExecutorBackend, "
                                   "which `ptescope run` executes, to test the boundaries and the ownership of state.",
                                   profile.backend),
                               ""));
  }

  ProgramArguments program_;
  partition::PartitionSettings settings_;
  std::string backend_;           ///< The name of a built-in backend profile, or the path of a profile file.
  std::string tagging_ = "safe";  ///< The value of --tagging, which selects the `partition::TaggingPolicy`.
  std::filesystem::path output_path_;
  std::vector<std::string> allowed_operators_, denied_operators_;
  bool run_differential_test_ = false;
  std::vector<runtime::DifferentialTestResult> test_results_;
};

const CommandEntry kPartitionEntry(50, "partition", "Preview a backend's partitions, or write the delegated program",
                                   [] { return std::make_unique<PartitionCommand>(); });

}  // namespace
}  // namespace ptescope::app
