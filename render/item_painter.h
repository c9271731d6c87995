#pragma once

#include <map>

#include "render/painter.h"

namespace ptescope::render {

/// Paints scene items, mapped to pixels by one `RectMapping`. Omits details that are too small at that scale.
class ItemPainter {
 public:
  /// Font sizes, corner radii and arrowheads are multiplied by `detail_scale`.
  ItemPainter(QPainter& painter, const RectMapping& mapping, Theme theme, double detail_scale);

  /// Paints the visible items of `layer`, highlighted as `overlay` specifies. `SceneItem::tag_index` indexes `tags`.
  void paint(const SceneLayer& layer, const std::vector<ItemTag>& tags, const Overlay& overlay);
  void paint(const SceneItem& item, Emphasis emphasis = Emphasis::None, bool is_hovered = false);
  /// Draws one line of `text` with a font of `size` pixels, aligned in `box` (in pixels) but not clipped to it.
  void draw_text(const QString& text, const QRectF& box, Qt::Alignment align, ThemeColor color, double size,
                 bool bold = false);

 private:
  struct ItemStyle {
    ThemeColor fill;
    ThemeColor stroke;
    ThemeColor text;
    double stroke_width = 1;
  };

  /// Fills `box`, rounded to whole pixels and enlarged to at least one pixel, without antialiasing.
  void fill_pixels(const QRectF& box, ThemeColor color);
  void paint_box(const SceneItem& item, const ItemStyle& style);
  void paint_box_text(const SceneItem& item, const QRectF& box, const ItemStyle& style);
  void paint_line(const SceneItem& item, const ItemStyle& style);
  /// `direction` is 1 for an arrowhead that points down, and -1 for one that points up.
  void paint_arrow(QPointF tip_position, double direction, ThemeColor color);

  QPainter& painter_;
  RectMapping mapping_;
  Theme theme_;
  double detail_scale_;
  std::map<std::pair<int, bool>, QFont> fonts_;  ///< A cache, keyed by (pixel size, is bold).
};

}  // namespace ptescope::render
