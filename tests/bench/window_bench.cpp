// Usage: window_bench PROGRAM.pte. Benchmarks the window at 1920 x 1080 with software rendering: the startup of the
// ptescope executable in the same directory, expanding the graph, and each frame of panning and zooming.

#include <QApplication>
#include <QElapsedTimer>
#include <QProcess>
#include <QTemporaryDir>
#include <QWheelEvent>

#include <fmt/format.h>

#include "app/window/main_window.h"
#include "render/fonts.h"
#include "views/widgets/canvas.h"

namespace ptescope {
namespace {

template <class Function>
double measure_milliseconds(const Function& function) {
  QElapsedTimer timer;
  timer.start();
  function();
  return timer.nsecsElapsed() / 1e6;
}

void print_timings(std::string_view label, std::vector<double> times_ms) {
  std::ranges::sort(times_ms);
  fmt::print("{:<34} median {:7.1f} ms, p99 {:7.1f} ms, max {:7.1f} ms, {} samples\n", label,
             times_ms[times_ms.size() / 2], times_ms[times_ms.size() * 99 / 100], times_ms.back(), times_ms.size());
}

/// The time includes checking the program, writing the screenshot and exiting.
void benchmark_startup(const QString& path) {
  const QTemporaryDir directory;
  std::vector<double> times_ms(5);
  for (double& time_ms : times_ms) {
    time_ms = measure_milliseconds([&] {
      const QStringList arguments{
          path, "--view", "graph", "--size", "1920x1080", "--screenshot", directory.filePath("a.png")};
      if (QProcess::execute(QCoreApplication::applicationDirPath() + "/ptescope", arguments) != 0) std::exit(2);
    });
  }
  print_timings("start to a screenshot of the graph", times_ms);
}

/// Zooms the canvas whose accessible name is `canvas_name` from the entire scene to the maximum scale, one wheel notch
/// at a time, pans at every scale, and prints the frame times. Does nothing if no such canvas is visible.
void benchmark_frames(app::MainWindow& window, const QString& canvas_name, std::string_view label) {
  const auto canvases = window.findChildren<views::Canvas*>();
  const auto canvas_iterator = std::ranges::find(canvases, canvas_name, &QWidget::accessibleName);
  if (canvas_iterator == canvases.end() || !(*canvas_iterator)->isVisible()) return;
  views::Canvas& canvas = **canvas_iterator;
  std::vector<double> times_ms;
  const auto send_wheel_event = [&](int notch_count, Qt::KeyboardModifiers modifiers) {
    const QPointF center = canvas.get_viewport().body.to.center();
    // One wheel notch is an angle delta of 120.
    QWheelEvent wheel(center, center, {}, {0, 120 * notch_count}, {}, modifiers, Qt::NoScrollPhase, /*inverted=*/false);
    times_ms.push_back(measure_milliseconds([&] {
      QApplication::sendEvent(&canvas, &wheel);
      canvas.repaint();
    }));
  };
  canvas.fit_all();
  window.wait_until_idle();
  // Repeat until zooming no longer changes the visible size.
  for (QSizeF previous_size;
       std::exchange(previous_size, canvas.get_visible_rect().size()) != canvas.get_visible_rect().size();) {
    // The wheel alone pans, and the wheel with Ctrl zooms.
    for (const int notch_count : {1, 1, -1, -1}) send_wheel_event(notch_count, {});
    send_wheel_event(1, Qt::ControlModifier);
  }
  print_timings(label, times_ms);
}

void benchmark_window(const QString& path) {
  views::apply_theme(render::Theme::Light);
  app::MainWindow window;
  window.resize(1920, 1080);
  window.open_document(path.toStdString());
  window.show();
  window.wait_until_idle();
  // Runs a palette command, and returns the milliseconds until the window is idle.
  const auto run_command = [&](const char* name) {
    const std::vector<app::PaletteCommand> commands = window.list_commands();
    return measure_milliseconds([&] {
      std::ranges::find(commands, name, &app::PaletteCommand::name)->execute();
      window.wait_until_idle();
    });
  };
  run_command("Graph");
  benchmark_frames(window, "Graph", "a frame of the collapsed graph");
  std::vector<double> times_ms(3);
  for (double& time_ms : times_ms) {
    // These palette commands collapse and expand every group of nodes in the graph view.
    run_command("Fold all");
    time_ms = run_command("Unfold all");
  }
  print_timings("expand all", times_ms);
  benchmark_frames(window, "Graph", "a frame of the expanded graph");
  const analysis::Analysis& analysis = *window.get_current_document()->get_analysis();
  const int method_index = analysis.get_main_method_index();
  window.get_current_document()->set_selection(render::ProgramLocation{method_index}.with_instruction(
      static_cast<int>(analysis.methods[method_index].costs.size()) / 2));
  run_command("Trace");
  benchmark_frames(window, "Graph", "a frame with tracing enabled");
  run_command("Timeline");
  benchmark_frames(window, "Timeline", "a frame of the timeline");
  run_command("Delegates");
  benchmark_frames(window, "Delegate lanes", "a frame of the delegate lanes");
}

}  // namespace
}  // namespace ptescope

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  qputenv("QT_QPA_PLATFORM", "offscreen");
  ptescope::render::silence_qt_warnings();
  const QApplication application(argc, argv);
  ptescope::benchmark_startup(argv[1]);
  ptescope::benchmark_window(argv[1]);
}
