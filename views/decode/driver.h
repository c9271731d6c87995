#pragma once

#include <QElapsedTimer>
#include <QObject>
#include <deque>
#include <functional>
#include <memory>

#include "core/decode/snapshot.h"
#include "views/job.h"

namespace ptescope::views {

/// Runs queued requests on a session off the UI thread, and keeps a snapshot of the session for the UI.
/// The first request creates the session, which loads the program on the Vulkan device.
class SessionDriver : public QObject {
  Q_OBJECT

 public:
  /// Operates on the session in a worker thread, and returns an optional message for the user.
  using Action = std::function<std::optional<std::string>(decode::DecodeSession&, const std::stop_token&)>;
  /// Reads from the session, and returns a callback that displays the result on the UI thread.
  using Inspection = std::function<std::function<void()>(decode::DecodeSession&)>;

  /// Each request copies `settings` and `breakpoints` to the session when it starts.
  decode::DecodeSettings settings;
  decode::BreakpointSet breakpoints;

  /// Switches to the program of `analysis`. Discards the current session, its breakpoints and all pending requests.
  void set_program(std::shared_ptr<const analysis::Analysis> analysis);
  const std::shared_ptr<const analysis::Analysis>& get_analysis() const { return analysis_; }

  /// Pauses a continuous run, and queues `action`. If the action fails, all later requests in the queue are discarded.
  /// `on_abort` is called if this request fails, or is discarded because an earlier request failed.
  void enqueue_action(const QString& label, Action action, std::function<void()> on_abort = {});
  /// Like `enqueue_action`, for an action that returns no message.
  void enqueue_edit(const QString& label, std::function<void(decode::DecodeSession&)> change,
                    std::function<void()> on_abort = {});
  /// Starts a continuous run, which generates tokens until all sequences finish, a breakpoint is hit or it is paused.
  void start_running();
  void pause_running();
  /// Runs `inspection` once the queue is empty, unless a newer inspection has replaced it.
  void request_inspection(Inspection inspection, Job::FailureCallback on_failure);
  /// Selects the sequence whose candidates, cache and branches the snapshots contain, and the attention head that the
  /// cache heat map covers (all heads if `head_index` is nullopt). Refreshes the snapshot.
  void set_focus(int batch_index, std::optional<int> head_index);

  /// Whether a continuous run is in progress. See `start_running`.
  bool is_running() const { return is_running_; }
  /// Whether the snapshot reflects all requests so far.
  bool is_idle() const { return !is_running_ && queue_.empty(); }
  /// The batch index of the focused sequence. See `set_focus`.
  int get_batch_index() const { return batch_index_; }
  std::optional<int> get_head_index() const { return head_index_; }
  /// Never null.
  const std::shared_ptr<const decode::SessionSnapshot>& get_snapshot() const { return snapshot_; }
  /// The stop reason or error message of the last action, or an empty string.
  const QString& get_message() const { return message_; }
  /// The name of the Vulkan device. Empty until the first request has finished.
  const QString& get_device_name() const { return device_name_; }
  /// The tokens per second that the longest sequence gained in the last continuous run, excluding the run's first time
  /// slice, or 0 before any measurement. A continuous run is divided into time slices, with a UI update after each one.
  double get_tokens_per_second() const { return tokens_per_second_; }

 signals:
  void state_changed();

 private:
  struct SessionHolder;
  struct Request {
    QString label;  ///< Shown in the status bar while the request runs.
    Action action;
    std::function<void()> on_abort = {};
  };

  void start_next_request();
  void start_request(const Request& request);
  /// Updates `tokens_per_second_` after a time slice. Restarts `run_timer_` instead if the timer is not running or no
  /// token has been generated since it started.
  void update_throughput();
  /// Empties the queue, calling each request's `on_abort`, ends a continuous run, and stores the error `message`.
  void abort_requests(const QString& message);

  std::shared_ptr<const analysis::Analysis> analysis_;
  std::shared_ptr<SessionHolder> session_holder_;
  std::deque<Request> queue_;  ///< A request stays at the front until it is done.
  std::pair<Inspection, Job::FailureCallback> pending_inspection_;
  bool is_running_ = false;
  int batch_index_ = 0;
  std::optional<int> head_index_;
  std::shared_ptr<const decode::SessionSnapshot> snapshot_ = std::make_shared<decode::SessionSnapshot>();
  QString message_;
  QString device_name_;
  QElapsedTimer run_timer_;
  std::int64_t length_at_timer_start_ = 0;  ///< The maximum sequence length when `run_timer_` started.
  double tokens_per_second_ = 0;
  bool is_time_slice_ = false;  ///< Whether the current job is a time slice of a continuous run.
  Job job_;
};

}  // namespace ptescope::views
