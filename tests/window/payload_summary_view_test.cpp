#include "tests/window/window_fixture.h"

namespace ptescope::views {
namespace {

using PayloadSummaryViewTest = WindowFixture;

TEST_F(PayloadSummaryViewTest, DelegatesViewListsTheTargetAndTheWeightTable) {
  open_program(get_fixture_path("cuda-weights/model.pte"), "delegates");
  const QAbstractItemModel& weights = *find_widget<Table>("Operators inside the call")->model();
  ASSERT_EQ(weights.rowCount(), 2);
  EXPECT_EQ(weights.index(0, 1).data().toString().toStdString(), "linear.weight");
  click_row("Delegate calls", 0);
  EXPECT_THAT(get_visible_text(), testing::HasSubstr("Target\nsm_80, sm_86, PTX for sm_90 or later\n"));
}

}  // namespace
}  // namespace ptescope::views
