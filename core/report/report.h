#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/report/report_data.h"
#include "core/report/timeline_options.h"

namespace ptescope::report {

/// A memory layout report, as a document that is independent of its file format.
/// All text is unescaped and may contain arbitrary bytes from the input file.
struct Report {
  struct Paragraph {
    std::string text;
  };
  /// A headline number. `note` qualifies the value, or gives its change if the report compares two files.
  struct Metric {
    std::string label, value, note;
  };
  struct Table {
    std::vector<std::string> column_titles;
    std::string alignment;  ///< One character per column: `l` to align left, or `r` to align right.
    std::vector<std::vector<std::string>> rows = {};
    /// Per row: the length of a bar that visualizes the row's size, from 0 to 1. Empty for a table without bars.
    std::vector<double> bar_fractions = {};
  };
  /// A highlighted finding or change.
  struct Callout {
    check::Severity severity{};
    std::string title, text, fix;  ///< `fix` is the suggested remedy, and may be empty.
  };
  /// A picture of one method: the timeline of an arena if `timeline` is set, and otherwise its dataflow graph.
  struct Chart {
    /// A second picture below a timeline. It shows only the instruction index range `instructions`.
    struct Detail {
      std::string caption;
      analysis::Interval instructions;
    };

    std::string caption;
    std::shared_ptr<const analysis::Analysis> analysis;
    int method = 0;  ///< Index into `analysis->methods`.
    std::optional<TimelineOptions> timeline = std::nullopt;
    std::optional<Detail> detail = std::nullopt;
  };
  using Block = std::variant<Paragraph, Table, Callout, Chart>;
  struct Section {
    std::string title;
    std::vector<Block> blocks = {};
  };

  std::string title;
  std::string summary;
  std::optional<check::Severity> max_severity;  ///< Nullopt if there is no error and no warning.
  std::vector<Metric> metrics;
  std::vector<Section> sections;
};

Report build_report(const ReportData& report_data);

}  // namespace ptescope::report
