#include "views/decode/heat_map.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>
#include <cmath>

#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

/// All sizes in this file are in pixels.
constexpr int kHeatTextSize = 11;
constexpr double kRowLabelWidth = 64, kAxisHeight = 20, kColumnLabelHeight = 62, kLegendHeight = 26, kHeatMargin = 10;
constexpr double kMaxCellHeight = 30, kMaxCellWidth = 48;
/// Cells of at least this size in pixels are drawn with gaps and patterns.
constexpr double kMinPatternCellSize = 6;

render::ThemeColor get_cell_color(const HeatCell& cell, render::ColorRole color_role) {
  switch (cell.kind) {
    case HeatCellKind::Absent:
      return render::ColorRole::Background;
    case HeatCellKind::Empty:
      return {render::ColorRole::Gray, 0.13F};
    case HeatCellKind::Value:
      return {cell.intensity < 0 ? render::ColorRole::Orange : color_role, 0.06F + 0.94F * std::abs(cell.intensity)};
    case HeatCellKind::Stale:
      return {render::ColorRole::Gray, 0.5F};
    case HeatCellKind::JustWritten:
      return render::ColorRole::Orange;
    case HeatCellKind::NotFinite:
      return render::ColorRole::Error;
  }
  return {};
}

/// Draws a symbol that distinguishes `kind` without relying on color: a slash for `Stale`, a dot for `JustWritten` and
/// a cross for `NotFinite`. The other kinds have no symbol.
void paint_pattern(QPainter& painter, const QRectF& cell_rect, HeatCellKind kind, render::Theme theme) {
  if (kind < HeatCellKind::Stale) return;
  const double radius = std::min({cell_rect.width() / 4, cell_rect.height() / 4, 4.0});
  const QRectF symbol_rect(cell_rect.center() - QPointF(radius, radius), QSizeF(2 * radius, 2 * radius));
  painter.setPen(QPen(render::resolve_color(render::ColorRole::Background, theme), 1.2));
  if (kind == HeatCellKind::JustWritten)
    return painter.fillRect(symbol_rect.adjusted(radius / 2, radius / 2, -radius / 2, -radius / 2),
                            painter.pen().color());
  painter.drawLine(symbol_rect.bottomLeft(), symbol_rect.topRight());
  if (kind == HeatCellKind::NotFinite) painter.drawLine(symbol_rect.topLeft(), symbol_rect.bottomRight());
}

/// The smallest power-of-two step, in cells, that keeps labels at least `min_spacing` pixels apart.
std::int64_t compute_label_step(double cell_pixels, double min_spacing) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::ceil(min_spacing / std::max(cell_pixels, 1e-6)))));
}

}  // namespace

void HeatCell::merge_max(const HeatCell& other) {
  if (std::pair(other.kind, std::abs(other.intensity)) > std::pair(kind, std::abs(intensity))) *this = other;
}

HeatMap::HeatMap(const QString& accessible_name) {
  setAccessibleName(accessible_name);
  setMinimumSize(220, 110);
  setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
  setAttribute(Qt::WA_OpaquePaintEvent);
}

void HeatMap::set_grid(HeatGrid grid) {
  grid_ = std::move(grid);
  placeholder_text_.clear();
  update();
}

void HeatMap::set_placeholder(const QString& text) {
  set_grid({});
  placeholder_text_ = text;
}

bool HeatMap::has_column_labels() const {
  // Column labels need 12 pixels per column, and must leave the plot 2 pixels per row and at least 40 in total.
  const double available_height = height() - kAxisHeight - kLegendHeight - kColumnLabelHeight;
  return grid_.get_column_label && width() - kRowLabelWidth - kHeatMargin >= 12.0 * grid_.column_count &&
         available_height >= std::max(40.0, 2.0 * grid_.row_count);
}

QRectF HeatMap::get_plot_rect() const {
  const double footer_height = kLegendHeight + (has_column_labels() ? kColumnLabelHeight : 0);
  return {kRowLabelWidth, kAxisHeight,
          std::min(width() - kRowLabelWidth - kHeatMargin, kMaxCellWidth * grid_.column_count),
          std::min(height() - kAxisHeight - footer_height, kMaxCellHeight * grid_.row_count)};
}

QRectF HeatMap::get_cell_rect(std::int64_t row, std::int64_t column) const {
  const QRectF plot_rect = get_plot_rect();
  const QSizeF cell_size(plot_rect.width() / grid_.column_count, plot_rect.height() / grid_.row_count);
  return {plot_rect.topLeft() + QPointF(column * cell_size.width(), row * cell_size.height()), cell_size};
}

std::optional<std::pair<std::int64_t, std::int64_t>> HeatMap::find_cell_at(QPointF point) const {
  if (grid_.cells.empty() || !get_plot_rect().contains(point)) return std::nullopt;
  const QRectF first_cell_rect = get_cell_rect(0, 0);
  return std::pair(
      std::min<std::int64_t>((point.y() - first_cell_rect.y()) / first_cell_rect.height(), grid_.row_count - 1),
      std::min<std::int64_t>((point.x() - first_cell_rect.x()) / first_cell_rect.width(), grid_.column_count - 1));
}

bool HeatMap::event(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QWidget::event(event);
  const auto* help_event = static_cast<QHelpEvent*>(event);
  const auto cell = find_cell_at(help_event->pos());
  const QString tooltip = cell ? grid_.get_tooltip(cell->first, cell->second) : QString();
  QToolTip::showText(help_event->globalPos(), tooltip.isEmpty() ? tooltip : Qt::convertFromPlainText(tooltip), this);
  return true;
}

QImage HeatMap::render_pooled_image(render::Theme theme) const {
  const QSizeF plot_size = get_plot_rect().size();
  const std::int64_t column_count = std::clamp<std::int64_t>(plot_size.width(), 1, grid_.column_count);
  const std::int64_t row_count = std::clamp<std::int64_t>(plot_size.height(), 1, grid_.row_count);
  std::vector<HeatCell> pooled_cells(row_count * column_count);
  for (std::int64_t row = 0; row < grid_.row_count; ++row) {
    HeatCell* pooled_row = &pooled_cells[row * row_count / grid_.row_count * column_count];
    for (std::int64_t column = 0; column < grid_.column_count; ++column) {
      pooled_row[column * column_count / grid_.column_count].merge_max(grid_.cells[row * grid_.column_count + column]);
    }
  }
  // The palette has one color per cell kind, followed by the shades of `Value` for intensities from -1 to 1.
  // `kShadeCount` is the number of shades on each side of intensity 0.
  constexpr int kShadeCount = 32;
  QList<QRgb> palette;
  for (std::size_t kind = 0; kind <= to_index(HeatCellKind::NotFinite); ++kind) {
    palette
        << render::resolve_color(get_cell_color({0, static_cast<HeatCellKind>(kind)}, grid_.color_role), theme).rgb();
  }
  const qsizetype zero_index = palette.size() + kShadeCount;
  for (int shade = -kShadeCount; shade <= kShadeCount; ++shade) {
    palette << render::resolve_color(
                   get_cell_color({static_cast<float>(shade) / kShadeCount, HeatCellKind::Value}, grid_.color_role),
                   theme)
                   .rgb();
  }
  QImage image(column_count, row_count, QImage::Format_RGB32);
  for (std::int64_t index = 0; index < row_count * column_count; ++index) {
    const HeatCell& cell = pooled_cells[index];
    reinterpret_cast<QRgb*>(image.bits())[index] =
        palette[cell.kind == HeatCellKind::Value
                    ? zero_index + qRound(std::clamp(cell.intensity, -1.0F, 1.0F) * kShadeCount)
                    : to_index(cell.kind)];
  }
  return image;
}

void HeatMap::paint_patterns(QPainter& painter, render::Theme theme) const {
  const QRectF plot_rect = get_plot_rect(), first_cell_rect = get_cell_rect(0, 0);
  const QColor background = render::resolve_color(render::ColorRole::Background, theme);
  for (std::int64_t row = 1; first_cell_rect.height() >= kMinPatternCellSize && row < grid_.row_count; ++row) {
    painter.fillRect(
        QRectF(plot_rect.left(), std::round(plot_rect.top() + row * first_cell_rect.height()), plot_rect.width(), 1),
        background);
  }
  for (std::int64_t column = 1; first_cell_rect.width() >= kMinPatternCellSize && column < grid_.column_count;
       ++column) {
    painter.fillRect(
        QRectF(std::round(plot_rect.left() + column * first_cell_rect.width()), plot_rect.top(), 1, plot_rect.height()),
        background);
  }
  if (std::min(first_cell_rect.width(), first_cell_rect.height()) < kMinPatternCellSize) return;
  painter.setRenderHint(QPainter::Antialiasing);
  for (std::int64_t index = 0; index < std::ssize(grid_.cells); ++index) {
    const QPointF offset(index % grid_.column_count * first_cell_rect.width(),
                         std::floor(index / grid_.column_count) * first_cell_rect.height());
    paint_pattern(painter, first_cell_rect.translated(offset), grid_.cells[index].kind, theme);
  }
}

void HeatMap::paint_labels(QPainter& painter) const {
  const QRectF first_cell_rect = get_cell_rect(0, 0);
  for (std::int64_t row = 0, step = compute_label_step(first_cell_rect.height(), /*min_spacing=*/13);
       row < grid_.row_count; row += step) {
    const QRectF box(0, get_cell_rect(row, 0).center().y() - 8, kRowLabelWidth - 6, 16);
    painter.drawText(box, Qt::AlignRight | Qt::AlignVCenter,
                     render::elide_text(grid_.get_row_label(row), box.width(), kHeatTextSize));
  }
  for (std::int64_t column = 0, step = compute_label_step(first_cell_rect.width(), /*min_spacing=*/48);
       column < grid_.column_count; column += step) {
    const QRectF box(get_cell_rect(0, column).center().x() - 30, 0, 60, kAxisHeight - 3);
    if (box.right() - 12 < width())
      painter.drawText(box, Qt::AlignHCenter | Qt::AlignBottom, QString::number(column * grid_.columns_per_cell));
  }
  for (std::int64_t column = 0; has_column_labels() && column < grid_.column_count; ++column) {
    const QString text = render::elide_text(grid_.get_column_label(column), kColumnLabelHeight - 6, kHeatTextSize);
    if (text.isEmpty()) continue;
    painter.save();
    painter.translate(get_cell_rect(0, column).center().x(), get_plot_rect().bottom() + 4);
    painter.rotate(-90);
    painter.drawText(QRectF(-kColumnLabelHeight, -8, kColumnLabelHeight, 16), Qt::AlignRight | Qt::AlignVCenter, text);
    painter.restore();
  }
}

void HeatMap::paint_legend(QPainter& painter, render::Theme theme) const {
  const double top = get_plot_rect().bottom() + (has_column_labels() ? kColumnLabelHeight : 0) + 7;
  double x = kRowLabelWidth;
  for (const auto& [text, cell] : grid_.legend) {
    const QRectF swatch(x, top, 12, 12);
    painter.fillRect(swatch, render::resolve_color(get_cell_color(cell, grid_.color_role), theme));
    paint_pattern(painter, swatch, cell.kind, theme);
    painter.setPen(render::resolve_color(render::ColorRole::SecondaryText, theme));
    painter.drawText(QPointF(x + 17, top + 10), text);
    x += 31 + render::measure_text_width(text, kHeatTextSize);
  }
}

void HeatMap::paintEvent(QPaintEvent* /*event*/) {
  const render::Theme theme = get_widget_theme(*this);
  QPainter painter(this);
  painter.fillRect(rect(), render::resolve_color(render::ColorRole::Background, theme));
  painter.setPen(render::resolve_color(render::ColorRole::SecondaryText, theme));
  if (grid_.cells.empty())
    return painter.drawText(rect().adjusted(40, 0, -40, 0), Qt::AlignCenter | Qt::TextWordWrap, placeholder_text_);
  painter.setFont(render::get_embedded_font(kHeatTextSize));
  painter.drawImage(get_plot_rect(), render_pooled_image(theme));
  paint_labels(painter);
  paint_patterns(painter, theme);
  paint_legend(painter, theme);
}

}  // namespace ptescope::views
