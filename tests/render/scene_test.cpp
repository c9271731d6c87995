#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/format/load.h"
#include "render/export.h"
#include "render/timeline.h"
#include "render/treemap.h"
#include "render/viewport.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::render {
namespace {

std::vector<std::string> get_legend_labels(const Scene& scene) {
  std::vector<std::string> labels;
  labels.reserve(scene.legend.size());
  for (const LegendEntry& entry : scene.legend) labels.push_back(entry.label.toStdString());
  return labels;
}

TEST(SceneLayer, QueryMatchesLinearSearch) {
  std::mt19937 generator(1);
  const auto make_random_box = [&](int max_size) {
    return QRectF(generator() % 1000, generator() % 1000, 1 + generator() % max_size, 1 + generator() % max_size);
  };
  SceneLayer layer;
  for (int item_index = 0; item_index < 2000; ++item_index)
    layer.add_item({.bounds = make_random_box(item_index % 50 == 0 ? 800 : 12)});
  layer.build_index();
  for (int query_index = 0; query_index < 100; ++query_index) {
    const QRectF area = make_random_box(200).translated(0.5, 0.5);
    std::vector<int> expected_indices;
    for (int item_index = 0; item_index < 2000; ++item_index) {
      if (layer.get_items()[item_index].bounds.intersects(area)) expected_indices.push_back(item_index);
    }
    EXPECT_EQ(layer.query_region(area).items, expected_indices);
  }
}

TEST(SceneLayer, ClustersSubpixelItemsAndKeepsLargest) {
  SceneLayer layer;
  for (int item_index = 0; item_index < 100'000; ++item_index) {
    layer.add_item({.bounds = {1.0 * item_index, 0, 1, item_index == 54'321 ? 90.0 : 10.0}, .fill = ColorRole::Blue});
  }
  layer.add_item({.points = QList<QPointF>{{777, 0}, {777, 10}}, .stroke = ColorRole::Text});
  layer.build_index();
  const SceneLayer::QueryResult result = layer.query_region(layer.get_bounds(), /*min_size=*/{400, 0});
  EXPECT_LT(result.items.size() + result.clusters.size(), 1000);
  EXPECT_THAT(result.items, testing::Contains(100'000));  // The line, which is never clustered.
  EXPECT_THAT(result.clusters, testing::Contains(testing::Field(&SceneLayer::Cluster::largest_index, 54'321)));
}

TEST(Treemap, AreasAreProportionalToWeightsAndDoNotOverlap) {
  const std::vector<double> weights{500, 200, 120, 80, 50, 30, 15, 4, 1};
  const std::vector<QRectF> boxes = squarify(weights, {0, 0, 250, 40});
  for (std::size_t index = 0; index < weights.size(); ++index) {
    // The rectangle has an area of 10,000, and `weights` sum to 1,000.
    EXPECT_NEAR(boxes[index].width() * boxes[index].height(), 10 * weights[index], 1e-6);
    for (std::size_t other_index = 0; other_index < index; ++other_index) {
      EXPECT_FALSE(boxes[index].adjusted(0.01, 0.01, -0.01, -0.01).intersects(boxes[other_index]));
    }
  }
}

TEST(Timeline, PositionsTensorByOffsetAndLifetime) {
  MethodBuilder builder;
  const ValueId intermediate =
      builder.add_call("aten::neg.out", {builder.add_input({64}), builder.add_tensor_at({1, 4096}, {64})});
  const auto analysis =
      analyze_program(builder.build_program({builder.add_same_shape_call("aten::exp.out", {intermediate})}));
  const Scene scene = build_timeline_scene(analysis, {});
  const Viewport viewport(scene, {0, 0, 800, 600});
  // The scene's x coordinate is a fractional instruction index, and its y coordinate is the negated arena offset.
  const auto get_tooltip_at = [&](double instruction_position, double arena_offset) {
    return scene
        .get_tooltip(viewport.find_tag_at(scene, viewport.body.map(QPointF(instruction_position, -arena_offset))))
        .toStdString();
  };
  EXPECT_EQ(get_tooltip_at(1.5, 4200), "neg #0\nfloat32[64]\nactivation, 256 B\narena 1 + 4,096\nlive #0–1");
  EXPECT_THAT(get_tooltip_at(0.5, 100), testing::StartsWith("input 0"));
  EXPECT_EQ(get_tooltip_at(0.5, 2000), "");
}

TEST(Timeline, CollapsingStatePreservesOtherHeights) {
  const auto analysis = analyze_program(format::load_program("resources/examples/opticks.pte"));
  const Scene uncollapsed = build_timeline_scene(analysis, {});
  const Scene collapsed = build_timeline_scene(analysis, {}, {.collapse_state = true});
  const auto get_item_height = [](const Scene& scene, const QString& title) {
    return std::ranges::find(scene.body.get_items(), title, &SceneItem::title)->bounds.height();
  };
  EXPECT_NEAR(get_item_height(collapsed, "where #88"), get_item_height(uncollapsed, "where #88"), 1e-6);
  EXPECT_LT(get_item_height(collapsed, "state %40"), get_item_height(uncollapsed, "state %40"));
  EXPECT_THAT(get_legend_labels(collapsed),
              testing::IsSupersetOf({"state, collapsed", "lower bound, excluding state: 870 KiB"}));
}

TEST(Timeline, MarksHazard) {
  EXPECT_THAT(get_legend_labels(build_timeline_scene(load_and_analyze("overlap-state/model.pte"), {})),
              testing::Contains("overwritten while live"));
}

TEST(Export, EscapesTensorNamesInSvg) {
  MethodBuilder builder;
  const ValueId input = builder.add_input({64});
  std::get<Tensor>(builder.method.values[input]).name = "<script>&";
  const Scene scene = build_timeline_scene(
      analyze_program(builder.build_program({builder.add_same_shape_call("aten::neg.out", {input})})), {});
  const std::string svg = render_svg(make_scene_picture(scene, {800, 600}, Theme::Light));
  EXPECT_THAT(svg, testing::HasSubstr("&lt;script&gt;&amp;"));
  EXPECT_THAT(svg, testing::Not(testing::HasSubstr("<script>")));
}

}  // namespace
}  // namespace ptescope::render
