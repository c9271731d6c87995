#include "app/commands/command.h"
#include "app/commands/gui.h"
#include "core/analysis/method_selection.h"
#include "core/report/command_json.h"
#include "core/report/formats.h"
#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::app {
namespace {

class ReportCommand : public Command {
  void declare_options(Options& options) override {
    program_.declare_options(options);
    options.add_option("-o,--output", "OUT.html", output_path_,
                       "The extension selects the format (default: standard output)");
    options.add_option("--base", "OLD.pte", baseline_program_.file, "Compare with this baseline program");
    std::vector<std::string> format_names;
    for (const report::ReportFormat& format : report::get_report_formats()) format_names.emplace_back(format.name);
    options.add_choice_option("--format", format_names, format_name_, "The format, overriding the extension");
    options.add_option("--method", "NAME", method_name_,
                       "The method for csv, lifetimes and dot (default: the main method)");
  }

  ExitStatus run() override {
    if (format_name_.empty() && output_path_.empty()) format_name_ = program_.json ? "json" : "md";
    const report::ReportFormat& format = report::find_report_format(format_name_, output_path_);
    // `format.format_method` is a function, which is set only for the formats that describe a single method.
    if (format.format_method && !baseline_program_.file.empty())
      throw_error("the {} format describes one program and does not support --base", format.name);
    report::ReportPainter* const painter = format.picture_format ? get_report_painter(format.name) : nullptr;
    const auto analysis = program_.load_and_analyze({output_path_});
    const auto baseline_analysis = baseline_program_.file.empty() ? nullptr : baseline_program_.load_and_analyze();
    require_not_input(output_path_);
    const std::string report_bytes =
        format.format_method
            ? report::format_report(format, {analysis}, analysis::select_method(*analysis, method_name_))
            : report::format_report(format, report::collect_report_data(analysis, baseline_analysis),
                                    /*method_index=*/0, painter);
    if (output_path_.empty()) {
      require_unchanged_inputs();
      fmt::print("{}", report_bytes);
      return ExitStatus::Success;
    }
    write_file(output_path_, report_bytes);
    if (program_.json)
      fmt::print("{}",
                 serialize_json(report::serialize_written_report(output_path_, format.name, report_bytes.size())));
    return ExitStatus::Success;
  }

  ProgramArguments program_;
  ProgramArguments baseline_program_;
  std::filesystem::path output_path_;
  std::string format_name_;
  std::string method_name_;
};

const CommandEntry kReportEntry(90, "report", "Write a memory layout report",
                                [] { return std::make_unique<ReportCommand>(); });

}  // namespace
}  // namespace ptescope::app
