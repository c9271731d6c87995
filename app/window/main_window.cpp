#include "app/window/main_window.h"

#include <QCoreApplication>
#include <QDockWidget>
#include <QDropEvent>
#include <QFileInfo>
#include <QMimeData>
#include <QProgressBar>
#include <QStatusBar>
#include <QToolButton>
#include <QVariantAnimation>

#include "render/fonts.h"
#include "views/widgets/dialogs.h"

namespace ptescope::app {
namespace {

constexpr int kLayoutVersion = 1;  // Qt ignores a saved dock layout that has a different version number.
constexpr int kMaxRecentFiles = 10;

QToolButton* make_tool_button(QAction* action) {
  auto* button = new QToolButton;
  button->setDefaultAction(action);
  button->setAccessibleName(action->iconText());
  return button;
}

}  // namespace

MainWindow::MainWindow(QSettings* settings)
    : settings_(settings),
      welcome_page_(new WelcomePage({[this] { show_open_dialog(); },
                                     [this](const QString& path) { open_document(views::to_path(path)); },
                                     [this](const Example& example) { open_example(example); }})) {
  setWindowIcon(QIcon(":/icons/ptescope.svg"));
  setAcceptDrops(true);
  resize(1360, 860);
  document_bar_->setTabsClosable(true);
  document_bar_->setExpanding(false);
  document_bar_->setAccessibleName("Documents");
  document_bar_->setObjectName("documents");
  error_banner_->setObjectName("banner");
  pages_->addWidget(welcome_page_);
  pages_->addWidget(notice_);
  setCentralWidget(new QWidget);
  // The child at index 3, `pages_`, takes all the extra height.
  views::make_column_layout(centralWidget(), {document_bar_, header_, error_banner_, pages_})->setStretch(3, 1);
  add_panes();
  add_menus();
  add_header();
  add_status_bar();
  connect(document_bar_, &QTabBar::currentChanged, this, &MainWindow::show_current_document);
  connect(document_bar_, &QTabBar::tabCloseRequested, this, &MainWindow::close_document);
  if (settings_) {
    restoreGeometry(settings_->value("geometry").toByteArray());
    restoreState(settings_->value("docks").toByteArray(), kLayoutVersion);
  }
  show_current_document();
}

MainWindow::~MainWindow() {
  for (const auto& document : documents_) destroy_views(*document);
}

void MainWindow::destroy_views(const views::Document& document) {
  for (Pane* pane : panes_) pane->destroy_view(document);
  if (displayed_document_ == &document) displayed_document_ = nullptr;
}

void MainWindow::add_panes() {
  QDockWidget* last_bottom_dock = nullptr;
  for (const views::ViewEntry* entry : views::ViewEntry::get_registered_views()) {
    Pane* pane = panes_.emplace_back(new Pane(*entry));
    if (entry->area == views::ViewEntry::Area::Tab) {
      tab_panes_.push_back(pane);
      pages_->addWidget(pane);
      view_bar_->addTab(entry->title);
      continue;
    }
    auto* dock = new QDockWidget(entry->title);
    dock->setObjectName(entry->name);
    dock->setWidget(pane);
    dock->setFeatures(QDockWidget::DockWidgetClosable | QDockWidget::DockWidgetMovable);
    if (entry->area == views::ViewEntry::Area::Right) {
      addDockWidget(Qt::RightDockWidgetArea, dock);
      resizeDocks({dock}, {300}, Qt::Horizontal);
    } else {
      addDockWidget(Qt::BottomDockWidgetArea, dock);
      if (last_bottom_dock) tabifyDockWidget(last_bottom_dock, dock);
      connect(dock->toggleViewAction(), &QAction::triggered, dock, &QWidget::raise);
      last_bottom_dock = dock;
      dock->hide();
    }
  }
  setCorner(Qt::BottomRightCorner, Qt::RightDockWidgetArea);
}

void MainWindow::add_header() {
  header_->setObjectName("header");
  view_bar_->setAccessibleName("Views");
  view_bar_->setExpanding(false);
  method_combo_->setAccessibleName("Method");
  method_combo_->setToolTip("The method that the views show");
  method_combo_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  method_combo_->setMaximumWidth(220);
  views::make_row_layout(
      header_, {make_tool_button(back_action_), make_tool_button(forward_action_), view_bar_, nullptr, method_combo_},
      /*spacing=*/2)
      ->setContentsMargins(6, 0, 10, 0);
  connect(view_bar_, &QTabBar::currentChanged, this,
          [this](int index) { show_view(tab_panes_[index]->get_entry().name); });
  connect(method_combo_, &QComboBox::activated, this,
          [this] { get_current_document()->set_selection({method_combo_->currentData().toInt()}); });
}

void MainWindow::add_status_bar() {
  auto* progress_bar = new QProgressBar;
  progress_bar->setRange(0, 0);  // An empty range shows a busy indicator.
  progress_bar->setFixedWidth(120);
  progress_bar->setAccessibleName("Progress");
  QPushButton* cancel_button = views::make_button("Cancel", "Esc", [this] { cancel_action_->trigger(); });
  cancel_button->setProperty("variant", "link");
  connect(cancel_action_, &QAction::enabledChanged, cancel_button, &QWidget::setEnabled);
  cancel_button->setEnabled(false);
  views::make_row_layout(progress_widget_, {progress_label_, progress_bar, cancel_button}, /*spacing=*/8);
  progress_widget_->hide();
  selection_label_->setContentsMargins(8, 3, 0, 3);
  statusBar()->setSizeGripEnabled(false);
  statusBar()->addWidget(selection_label_, /*stretch=*/1);
  statusBar()->addPermanentWidget(progress_widget_);
  auto* timer = new QTimer(this);
  connect(timer, &QTimer::timeout, this, &MainWindow::update_progress);
  timer->start(/*msec=*/150);
}

views::Document* MainWindow::get_current_document() const {
  const int index = document_bar_->currentIndex();
  return index >= 0 && index < documents_.size() ? documents_[index].get() : nullptr;
}

views::Document* MainWindow::get_loaded_document() const {
  views::Document* current_document = get_current_document();
  return current_document && current_document->get_analysis() && !current_document->get_analysis()->methods.empty()
             ? current_document
             : nullptr;
}

Pane& MainWindow::get_current_pane() const { return *tab_panes_[view_bar_->currentIndex()]; }

views::Document& MainWindow::open_document(const std::filesystem::path& path, const format::LoadOptions& options) {
  for (int index = 0; index < documents_.size(); ++index) {
    std::error_code error_code;
    if (!equivalent(documents_[index]->get_path(), path, error_code)) continue;
    document_bar_->setCurrentIndex(index);
    return *documents_[index];
  }
  views::Document* new_document = documents_.emplace_back(std::make_unique<views::Document>(path, options)).get();
  connect(new_document, &views::Document::load_finished, this, [this, new_document] {
    if (new_document->get_error().isEmpty()) add_recent_file(new_document->get_path());
    if (new_document->get_analysis() && new_document->get_analysis()->methods.empty()) destroy_views(*new_document);
    if (new_document == get_current_document()) show_current_document();
  });
  connect(new_document, &views::Document::selection_changed, this, &MainWindow::sync_selection);
  connect(
      new_document, &views::Document::open_requested, this,
      [this](const QString& other_path) { open_document(views::to_path(other_path)); }, Qt::QueuedConnection);
  const int index = document_bar_->addTab(new_document->get_display_name().replace("&", "&&"));
  document_bar_->setTabToolTip(
      index, "<p style='white-space:pre'>" + QFileInfo(path).absoluteFilePath().toHtmlEscaped() + "</p>");
  document_bar_->setCurrentIndex(index);
  return *new_document;
}

void MainWindow::open_example(const Example& example) {
  try {
    open_document(extract_example(example));
  } catch (const std::exception& error) {
    error_banner_->setText(render::to_display_text(error.what()));
    error_banner_->show();
  }
}

void MainWindow::close_document(int index) {
  if (index < 0 || index >= documents_.size()) return;
  destroy_views(*documents_[index]);
  documents_.erase(documents_.begin() + index);
  document_bar_->removeTab(index);
  show_current_document();
}

QStringList MainWindow::get_recent_files() const {
  return settings_ ? settings_->value("recent").toStringList() : QStringList();
}

void MainWindow::add_recent_file(const std::filesystem::path& path) {
  if (!settings_ || is_example_path(path)) return;
  QStringList recent_files = get_recent_files();
  recent_files.prepend(QFileInfo(views::from_path(path)).absoluteFilePath());
  recent_files.removeDuplicates();
  settings_->setValue("recent", recent_files.mid(0, kMaxRecentFiles));
}

void MainWindow::set_theme(render::Theme theme) {
  views::apply_theme(theme);
  if (settings_) settings_->setValue("theme", theme == render::Theme::Dark ? "dark" : "light");
}

void MainWindow::show_view(const QString& name) {
  if (auto* dock = findChild<QDockWidget*>(name)) {
    dock->show();
    dock->raise();
  } else if (views::Document* current_document = get_current_document()) {
    current_document->navigate_to(name, current_document->get_selection());
  }
}

void MainWindow::wait_until_idle() {
  const auto is_animating = [](const QVariantAnimation* animation) {
    return animation->state() == QAbstractAnimation::Running;
  };
  // A job's result may start another job or post a layout request, so require several idle iterations.
  for (int idle_iteration_count = 0; idle_iteration_count < 3;) {
    const bool is_busy = !views::Job::get_running_jobs().empty() ||
                         std::ranges::any_of(findChildren<QVariantAnimation*>(), is_animating);
    idle_iteration_count = is_busy ? 0 : idle_iteration_count + 1;
    if (!is_busy) update_progress();
    QCoreApplication::processEvents(is_busy ? QEventLoop::WaitForMoreEvents : QEventLoop::AllEvents);
  }
}

void MainWindow::show_current_document() {
  views::Document* current_document = get_current_document();
  views::Document* loaded_document = get_loaded_document();
  const QString document_name = current_document ? current_document->get_display_name() : QString();
  setWindowTitle(current_document ? document_name + " – ptescope" : "ptescope");
  document_bar_->setVisible(documents_.size() > 1);
  header_->setVisible(loaded_document != nullptr);
  error_banner_->setVisible(loaded_document && !loaded_document->get_error().isEmpty());
  if (loaded_document)
    error_banner_->setText("Showing the last loaded version of the file. Reload failed: " +
                           loaded_document->get_error());
  for (QAction* action : document_actions_) action->setEnabled(loaded_document != nullptr);

  // While no document is loaded, hide the docks, and record the visible ones so that they can be shown again.
  for (QDockWidget* dock : loaded_document ? QList<QDockWidget*>() : findChildren<QDockWidget*>()) {
    if (!dock->isHidden()) hidden_docks_.push_back(dock);
    dock->hide();
  }
  method_combo_->clear();
  if (loaded_document) {
    for (QDockWidget* dock : std::exchange(hidden_docks_, {})) dock->show();
    const std::vector<Method>& methods = loaded_document->get_analysis()->program->methods;
    // Constant methods, which only return metadata, are listed last.
    for (const bool is_constant : {false, true}) {
      for (int method_index = 0; method_index < methods.size(); ++method_index) {
        if (methods[method_index].is_constant() == is_constant)
          method_combo_->addItem(render::to_display_text(methods[method_index].name), method_index);
      }
    }
  } else if (!current_document) {
    welcome_page_->set_recent_files(get_recent_files());
    pages_->setCurrentWidget(welcome_page_);
  } else {
    pages_->setCurrentWidget(notice_);
    if (!current_document->get_error().isEmpty()) {
      notice_->set_content("Cannot open " + document_name, current_document->get_error(), "Try again",
                           [current_document] { current_document->reload_program(); });
    } else if (current_document->get_analysis()) {
      notice_->set_content(document_name + " has no methods", "The program is valid but empty.", "Open another…",
                           [this] { show_open_dialog(); });
    } else {
      notice_->set_content("Opening " + document_name, {});
    }
  }
  if (std::exchange(displayed_document_, loaded_document) == loaded_document) return sync_selection();
  // The panes are cleared while the view tab changes, so that no view is created for the previously selected tab.
  for (Pane* pane : panes_) pane->set_document(nullptr);
  sync_selection();
  for (Pane* pane : panes_) pane->set_document(loaded_document);
  if (views::View* view = get_current_pane().get_view()) view->setFocus();
}

void MainWindow::sync_selection() {
  const views::Document* loaded_document = get_loaded_document();
  back_action_->setEnabled(loaded_document && loaded_document->can_navigate_history(/*offset=*/-1));
  forward_action_->setEnabled(loaded_document && loaded_document->can_navigate_history(/*offset=*/1));
  selection_label_->clear();
  if (!loaded_document) return;
  const auto tab = std::ranges::find(tab_panes_, loaded_document->get_view_name(),
                                     [](const Pane* pane) { return pane->get_entry().name; });
  // If an arrow key has already switched the tab, the tab bar keeps the focus so that the next arrow key works.
  const bool keeps_focus = view_bar_->hasFocus() && view_bar_->currentIndex() == tab - tab_panes_.begin();
  const QSignalBlocker signal_blocker(view_bar_);
  if (tab != tab_panes_.end()) view_bar_->setCurrentIndex(static_cast<int>(tab - tab_panes_.begin()));
  if (pages_->currentWidget() != &get_current_pane()) {
    pages_->setCurrentWidget(&get_current_pane());
    if (!keeps_focus && get_current_pane().get_view()) get_current_pane().get_view()->setFocus();
  }
  const render::ProgramLocation& selection = loaded_document->get_selection();
  method_combo_->setCurrentIndex(method_combo_->findData(selection.method));
  const bool has_selection = selection.instruction || selection.storage;
  selection_label_->setText(
      has_selection ? render::describe_location(*loaded_document->get_analysis(), selection).replace('\n', "   ·   ")
                    : "Ctrl+K finds any command. F1 lists the shortcuts.");
}

/// Updates the progress label and the cancel action. Shows the progress bar only if a job was also running at the
/// previous call, so that short jobs do not make it flicker.
void MainWindow::update_progress() {
  const bool is_busy = !views::Job::get_running_jobs().empty();
  progress_widget_->setVisible(is_busy && was_busy_);
  was_busy_ = is_busy;
  cancel_action_->setEnabled(std::ranges::any_of(views::Job::get_running_jobs(), &views::Job::can_cancel));
  if (is_busy) progress_label_->setText(views::Job::get_running_jobs().back()->get_label() + u'…');
}

void MainWindow::closeEvent(QCloseEvent* /*event*/) {
  if (!settings_) return;
  for (QDockWidget* dock : std::exchange(hidden_docks_, {})) dock->show();
  settings_->setValue("geometry", saveGeometry());
  settings_->setValue("docks", saveState(kLayoutVersion));
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
  if (std::ranges::any_of(event->mimeData()->urls(), &QUrl::isLocalFile)) event->acceptProposedAction();
}

/// Opens dropped programs, and attaches dropped .ptd files to the current document.
void MainWindow::dropEvent(QDropEvent* event) {
  std::vector<std::filesystem::path> data_files;
  for (const QUrl& url : event->mimeData()->urls()) {
    if (!url.isLocalFile()) continue;
    const std::filesystem::path path = views::to_path(url.toLocalFile());
    if (path.extension() == ".ptd") {
      data_files.push_back(path);
    } else {
      open_document(path);
    }
  }
  if (data_files.empty()) return;
  if (!get_current_document())
    open_document(data_files.front());  // The load error explains that a .ptd is not a program.
  format::LoadOptions options = get_current_document()->get_load_options();
  options.data_files.append_range(data_files);
  get_current_document()->load_with_options(std::move(options));
}

void MainWindow::mousePressEvent(QMouseEvent* event) {
  if (event->button() == Qt::BackButton) back_action_->trigger();
  if (event->button() == Qt::ForwardButton) forward_action_->trigger();
}

}  // namespace ptescope::app
