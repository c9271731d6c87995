#pragma once

#include <QString>
#include <functional>
#include <memory>
#include <stop_token>
#include <utility>
#include <vector>

namespace ptescope::views {

/// Runs one task at a time on the thread pool. Starting a task discards the previous one, and no callback runs for a
/// discarded task or after the Job is destroyed. Call the member functions only from the UI thread.
class Job {
 public:
  using FailureCallback = std::function<void(const QString& message)>;

  /// A `WritesFile` task runs to completion even if the Job is destroyed, and the user cannot cancel it.
  enum class SideEffect { None, WritesFile };

  Job() = default;
  explicit Job(SideEffect side_effect) : side_effect_(side_effect) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { discard(); }

  /// `task(std::stop_token)` runs on a worker thread, so it must own its data. `on_done(result)` then runs on the UI
  /// thread, or `on_failure` if the task throws or the user cancels it. The status bar shows `label`, e.g. "Checking".
  template <class Task, class DoneCallback>
  void start(const QString& label, Task task, DoneCallback on_done, FailureCallback on_failure) {
    submit_task(
        label,
        [task = std::move(task), on_done = std::move(on_done)](const std::stop_token& stop) mutable -> Completion {
          auto result = std::make_shared<decltype(task(stop))>(task(stop));
          return [result, on_done]() mutable { on_done(std::move(*result)); };
        },
        std::move(on_failure));
  }

  bool is_running() const { return !label_.isEmpty(); }
  bool can_cancel() const { return is_running() && side_effect_ == SideEffect::None; }
  const QString& get_label() const { return label_; }
  /// Requests a stop and discards the result, without calling a callback.
  void discard();
  /// If `can_cancel()` is true, discards the task and calls its `on_failure` callback. Otherwise does nothing.
  void cancel();

  /// All jobs with a pending result, oldest first.
  static const std::vector<Job*>& get_running_jobs();

 private:
  /// Passes a finished task's result or error message to its callback. Runs on the UI thread.
  using Completion = std::function<void()>;

  void submit_task(const QString& label, std::function<Completion(const std::stop_token&)> task,
                   FailureCallback on_failure);

  SideEffect side_effect_ = SideEffect::None;
  QString label_;  ///< The status bar label of the running task. Empty if no task is running.
  FailureCallback on_failure_;
  std::stop_source stop_source_;
};

}  // namespace ptescope::views
