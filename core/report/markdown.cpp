#include "core/report/markdown.h"

#include "core/support/overloaded.h"
#include "core/support/text.h"

namespace ptescope::report {
namespace {

/// Truncates `text` to `kMaxLength` bytes and escapes its Markdown syntax. Also inserts zero-width spaces (`&#8203;`),
/// so that GitHub and similar sites do not autolink "#12", "@name" and URLs.
std::string escape_markdown(std::string_view text) {
  constexpr std::size_t kMaxLength = 600;
  const std::string printable_text =
      escape_control_characters(text.substr(0, kMaxLength)) + (text.size() > kMaxLength ? "…" : "");
  std::string escaped;
  for (std::size_t i = 0; i < printable_text.size(); ++i) {
    if (std::string_view("\\`*_[]<>|~&$").contains(printable_text[i])) escaped += '\\';
    escaped += printable_text[i];
    if (printable_text[i] == '#' || printable_text[i] == '@' ||
        (printable_text[i] == ':' && printable_text[i + 1] == '/') || escaped.ends_with("www"))
      escaped += "&#8203;";
  }
  return escaped;
}

/// Escapes `text`, a message written by ptescope, but preserves its `ptescope ...` code spans.
std::string format_markdown_message(std::string_view text) {
  const std::size_t code_start = text.find("`ptescope ");
  const std::size_t code_end = code_start == std::string_view::npos ? code_start : text.find('`', code_start + 1);
  if (code_end == std::string_view::npos) return escape_markdown(text);
  return escape_markdown(text.substr(0, code_start)) +
         escape_control_characters(text.substr(code_start, code_end + 1 - code_start)) +
         format_markdown_message(text.substr(code_end + 1));
}

std::string format_markdown_table(const Report::Table& table) {
  const auto format_row = [](const std::vector<std::string>& cells) {
    std::string line = "|";
    for (const std::string& cell : cells) line += ' ' + escape_markdown(cell) + " |";
    return line + '\n';
  };
  std::string text = '\n' + format_row(table.column_titles) + '|';
  for (const char alignment : table.alignment) text += alignment == 'r' ? "--:|" : "---|";
  text += '\n';
  for (const auto& row : table.rows) text += format_row(row);
  return text + '\n';
}

std::string format_markdown_block(const Report::Block& block) {
  return std::visit(
      Overloaded{
          [](const Report::Paragraph& paragraph) { return '\n' + format_markdown_message(paragraph.text) + "\n\n"; },
          [](const Report::Table& table) { return format_markdown_table(table); },
          [](const Report::Callout& callout) {
            return fmt::format("- **{}** {}: {}{}\n", check::get_severity_name(callout.severity),
                               escape_markdown(callout.title), escape_markdown(callout.text),
                               callout.fix.empty() ? "" : " Fix: " + format_markdown_message(callout.fix));
          },
          [](const Report::Chart&) { return std::string(); },
      },
      block);
}

}  // namespace

std::string format_report_markdown(const Report& report) {
  constexpr std::size_t kMaxCommentLength = 60'000;  // GitHub limits a comment to 65,536 characters.
  Report::Table metrics{.rows = {{}, {}}};           // A column per metric. Row 0 has the values, and row 1 the notes.
  for (const Report::Metric& metric : report.metrics) {
    metrics.column_titles.push_back(metric.label);
    metrics.alignment += 'r';
    metrics.rows[0].push_back(metric.value);
    metrics.rows[1].push_back(metric.note);
  }
  std::string text = fmt::format("### ptescope: {}\n\n{}\n{}", escape_markdown(report.title),
                                 escape_markdown(report.summary), format_markdown_table(metrics));
  for (const Report::Section& section : report.sections) {
    std::string body;
    for (const Report::Block& block : section.blocks) body += format_markdown_block(block);
    if (body.empty()) continue;
    if (text.size() + body.size() > kMaxCommentLength) body = "Too long for a comment: see the HTML report.\n";
    text += fmt::format("<details{}><summary>{}</summary>\n\n{}\n</details>\n",
                        &section == &report.sections.front() ? " open" : "", section.title, body);
  }
  return text;
}

}  // namespace ptescope::report
