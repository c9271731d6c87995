#include "render/item_painter.h"

#include <QPainterPath>
#include <algorithm>
#include <cmath>

#include "render/fonts.h"

namespace ptescope::render {
namespace {

constexpr double kMinTextPixels = 6;  // Text with a smaller font size is not drawn.
// A box with a shorter side than this has no outline, and a curve that spans at most this height is drawn straight.
constexpr double kMinOutlinedPixels = 4;
constexpr qsizetype kMinElidedLength = 11;  // Text elided to fewer characters is unreadable and is not drawn.
constexpr double kLineSpacing = 1.3;        // The line height, as a multiple of the font size.
constexpr double kDetailTextScale = 0.88;   // The font size of `SceneItem::detail`, relative to that of the title.

ColorRole get_emphasis_color(Emphasis emphasis) {
  if (emphasis == Emphasis::Producer) return kInputColor;
  return emphasis == Emphasis::Consumer ? kOutputColor : ColorRole::Accent;
}

/// Clips `box` to `clip_bounds`. Unlike QRectF::intersected, it preserves a rectangle with zero area.
QRectF clip_rect(const QRectF& box, const QRectF& clip_bounds) {
  const auto clamp_point = [&](QPointF point) {
    return QPointF(std::clamp(point.x(), clip_bounds.left(), clip_bounds.right()),
                   std::clamp(point.y(), clip_bounds.top(), clip_bounds.bottom()));
  };
  return {clamp_point(box.topLeft()), clamp_point(box.bottomRight())};
}

/// Returns the center of the pixel that contains `point`, where a one-pixel line is sharp.
QPointF snap_to_pixel_center(QPointF point) { return {std::floor(point.x()) + 0.5, std::floor(point.y()) + 0.5}; }

}  // namespace

ItemPainter::ItemPainter(QPainter& painter, const RectMapping& mapping, Theme theme, double detail_scale)
    : painter_(painter), mapping_(mapping), theme_(theme), detail_scale_(detail_scale) {}

void ItemPainter::paint(const SceneLayer& layer, const std::vector<ItemTag>& tags, const Overlay& overlay) {
  const RectMapping inverse_mapping = mapping_.get_inverse();
  // Query the visible area plus a 4-pixel margin. A group of items that is under 4 pixels wide or under 2 pixels high
  // is returned as one `SceneLayer::Cluster`.
  const SceneLayer::QueryResult query_result =
      layer.query_region(inverse_mapping.map(mapping_.to.adjusted(-4, -4, 4, 4)),
                         {4 * inverse_mapping.get_scale_x(), 2 * inverse_mapping.get_scale_y()});
  std::vector<const SceneItem*> selected_items;
  const auto paint_items = [&](bool filled) {
    for (const int index : query_result.items) {
      const SceneItem& item = layer.get_items()[index];
      if (static_cast<bool>(item.fill) != filled) continue;
      const bool has_tag = item.tag_index >= 0;
      const Emphasis emphasis =
          has_tag && overlay.emphasis ? overlay.emphasis(item, tags[item.tag_index]) : Emphasis::None;
      paint(item, emphasis, has_tag && item.tag_index == overlay.hovered_tag_index);
      if (emphasis == Emphasis::Selected && item.fill && item.radius == 0) selected_items.push_back(&item);
    }
  };
  // Clusters are painted over filled boxes, which may be their enclosing regions, and under lines and labels.
  paint_items(/*filled=*/true);
  for (const SceneLayer::Cluster& cluster : query_result.clusters) {
    const SceneItem& item = layer.get_items()[cluster.largest_index];
    const ColorRole color_role =
        item.fill && item.fill.role != ColorRole::Background ? item.fill.role : item.stroke.role;
    if (color_role == ColorRole::None) continue;
    // Graph nodes (rounded items) vary in color, so their clusters are gray instead of the largest item's color.
    fill_pixels(mapping_.map(cluster.bounds),
                {item.radius > 0 ? ColorRole::Gray : color_role, static_cast<float>(0.38 + 0.24 * cluster.coverage)});
  }
  paint_items(/*filled=*/false);
  // Repaint the outlines of selected boxes, which adjacent items may have covered.
  for (const SceneItem* item : selected_items) paint({.bounds = item->bounds}, Emphasis::Selected);
}

void ItemPainter::paint(const SceneItem& item, Emphasis emphasis, bool is_hovered) {
  ItemStyle style{item.fill, item.stroke, item.text_color};
  if (emphasis == Emphasis::Faded) {
    for (ThemeColor* color : {&style.fill, &style.stroke, &style.text}) color->opacity *= 0.3F;
  } else if (emphasis != Emphasis::None) {
    style.stroke = get_emphasis_color(emphasis);
    style.stroke_width = 2;
    if (emphasis == Emphasis::Match && style.fill) style.fill = {ColorRole::Accent, 0.25F};
  } else if (is_hovered && (style.stroke || style.fill)) {
    style.stroke = ColorRole::Text;
  }
  if (item.is_line()) {
    paint_line(item, style);
  } else {
    paint_box(item, style);
  }
}

void ItemPainter::fill_pixels(const QRectF& box, ThemeColor color) {
  const QRectF clipped = clip_rect(box, mapping_.to);
  const int left = qRound(clipped.left());
  const int top = qRound(clipped.top());
  painter_.setRenderHint(QPainter::Antialiasing, false);
  painter_.fillRect(left, top, std::max(qRound(clipped.right()) - left, 1), std::max(qRound(clipped.bottom()) - top, 1),
                    resolve_color(color, theme_));
}

void ItemPainter::paint_box(const SceneItem& item, const ItemStyle& style) {
  const QRectF box = mapping_.map(item.bounds);
  const double min_side = std::min(box.width(), box.height());
  if (min_side < kMinOutlinedPixels && style.stroke_width == 1) {
    // The box is too thin for both fill and outline, so it is filled with one color: the mean of the two if they
    // have the same role, or else the outline color if there is one.
    const ThemeColor blended{style.stroke.role, (style.stroke.opacity + style.fill.opacity) / 2};
    if (style.fill)
      fill_pixels(box, style.stroke && style.fill.role == style.stroke.role ? blended
                       : style.stroke                                       ? style.stroke
                                                                            : style.fill);
    return;
  }
  const double radius = std::min(item.radius * detail_scale_, min_side / 2);
  const bool is_rounded = radius >= 2;
  const double margin = is_rounded ? radius + 2 : 1;
  const QRectF clipped = clip_rect(box, mapping_.to.adjusted(-margin, -margin, margin, margin));
  const QRectF outline(snap_to_pixel_center(clipped.topLeft()), snap_to_pixel_center(clipped.bottomRight()));
  const QPen pen = style.stroke ? QPen(resolve_color(style.stroke, theme_), style.stroke_width, item.pen_style,
                                       Qt::FlatCap, Qt::MiterJoin)
                                : QPen(Qt::NoPen);
  if (is_rounded && (style.fill || style.stroke)) {
    painter_.setRenderHint(QPainter::Antialiasing);
    painter_.setPen(pen);
    painter_.setBrush(style.fill ? QBrush(resolve_color(style.fill, theme_)) : QBrush());
    painter_.drawRoundedRect(outline, radius, radius);
  } else {
    if (style.fill) fill_pixels(box, style.fill);
    if (item.hatch != Qt::NoBrush) {
      const ThemeColor hatch_color{item.stroke.role, std::min(style.fill.opacity + 0.25F, 1.0F)};
      painter_.fillRect(clip_rect(box, mapping_.to).toRect(), QBrush(resolve_color(hatch_color, theme_), item.hatch));
    }
    if (style.stroke) {
      painter_.setRenderHint(QPainter::Antialiasing, false);
      painter_.setPen(pen);
      painter_.setBrush(Qt::NoBrush);
      painter_.drawRect(QRectF(QPointF(clipped.topLeft().toPoint()), QPointF(clipped.bottomRight().toPoint())));
    }
  }
  if (!item.title.isEmpty() && item.text_size * detail_scale_ >= kMinTextPixels) paint_box_text(item, box, style);
}

void ItemPainter::paint_box_text(const SceneItem& item, const QRectF& box, const ItemStyle& style) {
  // Integer font sizes limit the number of glyph caches created while zooming.
  const double title_size = std::floor(item.text_size * detail_scale_ + 0.01);
  const double detail_size = std::floor(item.text_size * kDetailTextScale * detail_scale_ + 0.4);
  const double title_height = item.text_size * detail_scale_ * kLineSpacing;
  const double detail_height = title_height * kDetailTextScale;
  const double padding = item.fill || item.stroke ? std::max(4.0, std::min<double>(item.radius, 8)) * detail_scale_ : 0;
  // In a box with square corners, or taller than half the viewport, the text is positioned within the visible part.
  const bool uses_visible_part = box.height() > mapping_.to.height() / 2 || item.radius == 0;
  QRectF text_rect =
      (uses_visible_part && padding > 0 ? clip_rect(box, mapping_.to) : box).adjusted(padding, 0, -padding, 0);
  if (item.radius > 0) text_rect.setTop(box.top());
  if (item.align & Qt::AlignTop && text_rect.height() > title_height + 2 * padding)
    text_rect.adjust(0, padding * 0.75, 0, 0);
  if (text_rect.height() < title_size + 1) return;
  const QString title = elide_text(item.title, text_rect.width() + 0.5, title_size, item.bold);
  if (title.size() < std::min(item.title.size(), kMinElidedLength)) return;

  QStringList detail_lines =
      detail_size >= kMinTextPixels ? item.detail.split('\n', Qt::SkipEmptyParts) : QStringList();
  while (!detail_lines.empty() && title_height + detail_lines.size() * detail_height > text_rect.height())
    detail_lines.removeLast();
  const double spare_height = text_rect.height() - title_height - detail_lines.size() * detail_height;
  QRectF line_rect(text_rect.left(),
                   text_rect.top() + (item.align & Qt::AlignTop ? std::min(spare_height / 2, 0.0) : spare_height / 2),
                   text_rect.width(), title_height);
  draw_text(title, line_rect, item.align, style.text, title_size, item.bold);
  for (const QString& detail : detail_lines) {
    line_rect = {line_rect.left(), line_rect.bottom(), line_rect.width(), detail_height};
    const QString elided = elide_text(detail, text_rect.width() + 0.5, detail_size);
    if (elided != detail && elided.size() <= kMinElidedLength) continue;
    draw_text(elided, line_rect, item.align, {ColorRole::Text, style.text.opacity * 0.72F}, detail_size);
  }
}

void ItemPainter::paint_line(const SceneItem& item, const ItemStyle& style) {
  const QRectF clip_bounds = mapping_.to.adjusted(-8, -8, 8, 8);
  QPainterPath path;
  QPointF last_point = snap_to_pixel_center(mapping_.map(item.points.front()));
  for (qsizetype index = 1; index < item.points.size(); ++index) {
    QPointF from = std::exchange(last_point, snap_to_pixel_center(mapping_.map(item.points[index])));
    QPointF to = last_point;
    if (std::max(from.y(), to.y()) < clip_bounds.top() || std::min(from.y(), to.y()) > clip_bounds.bottom()) continue;
    const bool is_diagonal = from.x() != to.x() && from.y() != to.y();
    if (!is_diagonal &&
        (std::max(from.x(), to.x()) < clip_bounds.left() || std::min(from.x(), to.x()) > clip_bounds.right()))
      continue;
    if (!is_diagonal) {  // Clip first, or Qt would compute dashes along the off-screen part.
      const QRectF clipped = clip_rect({from, to}, clip_bounds);
      from = clipped.topLeft();
      to = clipped.bottomRight();
    }
    if (path.elementCount() == 0 || path.currentPosition() != from) path.moveTo(from);
    const double middle_y = (from.y() + to.y()) / 2;
    if (item.is_curved && is_diagonal && std::abs(to.y() - from.y()) > kMinOutlinedPixels) {
      path.cubicTo({from.x(), middle_y}, {to.x(), middle_y}, to);
    } else {
      path.lineTo(to);
    }
  }
  painter_.setRenderHint(QPainter::Antialiasing, item.is_curved && detail_scale_ > 0.1);
  painter_.strokePath(path, QPen(resolve_color(style.stroke, theme_), style.stroke_width, item.pen_style, Qt::FlatCap));
  if (item.arrow == ArrowPosition::AtEnd) paint_arrow(last_point, /*direction=*/1, style.stroke);
  if (item.arrow == ArrowPosition::AtStart)
    paint_arrow(snap_to_pixel_center(mapping_.map(item.points.front())), /*direction=*/-1, style.stroke);

  if (item.title.isEmpty() || detail_scale_ != 1) return;
  const QRectF visible_bounds = clip_rect(mapping_.map(item.bounds), mapping_.to);
  const QRectF label_rect(visible_bounds.left() + 6, visible_bounds.top() - item.text_size - 4,
                          visible_bounds.width() - 12, item.text_size + 2);
  if (label_rect.top() < mapping_.to.top()) return;
  draw_text(elide_text(item.title, label_rect.width(), item.text_size), label_rect, Qt::AlignLeft, style.text,
            item.text_size);
}

void ItemPainter::paint_arrow(QPointF tip_position, double direction, ThemeColor color) {
  const double length = 6.5 * detail_scale_;
  if (length < 3 || !mapping_.to.contains(tip_position)) return;
  const std::array<QPointF, 3> corners{tip_position, tip_position + QPointF(-length / 2, -length * direction),
                                       tip_position + QPointF(length / 2, -length * direction)};
  painter_.setPen(Qt::NoPen);
  painter_.setBrush(resolve_color(color, theme_));
  painter_.drawConvexPolygon(corners.data(), corners.size());
}

void ItemPainter::draw_text(const QString& text, const QRectF& box, Qt::Alignment align, ThemeColor color, double size,
                            bool bold) {
  constexpr double kCapitalHeight = 0.727;  // The cap height of the embedded font, in ems.
  if (text.isEmpty()) return;
  const auto [font_entry, is_new] = fonts_.try_emplace({static_cast<int>(size), bold});
  if (is_new) font_entry->second = get_embedded_font(static_cast<int>(size), bold);
  const double spare_width = box.width() - measure_text_width(text, size, bold);
  const double indent = align & Qt::AlignLeft ? 0 : align & Qt::AlignRight ? spare_width : spare_width / 2;
  painter_.setFont(font_entry->second);
  painter_.setPen(resolve_color(color, theme_));
  painter_.drawText(QPoint(qRound(box.left() + indent), qRound(box.center().y() + size * kCapitalHeight / 2)), text);
}

}  // namespace ptescope::render
