#include "app/commands/gui.h"

#include <QApplication>
#include <QScopeGuard>
#include <QThreadPool>
#include <climits>
#include <cstdio>

#include <fmt/format.h>

#include "app/commands/info.h"
#include "app/window/main_window.h"
#include "core/analysis/method_selection.h"
#include "core/decode/generate.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "render/report/paint_report.h"

namespace ptescope::app {
namespace {

QSize parse_window_size(const std::string& text) {
  const QStringList parts = QString::fromStdString(text).toLower().split('x');
  const QSize size(parts.front().toInt(), parts.back().toInt());
  if (parts.size() != 2 || size.boundedTo({8192, 8192}).expandedTo({640, 400}) != size) {
    throw_error("--size must be WIDTHxHEIGHT, from 640x400 to 8192x8192, got {}", text);
  }
  return size;
}

/// Waits for the documents to load, selects --method and --instruction, and executes each --do command. Throws an
/// Error if a document failed to load or an option is invalid.
void apply_startup_options(const WindowOptions& options, MainWindow& window) {
  window.wait_until_idle();
  for (const views::Document* open_document : views::Document::get_open_documents()) {
    if (!open_document->get_error().isEmpty()) throw_error("{}", open_document->get_error().toStdString());
  }
  if (views::Document* document = window.get_current_document();
      document && (options.instruction || !options.method.empty())) {
    render::ProgramLocation location{
        options.method.empty() ? document->get_selection().method
                               : analysis::get_method_index(*document->get_analysis()->program, options.method)};
    // The clamp makes the value fit in an int; an out-of-range index stays invalid and is reported below.
    if (options.instruction) location.instruction = std::clamp<std::int64_t>(*options.instruction, -1, INT_MAX);
    if (!render::is_valid_location(*document->get_analysis(), location))
      throw_error("instruction {} is out of range", options.instruction.value_or(0));
    document->set_selection(location);
    window.wait_until_idle();
  }
  for (const std::string& command_name : options.palette_commands) {
    const std::vector<PaletteCommand> commands = window.list_commands();
    const auto command = std::ranges::find(commands, QString::fromStdString(command_name), &PaletteCommand::name);
    if (command == commands.end()) throw_error("this view has no command \"{}\"; Ctrl+K lists them", command_name);
    if (!options.screenshot_path.empty() && command->name.endsWith(u'…'))
      throw_error("\"{}\" opens a dialog, so it cannot be used with --screenshot", command_name);
    command->execute();
    window.wait_until_idle();
  }
}

/// Prints the `info` summary of each file, and a note that no display is available. If `is_example`, the file is the
/// built-in example, and a text completion is also generated with it.
void print_headless_summary(const WindowOptions& options, bool is_example) {
  for (const std::filesystem::path& file : options.files) {
    const auto analysis = ProgramArguments{file, options.load_options}.load_and_analyze();
    fmt::print("{}", format_program_summary(*analysis));
    if (!is_example) continue;
    constexpr std::string_view kPrompt = "The Rays of Light";
    const std::filesystem::path tokenizer_path = file.parent_path() / "tokenizer.json";
    try {
      const std::string completion =
          decode::complete_text(analysis, {tokenizer_path, map_file(tokenizer_path)}, kPrompt, /*max_tokens=*/24);
      fmt::print("\nDecoded on Vulkan\n{}",
                 wrap_text(QString::fromStdString(std::string(kPrompt) + completion).simplified().toStdString(), "  "));
    } catch (const Error& error) {
      fmt::print("\nNo tokens were decoded: {}\n", escape_control_characters(error.what()));
    }
  }
  fmt::print(
      "\nNo display is available, so ptescope printed {}.\n"
      "  For the window, run it on a desktop or through ssh -X:  ptescope FILE.pte\n"
      "  For a screenshot of the window:                         ptescope FILE.pte --screenshot window.png\n"
      "  For a report:                                           ptescope report FILE.pte -o report.html\n",
      is_example ? "a summary of the built-in example" : "a summary instead of opening the window");
}

}  // namespace

std::vector<std::string> list_view_names() {
  std::vector<std::string> names;
  for (const views::ViewEntry* entry : views::ViewEntry::get_registered_views())
    names.push_back(entry->name.toStdString());
  return names;
}

void run_window(WindowOptions options) {
  const QSize size = options.size.empty() ? QSize() : parse_window_size(options.size);
  const bool has_explicit_platform = !qEnvironmentVariableIsEmpty("QT_QPA_PLATFORM");
  if (!has_explicit_platform) {
    // Qt tries the listed platforms in order, so "offscreen" is used only if no display can be opened.
    QByteArray platforms = "offscreen";
    if (options.screenshot_path.empty() && !qEnvironmentVariableIsEmpty("DISPLAY")) platforms.prepend("xcb;");
    if (options.screenshot_path.empty() && !qEnvironmentVariableIsEmpty("WAYLAND_DISPLAY"))
      platforms.prepend("wayland;");
    qputenv("QT_QPA_PLATFORM", platforms);
  }
  render::silence_qt_warnings();
  int argc = 1;
  std::array<char*, 2> argv{const_cast<char*>("ptescope"), nullptr};
  const QApplication application(argc, argv.data());
  QApplication::setDesktopFileName("ptescope");
  const bool is_example = options.files.empty();
  if (is_example) options.files.push_back(extract_example(get_examples().front()));
  if (options.screenshot_path.empty() && !has_explicit_platform && QApplication::platformName() == "offscreen") {
    return print_headless_summary(options, is_example);
  }

  // Background jobs use fonts, so this guard waits for the jobs before the QApplication is destroyed.
  const QScopeGuard job_completion_guard([] { QThreadPool::globalInstance()->waitForDone(); });
  QSettings settings("ptescope", "ptescope");
  if (options.theme.empty() && options.screenshot_path.empty())
    options.theme = settings.value("theme").toString().toStdString();
  // QColor::lightness ranges from 0 to 255.
  const bool is_desktop_dark = QApplication::palette().window().color().lightness() < 128;
  views::apply_theme(options.theme == "dark" || (options.theme.empty() && is_desktop_dark) ? render::Theme::Dark
                                                                                           : render::Theme::Light);
  MainWindow window(options.screenshot_path.empty() ? &settings : nullptr);
  if (size.isValid()) window.resize(size);
  for (const std::filesystem::path& file : options.files) window.open_document(file, options.load_options);
  if (!options.view.empty()) window.show_view(QString::fromStdString(options.view));
  window.show();
  if (!options.screenshot_path.empty() || !options.method.empty() || options.instruction ||
      !options.palette_commands.empty())
    apply_startup_options(options, window);
  if (options.screenshot_path.empty()) {
    QApplication::exec();
  } else {
    require_not_input(options.screenshot_path);
    render::save_picture(views::make_widget_picture(window), options.screenshot_path, window.devicePixelRatio());
  }
}

report::ReportPainter* get_report_painter(std::string_view /*format_name*/) {
  render::initialize_headless_gui();
  return render::paint_report;
}

}  // namespace ptescope::app
