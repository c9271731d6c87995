#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "core/report/report.h"

namespace ptescope::report {

/// The formats that contain painted charts. `render::paint_report` writes them, since `core` cannot paint.
enum class PictureFormat { Html, Pdf, Svg, Png };
using ReportPainter = std::string(const Report& report, PictureFormat format);

/// Exactly one of `picture_format`, `format_data` and `format_method` is set.
struct ReportFormat {
  std::string_view name;   ///< Also the file extension, except for "lifetimes", which uses .csv.
  std::string_view title;  ///< The name of the format, for display.
  std::optional<PictureFormat> picture_format = std::nullopt;
  /// For a text format that covers the whole program.
  std::string (*format_data)(const ReportData& report_data) = nullptr;
  /// For a listing of one method, which needs only `ReportData::analysis`.
  std::string (*format_method)(const analysis::MethodAnalysis& method) = nullptr;
};

std::span<const ReportFormat> get_report_formats();
/// Looks up a format by `name`, or by the extension of `file` if `name` is empty. Throws an Error if none matches.
const ReportFormat& find_report_format(std::string_view name, const std::filesystem::path& file);

/// Returns the contents of a report file. `method_index` is used only if `format.format_method` is set. `painter` is
/// required if `format.picture_format` is set, and is otherwise unused.
std::string format_report(const ReportFormat& format, const ReportData& report_data, int method_index = 0,
                          ReportPainter* painter = nullptr);

}  // namespace ptescope::report
