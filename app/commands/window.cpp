#include "app/commands/command.h"
#include "app/commands/gui.h"

namespace ptescope::app {
namespace {

class WindowCommand : public Command {
 public:
  void declare_options(Options& options) override {
    options.add_option("FILE", "", window_options_.files,
                       "Programs to open in the window (default: a built-in example)");
    declare_auxiliary_file_options(options, window_options_.load_options);
    if (const std::vector<std::string> view_names = list_view_names(); view_names.empty()) {
      options.add_option("--view", "NAME", window_options_.view, "The view to show");
    } else {
      options.add_choice_option("--view", view_names, window_options_.view, "The view to show");
    }
    options.add_option("--method", "NAME", window_options_.method, "The method to show");
    options.add_option("--instruction", "N", window_options_.instruction, "The instruction to select");
    options.add_option("--do", "COMMAND", window_options_.palette_commands,
                       "Run a command palette entry, such as \"Unfold all\"; may be repeated");
    options.add_choice_option("--theme", {"light", "dark"}, window_options_.theme, "The color theme");
    options.add_option("--size", "WxH", window_options_.size, "The size of the window in pixels");
    options.add_option("--screenshot", "OUT.png", window_options_.screenshot_path,
                       "Save the window as PNG or SVG once it is drawn, and exit; needs no display");
  }

  bool is_interactive() const override { return window_options_.screenshot_path.empty(); }

  ExitStatus run() override {
    run_window(window_options_);
    return ExitStatus::Success;
  }

 private:
  WindowOptions window_options_;
};

// The arguments are the order in --help, the name and the summary. The empty name makes this the default command.
const CommandEntry kWindowEntry(0, "", "", [] { return std::make_unique<WindowCommand>(); });

}  // namespace
}  // namespace ptescope::app
