#include "views/decode/driver.h"

#include <mutex>

#include "core/format/save.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "render/fonts.h"

namespace ptescope::views {
namespace {

/// The interval between UI updates during a run. At this rate, painting uses a few percent of one core.
constexpr qint64 kTimeSliceMilliseconds = 120;
constexpr const char* kSnapshotRequestLabel = "Reading the state";

/// Generates tokens for up to `kTimeSliceMilliseconds`. Returns the session's stop message, e.g. at a breakpoint.
std::optional<std::string> run_time_slice(decode::DecodeSession& session, const std::stop_token& stop) {
  QElapsedTimer timer;
  timer.start();
  while (session.can_advance() && !stop.stop_requested() && !timer.hasExpired(kTimeSliceMilliseconds)) {
    if (auto stop_message = session.advance(decode::StepGranularity::Token, stop)) return stop_message;
  }
  return std::nullopt;
}

}  // namespace

/// Owns the session, and is shared by the driver and its jobs. A discarded job keeps running briefly, so `mutex`
/// serializes access to `session`.
struct SessionDriver::SessionHolder {
  std::shared_ptr<const analysis::Analysis> analysis;
  std::mutex mutex;
  std::unique_ptr<decode::DecodeSession> session;

  /// Locks `mutex`, creates `session` if it does not exist, and returns `task(*session)`. Throws if `stop` is set.
  template <class Task>
  auto run_locked(const std::stop_token& stop, const Task& task) {
    const std::scoped_lock lock(mutex);
    if (!session && !stop.stop_requested()) session = std::make_unique<decode::DecodeSession>(analysis);
    if (stop.stop_requested()) throw_error("canceled");
    return task(*session);
  }
};

void SessionDriver::set_program(std::shared_ptr<const analysis::Analysis> analysis) {
  job_.discard();
  queue_.clear();
  pending_inspection_ = {};
  is_running_ = is_time_slice_ = false;
  analysis_ = std::move(analysis);
  session_holder_ = std::make_shared<SessionHolder>();
  session_holder_->analysis = analysis_;
  breakpoints.entries.clear();
  batch_index_ = 0;
  head_index_.reset();
  snapshot_ = std::make_shared<decode::SessionSnapshot>();
  message_.clear();
  device_name_.clear();
  tokens_per_second_ = 0;
  emit state_changed();
}

void SessionDriver::enqueue_action(const QString& label, Action action, std::function<void()> on_abort) {
  if (is_running_) pause_running();
  message_.clear();
  queue_.push_back({label, std::move(action), std::move(on_abort)});
  start_next_request();
}

void SessionDriver::enqueue_edit(const QString& label, std::function<void(decode::DecodeSession&)> change,
                                 std::function<void()> on_abort) {
  const auto action = [change = std::move(change)](decode::DecodeSession& session, const std::stop_token&) {
    change(session);
    return std::nullopt;
  };
  enqueue_action(label, action, std::move(on_abort));
}

void SessionDriver::start_running() {
  is_running_ = true;
  message_.clear();
  run_timer_.invalidate();
  start_next_request();
  emit state_changed();
}

void SessionDriver::pause_running() {
  if (!std::exchange(is_running_, false)) return;
  if (std::exchange(is_time_slice_, false)) job_.discard();
  set_focus(batch_index_, head_index_);  // Enqueues a request that refreshes the snapshot.
}

void SessionDriver::request_inspection(Inspection inspection, Job::FailureCallback on_failure) {
  pending_inspection_ = {std::move(inspection), std::move(on_failure)};
  start_next_request();
}

void SessionDriver::set_focus(int batch_index, std::optional<int> head_index) {
  batch_index_ = batch_index;
  head_index_ = head_index;
  if (is_running_) return;
  // Every request takes a new snapshot, so this request has an empty action.
  queue_.push_back(
      {kSnapshotRequestLabel, [](decode::DecodeSession&, const std::stop_token&) { return std::nullopt; }});
  start_next_request();
}

void SessionDriver::start_next_request() {
  if (job_.is_running()) return;
  if (!queue_.empty()) {
    start_request(queue_.front());
  } else if (is_running_) {
    is_time_slice_ = true;
    start_request({"Decoding", run_time_slice});
  } else if (auto [inspection, on_failure] = std::exchange(pending_inspection_, {}); inspection) {
    const auto complete_inspection = [this](const std::function<void()>& show_result) {
      if (is_idle() && !pending_inspection_.first) show_result();
      start_next_request();
    };
    job_.start(
        "Reading values",
        [session_holder = session_holder_, task = inspection](const std::stop_token& stop) {
          return session_holder->run_locked(stop, task);
        },
        complete_inspection,
        [complete_inspection, report_failure = on_failure](const QString& message) {
          complete_inspection([&] { report_failure(message); });
        });
  }
}

void SessionDriver::start_request(const Request& request) {
  struct RequestResult {
    std::shared_ptr<const decode::SessionSnapshot> snapshot;
    std::optional<std::string> message;
    bool has_failed = false;
    std::string device_name;
  };
  const auto task = [action = request.action, is_time_slice = is_time_slice_, session_holder = session_holder_,
                     settings = settings, breakpoints = breakpoints, batch_index = batch_index_,
                     head_index = head_index_](const std::stop_token& stop) {
    return session_holder->run_locked(stop, [&](decode::DecodeSession& session) {
      session.settings = settings;
      session.breakpoints = breakpoints;
      RequestResult result{.device_name = session.get_runtime().get_device_name()};
      try {
        result.message = action(session, stop);
        std::ranges::for_each(format::list_source_bytes(*session.get_analysis().program), require_unchanged_file);
      } catch (const Error& error) {
        result.message = error.what();
        result.has_failed = true;
      }
      if (!is_time_slice || result.message || !session.can_advance()) session.sync_state();
      result.snapshot = std::make_shared<decode::SessionSnapshot>(
          decode::take_snapshot(session, batch_index < session.get_sequence_count() ? batch_index : 0, head_index));
      return result;
    });
  };
  const auto on_done = [this](const RequestResult& result) {
    const bool is_time_slice = std::exchange(is_time_slice_, false);
    snapshot_ = result.snapshot;
    device_name_ = render::to_display_text(result.device_name);
    if (batch_index_ >= std::ssize(snapshot_->sequences)) batch_index_ = 0;
    if (result.has_failed) return abort_requests(render::to_display_text(*result.message));
    if (result.message) message_ = render::to_display_text(*result.message);
    if (is_time_slice) {
      update_throughput();
    } else {
      queue_.pop_front();
    }
    if (is_time_slice && (result.message || !snapshot_->can_advance)) is_running_ = false;
    start_next_request();  // Precedes `state_changed`, so that GPU execution overlaps with painting.
    emit state_changed();
  };
  job_.start(request.label, task, on_done, [this](const QString& message) {
    // After a cancellation the snapshot is stale, unless the canceled request only took a snapshot.
    const bool is_snapshot_stale =
        !device_name_.isEmpty() && (is_time_slice_ || queue_.front().label != kSnapshotRequestLabel);
    abort_requests(message);
    if (is_snapshot_stale) set_focus(batch_index_, head_index_);
  });
}

void SessionDriver::update_throughput() {
  std::int64_t max_sequence_length = 0;
  for (const decode::Sequence& sequence : snapshot_->sequences)
    max_sequence_length = std::max(max_sequence_length, sequence.get_length());
  if (run_timer_.isValid() && max_sequence_length > length_at_timer_start_) {
    tokens_per_second_ = (max_sequence_length - length_at_timer_start_) * 1e9 / run_timer_.nsecsElapsed();
  } else {
    run_timer_.start();
    length_at_timer_start_ = max_sequence_length;
  }
}

void SessionDriver::abort_requests(const QString& message) {
  for (const Request& request : std::exchange(queue_, {})) {
    if (request.on_abort) request.on_abort();
  }
  is_running_ = is_time_slice_ = false;
  message_ = message;
  emit state_changed();
}

}  // namespace ptescope::views
