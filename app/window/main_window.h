#pragma once

#include <QComboBox>
#include <QMainWindow>
#include <QSettings>
#include <QTabBar>
#include <memory>
#include <vector>

#include "app/window/command_palette.h"
#include "app/window/pane.h"
#include "app/window/welcome_page.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::app {

/// Hosts all registered views and displays one of the open documents at a time.
class MainWindow : public QMainWindow {
 public:
  /// If `settings` is null, the dock layout, theme and recent files are neither restored nor saved.
  explicit MainWindow(QSettings* settings = nullptr);
  ~MainWindow() override;

  /// Opens `path` with `options`. If the file is already open, only activates its tab,
  /// and ignores `options`.
  views::Document& open_document(const std::filesystem::path& path, const format::LoadOptions& options = {});
  /// Returns the document of the current tab, or null on the welcome page.
  views::Document* get_current_document() const;
  void set_theme(render::Theme theme);
  /// Activates the tab, or shows the dock, of the view called `name`.
  void show_view(const QString& name);
  /// Processes events until no job or animation is running.
  void wait_until_idle();
  /// Returns the enabled commands of the menus and of the visible combo boxes, buttons and tabs. Emits `aboutToShow`
  /// for each menu, so that dynamically built menus are up to date.
  std::vector<PaletteCommand> list_commands();

 protected:
  void closeEvent(QCloseEvent* event) override;
  void dragEnterEvent(QDragEnterEvent* event) override;
  void dropEvent(QDropEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;

 private:
  void add_panes();
  void add_header();
  void add_status_bar();
  void add_menus();
  void add_file_menu();
  void add_view_menu();
  void add_go_menu();

  /// Returns the current document if it is loaded and has at least one method, and otherwise null.
  views::Document* get_loaded_document() const;
  /// Returns the pane of the selected view tab.
  Pane& get_current_pane() const;
  void show_open_dialog();
  void open_example(const Example& example);
  /// Asks for a file name, and saves the current view as a PNG or SVG image.
  void export_view();
  void focus_search_box();
  /// Closes the document at `index` in `documents_`. Does nothing if `index` is out of range.
  void close_document(int index);
  /// Destroys the views of `document` in every pane.
  void destroy_views(const views::Document& document);
  /// Puts `path` first in the saved list of recent files, unless it is a built-in example or `settings_` is null.
  void add_recent_file(const std::filesystem::path& path);
  QStringList get_recent_files() const;
  /// Updates the window after a load or a change of the current document.
  void show_current_document();
  /// Updates the history actions, view tab, method combo box and status bar to match the document's selection.
  void sync_selection();
  void update_progress();

  QSettings* settings_;                                      ///< Null if nothing is restored or saved.
  std::vector<std::unique_ptr<views::Document>> documents_;  ///< In the order of the tabs of `document_bar_`.
  views::Document* displayed_document_ = nullptr;            ///< The document that the panes display.
  std::vector<Pane*> tab_panes_;                             ///< In the order of the tabs of `view_bar_`.
  std::vector<Pane*> panes_;                                 ///< Tab panes and dock panes.
  std::vector<QDockWidget*> hidden_docks_;                   ///< Hidden temporarily while no document is loaded.
  std::vector<QAction*> document_actions_;                   ///< Enabled only while a document is loaded.
  QTabBar* document_bar_ = new QTabBar;
  QWidget* header_ = new QWidget;  ///< The row with the history buttons, `view_bar_` and `method_combo_`.
  QTabBar* view_bar_ = new QTabBar;
  QComboBox* method_combo_ = new QComboBox;
  QLabel* error_banner_ = views::make_wrapping_label();
  QStackedWidget* pages_ = new QStackedWidget;  ///< Shows `welcome_page_`, `notice_` or one of `tab_panes_`.
  WelcomePage* welcome_page_;
  views::Notice* notice_ = new views::Notice;  ///< Shown if the document is loading, failed to load or is empty.
  QLabel* selection_label_ = views::make_elided_label();
  QWidget* progress_widget_ = new QWidget;
  QLabel* progress_label_ = views::make_label({}, views::TextStyle::Dim);
  bool was_busy_ = false;  ///< Whether a job was running at the previous `update_progress` call.
  QAction* back_action_ = nullptr;
  QAction* forward_action_ = nullptr;
  QAction* cancel_action_ = nullptr;
};

}  // namespace ptescope::app
