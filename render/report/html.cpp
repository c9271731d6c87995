#include <QFile>

#include "core/support/overloaded.h"
#include "render/fonts.h"
#include "render/report/figures.h"
#include "render/report/paint_report.h"

namespace ptescope::render {
namespace {

std::string escape_html(std::string_view text) { return to_display_text(text).toHtmlEscaped().toStdString(); }

/// Escapes `text`, a message written by ptescope, and converts its backtick spans to `<code>` elements.
std::string format_html_message(std::string_view text) {
  const QStringList pieces = to_display_text(text).toHtmlEscaped().split('`');
  if (pieces.size() % 2 == 0) return escape_html(text);  // A backtick is unpaired.
  std::string html;
  for (qsizetype i = 0; i < pieces.size(); ++i)
    html += i % 2 ? "<code>" + pieces[i].toStdString() + "</code>" : pieces[i].toStdString();
  return html;
}

/// Returns the contents of the Qt resource `name`, or an empty array if it does not exist.
QByteArray read_embedded_file(const QString& name) {
  QFile file(":/" + name);
  return file.open(QIODevice::ReadOnly) ? file.readAll() : QByteArray();
}

std::string format_html_table(const report::Report::Table& table) {
  // `tag` is "th" or "td". If `bar_fraction` is set, the last cell has a bar that fills that fraction of its width.
  const auto format_row = [&](const std::vector<std::string>& cells, std::string_view tag,
                              std::optional<double> bar_fraction) {
    std::string html = "<tr>";
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const bool has_bar = bar_fraction && i + 1 == cells.size();
      html += fmt::format("<{0}{1}{2}>{3}</{0}>", tag,
                          has_bar                     ? R"( class="number bar")"
                          : table.alignment[i] == 'r' ? R"( class="number")"
                                                      : "",
                          has_bar ? fmt::format(R"( style="--fraction:{:.1f}%")", *bar_fraction * 100) : "",
                          escape_html(cells[i]));
    }
    return html + "</tr>\n";
  };
  std::string html = "<div class=\"table-container\"><table><thead>" +
                     format_row(table.column_titles, "th", std::nullopt) + "</thead><tbody>\n";
  for (std::size_t i = 0; i < table.rows.size(); ++i)
    html += format_row(table.rows[i], "td",
                       table.bar_fractions.empty() ? std::nullopt : std::optional(table.bar_fractions[i]));
  return html + "</tbody></table></div>\n";
}

std::string format_html_chart(const report::Report::Chart& chart) {
  std::string html;
  for (const ReportFigure& figure : build_figures(chart)) {
    html += fmt::format(
        "<figure><figcaption>{}</figcaption><div class=\"chart\" tabindex=\"0\" "
        "style=\"max-width:{}px\">{}</div></figure>\n",
        escape_html(figure.caption), figure.size.width(), render_svg(figure.make_picture()));
  }
  return html;
}

std::string format_html_block(const report::Report::Block& block) {
  return std::visit(
      Overloaded{
          [](const report::Report::Paragraph& paragraph) {
            return "<p>" + format_html_message(paragraph.text) + "</p>\n";
          },
          [](const report::Report::Table& table) { return format_html_table(table); },
          [](const report::Report::Callout& callout) {
            return fmt::format(
                "<div class=\"callout {0}\"><h3><span>{0}</span> {1}</h3><p>{2}</p>{3}</div>\n",
                check::get_severity_name(callout.severity), escape_html(callout.title), escape_html(callout.text),
                callout.fix.empty() ? "" : "<p class=\"secondary\">Fix: " + format_html_message(callout.fix) + "</p>");
          },
          [](const report::Report::Chart& chart) { return format_html_chart(chart); },
      },
      block);
}

}  // namespace

std::string render_report_html(const report::Report& report) {
  std::string html = fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; font-src data:; img-src data:">
<title>{} · ptescope</title><style>
)",
                                 escape_html(report.title));
  for (const auto& [css_weight_range, style_name] : {std::pair("400", "Regular"), std::pair("500 900", "SemiBold")}) {
    html += fmt::format("@font-face{{font-family:Inter;font-weight:{};src:url(data:font/otf;base64,{})}}\n",
                        css_weight_range,
                        read_embedded_file(QString("fonts/Inter-%1.otf").arg(style_name)).toBase64().toStdString());
  }
  html += read_embedded_file("report/report.css").toStdString();
  html += fmt::format(
      "</style></head><body>\n<header><p class=\"secondary\">ptescope layout report</p><h1>{}</h1><p class=\"summary "
      "{}\">{}</p></header>\n<dl>\n",
      escape_html(report.title), report.max_severity ? check::get_severity_name(*report.max_severity) : "clean",
      escape_html(report.summary));
  for (const report::Report::Metric& metric : report.metrics) {
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd><dd class=\"secondary\">{}</dd></div>\n", escape_html(metric.label),
                        escape_html(metric.value), escape_html(metric.note));
  }
  html += "</dl>\n";
  for (const report::Report::Section& section : report.sections) {
    html += "<section><h2>" + escape_html(section.title) + "</h2>\n";
    for (const report::Report::Block& block : section.blocks) html += format_html_block(block);
    html += "</section>\n";
  }
  return html + "<script>\n" + read_embedded_file("report/report.js").toStdString() + "</script></body></html>\n";
}

}  // namespace ptescope::render
