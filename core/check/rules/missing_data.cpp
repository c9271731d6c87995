#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_missing_data(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  using enum MissingData::Cause;
  std::map<MissingData::Cause, std::map<std::string, std::uint64_t>> bytes_by_cause;
  for (const MissingData& missing : analysis.program->missing_data)
    bytes_by_cause[missing.cause][missing.description] = missing.bytes;
  for (const auto& [cause, bytes_by_name] : bytes_by_cause) {
    Finding& finding = findings.emplace_back(Finding{.severity = Severity::Error, .certainty = Certainty::Proved});
    if (cause != NotSupplied) finding.effect = RuntimeEffect::FailsToLoad;
    std::vector<std::string> names;
    for (const auto& [name, bytes] : bytes_by_name) {
      // A name that looks like a SHA-256 digest is abbreviated.
      const bool is_hash = name.size() >= 64 && name.find_first_of(" .") == std::string::npos;
      names.push_back(is_hash ? name.substr(0, 12) + "…" : name);
      finding.bytes += bytes;
    }
    const auto set_finding_text = [&](const char* subject, std::string message, const char* fix) {
      std::tie(finding.subject, finding.message, finding.fix) = std::tuple(subject, std::move(message), fix);
    };
    const std::string tensor_list =
        fmt::format("{} ({})", format_count(names.size(), "tensor"), analysis::format_truncated_list(names));
    const char* supply_data_fix = "Supply the .ptd files that were exported with this program, with --data.";
    switch (cause) {
      case NotSupplied:
        finding.severity = Severity::Note;
        if (analysis.program->is_ptn()) {
          set_finding_text("not supplied", fmt::format("The package imports {} from a base package.", tensor_list),
                           "Ship the base package with it.");
          break;
        }
        set_finding_text(
            "not supplied",
            fmt::format(
                "The program requires a .ptd for {}. None was specified, and no single file in its directory has them.",
                tensor_list),
            "Ship the .ptd with the program, and pass it with --data to have it checked.");
        break;
      case AbsentKey:
        set_finding_text("absent", fmt::format("The data files lack {}, so the program cannot be loaded.", tensor_list),
                         supply_data_fix);
        break;
      case WrongLayout:
        set_finding_text(
            "layout",
            fmt::format("The data files have a different layout for {}, so the program cannot be loaded.", tensor_list),
            supply_data_fix);
        break;
      case OutOfRange:
        set_finding_text(
            "out of range",
            fmt::format("The data of {} is out of range of the file, so the program cannot be loaded.", tensor_list),
            "Export again. A named buffer whose initial value equals a constant causes this: turn off "
            "emit_mutable_buffer_names.");
        break;
      case Truncated:
        set_finding_text(
            "truncated",
            fmt::format("The file is truncated: {} bytes of its data are missing.", format_thousands(finding.bytes)),
            "Copy or download it again.");
        break;
    }
  }
}

}  // namespace ptescope::check::rules
