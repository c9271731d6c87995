#include "core/diff/diff.h"

#include <algorithm>

#include "app/commands/command.h"
#include "core/check/message_format.h"
#include "core/report/command_json.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

/// Formats a table of the metrics, followed by the other changes. Only the first row of a method shows its name.
std::string format_diff(const diff::Diff& diff) {
  std::vector<std::vector<std::string>> rows{{"", "", "before", "after", "change"}};
  std::string previous_method;
  for (const diff::DiffMetric& metric : diff.metrics) {
    if (!metric.is_shown()) continue;
    rows.push_back({std::exchange(previous_method, metric.method) == metric.method ? "" : metric.method, metric.name,
                    metric.format_value(metric.before), metric.format_value(metric.after), metric.format_change()});
  }
  // "llrrl" aligns each column to the left (l) or to the right (r).
  std::string text = format_table(rows, "llrrl", /*indent=*/"") + '\n';
  std::vector<check::Severity> severities;
  for (const diff::DiffChange& change : diff.changes) {
    text +=
        fmt::format("{:<9}{}{}\n{}", check::get_severity_name(change.severity), diff::get_change_kind_name(change.kind),
                    change.method.empty() ? "" : "  (in " + escape_control_characters(change.method) + ')',
                    wrap_text(change.message, std::string(9, ' ')));
    severities.push_back(change.severity);
  }
  return text + (severities.empty() ? "No other changes.\n"
                                    : fmt::format("\n{}.\n", check::format_severity_counts(severities)));
}

class DiffCommand : public Command {
  void declare_options(Options& options) override {
    options.add_required_option("OLD", "", old_program_.file, "The baseline program");
    new_program_.declare_options(options);
    options.add_option("--old-data", "FILE.ptd", old_program_.load_options.data_files,
                       "External weights of OLD (default: search its directory)");
    options.add_option("--max-growth", "PERCENT", max_growth_,
                       "Fail if file size, total memory or a method's arenas grow by more than PERCENT, e.g. 5%");
    options.add_flag("--allow-lost-delegation", allows_lost_delegation_,
                     "Only warn if work has moved from a delegate to the CPU");
  }

  ExitStatus run() override {
    const diff::DiffBudgets budgets{max_growth_ ? std::optional(parse_fraction(*max_growth_)) : std::nullopt,
                                    allows_lost_delegation_};
    const auto before = old_program_.load_and_analyze();
    const diff::Diff diff = diff::compare_programs(*before, *new_program_.load_and_analyze(), budgets);
    require_unchanged_inputs();
    fmt::print("{}", new_program_.json ? serialize_json(report::serialize_diff(diff)) : format_diff(diff));
    // `diff.changes` is sorted with errors first, so the first change has the highest severity.
    return !diff.changes.empty() && diff.changes.front().severity == check::Severity::Error ? ExitStatus::Rejected
                                                                                            : ExitStatus::Success;
  }

  ProgramArguments old_program_;
  ProgramArguments new_program_;
  std::optional<std::string> max_growth_;  ///< The unparsed value of --max-growth, such as "5%".
  bool allows_lost_delegation_ = false;
};

const CommandEntry kDiffEntry(80, "diff", "Compare two programs", [] { return std::make_unique<DiffCommand>(); });

}  // namespace
}  // namespace ptescope::app
