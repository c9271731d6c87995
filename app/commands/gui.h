#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/commands/command.h"
#include "core/report/formats.h"

/// What the commands need from Qt. `app/window` defines these functions, or `app/no_gui` if PTESCOPE_GUI is off.
namespace ptescope::app {

/// The command-line options of the default command, which opens the window.
struct WindowOptions {
  std::vector<std::filesystem::path> files;  ///< The programs to open. If empty, the first built-in example opens.
  format::LoadOptions load_options;
  std::string view;                           ///< The name of the view to show, or empty for the default.
  std::string method;                         ///< The name of the method to show, or empty for the default.
  std::optional<std::int64_t> instruction;    ///< The index of the instruction to select.
  std::vector<std::string> palette_commands;  ///< The names of the command palette entries to execute, in order.
  std::string theme;                          ///< "light", "dark", or empty for the saved or the desktop's theme.
  std::string size;                           ///< "WIDTHxHEIGHT" in pixels, or empty for the default.
  std::filesystem::path screenshot_path;      ///< If not empty, a screenshot is saved here and the window closes.
};

/// Returns the names that --view accepts, or an empty list in a build without the GUI.
std::vector<std::string> list_view_names();
/// Shows the window until it is closed, or saves a screenshot of it. If no display is available and no screenshot is
/// requested, prints a summary of each program instead. Throws an Error in a build without the GUI.
void run_window(WindowOptions options);
/// Returns the function that draws picture reports, after creating an offscreen Qt application if none exists. In a
/// build without the GUI, throws an Error naming `format_name`.
report::ReportPainter* get_report_painter(std::string_view format_name);

}  // namespace ptescope::app
