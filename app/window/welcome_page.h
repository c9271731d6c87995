#pragma once

#include <QWidget>
#include <functional>

#include "app/window/examples.h"
#include "views/widgets/table.h"

namespace ptescope::app {

/// The page that the window shows while no file is open.
class WelcomePage : public QWidget {
 public:
  /// The callbacks for the page's controls. `open_file` receives the path of a recent file.
  struct Actions {
    std::function<void()> show_open_dialog;
    std::function<void(const QString&)> open_file;
    std::function<void(const Example&)> open_example;
  };

  explicit WelcomePage(Actions actions);
  void set_recent_files(const QStringList& paths);

 private:
  Actions actions_;
  QWidget* recent_card_;
  views::Table* recent_table_;
  QStringList recent_paths_;
};

}  // namespace ptescope::app
