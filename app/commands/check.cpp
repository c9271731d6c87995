#include "core/check/check.h"

#include <ranges>

#include "app/commands/command.h"
#include "core/check/baseline.h"
#include "core/check/device.h"
#include "core/check/message_format.h"
#include "core/check/suppression.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

std::string format_finding(const check::Finding& finding) {
  // The severity column is 9 characters wide, and the message and the fix are indented past it.
  const std::string indent(9, ' ');
  return fmt::format("{:<9}{}  ({})\n{}{}\n", check::get_severity_name(finding.severity), finding.rule,
                     escape_control_characters(check::describe_finding(finding)), wrap_text(finding.message, indent),
                     wrap_text("Fix: " + finding.fix, indent));
}

std::string format_findings_summary(const std::vector<check::Finding>& findings, std::size_t suppressed_count) {
  const std::vector<check::Severity> severities(std::from_range,
                                                std::views::transform(findings, &check::Finding::severity));
  return fmt::format("{}.{}\n", severities.empty() ? "No findings" : check::format_severity_counts(severities),
                     suppressed_count > 0 ? fmt::format(" {} more ignored or in the baseline.", suppressed_count) : "");
}

class CheckCommand : public Command {
  void declare_options(Options& options) override {
    program_.declare_options(options);
    options.add_option("--max-arena", "SIZE", max_arena_, "Fail if a method's arenas exceed SIZE, e.g. 64MiB");
    options.add_option("--max-ram", "SIZE", max_ram_,
                       "Fail if the memory budget, without read-only weights, exceeds SIZE");
    options.add_option("--max-file", "SIZE", max_file_, "Fail if the program and its data files exceed SIZE");
    options.add_option("--min-delegated", "PERCENT", min_delegated_,
                       "Fail if under PERCENT of FLOPs are delegated, e.g. 90%");
    options.add_option("--target", "PROFILE.json", target_path_,
                       "The kernels, backends, dtypes and limits of the device");
    options.add_option("--runtime-version", "VERSION", runtime_version_,
                       "The ExecuTorch release on the device, e.g. 1.6.0; selects the known defects");
    options.add_option("--ignore", "RULE", ignored_rules_, "Disable a rule; may be repeated");
    options.add_option("--baseline", "OLD.json", baseline_path_, "Suppress the findings of an earlier `check --json`");
    options.add_flag("--strict", strict_, "Fail on warnings too");
  }

  /// Loads the --target device profile, if any, and overrides its settings with those from the command line.
  check::Target build_target() const {
    check::Target target = target_path_.empty() ? check::Target() : check::load_target(target_path_);
    if (max_arena_) target.budgets.max_arena_bytes = parse_bytes(*max_arena_);
    if (max_ram_) target.budgets.max_ram_bytes = parse_bytes(*max_ram_);
    if (max_file_) target.budgets.max_file_bytes = parse_bytes(*max_file_);
    if (min_delegated_) target.budgets.min_delegated_fraction = parse_fraction(*min_delegated_);
    if (runtime_version_) {
      check::parse_runtime_version(*runtime_version_);  // Throws if it is malformed.
      target.runtime_version = runtime_version_;
    }
    return target;
  }

  ExitStatus run() override {
    check::require_known_rules(ignored_rules_);
    const check::Target target = build_target();
    program_.load_options.allow_truncated = true;
    const auto analysis = program_.load_and_analyze();
    std::vector<check::Finding> findings = check::run_checks(*analysis, target);
    const std::size_t suppressed_count = check::suppress_findings(findings, ignored_rules_, baseline_path_);

    require_unchanged_inputs();
    if (program_.json) {
      fmt::print("{}", serialize_json(check::serialize_findings(findings)));
    } else {
      for (const check::Finding& finding : findings) fmt::print("{}", format_finding(finding));
      fmt::print("{}", format_findings_summary(findings, suppressed_count));
    }
    // The findings are sorted with the most severe first, and a lower Severity value is more severe.
    const bool has_failure =
        !findings.empty() && findings.front().severity <= (strict_ ? check::Severity::Warning : check::Severity::Error);
    return has_failure ? ExitStatus::Rejected : ExitStatus::Success;
  }

  ProgramArguments program_;
  std::optional<std::string> max_arena_, max_ram_, max_file_, min_delegated_;  ///< The unparsed budget options.
  std::optional<std::string> runtime_version_;
  std::filesystem::path target_path_, baseline_path_;
  std::vector<std::string> ignored_rules_;
  bool strict_ = false;
};

const CommandEntry kCheckEntry(20, "check", "Findings and budgets", [] { return std::make_unique<CheckCommand>(); });

}  // namespace
}  // namespace ptescope::app
