#pragma once

#include "render/graph/graph_model.h"
#include "render/graph/graph_style.h"
#include "render/scene.h"

namespace ptescope::render {

struct GraphDrawing {
  /// `ItemTag::key` is the element index for a node, and the element index of the source node for an edge.
  Scene scene;
  /// Indexed by element: the bounds of its own box, or of the node that represents it if its group is collapsed.
  std::vector<QRectF> boxes;
};

/// Lays out `model`, drawing each group that is not `expanded` as a single node.
GraphDrawing draw_graph(const GraphModel& model, const ExpansionState& expanded, ColorBy color_by = ColorBy::Kind);

/// Draws the graph of a method, with the groups expanded as `get_initial_expansion` specifies.
Scene build_graph_scene(std::shared_ptr<const analysis::Analysis> analysis, int method_index);

}  // namespace ptescope::render
