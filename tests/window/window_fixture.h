#pragma once

#include <QAbstractButton>
#include <QTest>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "app/window/main_window.h"
#include "render/fonts.h"
#include "tests/support/testing.h"
#include "views/widgets/table.h"

inline std::ostream& operator<<(std::ostream& stream, const QString& text) { return stream << text.toStdString(); }
inline void PrintTo(const QString& text, std::ostream* stream) { *stream << text; }

namespace ptescope::views {

/// Fails the test if a widget other than the main window is shown before it has a parent. Such a widget becomes a
/// top-level window and takes the keyboard focus.
class TopLevelWindowChecker : public QObject {
 public:
  TopLevelWindowChecker() { qApp->installEventFilter(this); }

 protected:
  bool eventFilter(QObject* object, QEvent* event) override {
    const auto* widget = event->type() == QEvent::Show ? qobject_cast<QWidget*>(object) : nullptr;
    EXPECT_FALSE(widget && widget->windowType() == Qt::Window && !widget->inherits("QMainWindow"))
        << "unexpected top-level window: " << object->metaObject()->className();
    return false;
  }
};

/// Drives the application's main window with mouse and key events. The helpers that send input, run a command or open a
/// program return once the window is idle.
class WindowFixture : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    render::silence_qt_warnings();
    apply_theme(render::Theme::Light);
  }

  void create_window(QSettings* settings = nullptr) {
    window_ = std::make_unique<app::MainWindow>(settings);
    window_->resize(1280, 720);
    window_->show();
    ASSERT_TRUE(QTest::qWaitForWindowActive(window_.get()));
  }

  void open_program(const std::filesystem::path& path, const QString& view_name = "overview") {
    if (!window_) create_window();
    window_->open_document(path);
    window_->show_view(view_name);
    wait_until_idle();
  }

  void wait_until_idle() { window_->wait_until_idle(); }
  Document& get_document() { return *window_->get_current_document(); }

  template <class T>
  QList<T*> find_visible_widgets() {
    QList<T*> widgets = window_->findChildren<T*>();
    widgets.removeIf([](const T* widget) { return !widget->isVisible(); });
    return widgets;
  }

  /// Finds a widget by accessible name or text. Visible widgets take precedence over hidden ones, such as those in a
  /// closed menu.
  template <class T>
  T* find_widget(const QString& name) {
    for (T* widget : find_visible_widgets<T>() + window_->findChildren<T*>()) {
      if (widget->accessibleName() == name || widget->property("text") == name) return widget;
    }
    throw std::runtime_error("no widget is named " + name.toStdString());
  }

  /// The text of all visible labels, one per line.
  std::string get_visible_text() {
    QString text;
    for (const QLabel* label : find_visible_widgets<QLabel>()) text += label->text() + '\n';
    return text.toStdString();
  }

  void press_key(Qt::Key key, Qt::KeyboardModifiers modifiers = {}) {
    QTest::keyClick(window_->windowHandle(), key, modifiers);
    wait_until_idle();
  }

  void click_at(QWidget* widget, QPointF point) {
    QTest::mouseClick(window_->windowHandle(), Qt::LeftButton, {}, widget->mapTo(window_.get(), point.toPoint()));
    wait_until_idle();
  }

  void click_button(const QString& name) {
    auto* button = find_widget<QAbstractButton>(name);
    // The click is near the left edge, because a wide check box does not respond to a click beyond its label.
    click_at(button, QPointF(10, button->height() / 2.0));
  }

  void click_row(const QString& table_name, int row_index) {
    auto* table = find_widget<Table>(table_name);
    click_at(table->viewport(), table->visualRect(table->model()->index(row_index, 0)).center());
  }

  /// Runs the command palette's command titled `name`.
  void run_command(const QString& name) {
    const std::vector<app::PaletteCommand> commands = window_->list_commands();
    const auto command = std::ranges::find(commands, name, &app::PaletteCommand::name);
    ASSERT_TRUE(command != commands.end()) << "no command is named " << name.toStdString();
    command->execute();
    wait_until_idle();
  }

  /// Saves a screenshot of the window in the directory PTESCOPE_SCREENSHOTS, if that environment variable is set.
  void save_screenshot(const QString& name) {
    const QString directory = qEnvironmentVariable("PTESCOPE_SCREENSHOTS");
    if (!directory.isEmpty()) window_->grab().save(directory + '/' + name + ".png");
  }

  TopLevelWindowChecker window_checker_;
  std::unique_ptr<app::MainWindow> window_;
};

}  // namespace ptescope::views
