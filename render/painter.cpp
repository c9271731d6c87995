#include "render/painter.h"

#include "render/fonts.h"
#include "render/item_painter.h"

namespace ptescope::render {
namespace {

/// Paints the axes, header labels, legend and cursor, in pixel coordinates.
class FramePainter {
 public:
  FramePainter(QPainter& painter, const Scene& scene, const Viewport& viewport, Theme theme)
      : painter_(painter),
        scene_(scene),
        viewport_(viewport),
        plot_rect_(viewport.body.to),
        pixel_painter_(painter, {viewport.frame, viewport.frame}, theme, /*detail_scale=*/1) {}

  void paint_x_axis(const ChartAxis& axis, std::optional<int> cursor_instruction_index) {
    const QRectF& visible_rect = viewport_.body.from;
    for (const AxisTick& tick : axis.compute_ticks(visible_rect.left(), visible_rect.right(), plot_rect_.width())) {
      const double x = viewport_.body.map(QPointF(tick.position, 0)).x();
      draw_line({x, axis.has_grid ? plot_rect_.top() : plot_rect_.bottom()}, {x, plot_rect_.bottom() + 4},
                ColorRole::Border);
      const double half_label_width = measure_text_width(tick.label, kChartTextSize) / 2;
      const double label_center_x =
          std::max(std::min(x, viewport_.frame.right() - half_label_width), viewport_.frame.left() + half_label_width);
      const double cursor_x =
          cursor_instruction_index ? viewport_.body.map(QPointF(*cursor_instruction_index + 0.5, 0)).x() : qInf();
      // Skip a tick label that the cursor's label would overlap.
      if (std::abs(cursor_x - label_center_x) < 2 * half_label_width + 16) continue;
      draw_label(tick.label, {label_center_x, plot_rect_.bottom() + 5, 0, 16}, Qt::AlignCenter);
    }
    draw_line(plot_rect_.bottomLeft(), plot_rect_.bottomRight(), {ColorRole::SecondaryText, 0.6F});
    draw_label(axis.title, {plot_rect_.left(), plot_rect_.bottom() + 21, plot_rect_.width(), 16}, Qt::AlignCenter);
  }

  void paint_y_axis(const ChartAxis& axis) {
    const QRectF& visible_rect = viewport_.body.from;
    for (const AxisTick& tick : axis.compute_ticks(visible_rect.top(), visible_rect.bottom(), plot_rect_.height())) {
      const double y = viewport_.body.map(QPointF(0, tick.position)).y();
      if (y < plot_rect_.top() - 1 || y > plot_rect_.bottom() + 1) continue;
      if (axis.has_grid) draw_line({plot_rect_.left() - 4, y}, {plot_rect_.right(), y}, {ColorRole::Border, 0.6F});
      draw_side_label(tick.label, std::max(y, plot_rect_.top() + 4));
    }
    painter_.save();
    painter_.translate(viewport_.frame.left() + 12, plot_rect_.center().y());
    painter_.rotate(-90);
    draw_label(elide_text(axis.title, plot_rect_.height(), kChartTextSize), {}, Qt::AlignCenter);
    painter_.restore();
  }

  void paint_header_labels() {
    for (const HeaderRow& row : scene_.header_rows) {
      draw_side_label(row.label, viewport_.header.to.top() + row.top + row.height / 2);
    }
  }

  void paint_cursor(int instruction_index) {
    const double x = viewport_.body.map(QPointF(instruction_index + 0.5, 0)).x();
    if (x < plot_rect_.left() || x > plot_rect_.right()) return;
    pixel_painter_.paint(
        {.bounds = {x - 1, viewport_.header.to.top(), 2, plot_rect_.bottom() - viewport_.header.to.top() + 4},
         .fill = ColorRole::Accent});
    const QString text = format_interval_label({instruction_index, instruction_index});
    const double width = measure_text_width(text, kChartTextSize, /*bold=*/true) + 14;
    pixel_painter_.paint(
        {.bounds = {std::min(x - width / 2, viewport_.frame.right() - width - 1), plot_rect_.bottom() + 4, width, 17},
         .fill = ColorRole::Accent,
         .radius = 4,
         .title = text,
         .bold = true,
         .text_color = ColorRole::Background});
  }

  void paint_legend() {
    for (std::size_t index = 0; index < scene_.legend.size(); ++index) {
      const QPointF position = viewport_.legend_positions[index];
      SceneItem sample = scene_.legend[index].sample;
      sample.bounds = {position.x(), position.y() - 6, kLegendSampleWidth - 6, 12};
      if (!sample.fill) sample.points = QList<QPointF>{position, position + QPointF(sample.bounds.width(), 0)};
      pixel_painter_.paint(sample);
      draw_label(scene_.legend[index].label, {position.x() + kLegendSampleWidth, position.y(), 0, 0}, Qt::AlignLeft);
    }
  }

 private:
  void draw_line(QPointF from, QPointF to, ThemeColor color) {
    pixel_painter_.paint({.points = QList<QPointF>{from, to}, .stroke = color});
  }
  void draw_label(const QString& text, const QRectF& box, Qt::Alignment align) {
    pixel_painter_.draw_text(text, box, align, ColorRole::SecondaryText, kChartTextSize);
  }
  /// Draws `text` right-aligned in the margin to the left of the plot, vertically centered on `y`.
  void draw_side_label(const QString& text, double y) {
    const double available_width = plot_rect_.left() - viewport_.frame.left() - 12;
    draw_label(elide_text(text, available_width, kChartTextSize), {plot_rect_.left() - 8, y, 0, 0}, Qt::AlignRight);
  }

  QPainter& painter_;
  const Scene& scene_;
  const Viewport& viewport_;
  QRectF plot_rect_;
  ItemPainter pixel_painter_;
};

}  // namespace

void paint_scene(QPainter& painter, const Scene& scene, const Viewport& viewport, Theme theme, const Overlay& overlay) {
  painter.save();
  painter.fillRect(viewport.frame, resolve_color(ColorRole::Background, theme));
  FramePainter frame_painter(painter, scene, viewport, theme);
  if (scene.y_axis) frame_painter.paint_y_axis(*scene.y_axis);
  if (scene.x_axis) frame_painter.paint_x_axis(*scene.x_axis, overlay.cursor);
  frame_painter.paint_header_labels();
  frame_painter.paint_legend();
  const auto paint_layer = [&](const SceneLayer& layer, const RectMapping& mapping) {
    painter.save();
    painter.setClipRect(mapping.to.toAlignedRect().adjusted(0, 0, 1, 1), Qt::IntersectClip);
    ItemPainter(painter, mapping, theme, scene.is_chart() ? 1 : mapping.get_scale_x())
        .paint(layer, scene.tags, overlay);
    painter.restore();
  };
  paint_layer(scene.body, viewport.body);
  paint_layer(scene.header, viewport.header);
  if (overlay.cursor) frame_painter.paint_cursor(*overlay.cursor);
  painter.restore();
}

void paint_thumbnail(QPainter& painter, const Scene& scene, const RectMapping& mapping, Theme theme) {
  ItemPainter(painter, mapping, theme, /*detail_scale=*/0).paint(scene.body, scene.tags, /*overlay=*/{});
}

}  // namespace ptescope::render
