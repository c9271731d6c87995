#include "core/report/formats.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/check/baseline.h"
#include "core/report/command_json.h"
#include "core/report/listings.h"
#include "core/report/markdown.h"
#include "core/report/summary.h"
#include "core/support/error.h"

namespace ptescope::report {
namespace {

/// Returns the report as JSON text. Its "version" key is the version of the JSON schema.
std::string format_report_json(const ReportData& report_data) {
  Json json{{"version", 1},   {"name", report_data.analysis->program->file.path.filename().string()},
            {"findings", {}}, {"replan", {}},
            {"diff", {}},     {"program", {}}};
  json["findings"] = check::serialize_findings(report_data.findings)["findings"];
  if (report_data.savings) {
    json["replan"] = Json::array();
    for (const plan::MethodReplan& method : *report_data.savings) {
      json["replan"].push_back({{"method", method.name},
                                {"working_before", method.working_before},
                                {"working_after", method.working_after}});
    }
  }
  if (report_data.diff) json["diff"] = serialize_diff(*report_data.diff);
  json["program"] = serialize_summary(*report_data.analysis);
  return serialize_json(json);
}

constexpr std::array<ReportFormat, 9> kReportFormats{{
    {"html", "Web page", PictureFormat::Html},
    {.name = "md",
     .title = "Markdown, for a pull request",
     .format_data = [](const ReportData& report_data) { return format_report_markdown(build_report(report_data)); }},
    {.name = "json", .title = "JSON", .format_data = format_report_json},
    {"pdf", "PDF", PictureFormat::Pdf},
    {"svg", "SVG image", PictureFormat::Svg},
    {"png", "PNG image", PictureFormat::Png},
    {.name = "csv", .title = "Tensors, as CSV", .format_method = format_tensors_csv},
    {.name = "lifetimes", .title = "Lifetimes, as MiniMalloc CSV", .format_method = format_lifetimes_csv},
    {.name = "dot", .title = "Graph, as DOT", .format_method = format_graph_dot},
}};

}  // namespace

std::span<const ReportFormat> get_report_formats() { return kReportFormats; }

const ReportFormat& find_report_format(std::string_view name, const std::filesystem::path& file) {
  std::string extension = file.extension().string().erase(0, 1);
  for (char& character : extension) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  const auto it = std::ranges::find(kReportFormats, name.empty() ? extension : name, &ReportFormat::name);
  if (it == kReportFormats.end())
    throw_error("{} must end in .html, .md, .json, .pdf, .svg, .png, .csv or .dot, unless --format is specified",
                file.string());
  return *it;
}

std::string format_report(const ReportFormat& format, const ReportData& report_data, int method_index,
                          ReportPainter* painter) {
  if (format.format_method) return format.format_method(report_data.analysis->methods[method_index]);
  if (format.format_data) return format.format_data(report_data);
  if (!painter) throw_error("the {} format requires a painter", format.name);
  return painter(build_report(report_data), *format.picture_format);
}

}  // namespace ptescope::report
