#pragma once

#include <QPolygonF>
#include <QRectF>
#include <QString>
#include <vector>

#include "render/palette.h"

namespace ptescope::render {

/// The end of a polyline that has an arrowhead. The arrowhead points down at the end, or up at the start.
enum class ArrowPosition : std::uint8_t { None, AtEnd, AtStart };

/// A box, or a polyline if `points` is not empty. A box with neither fill nor stroke draws only its text.
struct SceneItem {
  QRectF bounds = {};     ///< For a line, computed from `points`.
  QPolygonF points = {};  ///< If `is_curved`, each diagonal segment is an S-curve with vertical end tangents.
  ThemeColor fill = {};
  ThemeColor stroke = {};
  Qt::BrushStyle hatch = Qt::NoBrush;  ///< Drawn in the stroke color, as a redundant cue for color-blind users.
  Qt::PenStyle pen_style = Qt::SolidLine;
  float radius = 0;  ///< The corner radius of a box.
  bool is_curved = false;
  ArrowPosition arrow = ArrowPosition::None;
  /// Drawn only if it fits, and never outside a box. A line's title is drawn above its left end.
  QString title = {};
  QString detail = {};  ///< Smaller lines under the title.
  Qt::Alignment align = Qt::AlignCenter;
  float text_size = 11;  ///< The font size of `title`, in pixels at scale 1.
  bool bold = false;
  ThemeColor text_color = ColorRole::Text;
  int tag_index = -1;  ///< Index into `Scene::tags`. With -1, hit testing ignores the item.

  bool is_line() const { return !points.empty(); }
};

/// Items in painting order (filled items are painted first), with a bounding volume hierarchy. A query merges items
/// that are too small to see into clusters, so its cost depends on the viewport size rather than on the item count.
class SceneLayer {
 public:
  /// A group of items that is too small to draw individually at the current scale.
  struct Cluster {
    QRectF bounds;
    int largest_index = 0;  ///< The index of the item with the largest filled area.
    double coverage = 0;    ///< The fraction of `bounds` that the items fill.
  };
  struct QueryResult {
    std::vector<int> items;  ///< Indices into `get_items()`, in ascending order.
    std::vector<Cluster> clusters;
  };

  void add_item(SceneItem item);
  void reserve(std::size_t count) { items_.reserve(count); }
  /// Call once, after the last `add_item`.
  void build_index();

  const std::vector<SceneItem>& get_items() const { return items_; }
  /// Returns the bounding box of all items. It is empty before `build_index` is called.
  QRectF get_bounds() const { return tree_.empty() ? QRectF() : tree_[1].bounds.to_rect(); }
  /// Returns the items that intersect `area`. A subtree of at least 16 items that is narrower or shorter than
  /// `min_size` is returned as one cluster instead, unless it contains a straight line.
  QueryResult query_region(const QRectF& area, QSizeF min_size = {0, 0}) const;

 private:
  /// Unlike QRectF, a box with zero width or height still intersects others.
  struct BoundingBox {
    double left = qInf(), top = qInf(), right = -qInf(), bottom = -qInf();

    static BoundingBox from_rect(const QRectF& rect) { return {rect.left(), rect.top(), rect.right(), rect.bottom()}; }
    QRectF to_rect() const { return {QPointF(left, top), QPointF(right, bottom)}; }
    bool intersects(const BoundingBox& other) const;
    void expand_to_include(const BoundingBox& other);
  };
  struct Node {
    BoundingBox bounds;
    int largest_index = -1;  ///< The index of the item with the largest filled area, or -1 if the node is empty.
    int item_count = 0;
    double area = 0;  ///< The sum of the items' filled areas.
    /// Straight lines mark limits or positions, so they are never merged into a cluster.
    bool has_straight_line = false;
  };

  /// Adds the bounds and the totals of `child` to `node`.
  void merge_node(Node& node, const Node& child) const;

  std::vector<SceneItem> items_;
  std::vector<int> sorted_indices_;  ///< Item indices, sorted by size class and then by position.
  std::vector<Node> tree_;  ///< An implicit binary tree rooted at index 1. Each leaf covers part of `sorted_indices_`.
};

}  // namespace ptescope::render
