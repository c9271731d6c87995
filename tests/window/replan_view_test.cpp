#include <QApplication>
#include <QCheckBox>
#include <QFileDialog>
#include <QLineEdit>
#include <QTest>
#include <cstring>
#include <fstream>

#include "app/window/examples.h"
#include "core/support/text.h"
#include "tests/support/testing.h"
#include "views/view.h"
#include "views/widgets/dialogs.h"

namespace ptescope::views {
namespace {

class ReplanViewTest : public testing::Test {
 protected:
  void open_replan_view(const std::filesystem::path& path) {
    document_.emplace(path);
    wait_until_idle();
    const auto entry = std::ranges::find(ViewEntry::get_registered_views(), "replan", &ViewEntry::name);
    view_.reset((*entry)->create_view(*document_));
    view_->show();
    wait_until_idle();
  }

  static void wait_until_idle() {
    ASSERT_TRUE(QTest::qWaitFor([] { return Job::get_running_jobs().empty(); }, /*timeout=*/60'000));
  }

  template <class T>
  T& find_child(const char* object_name) {
    return *view_->findChild<T*>(object_name);
  }
  void click_button(const char* object_name) {
    find_child<QAbstractButton>(object_name).click();
    wait_until_idle();
  }
  std::string get_headline() { return find_child<QLabel>("headline").text().toStdString(); }

  std::uint64_t get_ram_after() {
    return parse_bytes(get_headline().substr(get_headline().find("→ ") + std::strlen("→ ")));
  }

  std::optional<Document> document_;
  std::unique_ptr<View> view_;
};

TEST_F(ReplanViewTest, ResultWithErrorCannotBeSaved) {
  open_replan_view(get_fixture_path("unshared-state-conflict/model.pte"));
  EXPECT_FALSE(find_child<QAbstractButton>("save").isEnabled());
  EXPECT_THAT(find_child<QLabel>("message").text().toStdString(), testing::HasSubstr("`unshared-state`"));
}

TEST_F(ReplanViewTest, TogglingRewriteChangesSavingAndUndoRestoresIt) {
  open_replan_view(get_fixture_path("sharded-bs1/model.pte"));
  const std::string initial_headline = get_headline();
  EXPECT_FALSE(find_child<QPushButton>("undo").isEnabled());
  click_button("state");  // The checkbox of the rewrite named "state".
  EXPECT_NE(get_headline(), initial_headline);
  click_button("undo");
  EXPECT_EQ(get_headline(), initial_headline);
  EXPECT_TRUE(find_child<QCheckBox>("state").isChecked());
}

TEST_F(ReplanViewTest, QuantizedIoRemovesTheFloatInput) {
  open_replan_view(get_fixture_path("ethos-u-external-blocks/model.pte"));
  const std::uint64_t float_io_bytes = get_ram_after();
  click_button("quantized-io");
  EXPECT_LT(get_ram_after(), float_io_bytes);
}

TEST_F(ReplanViewTest, PlotChoosesAPlanByClickOrKey) {
  open_replan_view(get_fixture_path("cortex-m-residual/model.pte"));
  QWidget& plot = find_child<QWidget>("tradeoffs");
  ASSERT_TRUE(plot.isVisible());
  const std::uint64_t default_bytes = get_ram_after();
  QTest::mouseClick(&plot, Qt::LeftButton, {}, plot.rect().topLeft() + QPoint(1, 1));
  wait_until_idle();
  const std::uint64_t fastest_bytes = get_ram_after();
  EXPECT_GT(fastest_bytes, default_bytes);
  QTest::keyClick(&plot, Qt::Key_Right);
  wait_until_idle();
  EXPECT_LT(get_ram_after(), fastest_bytes);
  click_button("undo");
  EXPECT_EQ(get_ram_after(), fastest_bytes);
}

TEST_F(ReplanViewTest, ProposedMatchesMustBeConfirmedBeforeSaving) {
  const TemporaryDirectory directory;
  open_replan_view(get_fixture_path("accessors-custom-arenas/model.pte"));
  click_button("share");
  EXPECT_FALSE(find_child<QPushButton>("save").isEnabled());
  click_button("confirm");
  ASSERT_TRUE(find_child<QPushButton>("save").isEnabled());

  QTimer::singleShot(0, [&] {
    auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
    ASSERT_NE(dialog, nullptr);
    dialog->findChild<QLineEdit*>("fileNameEdit")->setText((directory / "out.pte").c_str());
    static_cast<QDialog*>(dialog)->accept();
  });
  click_button("save");
  EXPECT_EQ(analyze_program(format::load_program(directory / "out.pte"))->methods[1].state.at(0).owner,
            analysis::StateOwner::Shared);
}

TEST_F(ReplanViewTest, SaveAsDoesNotSuggestTheDirectoryOfAnExample) {
  const std::filesystem::path example_path = app::extract_example(app::get_examples().front());
  open_replan_view(example_path);
  std::filesystem::path suggested_path;
  QTimer::singleShot(0, [&] {
    auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
    ASSERT_NE(dialog, nullptr);
    suggested_path = to_path(dialog->selectedFiles().value(0));
    dialog->reject();
  });
  click_button("save");
  EXPECT_EQ(suggested_path, std::filesystem::current_path() / "opticks-replanned.pte");
}

TEST_F(ReplanViewTest, SaveFailsIfSourceWasModifiedInPlace) {
  const TemporaryDirectory directory;
  std::filesystem::copy_file(get_fixture_path("accessors-unshared/model.pte"), directory / "model.pte");
  open_replan_view(directory / "model.pte");
  QTimer::singleShot(0, [&] {
    auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
    ASSERT_NE(dialog, nullptr);
    std::fstream(directory / "model.pte", std::ios::in | std::ios::out).seekp(-1, std::ios::end) << 'x';
    dialog->findChild<QLineEdit*>("fileNameEdit")->setText((directory / "out.pte").c_str());
    static_cast<QDialog*>(dialog)->accept();
  });
  click_button("save");
  EXPECT_THAT(find_child<QLabel>("message").text().toStdString(), testing::HasSubstr("was modified"));
  EXPECT_FALSE(std::filesystem::exists(directory / "out.pte"));
}

TEST_F(ReplanViewTest, InvalidMaxShapeCanBeUndone) {
  open_replan_view("resources/examples/opticks-xnnpack.pte");
  const std::string initial_headline = get_headline();
  const auto enter_max_shape = [&](const char* text) {
    find_child<QLineEdit>("bounds").setText(text);
    QTest::keyClick(&find_child<QLineEdit>("bounds"), Qt::Key_Return);
    wait_until_idle();
  };
  enter_max_shape("many");
  EXPECT_FALSE(find_child<QPushButton>("save").isEnabled());
  click_button("undo");
  EXPECT_EQ(get_headline(), initial_headline);
  enter_max_shape("8");
  EXPECT_NE(get_headline(), initial_headline);
  EXPECT_TRUE(find_child<QPushButton>("save").isEnabled());
}

}  // namespace
}  // namespace ptescope::views
