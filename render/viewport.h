#pragma once

#include <QRectF>

#include "render/scene.h"

namespace ptescope::render {

/// Maps the scene rectangle `from` onto the pixel rectangle `to`. It subtracts the origin of `from` before scaling, so
/// it loses less precision at a high zoom than a QTransform does.
struct RectMapping {
  QRectF from;
  QRectF to;

  double get_scale_x() const { return to.width() / from.width(); }
  double get_scale_y() const { return to.height() / from.height(); }
  QPointF map(QPointF point) const {
    return {to.x() + (point.x() - from.x()) * get_scale_x(), to.y() + (point.y() - from.y()) * get_scale_y()};
  }
  QRectF map(const QRectF& rect) const { return {map(rect.topLeft()), map(rect.bottomRight())}; }
  RectMapping get_inverse() const { return {to, from}; }
};

/// The layout of a scene's body, header and legend within a pixel rectangle.
struct Viewport {
  /// Shows the entire `scene`. A scene that is not a chart is never enlarged.
  Viewport(const Scene& scene, const QRectF& frame);
  /// Shows the part of `scene` inside `visible_rect`, which is in scene coordinates.
  Viewport(const Scene& scene, const QRectF& frame, const QRectF& visible_rect);

  /// Returns the tag index of the topmost item under `pixel`, or -1.
  int find_tag_at(const Scene& scene, QPointF pixel) const;

  QRectF frame;                           ///< The whole area in pixels, including the axes, header and legend.
  RectMapping body;                       ///< Maps the visible part of `Scene::body` to pixels.
  RectMapping header;                     ///< Maps the visible part of `Scene::header` to pixels.
  std::vector<QPointF> legend_positions;  ///< The midpoint of the left edge of each legend entry.
};

inline constexpr double kChartTextSize = 11;      ///< The font size of axis labels and legends, in pixels.
inline constexpr double kLegendSampleWidth = 22;  ///< The pixels reserved for the color sample before a legend label.

/// Returns the scene rectangle to show in a viewport of `viewport_size` pixels, so that `area` is centered and fits at
/// a uniform scale of at most `max_scale`.
QRectF compute_fitted_rect(const QRectF& area, QSizeF viewport_size, double max_scale = 1);

}  // namespace ptescope::render
