#include "app/commands/gui.h"

#include "core/support/error.h"

namespace ptescope::app {
namespace {

[[noreturn]] void throw_gui_required(std::string_view feature, std::string_view alternative) {
  throw_error("{} requires Qt, and this build has -DPTESCOPE_GUI=OFF; rebuild with -DPTESCOPE_GUI=ON, or {}", feature,
              alternative);
}

}  // namespace

std::vector<std::string> list_view_names() { return {}; }

void run_window(WindowOptions /*options*/) { throw_gui_required("the window", "use a command from --help"); }

report::ReportPainter* get_report_painter(std::string_view format_name) {
  std::vector<std::string_view> text_format_names;
  for (const report::ReportFormat& format : report::get_report_formats()) {
    if (!format.picture_format) text_format_names.push_back(format.name);
  }
  throw_gui_required(fmt::format("the {} format", format_name),
                     fmt::format("use one of {}", fmt::join(text_format_names, ", ")));
}

}  // namespace ptescope::app
