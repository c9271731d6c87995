#include "views/decode/token_strip.h"

#include <QHelpEvent>
#include <QPainter>
#include <QScrollBar>
#include <QToolTip>

#include "core/support/text.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

/// In pixels. `kNoteTextSize` is for titles and status texts. `kChipPitch` is the vertical distance between chip rows.
constexpr int kChipTextSize = 14, kNoteTextSize = 11;
constexpr double kStripMargin = 10, kChipHeight = 22, kChipPitch = 25;

QString format_token_tooltip(const decode::SequenceToken& token, std::int64_t position,
                             const TokenFormatter& token_formatter) {
  const QString source = token.source == decode::TokenSource::Prompt   ? "In the prompt"
                         : token.source == decode::TokenSource::Forced ? "Forced"
                                                                       : "Generated";
  const QString probability_text =
      token.probability > 0 ? ", with a probability of " + render::to_display_text(format_percent(token.probability))
                            : "";
  return token_formatter.format_with_id(token.token) + QString("\nPosition %1\n").arg(position) + source +
         probability_text + "\nClick to go to it";
}

}  // namespace

TokenStrip::TokenStrip() {
  setAccessibleName("Tokens");
  setFrameShape(QFrame::NoFrame);
  setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  verticalScrollBar()->setSingleStep(static_cast<int>(kChipPitch));
  viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
}

void TokenStrip::set_lines(std::vector<TokenStripLine> lines, const TokenFormatter& token_formatter) {
  if (token_formatter.tokenizer != token_formatter_.tokenizer) label_cache_.clear();
  lines_ = std::move(lines);
  token_formatter_ = token_formatter;
  layout_chips();
  for (int line_index = 0; line_index < std::ssize(lines_); ++line_index) {
    if (!lines_[line_index].has_cursor) continue;
    const QRectF cursor_rect = get_chip_rect(line_index, lines_[line_index].current_length - 1)
                                   .adjusted(0, -kStripMargin, 0, kChipPitch + kStripMargin);
    const double scroll_delta =
        cursor_rect.top() < 0 ? cursor_rect.top() : std::max(0.0, cursor_rect.bottom() - viewport()->height());
    verticalScrollBar()->setValue(verticalScrollBar()->value() + qRound(scroll_delta));
  }
  viewport()->update();
}

void TokenStrip::layout_chips() {
  chips_.clear();
  const double right = viewport()->width() - kStripMargin;
  QPointF next_chip_origin(kStripMargin, kStripMargin / 2);
  const auto start_new_row = [&] { next_chip_origin = {kStripMargin, next_chip_origin.y() + kChipPitch}; };
  const auto add_chip = [&](const QString& text, double width, int line_index, std::int64_t position) {
    if (next_chip_origin.x() + width > right && next_chip_origin.x() > kStripMargin) start_new_row();
    chips_.push_back({{next_chip_origin, QSizeF(std::min(width, right - next_chip_origin.x()), kChipHeight)},
                      text,
                      line_index,
                      position});
    next_chip_origin.rx() += width + 1;
  };
  for (int line_index = 0; line_index < std::ssize(lines_); ++line_index) {
    const TokenStripLine& strip_line = lines_[line_index];
    if (!strip_line.title.isEmpty()) {
      add_chip(strip_line.title, right, line_index, /*position=*/-1);
      start_new_row();
    }
    for (std::int64_t position = 0; position < std::ssize(strip_line.tokens); ++position) {
      auto& [label, width] = label_cache_[strip_line.tokens[position].token];
      if (width == 0) {
        label = token_formatter_.format_inline(strip_line.tokens[position].token);
        width = std::ceil(render::measure_text_width(label, kChipTextSize)) + (token_formatter_.tokenizer ? 3 : 10);
      }
      add_chip(label, std::max(width, 8.0), line_index, position);
      if (label.endsWith("\\n")) start_new_row();
    }
    next_chip_origin.rx() += 8;
    if (!strip_line.status_text.isEmpty())
      add_chip(strip_line.status_text, render::measure_text_width(strip_line.status_text, kNoteTextSize) + 4,
               line_index,
               /*position=*/-1);
    start_new_row();
  }
  verticalScrollBar()->setPageStep(viewport()->height());
  verticalScrollBar()->setRange(0, std::max(0, qRound(next_chip_origin.y() + kStripMargin / 2) - viewport()->height()));
}

QRectF TokenStrip::get_chip_rect(int line_index, std::int64_t position) const {
  const auto chip = std::ranges::find_if(
      chips_, [&](const Chip& candidate) { return candidate.line == line_index && candidate.position == position; });
  return chip == chips_.end() ? QRectF() : chip->bounds.translated(0, -verticalScrollBar()->value());
}

const TokenStrip::Chip* TokenStrip::find_token_at(QPointF point) const {
  point.ry() += verticalScrollBar()->value();
  const auto chip = std::ranges::find_if(
      chips_, [&](const Chip& candidate) { return candidate.position >= 0 && candidate.bounds.contains(point); });
  return chip == chips_.end() ? nullptr : &*chip;
}

void TokenStrip::paint_chip(QPainter& painter, const Chip& chip) const {
  const render::Theme theme = get_widget_theme(*this);
  if (chip.position < 0) {
    painter.setFont(render::get_embedded_font(kNoteTextSize));
    painter.setPen(render::resolve_color(render::ColorRole::SecondaryText, theme));
    painter.drawText(chip.bounds, Qt::AlignVCenter, chip.text);
    painter.setFont(render::get_embedded_font(kChipTextSize));
    return;
  }
  const TokenStripLine& line = lines_[chip.line];
  const decode::SequenceToken& token = line.tokens[chip.position];
  const bool is_rewound = chip.position >= line.current_length;
  render::ThemeColor fill = token.source == decode::TokenSource::Prompt
                                ? render::ThemeColor(render::ColorRole::Gray, 0.2F)
                                : render::ThemeColor(render::ColorRole::Blue, 0.05F + 0.45F * token.probability);
  if (is_rewound) fill.opacity *= 0.3F;
  painter.fillRect(chip.bounds, render::resolve_color(fill, theme));
  if (token.source == decode::TokenSource::Forced || chip.position == line.divergence_position) {
    painter.fillRect(chip.bounds.adjusted(0, kChipHeight - 3, 0, 0),
                     render::resolve_color(render::ColorRole::Orange, theme));
  }
  painter.setPen(render::resolve_color(
      is_rewound ? render::ThemeColor(render::ColorRole::SecondaryText, 0.8F) : render::ColorRole::Text, theme));
  painter.drawText(chip.bounds, Qt::AlignCenter | Qt::TextIncludeTrailingSpaces, chip.text);
  if (line.has_cursor && chip.position == line.current_length - 1) {
    painter.setPen(
        QPen(render::resolve_color(render::ColorRole::Accent, theme), 2, Qt::SolidLine, Qt::SquareCap, Qt::MiterJoin));
    painter.drawRect(chip.bounds);
  }
}

void TokenStrip::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(viewport());
  painter.fillRect(viewport()->rect(), render::resolve_color(render::ColorRole::Background, get_widget_theme(*this)));
  painter.setFont(render::get_embedded_font(kChipTextSize));
  const int top = verticalScrollBar()->value();
  painter.translate(0, -top);
  auto chip =
      std::ranges::lower_bound(chips_, top, {}, [](const Chip& candidate) { return candidate.bounds.bottom(); });
  for (; chip != chips_.end() && chip->bounds.top() < top + viewport()->height(); ++chip) paint_chip(painter, *chip);
}

bool TokenStrip::viewportEvent(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QAbstractScrollArea::viewportEvent(event);
  const auto* help_event = static_cast<QHelpEvent*>(event);
  const Chip* chip = find_token_at(help_event->pos());
  const QString tooltip = chip ? Qt::convertFromPlainText(format_token_tooltip(
                                     lines_[chip->line].tokens[chip->position], chip->position, token_formatter_))
                               : QString();
  QToolTip::showText(help_event->globalPos(), tooltip, this);
  return true;
}

void TokenStrip::resizeEvent(QResizeEvent* /*event*/) { layout_chips(); }

void TokenStrip::mousePressEvent(QMouseEvent* event) {
  if (const Chip* chip = find_token_at(event->position())) emit token_selected(chip->line, chip->position);
}

void TokenStrip::keyPressEvent(QKeyEvent* event) {
  const auto line = std::ranges::find_if(lines_, &TokenStripLine::has_cursor);
  const int step = event->key() == Qt::Key_Left ? -1 : event->key() == Qt::Key_Right ? 1 : 0;
  if (line == lines_.end() || step == 0) return QAbstractScrollArea::keyPressEvent(event);
  const std::int64_t position = line->current_length - 1 + step;
  if (position >= 0 && position < std::ssize(line->tokens))
    emit token_selected(static_cast<int>(line - lines_.begin()), position);
}

}  // namespace ptescope::views
