#include <QCheckBox>

#include "core/format/save.h"
#include "core/plan/replan.h"
#include "tests/window/window_fixture.h"
#include "views/widgets/canvas.h"

namespace ptescope::views {
namespace {

using CompareViewsTest = WindowFixture;

TEST_F(CompareViewsTest, DiffReportsErrorForCacheThatBecameConstant) {
  // The first fixture has a mutable KV cache. In the second, the exporter turned that cache into a constant.
  open_program(get_fixture_path("indirect-undelegated/model.pte"), "diff");
  EXPECT_THAT(get_visible_text(), testing::HasSubstr("No base file selected"));
  open_program(get_fixture_path("indirect-frozen/model.pte"), "diff");
  EXPECT_EQ(find_widget<Table>("Changes")->model()->index(0, 0).data().toString(), "error");
  click_row("Changes", 0);
  EXPECT_THAT(get_visible_text(), testing::HasSubstr("constant"));
}

TEST_F(CompareViewsTest, ClickInOldPlanSelectsMatchingTensorInNewPlan) {
  const TemporaryDirectory directory;
  const auto old_analysis = load_and_analyze("portable-classifier/model.pte");
  format::save_program(plan::replan(*old_analysis, {.offsets_only = true}).program, directory / "packed.pte");
  open_program(get_fixture_path("portable-classifier/model.pte"));
  open_program(directory / "packed.pte", "diff");
  EXPECT_TRUE(find_widget<QCheckBox>("Outline unmatched items")->isChecked());

  auto* canvas = find_widget<Canvas>("Before");
  const render::Scene& scene = canvas->get_scene();
  const render::SceneItem& tallest_item =
      *std::ranges::max_element(scene.body.get_items(), {}, [&](const render::SceneItem& item) {
        const bool is_tensor =
            item.tag_index >= 0 && scene.tags[item.tag_index].location && scene.tags[item.tag_index].location->storage;
        return is_tensor ? item.bounds.height() : 0;
      });
  const analysis::Storage& clicked_storage =
      old_analysis->methods[0].dataflow.storages[*scene.tags[tallest_item.tag_index].location->storage];
  click_at(canvas, canvas->get_viewport().body.map(tallest_item.bounds).center());
  ASSERT_TRUE(get_document().get_selection().storage);
  EXPECT_EQ(get_document()
                .get_analysis()
                ->methods[0]
                .dataflow.storages[*get_document().get_selection().storage]
                .live_intervals,
            clicked_storage.live_intervals);
}

TEST_F(CompareViewsTest, ReportPreviewFitsPaneWidth) {
  open_program("resources/examples/opticks.pte", "report");
  const auto* preview = find_widget<QWidget>("Report preview");
  EXPECT_EQ(preview->width(), preview->parentWidget()->width());
  EXPECT_GT(preview->height(), 2 * window_->height());
}

}  // namespace
}  // namespace ptescope::views
