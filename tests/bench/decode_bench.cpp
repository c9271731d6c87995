// Usage: decode_bench PROGRAM.pte [TOKENS]. The tokenizer file must be in the program's directory.
// With TOKENS, the number of tokens to generate, measures decoding with and without the decode view, and the longest
// UI stall. Otherwise measures how long a decode session takes to restore an earlier step and a later one.

#include <QApplication>
#include <QTimer>
#include <chrono>

#include <fmt/format.h>

#include "core/format/load.h"
#include "core/runtime/driver_environment.h"
#include "views/decode/decode_view.h"

namespace ptescope::views {
namespace {

template <class Function>
double measure_milliseconds(const Function& function) {
  const auto start = std::chrono::steady_clock::now();
  function();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void wait_for_jobs() {
  while (!Job::get_running_jobs().empty()) QApplication::processEvents(QEventLoop::WaitForMoreEvents);
}

/// Returns the child of `view` whose accessible name or text is `name`. There must be one.
template <class T>
T* find_widget(const QWidget& view, const char* name) {
  const auto widgets = view.findChildren<T*>();
  return *std::ranges::find_if(
      widgets, [&](T* widget) { return widget->accessibleName() == name || widget->property("text") == name; });
}

void measure_view(const std::filesystem::path& path, int token_count) {
  Document document(path);
  wait_for_jobs();
  DecodeView view(document);
  view.resize(1400, 900);
  view.show();
  wait_for_jobs();
  find_widget<QCheckBox>(view, "Stop")->click();
  find_widget<QSpinBox>(view, "New tokens")->setValue(token_count);

  QElapsedTimer time_since_tick;
  qint64 max_interval_ms = 0;
  QTimer tick_timer;
  QObject::connect(&tick_timer, &QTimer::timeout,
                   [&] { max_interval_ms = std::max(max_interval_ms, time_since_tick.restart()); });
  time_since_tick.start();
  tick_timer.start(20);
  find_widget<QPushButton>(view, "Run")->click();
  wait_for_jobs();
  fmt::print("view: {:.1f} tokens/s; at most {} ms between the ticks of a 20 ms timer\n",
             view.get_driver().get_tokens_per_second(), max_interval_ms);
}

/// Measures restoring the session to the steps before and after a prompt. The prompt has one token fewer than the
/// context length, and at most 1000. Each method call processes up to eight tokens, which writes the same cache rows as
/// decoding but is much faster.
void measure_rewind(const std::shared_ptr<const analysis::Analysis>& analysis, decode::DecodePipeline pipeline) {
  decode::DecodeSession session(analysis);
  decode::Tokens prompt(std::min<std::int64_t>(pipeline.context_length.value_or(1000) - 1, 1000));
  std::ranges::iota(prompt, 1);
  pipeline.decoder.max_token_count = std::min<std::int64_t>(pipeline.decoder.max_token_count, 8);
  session.start(pipeline, {&prompt, 1});
  const int start_step = session.get_current_step();
  session.advance();
  session.sync_state();
  const int end_step = session.get_current_step();
  const std::uint64_t history_byte_count =
      decode::take_snapshot(session, /*batch_index=*/0, /*head=*/std::nullopt).history_bytes;
  for (const int target_step : {start_step, end_step}) {
    const double restore_ms = measure_milliseconds([&] { session.restore_step(target_step); });
    const double snapshot_ms =
        measure_milliseconds([&] { decode::take_snapshot(session, /*batch_index=*/0, /*head=*/std::nullopt); });
    fmt::print("{} over {} tokens ({} bytes of history): {:.1f} ms, and {:.1f} ms for the view's snapshot\n",
               target_step == start_step ? "rewind" : "forward", prompt.size(), history_byte_count, restore_ms,
               snapshot_ms);
  }
}

void run_decode_bench(const std::filesystem::path& path, int token_count) {
  decode::Tokenizer tokenizer;
  fmt::print("tokenizer: {:.0f} ms to load\n", measure_milliseconds([&] {
               tokenizer = decode::load_tokenizer(decode::find_tokenizer_file(path).value());
             }));
  const auto analysis = analysis::make_shared_analysis(format::load_program(path));
  const decode::DecodePipeline pipeline = decode::select_decode_pipeline(
      *analysis, decode::infer_calling_convention(*analysis), /*sequence_count=*/1, /*options=*/{});
  if (token_count == 0) return measure_rewind(analysis, pipeline);
  {
    decode::DecodeSession session(analysis, decode::RecordingMode::Off);
    session.settings.max_tokens = token_count;
    const decode::Tokens prompt = tokenizer.encode("The Rays of Light");
    fmt::print("command line: {:.1f} tokens/s\n",
               decode::generate_tokens(session, pipeline, {&prompt, 1}).front().tokens_per_second);
  }
  measure_view(path, token_count);
}

}  // namespace
}  // namespace ptescope::views

int main(int argc, char** argv) {
  if (char* environment_entry = ptescope::runtime::find_recommended_environment_entry()) putenv(environment_entry);
  const QApplication application(argc, argv);
  if (argc < 2) return 2;
  ptescope::views::run_decode_bench(argv[1], argc > 2 ? std::stoi(argv[2]) : 0);
}
