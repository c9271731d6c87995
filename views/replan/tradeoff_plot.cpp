#include "views/replan/tradeoff_plot.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>
#include <algorithm>
#include <cmath>

#include "core/plan/recipe.h"
#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

QString describe_tradeoff(const plan::Tradeoff& tradeoff) {
  return render::format_bytes_label(tradeoff.ram_bytes) + ", " +
         render::to_display_text(plan::format_slowdown(tradeoff.estimated_slowdown));
}

}  // namespace

TradeoffPlot::TradeoffPlot(std::function<void(const plan::Tradeoff&)> on_chosen) : on_chosen_(std::move(on_chosen)) {
  setObjectName("tradeoffs");
  setAccessibleName("RAM against estimated time");
  setFocusPolicy(Qt::StrongFocus);
  setCursor(Qt::PointingHandCursor);
  setFixedHeight(10 * fontMetrics().height());
}

void TradeoffPlot::show_tradeoffs(std::vector<plan::Tradeoff> tradeoffs) {
  tradeoffs_ = std::move(tradeoffs);
  update();
}

void TradeoffPlot::show_current_plan(const plan::Tradeoff& current) {
  current_ = current;
  setAccessibleDescription(describe_tradeoff(current));
  update();
}

QRectF TradeoffPlot::get_plot_rect() const {
  const int line_height = fontMetrics().height();
  return QRectF(rect()).adjusted(fontMetrics().horizontalAdvance("8888 MiB") + 10, 1.8 * line_height, -10,
                                 -line_height - 8);
}

plan::Tradeoff TradeoffPlot::get_axis_limits() const {
  plan::Tradeoff limits{.estimated_slowdown = std::max(current_.estimated_slowdown, 0.01),
                        .ram_bytes = std::max<std::uint64_t>(current_.ram_bytes, 1)};
  for (const plan::Tradeoff& tradeoff : tradeoffs_) {
    limits.estimated_slowdown = std::max(limits.estimated_slowdown, tradeoff.estimated_slowdown);
    limits.ram_bytes = std::max(limits.ram_bytes, tradeoff.ram_bytes);
  }
  return limits;
}

QPointF TradeoffPlot::get_position(const plan::Tradeoff& tradeoff) const {
  const QRectF plot_rect = get_plot_rect();
  const plan::Tradeoff limits = get_axis_limits();
  // The time axis has a square-root scale, since most plans are near 0.
  return {plot_rect.left() + plot_rect.width() * std::sqrt(tradeoff.estimated_slowdown / limits.estimated_slowdown),
          plot_rect.bottom() - plot_rect.height() * tradeoff.ram_bytes / limits.ram_bytes};
}

const plan::Tradeoff* TradeoffPlot::find_nearest_plan(QPointF position) const {
  const auto nearest = std::ranges::min_element(tradeoffs_, {}, [&](const plan::Tradeoff& tradeoff) {
    return QLineF(position, get_position(tradeoff)).length();
  });
  return nearest == tradeoffs_.end() ? nullptr : &*nearest;
}

bool TradeoffPlot::event(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QWidget::event(event);
  const auto* help_event = static_cast<QHelpEvent*>(event);
  if (const plan::Tradeoff* nearest = find_nearest_plan(help_event->pos()))
    QToolTip::showText(help_event->globalPos(), describe_tradeoff(*nearest), this);
  return true;
}

void TradeoffPlot::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.setRenderHint(QPainter::Antialiasing);
  const auto get_color = [&](render::ColorRole role) {
    return render::resolve_color(render::ThemeColor(role), get_widget_theme(*this));
  };
  const QRectF plot_rect = get_plot_rect();
  const plan::Tradeoff limits = get_axis_limits();
  const double line_height = fontMetrics().height();
  painter.setPen(get_color(render::ColorRole::SecondaryText));
  painter.drawText(rect(), Qt::AlignTop | Qt::AlignLeft,
                   tradeoffs_.empty() ? "Comparing plans…" : "RAM against added time. Click a plan.");

  for (const double fraction : {0.0, 0.5, 1.0}) {
    const plan::Tradeoff tick{.estimated_slowdown = fraction * fraction * limits.estimated_slowdown,
                              .ram_bytes = std::uint64_t(fraction * limits.ram_bytes)};
    const QPointF position = get_position(tick);
    painter.setPen(get_color(render::ColorRole::Border));
    painter.drawLine(QLineF(plot_rect.left(), position.y(), plot_rect.right(), position.y()));
    painter.drawLine(QLineF(position.x(), plot_rect.top(), position.x(), plot_rect.bottom()));
    painter.setPen(get_color(render::ColorRole::SecondaryText));
    painter.drawText(QRectF(0, position.y() - line_height / 2, plot_rect.left() - 10, line_height), Qt::AlignRight,
                     render::format_bytes_label(tick.ram_bytes));
    const QString time_label = QString("+%1%").arg(100 * tick.estimated_slowdown, 0, 'g', 3);
    const double label_width = fontMetrics().horizontalAdvance(time_label) + 2;
    painter.drawText(QRectF(position.x() - fraction * label_width, plot_rect.bottom() + 6, label_width, line_height),
                     time_label);
  }

  QPolygonF points;
  for (const plan::Tradeoff& tradeoff : tradeoffs_) points.push_back(get_position(tradeoff));
  painter.setPen(QPen(get_color(render::kActivationColor), 1.5));
  painter.drawPolyline(points);
  painter.setBrush(get_color(render::kActivationColor));
  for (const QPointF& point : points) painter.drawEllipse(point, 3, 3);
  painter.setPen(QPen(get_color(hasFocus() ? render::ColorRole::Accent : render::ColorRole::Text), 2));
  painter.setBrush(Qt::NoBrush);
  painter.drawEllipse(get_position(current_), 7, 7);
}

void TradeoffPlot::mousePressEvent(QMouseEvent* event) {
  const plan::Tradeoff* nearest = find_nearest_plan(event->position());
  if (nearest && event->button() == Qt::LeftButton) on_chosen_(*nearest);
}

void TradeoffPlot::keyPressEvent(QKeyEvent* event) {
  if (event->key() != Qt::Key_Left && event->key() != Qt::Key_Right) return QWidget::keyPressEvent(event);
  const plan::Tradeoff* adjacent = nullptr;
  for (const plan::Tradeoff& tradeoff : tradeoffs_) {
    if (event->key() == Qt::Key_Left ? tradeoff.ram_bytes > current_.ram_bytes
                                     : tradeoff.ram_bytes < current_.ram_bytes && !adjacent) {
      adjacent = &tradeoff;
    }
  }
  if (adjacent) on_chosen_(*adjacent);
}

}  // namespace ptescope::views
