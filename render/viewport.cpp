#include "render/viewport.h"

#include <QLineF>
#include <algorithm>
#include <ranges>

#include "render/fonts.h"

namespace ptescope::render {
namespace {

constexpr double kLegendRowHeight = 20;
constexpr double kHitRadiusPixels = 3;

/// Wraps the legend entries into rows at the bottom of `frame`, fills `positions`, and returns the total height.
double layout_legend(const Scene& scene, const QRectF& frame, std::vector<QPointF>& positions) {
  if (scene.legend.empty()) return 0;
  constexpr double kMargin = 12;
  QPointF next_position(frame.left() + kMargin, 0);
  for (const LegendEntry& entry : scene.legend) {
    const double width = kLegendSampleWidth + measure_text_width(entry.label, kChartTextSize);
    if (next_position.x() + width > frame.right() - kMargin && !positions.empty()) {
      next_position = {frame.left() + kMargin, next_position.y() + kLegendRowHeight};
    }
    positions.push_back(next_position);
    next_position.rx() += width + 16;
  }
  for (QPointF& position : positions) position.ry() += frame.bottom() - next_position.y() - kLegendRowHeight / 2 - 4;
  return next_position.y() + kLegendRowHeight + 8;
}

/// Returns the width in pixels of the label margin to the left of a chart. The width does not depend on the zoom, so
/// the plot does not shift while zooming.
double compute_label_margin(const Scene& scene) {
  double width = scene.y_axis ? 62 : 0;
  for (const HeaderRow& row : scene.header_rows) width = std::max(width, measure_text_width(row.label, kChartTextSize));
  if (!scene.y_axis) return width + 16;
  // Measure the tick labels of the entire y range, as if the plot were 1000 pixels high.
  for (const AxisTick& tick : scene.y_axis->compute_ticks(scene.bounds.top(), scene.bounds.bottom(), 1000)) {
    width = std::max(width, measure_text_width(tick.label, kChartTextSize));
  }
  return std::ceil(std::min(width, 180.0)) + (scene.y_axis->title.isEmpty() ? 20 : 34);
}

bool is_near_line(const SceneItem& line, const RectMapping& mapping, QPointF pixel) {
  for (qsizetype index = 1; index < line.points.size(); ++index) {
    const QPointF start = mapping.map(line.points[index - 1]);
    const QPointF segment = mapping.map(line.points[index]) - start;
    const double length_squared = std::max(QPointF::dotProduct(segment, segment), 1e-9);
    // `t` is the fraction along `segment` of the point that is nearest to `pixel`.
    const double t = std::clamp(QPointF::dotProduct(pixel - start, segment) / length_squared, 0.0, 1.0);
    if (QLineF(start + t * segment, pixel).length() <= 2 * kHitRadiusPixels) return true;
  }
  return false;
}

/// Returns the tag index of the topmost item of `layer` at `pixel`, or -1.
int find_tag_in_layer(const SceneLayer& layer, const RectMapping& mapping, QPointF pixel) {
  const QPointF radius(kHitRadiusPixels, kHitRadiusPixels);
  const SceneLayer::QueryResult candidates =
      layer.query_region(mapping.get_inverse().map(QRectF(pixel - radius, pixel + radius)));
  // A thin box within `kHitRadiusPixels` of `pixel` counts as a hit. It takes priority over a large item behind it, but
  // not over an item in front of it that contains `pixel`.
  int thin_item_tag_index = -1;
  for (const int index : candidates.items | std::views::reverse) {
    const SceneItem& item = layer.get_items()[index];
    if (item.tag_index < 0) continue;
    const QRectF box = mapping.map(item.bounds);
    const bool is_thin = !item.is_line() && std::min(box.width(), box.height()) < kHitRadiusPixels;
    if (item.is_line() ? is_near_line(item, mapping, pixel) : box.contains(pixel)) {
      return is_thin || thin_item_tag_index < 0 ? item.tag_index : thin_item_tag_index;
    }
    if (is_thin && thin_item_tag_index < 0) thin_item_tag_index = item.tag_index;
  }
  return thin_item_tag_index;
}

}  // namespace

Viewport::Viewport(const Scene& scene, const QRectF& frame, const QRectF& visible_rect) : frame(frame) {
  QRectF plot = frame.adjusted(0, 0, 0, -layout_legend(scene, frame, legend_positions));
  if (scene.is_chart()) {
    // Reserve pixels for the labels on the left, the header above, and the x axis labels and title below.
    plot.adjust(compute_label_margin(scene), 10 + scene.get_header_height(), -16,
                scene.x_axis->title.isEmpty() ? -22 : -38);
  }
  plot.setSize(plot.size().expandedTo({1, 1}));
  body = {visible_rect, plot};
  const double header_height = std::max(scene.get_header_height(), 1.0);
  header = {{visible_rect.x(), 0, visible_rect.width(), header_height},
            {plot.x(), plot.y() - header_height, plot.width(), header_height}};
}

Viewport::Viewport(const Scene& scene, const QRectF& frame) : Viewport(scene, frame, scene.bounds) {
  if (!scene.is_chart()) body.from = compute_fitted_rect(scene.bounds, body.to.size());
}

int Viewport::find_tag_at(const Scene& scene, QPointF pixel) const {
  if (body.to.contains(pixel)) return find_tag_in_layer(scene.body, body, pixel);
  return header.to.contains(pixel) ? find_tag_in_layer(scene.header, header, pixel) : -1;
}

QRectF compute_fitted_rect(const QRectF& area, QSizeF viewport_size, double max_scale) {
  const double scale =
      std::min({max_scale, viewport_size.width() / area.width(), viewport_size.height() / area.height()});
  QRectF visible_rect(QPointF(), viewport_size / scale);
  visible_rect.moveCenter(area.center());
  return visible_rect;
}

}  // namespace ptescope::render
