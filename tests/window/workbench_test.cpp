#include <QAbstractItemModelTester>
#include <QClipboard>
#include <QComboBox>
#include <QDockWidget>
#include <QFileDialog>
#include <QHeaderView>
#include <QMimeData>
#include <QSvgRenderer>
#include <QThreadPool>

#include "core/format/save.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "tests/support/method_builder.h"
#include "tests/window/window_fixture.h"
#include "views/widgets/canvas.h"

namespace ptescope::views {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kExamplePath = "resources/examples/opticks.pte";
constexpr const char* kDelegatedExamplePath = "resources/examples/opticks-xnnpack.pte";

class WorkbenchTest : public WindowFixture {
 protected:
  Canvas& get_graph_canvas() { return *find_canvas("Graph"); }
  Canvas* find_canvas(const QString& name) { return find_widget<Canvas>(name); }

  /// The widget-space bounds of the item titled `title`, or a null rectangle if there is none.
  static QRectF find_item_rect(const Canvas& canvas, const QString& title) {
    const auto& items = canvas.get_scene().body.get_items();
    const auto item = std::ranges::find(items, title, &render::SceneItem::title);
    return item == items.end() ? QRectF() : canvas.get_viewport().body.map(item->bounds);
  }

  /// Returns whether the graph shows the selected item in full. Edges and collapsed groups ('▶') do not count.
  bool is_selection_visible_in_graph() {
    const render::Scene& scene = get_graph_canvas().get_scene();
    return std::ranges::any_of(scene.body.get_items(), [&](const render::SceneItem& item) {
      return item.tag_index >= 0 && !item.is_line() && !item.title.startsWith(u'▶') &&
             scene.tags[item.tag_index].location == get_document().get_selection() &&
             get_graph_canvas().get_visible_rect().contains(item.bounds);
    });
  }

  void double_click(Canvas& canvas, QPointF point) {
    QTest::mouseDClick(window_->windowHandle(), Qt::LeftButton, {}, canvas.mapTo(window_.get(), point.toPoint()));
    wait_until_idle();
  }

  void type_and_submit(const QString& text) {
    QTest::keyClicks(QApplication::focusWidget(), text);
    QTest::keyClick(QApplication::focusWidget(), Qt::Key_Return);
    wait_until_idle();
  }

  /// Enters `path` in the next file dialog that opens, and accepts the dialog.
  static void accept_next_file_dialog(const std::filesystem::path& path) {
    QTimer::singleShot(0, [path] {
      auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
      ASSERT_NE(dialog, nullptr);
      dialog->findChild<QLineEdit*>("fileNameEdit")->setText(path.c_str());
      static_cast<QDialog*>(dialog)->accept();
    });
  }

  void activate_window() {
    window_->activateWindow();
    ASSERT_TRUE(QTest::qWaitForWindowActive(window_.get()));
  }

  void wait_for_load() {
    bool is_loaded = false;
    const auto connection = QObject::connect(&get_document(), &Document::load_finished, [&] { is_loaded = true; });
    EXPECT_TRUE(QTest::qWaitFor([&] { return is_loaded; }, 30'000));
    QObject::disconnect(connection);
    wait_until_idle();
  }

  void show_every_view() {
    for (const ViewEntry* entry : ViewEntry::get_registered_views()) {
      window_->show_view(entry->name);
      wait_until_idle();
    }
  }

  TemporaryDirectory directory_;
};

TEST_F(WorkbenchTest, NavigatesFromPeakToProducerAndBack) {
  create_window();
  accept_next_file_dialog(std::filesystem::absolute(kExamplePath));
  run_command("Open…");
  activate_window();
  ASSERT_EQ(get_document().get_view_name(), "overview");

  click_button("Arenas");
  EXPECT_EQ(get_document().get_view_name(), "timeline");
  EXPECT_EQ(get_document().get_selection().instruction, 88);
  EXPECT_THAT(get_visible_text(), HasSubstr("Live at the peak, #88 where: 1.04 MiB in 16 tensors"));

  click_row("Live tensors", 0);
  const render::ProgramLocation largest_tensor = get_document().get_selection();
  EXPECT_THAT(get_visible_text(), HasSubstr("_softmax #82\nactivation, float32[1, 4, 127, 128]"));
  find_widget<Canvas>("Timeline")->setFocus();
  press_key(Qt::Key_F);
  const QRectF zoomed_rect = find_canvas("Timeline")->get_visible_rect();
  EXPECT_LT(zoomed_rect.width(), 20);

  click_button("Producer");
  EXPECT_EQ(get_document().get_view_name(), "graph");
  EXPECT_EQ(get_document().get_selection(), render::ProgramLocation().with_instruction(82));
  EXPECT_TRUE(is_selection_visible_in_graph());
  save_screenshot("producer");

  press_key(Qt::Key_Left, Qt::AltModifier);
  EXPECT_EQ(get_document().get_view_name(), "timeline");
  EXPECT_EQ(get_document().get_selection(), largest_tensor);
  EXPECT_EQ(find_canvas("Timeline")->get_visible_rect(), zoomed_rect);
  click_button("Forward");
  EXPECT_EQ(get_document().get_selection(), render::ProgramLocation().with_instruction(82));
}

TEST_F(WorkbenchTest, NavigatesFromPeakToProducerWithKeyboard) {
  open_program(kExamplePath);
  press_key(Qt::Key_P, Qt::ControlModifier);  // Shows the peak in the timeline.
  press_key(Qt::Key_Tab);
  ASSERT_EQ(QApplication::focusWidget(), find_widget<Table>("Live tensors"));
  press_key(Qt::Key_Down);
  press_key(Qt::Key_Up);
  press_key(Qt::Key_Up, Qt::AltModifier);  // Goes to the producer.
  EXPECT_EQ(get_document().get_selection(), render::ProgramLocation().with_instruction(82));
  EXPECT_TRUE(is_selection_visible_in_graph());
  press_key(Qt::Key_Backspace);  // Collapses the enclosing group.
  EXPECT_FALSE(find_item_rect(get_graph_canvas(), "▶ attention").isNull());
}

TEST_F(WorkbenchTest, GroupExpandsInPlaceAndSearchExpandsAncestorsOfMatch) {
  open_program(kDelegatedExamplePath, "graph");
  const QRectF collapsed_rect = find_item_rect(get_graph_canvas(), "▶ layer × 4");
  double_click(get_graph_canvas(), collapsed_rect.center());
  const QRectF expanded_rect = find_item_rect(get_graph_canvas(), "▼ layer × 4");
  EXPECT_NEAR(expanded_rect.top(), collapsed_rect.top(), 1);
  EXPECT_NEAR(expanded_rect.center().x(), collapsed_rect.center().x(), 1);
  save_screenshot("expanded");

  press_key(Qt::Key_F, Qt::ControlModifier);
  type_and_submit("fully_connected");
  EXPECT_THAT(get_visible_text(), HasSubstr("1 of 29"));
  EXPECT_EQ(get_document().get_selection().call_path, std::vector{10});
  EXPECT_TRUE(is_selection_visible_in_graph());
  save_screenshot("search");
  click_button("Consumer");
  EXPECT_THAT(get_visible_text(), HasSubstr("et_view\n"));
  EXPECT_THAT(get_document().get_selection().call_path, testing::IsEmpty());
  click_button("Back");
  click_button("Producer");
  click_button("Producer");
  EXPECT_EQ(get_document().get_selection(), render::ProgramLocation().with_instruction(9));
}

TEST_F(WorkbenchTest, ChartZoomsAroundPointerAndClickMovesCursor) {
  open_program(kExamplePath, "timeline");
  Canvas& chart = *find_canvas("Timeline");
  // In the timeline's scene, x is a fractional instruction index and y is the negated arena offset.
  const QPointF pointer = chart.get_viewport().body.map(QPointF(200.5, -1000));
  // A delta of 960 is eight wheel notches.
  QWheelEvent wheel(pointer, chart.mapToGlobal(pointer), {}, {0, 960}, {}, Qt::ControlModifier, Qt::NoScrollPhase,
                    /*inverted=*/false);
  QApplication::sendEvent(&chart, &wheel);
  EXPECT_LT(chart.get_visible_rect().width(), 100);
  click_at(&chart, pointer);
  EXPECT_EQ(get_document().get_selection().instruction, 200);
  press_key(Qt::Key_Home);
  EXPECT_EQ(chart.get_visible_rect(), chart.get_scene().bounds);
}

TEST_F(WorkbenchTest, DoubleClickOnScratchOpensMemoryPlanOfDelegate) {
  open_program(get_fixture_path("ethos-u-planned-scratch/model.pte"), "timeline");
  Canvas& chart = *find_canvas("Timeline");
  // The scratch buffer of instruction 1 spans the arena offsets 1,600 to 2,992, and the instruction's arguments end at
  // offset 2,624. The scene point (1.5, -2800), which is instruction 1 at offset 2,800, is thus only in the scratch.
  double_click(chart, chart.get_viewport().body.map(QPointF(1.5, -2800)));
  EXPECT_EQ(get_document().get_view_name(), "timeline");
  EXPECT_EQ(get_document().get_selection().call_path, std::vector{1});
  EXPECT_THAT(get_visible_text(), HasSubstr("1.36 KiB planned"));
}

TEST_F(WorkbenchTest, TimelineChartsAPayloadThatHasNoMemoryPlan) {
  open_program(get_fixture_path("core-ml/resnet.bpte"), "timeline");
  find_widget<QComboBox>("Arena")->setCurrentIndex(1);
  emit find_widget<QComboBox>("Arena")->activated(1);
  wait_until_idle();
  const std::uint64_t workspace_bytes =
      get_document().get_analysis()->methods.at(0).delegate_boundaries.at(0).workspace_bytes.value();
  EXPECT_THAT(get_visible_text(), HasSubstr(format_bytes(workspace_bytes) + " live at the peak; the backend chooses"));
  EXPECT_THAT(find_widget<QComboBox>("Arena")->toolTip().toStdString(), HasSubstr("only illustrative"));
  std::vector<QRectF> boxes;
  const render::Scene& scene = find_canvas("Timeline")->get_scene();
  for (const render::SceneItem& item : scene.body.get_items()) {
    if (item.tag_index >= 0) boxes.push_back(item.bounds);
  }
  ASSERT_GT(boxes.size(), 10U);
  for (std::size_t index = 0; index < boxes.size(); ++index)
    EXPECT_EQ(std::ranges::count_if(boxes, [&](const QRectF& box) { return box.intersects(boxes[index]); }), 1)
        << index;
}

TEST_F(WorkbenchTest, TableFiltersSortsAndCopies) {
  open_program(kExamplePath);
  press_key(Qt::Key_2, Qt::AltModifier);  // Shows the instruction table.
  auto* table = find_widget<Table>("Instructions");
  new QAbstractItemModelTester(table->model(), QAbstractItemModelTester::FailureReportingMode::Fatal, table);
  click_at(find_widget<QLineEdit>("Filter the instructions"), {20, 10});
  type_and_submit("softmax");
  // Two clicks on the first column's header sort in descending order.
  for (int click_count = 0; click_count < 2; ++click_count) click_at(table->horizontalHeader()->viewport(), {15, 10});
  click_button("Copy as CSV");
  const QStringList lines = QApplication::clipboard()->text().split('\n', Qt::SkipEmptyParts);
  ASSERT_EQ(lines.size(), 5);
  EXPECT_EQ(lines[0], "#,Operator,Reads,Writes,Written,FLOPs");
  EXPECT_THAT(lines[4].toStdString(), testing::StartsWith("82,_softmax,\"float32[1, 4, 127, 128]"));
  save_screenshot("table");
}

TEST_F(WorkbenchTest, ShowsAndSavesQuantizedWeightInsideDelegate) {
  open_program(kDelegatedExamplePath);
  auto* constants = find_widget<Table>("Largest constants");
  constants->setFocus();
  constants->selectRow(1);
  press_key(Qt::Key_Return);
  ASSERT_EQ(get_document().get_selection().call_path.size(), 1);
  EXPECT_THAT(get_visible_text(), HasSubstr("dequantized"));
  save_screenshot("constant");
  accept_next_file_dialog(directory_ / "weight.npy");
  find_widget<QAbstractButton>("Save as .npy…")->click();
  // The header text of a .npy file starts at byte 10. "<f4" is its name for float32.
  EXPECT_THAT(std::string(map_file(directory_ / "weight.npy").as_string_view().substr(10, 80)),
              testing::AllOf(HasSubstr("<f4"), HasSubstr("(1024, 96")));
}

TEST_F(WorkbenchTest, DelegatesViewPreviewsPartitioning) {
  open_program(kExamplePath, "delegates");
  EXPECT_THAT(get_visible_text(), HasSubstr("Nothing is delegated"));
  click_button("What if");
  const std::string initial_text = get_visible_text();
  EXPECT_THAT(initial_text, HasSubstr("partitions, with >99% of the FLOPs"));
  auto* table = find_widget<Table>("Backend operators");
  const QModelIndex linear_index =
      table->model()->match(table->model()->index(0, 0), Qt::DisplayRole, "linear").value(0);
  table->scrollTo(linear_index);
  click_at(table->viewport(), table->visualRect(linear_index).topLeft() + QPoint(15, 12));
  EXPECT_EQ(table->model()->index(linear_index.row(), 0).data(Qt::CheckStateRole), Qt::Unchecked);
  EXPECT_THAT(get_visible_text(), Not(HasSubstr(">99%")));
  save_screenshot("what-if");
  press_key(Qt::Key_Space);
  EXPECT_EQ(get_visible_text(), initial_text);
  press_key(Qt::Key_Space);
  click_row("Backend operators", linear_index.row());
  EXPECT_THAT(get_visible_text(), HasSubstr("#13 linear: not delegated: the operator was denied"));
  click_button("As exported");
  EXPECT_TRUE(find_canvas("Delegate lanes")->isVisible());
}

TEST_F(WorkbenchTest, CommandPaletteRunsFilteredCommand) {
  open_program(kExamplePath);
  press_key(Qt::Key_K, Qt::ControlModifier);
  auto* filter_edit = find_widget<QLineEdit>("Command");
  QTest::keyClicks(filter_edit, "the peak");
  QTest::keyClick(filter_edit, Qt::Key_Return);
  wait_until_idle();
  EXPECT_EQ(get_document().get_view_name(), "timeline");
}

TEST_F(WorkbenchTest, EveryViewExportsAsPngAndSvg) {
  open_program(kDelegatedExamplePath);
  for (const QString view_name : {"overview", "graph", "delegates", "state", "timeline"}) {
    window_->show_view(view_name);
    wait_until_idle();
    for (const char* file_name : {"view.png", "view.svg"}) {
      std::filesystem::remove(directory_ / file_name);
      accept_next_file_dialog(directory_ / file_name);
      run_command("Export view…");
    }
    EXPECT_GT(QImage((directory_ / "view.png").c_str()).width(), 900) << view_name;
    EXPECT_TRUE(QSvgRenderer(QString((directory_ / "view.svg").c_str())).isValid()) << view_name;
    EXPECT_THAT(std::string(map_file(directory_ / "view.svg").as_string_view()), HasSubstr("</text>")) << view_name;
  }
}

TEST_F(WorkbenchTest, DroppedFilesOpenInTabsWithSeparateActiveViews) {
  create_window();
  QMimeData files;
  files.setUrls({QUrl::fromLocalFile(QFileInfo(kExamplePath).absoluteFilePath()),
                 QUrl::fromLocalFile(QFileInfo(kDelegatedExamplePath).absoluteFilePath())});
  QDragEnterEvent enter({600, 300}, Qt::CopyAction, &files, Qt::LeftButton, {});
  QDropEvent drop({600, 300}, Qt::CopyAction, &files, Qt::LeftButton, {});
  QApplication::sendEvent(window_.get(), &enter);
  QApplication::sendEvent(window_.get(), &drop);
  wait_until_idle();
  press_key(Qt::Key_4, Qt::ControlModifier);  // Shows the fourth view, "state".
  EXPECT_EQ(get_document().get_display_name(), "opticks-xnnpack.pte");
  save_screenshot("documents");
  press_key(Qt::Key_Tab, Qt::ControlModifier);
  EXPECT_EQ(get_document().get_display_name(), "opticks.pte");
  EXPECT_EQ(get_document().get_view_name(), "overview");
  press_key(Qt::Key_W, Qt::ControlModifier);
  EXPECT_EQ(get_document().get_view_name(), "state");
  press_key(Qt::Key_W, Qt::ControlModifier);
  click_button("With a paged cache");
  EXPECT_THAT(get_visible_text(), HasSubstr("paged cache, 128 positions"));
}

TEST_F(WorkbenchTest, RestoresDocksAndRecentFiles) {
  QSettings settings((directory_ / "settings.ini").c_str(), QSettings::IniFormat);
  create_window(&settings);
  open_program(kExamplePath);
  press_key(Qt::Key_1, Qt::AltModifier);  // Hides the inspector.
  press_key(Qt::Key_3, Qt::AltModifier);  // Shows the tensor table.
  press_key(Qt::Key_W, Qt::ControlModifier);
  window_->close();

  create_window(&settings);
  save_screenshot("welcome");
  click_row("Recent files", 0);
  EXPECT_EQ(get_document().get_display_name(), "opticks.pte");
  EXPECT_FALSE(window_->findChild<QDockWidget*>("inspector")->isVisible());
  EXPECT_TRUE(window_->findChild<QDockWidget*>("tensors")->isVisible());
  window_.reset();
}

TEST_F(WorkbenchTest, HandlesFileTruncationAndReexport) {
  const std::filesystem::path path = directory_ / "model.pte";
  std::filesystem::copy_file(kExamplePath, path);
  open_program(path);
  show_every_view();
  window_->show_view("overview");

  std::filesystem::resize_file(path, 100);
  find_widget<Table>("Largest constants")->setFocus();
  find_widget<Table>("Largest constants")->selectRow(0);
  press_key(Qt::Key_Return);  // The inspector reads bytes beyond the truncated end of the file.
  if (get_document().get_error().isEmpty()) wait_for_load();
  EXPECT_THAT(get_visible_text(), HasSubstr("Showing the last loaded version of the file."));
  EXPECT_THAT(get_visible_text(), HasSubstr("was modified or truncated while it was being read"));
  save_screenshot("truncated");
  show_every_view();

  MethodBuilder builder;
  format::save_program(builder.build_program({builder.add_same_shape_call("aten::neg.out", {builder.add_input({4})})}),
                       path);
  wait_for_load();
  show_every_view();
  window_->show_view("overview");
  EXPECT_THAT(get_visible_text(), HasSubstr("forward has 1 instruction."));
  EXPECT_THAT(get_visible_text(), Not(HasSubstr("last loaded version")));
}

TEST_F(WorkbenchTest, ReloadDiscardsJobOfHiddenView) {
  const std::filesystem::path path = directory_ / "model.pte";
  std::filesystem::copy_file(get_fixture_path("scan-carry/model.pte"), path);
  open_program(path, "graph");
  std::filesystem::remove(path);
  std::filesystem::copy_file(kExamplePath, path);
  // The load finishes first, but its result is delivered only after the graph job has started on the old program.
  get_document().reload_program();
  QThreadPool::globalInstance()->waitForDone();
  find_widget<QAbstractButton>("Unfold all")->click();
  window_->show_view("overview");
  QObject::connect(&get_document(), &Document::load_finished,
                   [this] { get_document().set_selection(render::ProgramLocation().with_instruction(400)); });
  wait_until_idle();
  window_->show_view("graph");
  wait_until_idle();
  EXPECT_EQ(get_document().get_selection().instruction, 400);
  EXPECT_TRUE(is_selection_visible_in_graph());
}

TEST_F(WorkbenchTest, UnrelatedFileDoesNotReloadProgramWithDataFile) {
  for (const std::string name : {"model.pte", "_default_external_constant.ptd"})
    std::filesystem::copy_file(get_fixture_path("v1.4-external/" + name), directory_ / name);
  open_program(directory_ / "model.pte");
  const auto analysis = get_document().get_analysis();
  ASSERT_EQ(analysis->program->data_files.size(), 1);
  std::filesystem::copy_file(kExamplePath, directory_ / "unrelated.bin");
  QTest::qWait(600);  // Twice the debounce interval.
  wait_until_idle();
  EXPECT_EQ(get_document().get_analysis(), analysis);
}

TEST_F(WorkbenchTest, CheckCompletesAfterFailedReload) {
  const std::filesystem::path path = directory_ / "model.pte";
  std::filesystem::copy_file(kExamplePath, path);
  open_program(path);
  const auto reload_during_check = [&] {
    std::filesystem::remove(path);
    get_document().reload_program();
  };
  QObject::connect(&get_document(), &Document::load_finished, &get_document(), reload_during_check,
                   Qt::SingleShotConnection);
  get_document().reload_program();
  wait_until_idle();
  EXPECT_FALSE(get_document().get_error().isEmpty());
  EXPECT_TRUE(get_document().get_findings());
}

TEST_F(WorkbenchTest, ClosesDocumentWhileViewJobIsRunning) {
  for (const ViewEntry* entry : ViewEntry::get_registered_views()) {
    open_program(kExamplePath);
    window_->show_view(entry->name);
    QApplication::processEvents();
    press_key(Qt::Key_W, Qt::ControlModifier);
    EXPECT_EQ(window_->get_current_document(), nullptr);
  }
  QThreadPool::globalInstance()->waitForDone();
  wait_until_idle();
  EXPECT_THAT(get_visible_text(), HasSubstr("Examples"));
}

TEST_F(WorkbenchTest, WriteJobCompletesDespiteCancelAndDestruction) {
  std::atomic<int> save_count = 0;
  for (int iteration = 0; iteration < 50; ++iteration) {
    Job job(Job::SideEffect::WritesFile);
    job.start(
        "Saving", [&](const std::stop_token& stop) { return save_count += stop.stop_requested() ? 0 : 1; }, [](int) {},
        [](const QString& message) { ADD_FAILURE() << message.toStdString(); });
    job.cancel();
    // A job that writes a file keeps running after `cancel`.
    EXPECT_TRUE(job.is_running());
  }
  QThreadPool::globalInstance()->waitForDone();
  EXPECT_EQ(save_count, 50);
}

TEST_F(WorkbenchTest, CancelledOrFailedLoadShowsErrorAndRetryButton) {
  create_window();
  window_->open_document(kExamplePath);
  Job::get_running_jobs().front()->cancel();
  EXPECT_THAT(get_visible_text(), HasSubstr("Loading opticks.pte was canceled."));
  wait_until_idle();
  click_button("Try again");
  EXPECT_THAT(get_visible_text(), HasSubstr("435 instructions"));
  open_program("resources/examples/tokenizer.json");
  EXPECT_THAT(get_visible_text(), HasSubstr("Cannot open tokenizer.json"));
}

/// The paths in PTESCOPE_PROGRAMS, one per line, or a representative set of fixtures if it is unset.
std::vector<std::filesystem::path> list_test_programs() {
  std::vector<std::filesystem::path> paths;
  for (const QString& line : qEnvironmentVariable("PTESCOPE_PROGRAMS").split('\n', Qt::SkipEmptyParts)) {
    paths.emplace_back(line.toStdString());
  }
  if (!paths.empty()) return paths;
  for (const std::string name : {"map-with-cond", "coreml", "vulkan-cache", "unshared-state-conflict", "overlap-state",
                                 "paged-caller-bs1-4", "missing-data-not-supplied", "xnnpack-kv-cache"}) {
    paths.push_back(get_fixture_path(name + "/model.pte"));
  }
  return paths;
}

TEST_F(WorkbenchTest, NoViewHasClippedOrUnnamedWidgets) {
  for (const std::filesystem::path& path : list_test_programs()) {
    open_program(path);
    ASSERT_EQ(get_document().get_error(), "") << path;
    const auto check_widgets = [&](const QString& view_name) {
      SCOPED_TRACE(path.string() + ", " + view_name.toStdString());
      EXPECT_THAT(get_visible_text(), Not(HasSubstr("Cannot display this view")));
      EXPECT_EQ(window_->size(), QSize(1280, 720));
      for (const QWidget* widget : find_visible_widgets<QWidget>()) {
        const std::string text = widget->property("text").toString().toStdString();
        const bool may_shrink = widget->sizePolicy().horizontalPolicy() == QSizePolicy::Ignored ||
                                widget->property("wordWrap").toBool() || widget->inherits("QLineEdit");
        EXPECT_TRUE(text.empty() || may_shrink || widget->width() >= widget->sizeHint().width()) << "clipped: " << text;
        const bool is_focusable = (widget->focusPolicy() & Qt::TabFocus) && !widget->focusProxy() &&
                                  widget->parent() != window_.get();  // Excludes Qt's internal dock tab bars.
        EXPECT_FALSE(is_focusable && text.empty() && widget->accessibleName().isEmpty())
            << "no accessible name: " << widget->metaObject()->className();
      }
      save_screenshot(get_document().get_display_name().replace('/', '-') + '-' + view_name);
    };
    for (const ViewEntry* entry : ViewEntry::get_registered_views()) {
      window_->show_view(entry->name);
      wait_until_idle();
      check_widgets(entry->name);
      if (entry->name == "graph") run_command("Unfold all");
      // The key ] selects the next instruction.
      if (entry->name == "graph") press_key(Qt::Key_BracketRight);
      if (entry->name == "delegates") click_button("What if");
      if (entry->name == "delegates") check_widgets("what-if");
      if (entry->area == ViewEntry::Area::Bottom) window_->findChild<QDockWidget*>(entry->name)->hide();
    }
    press_key(Qt::Key_W, Qt::ControlModifier);
  }
}

}  // namespace
}  // namespace ptescope::views
