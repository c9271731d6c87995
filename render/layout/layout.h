#pragma once

#include <QPolygonF>
#include <QSizeF>
#include <compare>
#include <cstdint>
#include <vector>

/// Sugiyama-style layered layout of an acyclic graph, from top to bottom, in near-linear time. No nodes overlap, and no
/// edge passes through a node.
namespace ptescope::render {

struct LayoutNode {
  /// Constrains a node to the first or the last rank.
  enum class Pin : std::uint8_t { None, Top, Bottom };

  /// `left` and `right` are the node's extents on each side of its vertical center line.
  double left = 0;
  double right = 0;
  double height = 0;
  double caption_height = 0;     ///< Space reserved below the node, where its edges stay vertical.
  double max_fan_in_offset = 0;  ///< The maximum distance of an incoming edge's end from the center line.
  Pin pin = Pin::None;

  auto operator<=>(const LayoutNode&) const = default;
};

/// `from` and `to` are indices into `LayoutGraph::nodes`.
struct LayoutEdge {
  int from = 0;
  int to = 0;
  double from_offset = 0;  ///< The x offset of the edge's start from the center line of node `from`.
  double to_offset = 0;    ///< The x offset of the edge's end from the center line of node `to`.

  auto operator<=>(const LayoutEdge&) const = default;
};

struct LayoutGraph {
  std::vector<LayoutNode> nodes;
  std::vector<LayoutEdge> edges;

  auto operator<=>(const LayoutGraph&) const = default;
};

struct GraphLayout {
  std::vector<QPointF> nodes;  ///< The top of each node's center line.
  /// Per edge, its polyline. Edges that start at the same point share one chain of line segments, which is drawn only
  /// once: the polyline of each such edge starts where the next shorter one leaves the chain. If the layout would need
  /// too many dummy vertices (one for each rank that a chain crosses), the longest edges get empty polylines.
  std::vector<QPolygonF> routes;
  QSizeF size;
};

GraphLayout compute_graph_layout(const LayoutGraph& graph);

}  // namespace ptescope::render
