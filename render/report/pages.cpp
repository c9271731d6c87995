#include <QBuffer>
#include <QFontMetrics>
#include <QPainter>
#include <QPdfWriter>
#include <algorithm>
#include <numeric>

#include "render/fonts.h"
#include "render/report/figures.h"
#include "render/report/paint_report.h"

/// Lays out the report as full-width blocks, which are stacked into one image or paginated into a PDF.
namespace ptescope::render {
namespace {

/// A full-width part of the report, `height` pixels high. `paint` draws it with its top left corner at the origin.
struct PageBlock {
  int height = 0;
  std::function<void(QPainter&)> paint = [](QPainter&) {};
  bool keep_with_next = false;  ///< Prevents a page break after this block.
};

QColor get_page_color(ThemeColor color) { return resolve_color(color, Theme::Light); }

/// Word-wrapped plain text, `width` pixels wide. It is wrapped independently of the paint device, so that line breaks
/// are the same in an image and in a PDF. Backticks are removed, and only the first 2000 bytes are kept.
struct WrappedText {
  WrappedText(std::string_view text, int width, int pixel_size, ThemeColor color = ColorRole::Text, bool bold = false)
      : font(get_embedded_font(pixel_size, bold)), color(color), width(width) {
    const QFontMetricsF metrics(font);
    for (QString word : to_display_text(text.substr(0, 2000)).remove('`').split(' ')) {
      word = metrics.elidedText(word, Qt::ElideMiddle, width);
      if (lines.empty() || metrics.horizontalAdvance(lines.back() + ' ' + word) > width) {
        lines.push_back(word);
      } else {
        lines.back() += ' ' + word;
      }
    }
  }

  int get_line_height() const { return font.pixelSize() * 3 / 2; }
  int get_height() const { return static_cast<int>(lines.size()) * get_line_height(); }
  void paint(QPainter& painter, int x, int y, bool align_right = false) const {
    painter.setFont(font);
    painter.setPen(get_page_color(color));
    for (const QString& line : lines) {
      painter.drawText(QPointF(align_right ? x + width - QFontMetricsF(font).horizontalAdvance(line) : x,
                               y + font.pixelSize() * 1.1),
                       line);
      y += get_line_height();
    }
  }

  QStringList lines;
  QFont font;
  ThemeColor color;
  int width;
};

class PageBlockBuilder {
 public:
  explicit PageBlockBuilder(const report::Report& report) {
    add_text({"ptescope layout report", kReportWidth, 14, ColorRole::SecondaryText});
    add_text({report.title, kReportWidth, 26, ColorRole::Text, /*bold=*/true}, /*top_margin=*/0, /*bottom_margin=*/10);
    add_sidebar_text({{report.summary, kReportWidth - 32, 16}},
                     report.max_severity ? get_severity_color(*report.max_severity) : ColorRole::Green,
                     /*is_filled=*/true);
    add_metrics(report.metrics);
    for (const report::Report::Section& section : report.sections) {
      add_text({section.title, kReportWidth, 18, ColorRole::Text, /*bold=*/true}, /*top_margin=*/22,
               /*bottom_margin=*/6, /*keep_with_next=*/true);
      for (const report::Report::Block& block : section.blocks)
        std::visit([&](const auto& content) { add_block(content); }, block);
    }
  }

  std::vector<PageBlock> page_blocks;

 private:
  void add_text(const WrappedText& text, int top_margin = 0, int bottom_margin = 4, bool keep_with_next = false) {
    page_blocks.push_back({top_margin + text.get_height() + bottom_margin,
                           [=](QPainter& painter) { text.paint(painter, 0, top_margin); }, keep_with_next});
  }

  /// Adds `texts` with a colored vertical bar on their left and, if `is_filled`, a panel-colored background.
  void add_sidebar_text(const std::vector<WrappedText>& texts, ColorRole color_role, bool is_filled) {
    const int padding = is_filled ? 12 : 0;
    int height = 2 * padding;
    for (const WrappedText& text : texts) height += text.get_height();
    page_blocks.push_back({height + 12, [=](QPainter& painter) {
                             if (is_filled)
                               painter.fillRect(0, 0, kReportWidth, height, get_page_color(ColorRole::Panel));
                             painter.fillRect(0, 0, is_filled ? 5 : 3, height, get_page_color(color_role));
                             for (int y = padding; const WrappedText& text : texts) {
                               text.paint(painter, 16, y);
                               y += text.get_height();
                             }
                           }});
  }

  void add_metrics(const std::vector<report::Report::Metric>& metrics) {
    constexpr int kGap = 10, kHeight = 92;
    const int width = (kReportWidth + kGap) / static_cast<int>(metrics.size()) - kGap;
    page_blocks.push_back(
        {kHeight + 4, [&metrics, width](QPainter& painter) {
           for (int x = 0; const report::Report::Metric& metric : metrics) {
             painter.setPen(get_page_color(ColorRole::Border));
             painter.drawRoundedRect(QRectF(x + 0.5, 0.5, width - 1, kHeight - 1), 6, 6);
             WrappedText(metric.label, width - 24, 14, ColorRole::SecondaryText).paint(painter, x + 14, 10);
             WrappedText(metric.value, width - 24, 22, ColorRole::Text, /*bold=*/true).paint(painter, x + 14, 30);
             WrappedText(metric.note, width - 24, 12, ColorRole::SecondaryText).paint(painter, x + 14, 64);
             x += width + kGap;
           }
         }});
  }

  void add_block(const report::Report::Paragraph& paragraph) { add_text({paragraph.text, kReportWidth, 14}); }

  void add_block(const report::Report::Callout& callout) {
    constexpr int kWidth = kReportWidth - 16;
    std::vector<WrappedText> texts{{fmt::format("{}: {}", check::get_severity_name(callout.severity), callout.title),
                                    kWidth, 13, ColorRole::Text, /*bold=*/true},
                                   {callout.text, kWidth, 14}};
    if (!callout.fix.empty()) texts.emplace_back("Fix: " + callout.fix, kWidth, 14, ColorRole::SecondaryText);
    add_sidebar_text(texts, get_severity_color(callout.severity), /*is_filled=*/false);
  }

  void add_block(const report::Report::Chart& chart) {
    for (const ReportFigure& figure : build_figures(chart)) {
      add_text({figure.caption, kReportWidth, 13, ColorRole::SecondaryText}, /*top_margin=*/6, /*bottom_margin=*/4,
               /*keep_with_next=*/true);
      page_blocks.push_back({figure.size.height() + 12, [figure](QPainter& painter) {
                               painter.translate(QPoint((kReportWidth - figure.size.width()) / 2, 0));
                               figure.make_picture().paint(painter);
                             }});
    }
  }

  /// Returns the width of each column in pixels. If the table is wider than the page, the widest columns shrink. If it
  /// is narrower, the extra width is divided among all columns but the last.
  static std::vector<int> compute_column_widths(const report::Report::Table& table) {
    std::vector<int> widths;
    for (std::size_t column = 0; column < table.column_titles.size(); ++column) {
      double max_width = measure_text_width(to_display_text(table.column_titles[column]), kCellTextSize, /*bold=*/true);
      for (const auto& row : table.rows)
        max_width = std::max(max_width, measure_text_width(to_display_text(row[column]), kCellTextSize));
      widths.push_back(static_cast<int>(std::min<double>(max_width, kReportWidth)) + 2 * kCellPadding + 2);
    }
    if (!table.bar_fractions.empty()) widths.back() = std::max(widths.back(), 130);
    const auto get_total_width = [&] { return std::reduce(widths.begin(), widths.end()); };
    while (get_total_width() > kReportWidth) --*std::ranges::max_element(widths);
    const int extra_width = (kReportWidth - get_total_width()) / static_cast<int>(widths.size() - 1);
    for (int& width : std::span(widths).first(widths.size() - 1)) width += extra_width;
    return widths;
  }

  /// Adds one table row. Each cell is truncated to 300 bytes. A bar fills `bar_fraction` of the width of the last
  /// column. If `row` is `table.column_titles` itself, it is styled as the header row.
  void add_row(const report::Report::Table& table, const std::vector<int>& widths, const std::vector<std::string>& row,
               double bar_fraction) {
    const bool is_header = &row == &table.column_titles;
    std::vector<WrappedText> cells;
    int height = 0;
    for (const std::string& cell : row) {
      height = std::max(
          height, cells.emplace_back(std::string_view(cell).substr(0, 300), widths[cells.size()] - 2 * kCellPadding,
                                     kCellTextSize, is_header ? ColorRole::SecondaryText : ColorRole::Text, is_header)
                          .get_height() +
                      8);
    }
    page_blocks.push_back(
        {height,
         [=, &table](QPainter& painter) {
           painter.fillRect(QRectF(kReportWidth - bar_fraction * widths.back(), 4, bar_fraction * widths.back(), 19),
                            get_page_color({ColorRole::Blue, 0.2F}));
           for (int x = 0, column = 0; const WrappedText& cell : cells) {
             cell.paint(painter, x + kCellPadding, 4, table.alignment[column] == 'r');
             x += widths[column++];
           }
           painter.fillRect(0, height - 1, kReportWidth, 1, get_page_color(ColorRole::Border));
         },
         is_header});
  }

  void add_block(const report::Report::Table& table) {
    const std::vector<int> widths = compute_column_widths(table);
    add_row(table, widths, table.column_titles, /*bar_fraction=*/0);
    for (std::size_t i = 0; i < table.rows.size(); ++i)
      add_row(table, widths, table.rows[i], table.bar_fractions.empty() ? 0 : table.bar_fractions[i]);
    page_blocks.push_back({16});  // An empty block, as a margin below the table.
  }

  static constexpr int kCellTextSize = 13, kCellPadding = 8;
};

void paint_page_block(QPainter& painter, const PageBlock& page_block, int x, int y) {
  painter.save();
  painter.setRenderHint(QPainter::Antialiasing);
  painter.translate(x, y);
  page_block.paint(painter);
  painter.restore();
}

}  // namespace

Picture make_report_picture(const report::Report& report) {
  constexpr int kMargin = 28;
  std::vector<PageBlock> page_blocks = PageBlockBuilder(report).page_blocks;
  QSize size(kReportWidth + 2 * kMargin, 2 * kMargin);
  for (const PageBlock& page_block : page_blocks) size.rheight() += page_block.height;
  return {size, [page_blocks = std::move(page_blocks), size](QPainter& painter) {
            painter.fillRect(QRect(QPoint(), size), get_page_color(ColorRole::Background));
            for (int y = kMargin; const PageBlock& page_block : page_blocks) {
              paint_page_block(painter, page_block, kMargin, y);
              y += page_block.height;
            }
          }};
}

std::string render_report_pdf(const report::Report& report) {
  constexpr int kFooterHeight = 36;
  QBuffer buffer;
  buffer.open(QIODevice::WriteOnly);
  QPdfWriter writer(&buffer);
  writer.setTitle(to_display_text(report.title));
  writer.setCreator("ptescope");
  writer.setPageLayout({QPageSize(QPageSize::A4), QPageLayout::Portrait, {15, 15, 15, 12}, QPageLayout::Millimeter});
  writer.setResolution(136);  // The page is then about as wide as the report, in pixels.
  QPainter painter(&writer);
  const int content_height = writer.height() - kFooterHeight;
  int y = 0, page_number = 1;
  const auto paint_footer = [&] {
    WrappedText(fmt::format("Page {}", page_number++), kReportWidth, 12, ColorRole::SecondaryText)
        .paint(painter, 0, content_height + 14, /*align_right=*/true);
  };
  const std::vector<PageBlock> page_blocks = PageBlockBuilder(report).page_blocks;
  for (auto page_block = page_blocks.begin(); page_block != page_blocks.end(); ++page_block) {
    int required_height = page_block->height;
    for (auto next = page_block; next->keep_with_next && next + 1 != page_blocks.end();)
      required_height += (++next)->height;
    if (y > 0 && y + required_height > content_height && !page_block[-1].keep_with_next) {
      paint_footer();
      writer.newPage();
      y = 0;
    }
    paint_page_block(painter, *page_block, 0, y);
    y += page_block->height;
  }
  paint_footer();
  painter.end();
  return buffer.data().toStdString();
}

}  // namespace ptescope::render
