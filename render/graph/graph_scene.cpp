#include "render/graph/graph_scene.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "core/support/text.h"
#include "render/fonts.h"
#include "render/layout/layout.h"

// Each expanded group is laid out separately, as a "level", and then becomes one large node of its parent level. An
// edge that crosses a group's border passes through a port: a point on its top or bottom side.
namespace ptescope::render {
namespace {

using ModelEdge = GraphModel::Edge;

// A "region" is the box that is drawn around an expanded group. These sizes are in scene units.
constexpr double kRegionTitleHeight = 16;
constexpr double kRegionPadding = 14;
constexpr double kStackDepth = 8;  // The offset of the boxes drawn behind a collapsed repeat.
constexpr double kCaptionHeight = 14;
constexpr float kCaptionSize = 10;  // The font size of a node's caption.

/// A node for an element, for the state inside a collapsed group, or for a port.
struct DrawnNode {
  int level = 0;           ///< The index of the level that contains the node.
  int index_in_level = 0;  ///< The index into that level's `nodes`.
  int element = -1;        ///< The element index, or -1 for a port.
  int inner_level = -1;    ///< The index of the level inside an expanded group, or -1 for any other node.
  SceneItem item = {};
  QString caption = {};  ///< Drawn below the node: the shape of its output, or the number of its output tensors.
  const ModelEdge* first_output = nullptr;  ///< The first outgoing tensor edge.
  /// The (scope, storage) pairs of the other outgoing tensors, which the caption counts.
  std::vector<std::pair<int, std::optional<analysis::StorageId>>> other_outputs = {};
};

/// An edge's end: a node, or a port inside that node.
struct EdgeEndpoint {
  int node = 0;   ///< An index into `GraphDrawer::nodes_`.
  int port = -1;  ///< The index of the port's node, or -1 if the edge ends at `node` itself.
};

struct DrawnEdge {
  EdgeEndpoint from;
  EdgeEndpoint to;
  const ModelEdge* model_edge = nullptr;
  int source = 0;  ///< The index of the original source node, before the edge passes through any port.
};

struct GraphDrawingLevel {
  int node = -1;  ///< The index of the node that represents this level in its parent level, or -1 for the root level.
  int depth = 0;  ///< The number of enclosing levels.
  std::vector<int> nodes = {};  ///< Indices into `GraphDrawer::nodes_`.
  std::vector<DrawnEdge> edges = {};
  const GraphLayout* layout = nullptr;
  QPointF inset = {};  ///< The offset of `layout` within the group's box.
};

class GraphDrawer {
 public:
  GraphDrawer(const GraphModel& model, const ExpansionState& expanded, ColorBy color_by)
      : model_(model),
        expanded_(expanded),
        style_(model, color_by, scene_),
        element_nodes_(model.elements.size()),
        levels_(1) {}

  GraphDrawing draw() && {
    // With over 1000 expanded elements, the drawing is about as large as the model, so memory is reserved up front.
    if (std::ranges::count(expanded_, true) > 1000) {
      nodes_.reserve(2 * model_.elements.size());
      memo_.reserve(2 * model_.edges.size());
    }
    add_children(/*group_index=*/0, /*level_index=*/0);
    // Scalar edges are added last, so that `add_edge` can omit those that duplicate a tensor edge.
    for (const bool is_scalar_pass : {false, true}) {
      for (const ModelEdge& model_edge : model_.edges) {
        if ((model_edge.kind == GraphModel::EdgeKind::Scalar) == is_scalar_pass) add_edge(model_edge);
      }
    }
    double max_heat = 0;
    for (const DrawnNode& node : nodes_) {
      if (node.element >= 0 && node.inner_level < 0) max_heat = std::max(max_heat, style_.compute_heat(node.element));
    }
    style_.set_max_heat(max_heat);
    for (GraphDrawingLevel& level : levels_ | std::views::reverse) layout_level(level);

    boxes_.resize(nodes_.size());
    scene_.body.reserve(2 * nodes_.size() + memo_.size());
    scene_.tags.reserve(nodes_.size() + memo_.size());
    emit_level(levels_.front(), {});
    scene_.analysis = model_.analysis;
    scene_.bounds = QRectF(QPointF(), levels_.front().layout->size).adjusted(-24, -24, 24, 24);
    scene_.finalize();
    GraphDrawing drawing{std::move(scene_), {}};
    drawing.boxes.reserve(element_nodes_.size());
    for (const int node_index : element_nodes_) drawing.boxes.push_back(nodes_.empty() ? QRectF() : boxes_[node_index]);
    return drawing;
  }

 private:
  int add_node(int level_index, int element_index, SceneItem item = {}) {
    const int index = static_cast<int>(nodes_.size());
    nodes_.push_back({level_index, static_cast<int>(levels_[level_index].nodes.size()), element_index,
                      /*inner_level=*/-1, std::move(item)});
    levels_[level_index].nodes.push_back(index);
    return index;
  }

  void add_children(int group_index, int level_index) {
    for (int child_index = group_index + 1; child_index < model_.elements[group_index].subtree_end;
         child_index = model_.elements[child_index].subtree_end) {
      const int subtree_end = model_.elements[child_index].subtree_end;
      if (expanded_[child_index] && subtree_end > child_index + 1) {
        const int node_index = element_nodes_[child_index] =
            add_node(level_index, child_index, style_.make_region_item(child_index));
        nodes_[node_index].inner_level = static_cast<int>(levels_.size());
        levels_.push_back({node_index, levels_[level_index].depth + 1});
        add_children(child_index, nodes_[node_index].inner_level);
        continue;
      }
      std::vector<int> state_elements;
      for (int descendant_index = child_index + 1; descendant_index < subtree_end; ++descendant_index) {
        if (model_.elements[descendant_index].kind == GraphModel::Kind::State)
          state_elements.push_back(descendant_index);
      }
      const int state_node_index = state_elements.empty() ? -1
                                                          : add_node(level_index, state_elements.front(),
                                                                     style_.make_state_summary_item(state_elements));
      std::fill(element_nodes_.begin() + child_index, element_nodes_.begin() + subtree_end,
                add_node(level_index, child_index, style_.make_node_item(child_index)));
      for (const int descendant_index : state_elements) element_nodes_[descendant_index] = state_node_index;
    }
  }

  /// Packs two indices and a 5-bit `discriminator` into one key of `memo_`. An edge's key is (source node, target node,
  /// `EdgeKind` value), where 0 is `Data`. A port's key is (source node, level, `EdgeKind` value plus 8).
  static std::uint64_t make_key(std::uint64_t first, std::uint64_t second, int discriminator) {
    return first << 34 | second << 5 | discriminator;
  }

  /// Returns the value memoized under the key, calling `factory` to create it if it is absent.
  template <class Factory>
  int get_or_create(int first, int second, int discriminator, Factory factory) {
    const auto [entry, is_new] = memo_.try_emplace(make_key(first, second, discriminator), 0);
    if (is_new) entry->second = factory();
    return entry->second;
  }

  /// Routes `model_edge` out of the groups that enclose its source, and into those that enclose its target.
  void add_edge(const ModelEdge& model_edge) {
    const int source_node_index = element_nodes_[model_edge.from];
    EdgeEndpoint from{source_node_index};
    EdgeEndpoint to{element_nodes_[model_edge.to]};
    if (model_edge.kind == GraphModel::EdgeKind::Hidden || source_node_index == to.node ||
        model_edge.to < model_.elements[model_edge.from].subtree_end)
      return;
    const int edge_kind = static_cast<int>(model_edge.kind);
    // A scalar edge is omitted if a tensor edge already connects the same two nodes.
    if (model_edge.kind == GraphModel::EdgeKind::Scalar && memo_.contains(make_key(source_node_index, to.node, 0)))
      return;
    record_output(nodes_[source_node_index], model_edge);
    const auto connect = [&](int level_index, EdgeEndpoint upper, EdgeEndpoint lower) {
      get_or_create(upper.port >= 0 ? upper.port : upper.node, lower.port >= 0 ? lower.port : lower.node, edge_kind,
                    [&] {
                      levels_[level_index].edges.push_back({upper, lower, &model_edge, source_node_index});
                      return 0;
                    });
    };
    while (nodes_[from.node].level != nodes_[to.node].level) {
      const bool exits_group = levels_[nodes_[from.node].level].depth >= levels_[nodes_[to.node].level].depth;
      const int level_index = nodes_[exits_group ? from.node : to.node].level;
      const int port_node_index = get_or_create(source_node_index, level_index, edge_kind + 8,
                                                [&] { return add_node(level_index, /*element_index=*/-1); });
      exits_group ? connect(level_index, from, {port_node_index}) : connect(level_index, {port_node_index}, to);
      (exits_group ? from : to) = EdgeEndpoint{levels_[level_index].node, port_node_index};
    }
    if (from.node != to.node) connect(nodes_[from.node].level, from, to);
  }

  std::optional<analysis::StorageId> get_edge_storage(const ModelEdge& model_edge) const {
    return model_.scopes[model_edge.scope].graph->dataflow.get_storage(model_edge.value);
  }

  /// Returns the kind of the element of `node`. For a terminal group, returns the kind of its children.
  GraphModel::Kind get_display_kind(const DrawnNode& node) const {
    const GraphModel::Kind kind = model_.elements[node.element].kind;
    return kind == GraphModel::Kind::TerminalGroup ? model_.elements[node.element + 1].kind : kind;
  }

  /// Records the tensor of `model_edge` as an output of `node`, for the node's caption.
  void record_output(DrawnNode& node, const ModelEdge& model_edge) {
    if (model_edge.kind != GraphModel::EdgeKind::Data || get_display_kind(node) == GraphModel::Kind::Input) return;
    if (!node.first_output) node.first_output = &model_edge;
    if (node.first_output == &model_edge || node.inner_level >= 0) return;
    const auto get_storage_key = [&](const ModelEdge& candidate) {
      return std::pair(candidate.scope, get_edge_storage(candidate));
    };
    if (get_storage_key(model_edge) != get_storage_key(*node.first_output))
      node.other_outputs.push_back(get_storage_key(model_edge));
  }

  /// Returns the extents of `node` and its rank constraint (`LayoutNode::pin`). Also sets `node.caption`.
  LayoutNode prepare_layout_node(DrawnNode& node) {
    if (node.element < 0) return {};
    const GraphModel::Element& element = model_.elements[node.element];
    const QSizeF size = node.item.bounds.size();
    LayoutNode measured{size.width() / 2, size.width() / 2, size.height()};
    if (node.inner_level >= 0) return measured;
    measured.max_fan_in_offset =
        std::max(size.width() / 2 - std::min<double>(node.item.radius, size.height() / 2) - 4, 0.0);
    if (element.kind == GraphModel::Kind::Repeat) measured.right += kStackDepth;
    if (element.kind == GraphModel::Kind::Repeat) measured.height += kStackDepth;
    if (get_display_kind(node) == GraphModel::Kind::Output) measured.pin = LayoutNode::Pin::Bottom;
    if (get_display_kind(node) == GraphModel::Kind::Input) measured.pin = LayoutNode::Pin::Top;
    if (node.first_output) {
      std::ranges::sort(node.other_outputs);
      const auto distinct_count = node.other_outputs.size() + 1 - std::ranges::unique(node.other_outputs).size();
      node.caption = distinct_count > 1 ? to_display_text(format_count(distinct_count, "tensor"))
                                        : style_.get_edge_label(*node.first_output);
      measured.caption_height = kCaptionHeight;
      measured.right = std::max(measured.right, std::ceil(measure_text_width(node.caption, kCaptionSize)) + 6);
    }
    return measured;
  }

  /// Returns the x offset of `endpoint` from its node's center line. Edges of different kinds get different offsets.
  double get_endpoint_offset(EdgeEndpoint endpoint, const ModelEdge& model_edge, bool is_source) const {
    const DrawnNode& node = nodes_[endpoint.node];
    if (endpoint.port >= 0) {
      const GraphDrawingLevel& inner_level = levels_[node.inner_level];
      return inner_level.inset.x() + inner_level.layout->nodes[nodes_[endpoint.port].index_in_level].x() -
             node.item.bounds.width() / 2;
    }
    if (node.element < 0) return 0;
    if (model_edge.is_back_edge()) return -14;
    if (node.inner_level >= 0 && !is_source) return 20 - node.item.bounds.width() / 2;
    return is_source && model_edge.kind == GraphModel::EdgeKind::Scalar && node.first_output ? -7 : 0;
  }

  void layout_level(GraphDrawingLevel& level) {
    LayoutGraph graph;
    graph.nodes.reserve(level.nodes.size());
    for (const int node : level.nodes) graph.nodes.push_back(prepare_layout_node(nodes_[node]));
    for (const DrawnEdge& edge : level.edges) {
      const DrawnNode& from = nodes_[edge.from.node];
      const DrawnNode& to = nodes_[edge.to.node];
      if (from.element < 0) graph.nodes[from.index_in_level].pin = LayoutNode::Pin::Top;
      if (to.element < 0 || edge.model_edge->kind == GraphModel::EdgeKind::LoopBack)
        graph.nodes[to.index_in_level].pin = LayoutNode::Pin::Bottom;
      graph.edges.push_back({from.index_in_level, to.index_in_level,
                             get_endpoint_offset(edge.from, *edge.model_edge, /*is_source=*/true),
                             get_endpoint_offset(edge.to, *edge.model_edge, /*is_source=*/false)});
    }
    // Identical graphs, such as the instances of a repeated block, share one cached layout.
    const auto [cache_entry, is_new] = layouts_.try_emplace(std::move(graph));
    if (is_new) cache_entry->second = compute_graph_layout(cache_entry->first);
    level.layout = &cache_entry->second;
    if (level.node < 0) return;

    // Keep the title to the left of every incoming edge.
    SceneItem& region = nodes_[level.node].item;
    const double title_width = std::ceil(measure_text_width(region.title, region.text_size, region.bold)) + 20;
    level.inset = {kRegionPadding, kRegionTitleHeight + kRegionPadding};
    for (std::size_t index_in_level = 0; index_in_level < level.nodes.size(); ++index_in_level) {
      if (cache_entry->first.nodes[index_in_level].pin != LayoutNode::Pin::Top ||
          nodes_[level.nodes[index_in_level]].element >= 0)
        continue;
      level.inset = {std::max(level.inset.x(), title_width - level.layout->nodes[index_in_level].x()),
                     kRegionTitleHeight};
    }
    const bool has_exit_port =
        std::ranges::any_of(level.edges, [&](const DrawnEdge& edge) { return nodes_[edge.to.node].element < 0; });
    const bool is_loop = model_.elements[nodes_[level.node].element].kind == GraphModel::Kind::Loop;
    region.bounds.setSize(
        {std::max(level.inset.x() + level.layout->size.width() + kRegionPadding, title_width),
         level.inset.y() + level.layout->size.height() + (has_exit_port && !is_loop ? 0 : kRegionPadding)});
  }

  /// Adds the nodes and edges of `level` to the scene. `top_left` is the corner of the box of the level's group.
  void emit_level(const GraphDrawingLevel& level, QPointF top_left) {
    const QPointF origin = top_left + level.inset;
    for (const int index : level.nodes) {
      if (nodes_[index].element >= 0) emit_node(index, origin + level.layout->nodes[nodes_[index].index_in_level]);
    }
    for (std::size_t index = 0; index < level.edges.size(); ++index) {
      const DrawnEdge& edge = level.edges[index];
      const auto is_element_endpoint = [&](EdgeEndpoint end) { return end.port < 0 && nodes_[end.node].element >= 0; };
      SceneItem item = style_.make_edge_item(edge.model_edge->kind);
      item.points = level.layout->routes[index].translated(origin);
      item.tag_index = add_edge_tag(edge);
      if (item.points.empty()) {  // The edge is too long to route. Draw a stub whose tooltip describes its tensor.
        const QPointF tip = origin + level.layout->nodes[nodes_[edge.to.node].index_in_level] + QPointF(-10, 0);
        item.points = QList<QPointF>{tip - QPointF(0, 12), tip};
        item.pen_style = Qt::DotLine;
      } else if (nodes_[edge.from.node].element < 0 && item.points.front().y() == origin.y()) {
        item.points.prepend({item.points.front().x(), top_left.y()});
      }
      if (nodes_[edge.to.node].element < 0) item.points.back().setY(boxes_[level.node].bottom());
      if (edge.model_edge->is_back_edge()) {
        const bool starts_at_source = item.points.front().y() <= boxes_[edge.from.node].bottom() + 1;
        if (is_element_endpoint(edge.from) && starts_at_source) item.arrow = ArrowPosition::AtStart;
      } else if (is_element_endpoint(edge.to)) {
        item.arrow = ArrowPosition::AtEnd;
      }
      scene_.body.add_item(std::move(item));
    }
  }

  /// Returns the index of a new tag for the storage of the value of `edge`, or -1 if that value has no storage.
  int add_edge_tag(const DrawnEdge& edge) {
    const auto storage = get_edge_storage(*edge.model_edge);
    if (!storage) return -1;
    return scene_.add_tag(
        {model_.scopes[edge.model_edge->scope].location.with_storage(*storage), {}, nodes_[edge.source].element});
  }

  void emit_node(int node_index, QPointF top_center) {
    DrawnNode& node = nodes_[node_index];
    const GraphModel::Element& element = model_.elements[node.element];
    SceneItem item = std::move(node.item);
    item.bounds.moveTopLeft(top_center - QPointF(item.bounds.width() / 2, 0));
    const QRectF box = boxes_[node_index] = item.bounds;
    QString tooltip;
    if (element.is_group()) {
      tooltip = element.kind == GraphModel::Kind::TerminalGroup
                    ? element.name
                    : element.name + '\n' + format_interval_label(element.instructions);
      tooltip += node.inner_level < 0 ? "\nDouble-click to expand" : "\nDouble-click to collapse";
    }
    item.tag_index = scene_.add_tag({model_.get_location(node.element), tooltip, node.element});
    if (node.inner_level < 0) style_.apply_heat(node.element, item);
    double bottom = box.bottom();
    if (element.kind == GraphModel::Kind::Repeat && node.inner_level < 0) {
      for (const double stack_offset : {kStackDepth, kStackDepth / 2}) {
        scene_.body.add_item({.bounds = box.translated(stack_offset, stack_offset),
                              .fill = item.fill,
                              .stroke = item.stroke,
                              .radius = item.radius});
      }
      bottom += kStackDepth;
    }
    scene_.body.add_item(std::move(item));
    if (!node.caption.isEmpty()) {
      scene_.body.add_item({.bounds = {top_center.x() + 5, bottom + 1,
                                       measure_text_width(node.caption, kCaptionSize) + 1, kCaptionHeight},
                            .title = node.caption,
                            .align = Qt::AlignLeft,
                            .text_size = kCaptionSize,
                            .text_color = ColorRole::SecondaryText});
    }
    if (node.inner_level >= 0) emit_level(levels_[node.inner_level], box.topLeft());
  }

  const GraphModel& model_;
  const ExpansionState& expanded_;
  Scene scene_;
  GraphStyle style_;
  std::vector<int> element_nodes_;         ///< Per element, the index of the node that represents it.
  std::vector<GraphDrawingLevel> levels_;  ///< Each level comes after its parent.
  std::vector<DrawnNode> nodes_;
  std::vector<QRectF> boxes_;                    ///< Per node, its bounds in the scene.
  std::unordered_map<std::uint64_t, int> memo_;  ///< By `make_key`: each port's node index, and 0 for each edge.
  std::map<LayoutGraph, GraphLayout> layouts_;   ///< A cache of computed layouts.
};

}  // namespace

GraphDrawing draw_graph(const GraphModel& model, const ExpansionState& expanded, ColorBy color_by) {
  return GraphDrawer(model, expanded, color_by).draw();
}

Scene build_graph_scene(std::shared_ptr<const analysis::Analysis> analysis, int method_index) {
  const GraphModel model(std::move(analysis), method_index);
  return draw_graph(model, get_initial_expansion(model)).scene;
}

}  // namespace ptescope::render
