#pragma once

#include <map>

#include "render/graph/graph_model.h"
#include "render/scene.h"

namespace ptescope::render {

/// Selects what a node's color shows. `Kind` (of operator) and `Backend` are categories. The later modes are
/// quantities, drawn as a heat map: `Bytes` is bytes written, `Arithmetic` is FLOPs and `Time` is measured seconds.
enum class ColorBy { Kind, Backend, Bytes, Arithmetic, Time };

/// Assigns labels and colors to a graph's nodes and edges, and adds their legend entries to a scene.
class GraphStyle {
 public:
  GraphStyle(const GraphModel& model, ColorBy color_by, Scene& scene);

  /// Returns an item sized to its text and positioned at the origin.
  SceneItem make_node_item(int element_index);
  /// Returns the node that is drawn next to a collapsed group to represent the state elements inside the group.
  SceneItem make_state_summary_item(const std::vector<int>& element_indices);
  /// Returns the box around an expanded group. The caller sets its size.
  SceneItem make_region_item(int element_index);
  SceneItem make_edge_item(GraphModel::EdgeKind edge_kind);
  /// Returns the shape of the edge's tensor, such as "1×8×64", or an empty string if its value is not a tensor.
  QString get_edge_label(const GraphModel::Edge& edge);

  /// Sets the quantity at the top of the heat map scale and, if it is positive, adds the scale's legend entries. Call
  /// it before `apply_heat`.
  void set_max_heat(double max_heat);
  /// Returns the quantity that the color mode shows (bytes, FLOPs or seconds) for an element, or 0 if there is none.
  double compute_heat(int element_index) const;
  /// Fills `item` with the heat map color of the element, unless the element's quantity is 0.
  void apply_heat(int element_index, SceneItem& item) const;

 private:
  void style_operator(int element_index, SceneItem& item);
  void style_group(int element_index, SceneItem& item);
  /// Sets the fill and stroke of `item`, and adds a legend entry unless `legend_label` is empty.
  void apply_color(SceneItem& item, ColorRole color_role, float opacity, const QString& legend_label);
  const QString& get_shape_label(const Tensor& tensor);

  const GraphModel& model_;
  ColorBy color_by_;
  Scene& scene_;
  double max_heat_ = 0;
  /// The label of each operator. Labels are cached, because a deep graph repeats a few strings many times.
  std::map<const Operator*, QString> name_cache_;
  /// Keyed by dtype, the name of the encoding or sub-byte type, shape dynamism and sizes.
  std::map<std::tuple<DType, std::string, ShapeDynamism, Shape>, QString, std::less<>> shape_label_cache_;
};

}  // namespace ptescope::render
