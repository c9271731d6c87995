#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/format/load.h"
#include "core/program/tensor_encoding.h"
#include "render/graph/graph_scene.h"
#include "render/layout/layout.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::render {
namespace {

/// Expects that no two `nodes` overlap, and that no route crosses a node. A diagonal segment of a route is drawn as an
/// S-curve within the bounding box of its endpoints, so that whole box must not intersect a node.
void expect_no_overlaps(const std::vector<QRectF>& nodes, const std::vector<QPolygonF>& routes) {
  SceneLayer spatial_index;
  for (const QRectF& node : nodes) spatial_index.add_item({.bounds = node.adjusted(0.5, 0.5, -0.5, -0.5)});
  spatial_index.build_index();
  for (const QRectF& node : nodes)
    ASSERT_EQ(spatial_index.query_region(node).items.size(), 1) << "nodes overlap at y " << node.top();
  for (const QPolygonF& route : routes) {
    for (qsizetype point_index = 1; point_index < route.size(); ++point_index) {
      ASSERT_THAT(spatial_index.query_region(QRectF(route[point_index - 1], route[point_index]).normalized()).items,
                  testing::IsEmpty())
          << "an edge passes through a node at y " << route[point_index].y();
    }
  }
}

void expect_no_overlaps(const Scene& scene) {
  std::vector<QRectF> nodes;
  std::vector<QPolygonF> routes;
  for (const SceneItem& item : scene.body.get_items()) {
    if (item.is_line()) routes.push_back(item.points);
    // A title that starts with ▼ belongs to an expanded group, whose box encloses other nodes.
    if (!item.is_line() && item.tag_index >= 0 && !item.title.startsWith(u'▼')) nodes.push_back(item.bounds);
  }
  expect_no_overlaps(nodes, routes);
}

Scene draw_fully_expanded(const GraphModel& model) {
  return draw_graph(model, ExpansionState(model.elements.size(), true)).scene;
}

std::vector<std::string> get_node_titles(const Scene& scene) {
  std::vector<std::string> titles;
  for (const SceneItem& item : scene.body.get_items()) {
    if (item.tag_index >= 0 && !item.is_line()) titles.push_back(item.title.toStdString());
  }
  return titles;
}

TEST(GraphStyle, ShapeLabelDependsOnEncoding) {
  MethodBuilder builder;
  const ValueId plain_input = builder.add_input({2, 16}, DType::Int8);
  Tensor encoded_tensor = *builder.method.get_tensor(builder.add_tensor({2, 16}, DType::Int8));
  encoded_tensor.encoding = std::make_shared<TensorEncoding>("NHCWB16");
  const ValueId encoded_input = builder.method.inputs.emplace_back(builder.add_value(encoded_tensor));
  const ValueId output = builder.add_same_shape_call("aten::mul.out", {plain_input, encoded_input});
  const Scene scene = draw_fully_expanded(GraphModel(analyze_program(builder.build_program({output})), 0));
  std::vector<std::string> labels;
  for (const SceneItem& item : scene.body.get_items()) labels.push_back(item.detail.toStdString());
  EXPECT_THAT(labels, testing::IsSupersetOf({"int8 2×16", "NHCWB16 2×16"}));
}

TEST(GraphLayout, RandomGraphHasNoOverlapsAndEdgesPointDown) {
  for (std::uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto draw_index = [&](int limit) { return static_cast<int>(random() % limit); };
    LayoutGraph graph;
    for (int node_index = 0, node_count = 1 + draw_index(50); node_index < node_count; ++node_index) {
      const double half_width = 20 + draw_index(80);
      // The fields are `left`, `right`, `height`, `caption_height` and `max_fan_in_offset`.
      graph.nodes.push_back(
          {half_width, half_width + draw_index(20), 20.0 + draw_index(100), 14.0 * draw_index(2), half_width - 4});
      for (int edge_count = node_index == 0 ? 0 : draw_index(4); edge_count > 0; --edge_count) {
        graph.edges.push_back(
            {node_index - 1 - draw_index(draw_index(4) == 0 ? node_index : std::min(node_index, 3)), node_index});
      }
    }
    const GraphLayout layout = compute_graph_layout(graph);
    std::vector<QRectF> boxes;
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      const LayoutNode& node = graph.nodes[index];
      boxes.emplace_back(layout.nodes[index] - QPointF(node.left, 0), QSizeF(node.left + node.right, node.height));
      ASSERT_TRUE(QRectF({-1, -1}, layout.size + QSizeF(2, 2)).contains(boxes.back()));
    }
    for (std::size_t index = 0; index < graph.edges.size(); ++index) {
      ASSERT_LT(boxes[graph.edges[index].from].bottom(), boxes[graph.edges[index].to].top());
      ASSERT_EQ(layout.routes[index].back().y(), boxes[graph.edges[index].to].top());
    }
    expect_no_overlaps(boxes, layout.routes);
  }
}

TEST(GraphLayout, KeepsChainVerticalWithSkipConnections) {
  LayoutGraph graph;
  for (int node_index = 0; node_index < 40; ++node_index) {
    graph.nodes.push_back({30.0 + node_index % 7 * 10, 30.0 + node_index % 7 * 10, 30});
    if (node_index > 0) graph.edges.push_back({node_index - 1, node_index});
    if (node_index > 20 && node_index % 4 == 0) graph.edges.push_back({39 - node_index, node_index});
  }
  const GraphLayout layout = compute_graph_layout(graph);
  for (const QPointF node : layout.nodes) EXPECT_NEAR(node.x(), layout.nodes.front().x(), 0.01);
}

TEST(GraphDrawing, AlignsInceptionBlocksVertically) {
  const Scene scene = draw_fully_expanded(GraphModel(load_and_analyze("inception-portable/model.pte"), 0));
  std::vector<double> concat_centers;
  for (const SceneItem& item : scene.body.get_items()) {
    if (item.title == "cat") concat_centers.push_back(item.bounds.center().x());
  }
  ASSERT_EQ(concat_centers.size(), 3);
  EXPECT_THAT(concat_centers, testing::Each(testing::DoubleNear(concat_centers.front(), 0.01)));
}

TEST(GraphDrawing, FixturesHaveNoOverlapsInAnyExpansionState) {
  std::mt19937 random(1);
  for (const auto& entry : std::filesystem::directory_iterator(get_fixture_path(""))) {
    if (!exists(entry.path() / "model.pte")) continue;
    SCOPED_TRACE(entry.path().string());
    const auto analysis = analyze_program(format::load_program(entry.path() / "model.pte"));
    const GraphModel model(analysis, analysis->get_main_method_index());
    ExpansionState expanded = get_initial_expansion(model);
    expect_no_overlaps(draw_graph(model, expanded).scene);
    expect_no_overlaps(draw_fully_expanded(model));
    std::generate(expanded.begin(), expanded.end(), [&] { return random() % 3 > 0; });
    expect_no_overlaps(draw_graph(model, expanded).scene);
  }
}

TEST(GraphDrawing, DecoderInitiallyShowsCollapsedSections) {
  EXPECT_THAT(
      get_node_titles(build_graph_scene(analyze_program(format::load_program("resources/examples/opticks.pte")), 0)),
      testing::ElementsAre("input 0", "input 1", "▶ embedding", "8 state buffers", "▶ layer × 4", "▶ head",
                           "output 0"));
}

TEST(GraphDrawing, GroupsInputsAndOutputsOfSameType) {
  MethodBuilder builder;
  std::vector<ValueId> outputs{builder.add_same_shape_call("aten::neg.out", {builder.add_input({3})})};
  for (int index = 0; index < 6; ++index)
    outputs.push_back(builder.add_same_shape_call("aten::exp.out", {builder.add_input({2, 2})}));
  const GraphModel model(analyze_program(builder.build_program(outputs)), 0);
  EXPECT_THAT(get_node_titles(draw_graph(model, get_initial_expansion(model)).scene),
              testing::IsSupersetOf({"input 0", "▶ 6 inputs", "output 0", "▶ 6 outputs"}));
  EXPECT_THAT(get_node_titles(draw_fully_expanded(model)), testing::IsSupersetOf({"input 6", "output 6"}));
  expect_no_overlaps(draw_fully_expanded(model));
}

TEST(GraphDrawing, DrawsBranchesInsideLoop) {
  EXPECT_THAT(get_node_titles(build_graph_scene(load_and_analyze("map-with-cond/model.pte"), 0)),
              testing::IsSupersetOf({"▼ loop", "if", "▼ then", "▼ else", "done?"}));
}

TEST(GraphModel, ConnectsEveryWrittenSliceOfVendorTensorToItsReader) {
  const GraphModel model(load_and_analyze("ethos-u-planned-scratch/model.pte"), 0);
  const GraphModel::Scope& payload = model.scopes.at(1);
  const Method& method = *payload.graph->method;
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    const int element_index = payload.instruction_elements[index];
    // Each transposition writes one slice of a shared tensor. If only the last writer had an edge to the reader, the
    // other transpositions would have no outgoing edge.
    EXPECT_TRUE(std::ranges::contains(model.edges, element_index, &GraphModel::Edge::from)) << "#" << index;
  }
  EXPECT_GT(std::ranges::max(payload.graph->dataflow.storages, {},
                             [](const analysis::Storage& storage) { return storage.writers.size(); })
                .writers.size(),
            1);
}

TEST(GraphModel, TracesDirectAndTransitiveProducersAndConsumers) {
  MethodBuilder builder;
  const ValueId first = builder.add_same_shape_call("aten::neg.out", {builder.add_input({2})});
  const ValueId sibling = builder.add_same_shape_call("aten::abs.out", {first});
  const GraphModel model(
      analyze_program(builder.build_program({sibling, builder.add_same_shape_call("aten::exp.out", {first})})), 0);
  const int selected_element_index = search_graph(model, "EXP").at(0);
  using enum DataflowRelation;
  // The expected relations are those of the method, its input, neg, abs, exp and the two outputs, in that order.
  EXPECT_EQ(trace_relations(model, selected_element_index, /*is_transitive=*/false),
            (std::vector{Selected, None, Producer, None, Selected, None, Consumer}));
  EXPECT_EQ(trace_relations(model, selected_element_index, /*is_transitive=*/true)[1], Producer);
}

}  // namespace
}  // namespace ptescope::render
