#pragma once

#include <QComboBox>
#include <filesystem>
#include <functional>

#include "views/document.h"

namespace ptescope::views {

/// Selects the base file that a document is compared with: another open document, or a file on disk.
class BaseFileSelector : public QComboBox {
 public:
  /// If `select_first` is true, the first other open document, if any, is initially selected.
  BaseFileSelector(const Document& document, bool select_first, std::function<void()> on_changed);

  /// The selected path, or an empty path if no file is selected.
  std::filesystem::path get_path() const;
  /// Returns a function, callable on any thread, that loads the selected file or returns null if none is selected.
  std::function<std::shared_ptr<const analysis::Analysis>()> make_loader() const;
  /// Asks for a file, selects it (or "None" if the user cancels), and calls `on_changed_`.
  void show_open_dialog();

 protected:
  void showPopup() override;

 private:
  /// Adds an item for `path` unless there is one, and returns the item's index.
  int add_file(const std::filesystem::path& path);
  void add_open_files();

  const Document& document_;
  std::function<void()> on_changed_;
};

}  // namespace ptescope::views
