#pragma once

#include <QDialog>
#include <functional>
#include <vector>

namespace ptescope::app {

/// An entry of the command palette.
struct PaletteCommand {
  QString name;
  QString shortcut;  ///< The key sequence as display text, or empty if the command has none.
  std::function<void()> execute;
};

/// Opens a filterable list of `commands` and executes the selected one.
void show_command_palette(QWidget* parent, const std::vector<PaletteCommand>& commands);

/// Opens a dialog that lists the built-in mouse and keyboard controls and the shortcuts of `commands`.
void show_shortcuts_dialog(QWidget* parent, const std::vector<PaletteCommand>& commands);

}  // namespace ptescope::app
