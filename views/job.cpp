#include "views/job.h"

#include <QCoreApplication>
#include <QThreadPool>

#include "render/fonts.h"

namespace ptescope::views {
namespace {

std::vector<Job*>& get_job_registry() {
  static std::vector<Job*> jobs;
  return jobs;
}

}  // namespace

const std::vector<Job*>& Job::get_running_jobs() { return get_job_registry(); }

void Job::discard() {
  stop_source_.request_stop();
  label_.clear();
  std::erase(get_job_registry(), this);
}

void Job::cancel() {
  if (!can_cancel()) return;
  const QString message = label_ + " was canceled.";
  discard();
  std::exchange(on_failure_, {})(message);
}

void Job::submit_task(const QString& label, std::function<Completion(const std::stop_token&)> task,
                      FailureCallback on_failure) {
  discard();
  label_ = label;
  on_failure_ = on_failure;
  stop_source_ = {};
  get_job_registry().push_back(this);

  QThreadPool& pool = *QThreadPool::globalInstance();
  pool.setMaxThreadCount(std::max(pool.maxThreadCount(), 8));  // A short job must not queue behind long ones.
  pool.start([this, task = std::move(task), on_failure = std::move(on_failure), stop = stop_source_.get_token(),
              side_effect = side_effect_, app = qApp] {
    Completion completion;
    try {
      if (side_effect == SideEffect::WritesFile) {
        completion = task({});  // An empty stop token never reports a stop request.
      } else if (!stop.stop_requested()) {
        completion = task(stop);
      }
    } catch (const std::exception& error) {
      completion = [on_failure, message = render::to_display_text(error.what())] { on_failure(message); };
    }
    // The stop token is checked on the UI thread. `~Job` requests a stop, so `this` is valid if no stop was requested.
    QMetaObject::invokeMethod(app, [this, stop, completion = std::move(completion)] {
      if (stop.stop_requested()) return;
      discard();
      completion();
    });
  });
}

}  // namespace ptescope::views
