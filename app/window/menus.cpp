#include <QApplication>
#include <QDockWidget>
#include <QFileDialog>
#include <QInputDialog>
#include <QMenuBar>
#include <QMessageBox>
#include <QTabWidget>

#include "app/window/main_window.h"
#include "views/navigation.h"
#include "views/widgets/dialogs.h"

namespace ptescope::app {
namespace {

/// Appends to `commands` each enabled action of `actions` and of their submenus, with `prefix` before its name. An
/// action in a nested menu has that menu's title as its prefix.
void collect_commands(const QList<QAction*>& actions, const QString& prefix, std::vector<PaletteCommand>& commands) {
  for (QAction* action : actions) {
    if (QMenu* menu = action->menu()) {
      emit menu->aboutToShow();  // Some menus create their actions in response to this signal.
      collect_commands(menu->actions(), qobject_cast<QMenu*>(menu->parent()) ? action->iconText() + ": " : QString(),
                       commands);
    } else if (!action->text().isEmpty() && action->isEnabled()) {
      commands.push_back({prefix + action->iconText(), action->shortcut().toString(QKeySequence::NativeText),
                          [target = QPointer(action)] {
                            if (target) target->trigger();
                          }});
    }
  }
}

}  // namespace

void MainWindow::add_menus() {
  add_file_menu();
  add_view_menu();
  add_go_menu();
  QMenu* help_menu = menuBar()->addMenu("&Help");
  help_menu->addAction("&Keyboard and mouse shortcuts", QKeySequence("F1"), this,
                       [this] { show_shortcuts_dialog(this, list_commands()); });
  help_menu->addAction("&About", this, [this] {
    QMessageBox::about(
        this, "About ptescope",
        "ptescope " PTESCOPE_VERSION
        "\nA workbench for ExecuTorch programs.\nMIT license. Uses the Inter font, under the SIL Open Font License.");
  });
}

void MainWindow::add_file_menu() {
  QMenu* menu = menuBar()->addMenu("&File");
  menu->addAction("&Open…", QKeySequence("Ctrl+O"), this, &MainWindow::show_open_dialog);
  QMenu* recent_menu = menu->addMenu("Open &recent");
  connect(recent_menu, &QMenu::aboutToShow, this, [this, recent_menu] {
    recent_menu->clear();
    for (const QString& path : get_recent_files())
      recent_menu->addAction(QString(path).replace("&", "&&"), this,
                             [this, path] { open_document(views::to_path(path)); });
    if (recent_menu->isEmpty()) recent_menu->addAction("No recent files")->setEnabled(false);
  });
  QMenu* examples_menu = menu->addMenu("Open e&xample");
  for (const Example& example : get_examples())
    examples_menu->addAction(example.title, this, [this, &example] { open_example(example); });
  menu->addAction("Re&load", QKeySequence("Ctrl+R"), this, [this] {
    if (get_current_document()) get_current_document()->reload_program();
  });
  menu->addSeparator();
  const auto add_attach_action =
      [&](const QString& file_kind, const QString& filter,
          const std::function<void(format::LoadOptions&, const std::filesystem::path&)>& set_option) {
        document_actions_.push_back(menu->addAction("Attach " + file_kind + u'…', this, [=, this] {
          const QString selected_path = QFileDialog::getOpenFileName(
              this, "Attach " + file_kind, views::from_path(get_current_document()->get_path().parent_path()), filter);
          if (selected_path.isEmpty()) return;
          format::LoadOptions options = get_current_document()->get_load_options();
          set_option(options, views::to_path(selected_path));
          get_current_document()->load_with_options(std::move(options));
        }));
      };
  add_attach_action("weights", "Weights (*.ptd)",
                    [](format::LoadOptions& options, const auto& path) { options.data_files.push_back(path); });
  add_attach_action("ETRecord", {}, [](format::LoadOptions& options, const auto& path) { options.etrecord = path; });
  add_attach_action("ETDump", {}, [](format::LoadOptions& options, const auto& path) { options.etdump = path; });
  document_actions_.push_back(menu->addAction("Set ETDump tick rate…", this, [this] {
    format::LoadOptions options = get_current_document()->get_load_options();
    bool is_accepted = false;
    const double megahertz = QInputDialog::getDouble(
        this, "ETDump tick rate", "Ticks per microsecond (MHz):", options.ticks_per_second / 1e6,
        /*minValue=*/0.001, /*maxValue=*/1e6, /*decimals=*/3, &is_accepted);
    if (!is_accepted || !get_current_document()) return;
    options.ticks_per_second = megahertz * 1e6;
    get_current_document()->load_with_options(std::move(options));
  }));
  menu->addSeparator();
  document_actions_.push_back(menu->addAction("&Export view…", QKeySequence("Ctrl+E"), this, &MainWindow::export_view));
  menu->addSeparator();
  menu->addAction("&Close", QKeySequence("Ctrl+W"), this, [this] { close_document(document_bar_->currentIndex()); });
  menu->addAction("&Quit", QKeySequence("Ctrl+Q"), this, &QWidget::close);
}

void MainWindow::add_view_menu() {
  QMenu* menu = menuBar()->addMenu("&View");
  menu->addAction("&Command palette…", QKeySequence("Ctrl+K"), this,
                  [this] { show_command_palette(this, list_commands()); });
  document_actions_.push_back(menu->addAction("&Find", QKeySequence("Ctrl+F"), this, &MainWindow::focus_search_box));
  menu->addSeparator();
  for (int index = 0; index < tab_panes_.size(); ++index) {
    const views::ViewEntry& entry = tab_panes_[index]->get_entry();
    document_actions_.push_back(menu->addAction(entry.title, QKeySequence("Ctrl+" + QString::number(index + 1)), this,
                                                [this, &entry] { show_view(entry.name); }));
  }
  menu->addSeparator();
  int shortcut_digit = 0;
  for (QDockWidget* dock : findChildren<QDockWidget*>()) {
    QAction* toggle_action = document_actions_.emplace_back(dock->toggleViewAction());
    toggle_action->setShortcut(QKeySequence("Alt+" + QString::number(++shortcut_digit)));
    menu->addAction(toggle_action);
  }
  menu->addSeparator();
  menu->addAction("&Light theme", this, [this] { set_theme(render::Theme::Light); });
  menu->addAction("&Dark theme", this, [this] { set_theme(render::Theme::Dark); });
}

void MainWindow::add_go_menu() {
  QMenu* menu = menuBar()->addMenu("&Go");
  back_action_ = menu->addAction(QIcon(":/icons/back.svg"), "&Back", QKeySequence("Alt+Left"), this,
                                 [this] { get_current_document()->navigate_history(/*offset=*/-1); });
  forward_action_ = menu->addAction(QIcon(":/icons/forward.svg"), "&Forward", QKeySequence("Alt+Right"), this,
                                    [this] { get_current_document()->navigate_history(/*offset=*/1); });
  menu->addSeparator();
  // Adds an action that selects the location that `find_target` returns, in the view called `view_name`. If
  // `view_name` is empty, the action stays in the current view and adds no history entry.
  const auto add_navigation_action = [&](const QString& text, const char* shortcut, const QString& view_name,
                                         const std::function<std::optional<render::ProgramLocation>(
                                             const analysis::Analysis&, const render::ProgramLocation&)>& find_target) {
    document_actions_.push_back(menu->addAction(text, QKeySequence(shortcut), this, [=, this] {
      const std::optional<render::ProgramLocation> location =
          find_target(*get_current_document()->get_analysis(), get_current_document()->get_selection());
      if (location)
        view_name.isEmpty() ? get_current_document()->replace_selection(*location)
                            : get_current_document()->navigate_to(view_name, *location);
    }));
  };
  add_navigation_action("Go to the &peak", "Ctrl+P", "timeline", views::find_peak_location);
  add_navigation_action("Go to the p&roducer", "Alt+Up", "graph", views::find_producer_location);
  add_navigation_action("Go to the &consumer", "Alt+Down", "graph", views::find_consumer_location);
  add_navigation_action("Pre&vious instruction", "[", {},
                        [](const analysis::Analysis& analysis, const render::ProgramLocation& location) {
                          return views::offset_instruction(analysis, location, /*offset=*/-1);
                        });
  add_navigation_action("&Next instruction", "]", {},
                        [](const analysis::Analysis& analysis, const render::ProgramLocation& location) {
                          return views::offset_instruction(analysis, location, /*offset=*/1);
                        });
  menu->addSeparator();
  menu->addAction("Next &document", QKeySequence("Ctrl+Tab"), this, [this] {
    if (get_current_document())
      document_bar_->setCurrentIndex((document_bar_->currentIndex() + 1) % document_bar_->count());
  });
  cancel_action_ = menu->addAction("Cancel running jobs", QKeySequence("Esc"), this, [] {
    // Iterate over a copy, because canceling a job may change the list of running jobs.
    for (views::Job* job : std::vector(views::Job::get_running_jobs())) {
      if (std::ranges::contains(views::Job::get_running_jobs(), job)) job->cancel();
    }
  });
  cancel_action_->setEnabled(false);
}

std::vector<PaletteCommand> MainWindow::list_commands() {
  std::vector<PaletteCommand> commands;
  collect_commands(menuBar()->actions(), {}, commands);
  if (!get_loaded_document()) return commands;
  for (QAbstractButton* button : get_current_pane().findChildren<QAbstractButton*>()) {
    if (!button->isVisible() || !button->isEnabled() || button->text().isEmpty()) continue;
    if (const auto* push_button = qobject_cast<QPushButton*>(button); push_button && push_button->menu()) {
      emit push_button->menu()->aboutToShow();
      collect_commands(push_button->menu()->actions(), button->text() + ": ", commands);
      continue;
    }
    commands.push_back({button->accessibleName().isEmpty() ? button->text() : button->accessibleName(),
                        {},
                        [target = QPointer(button)] {
                          if (target) target->click();
                        }});
  }
  for (QTabWidget* tab_widget : get_current_pane().findChildren<QTabWidget*>()) {
    for (int index = 0; tab_widget->isVisible() && index < tab_widget->count(); ++index) {
      if (!tab_widget->isTabVisible(index)) continue;
      commands.push_back({"Panel: " + tab_widget->tabText(index), {}, [target = QPointer(tab_widget), index] {
                            if (target) target->setCurrentIndex(index);
                          }});
    }
  }
  for (QComboBox* combo_box : centralWidget()->findChildren<QComboBox*>()) {
    for (int index = 0; combo_box->isVisible() && combo_box->isEnabled() && index < combo_box->count(); ++index) {
      const QString text = combo_box->itemText(index);
      const bool has_prefix = text.contains(": ") || text.startsWith(combo_box->accessibleName());
      commands.push_back(
          {has_prefix ? text : combo_box->accessibleName() + ": " + text, {}, [target = QPointer(combo_box), index] {
             if (!target || index >= target->count()) return;
             target->setCurrentIndex(index);
             emit target->activated(index);
           }});
    }
  }
  return commands;
}

void MainWindow::show_open_dialog() {
  const QString directory = QFileInfo(get_recent_files().value(0)).path();
  for (const QString& selected_path :
       QFileDialog::getOpenFileNames(this, "Open", directory, "Programs (*.pte *.bpte *.ptn);;All files (*)"))
    open_document(views::to_path(selected_path));
}

void MainWindow::export_view() {
  const QString suggested_file_name =
      views::from_path(get_current_document()->get_path().stem()) + '-' + get_current_pane().get_entry().name;
  views::show_save_dialog(this, "Export view", suggested_file_name, "PNG image (*.png);;SVG image (*.svg)",
                          [this](const std::filesystem::path& path) {
                            if (views::View* view = get_current_pane().get_view())
                              render::save_picture(view->get_export_picture(), path);
                          });
}

/// Focuses the search box of the focused view, or of the graph view if the focused view has none.
void MainWindow::focus_search_box() {
  const auto has_focus = [](const Pane* pane) { return pane->isAncestorOf(QApplication::focusWidget()); };
  const auto focused_pane = std::ranges::find_if(panes_, has_focus);
  const views::View* view = focused_pane == panes_.end() ? nullptr : (*focused_pane)->get_view();
  if (!view || !view->findChild<views::SearchBox*>()) {
    show_view("graph");
    view = get_current_pane().get_view();
  }
  auto* search_box = view->findChild<views::SearchBox*>();
  search_box->setFocus();
  search_box->selectAll();
}

}  // namespace ptescope::app
