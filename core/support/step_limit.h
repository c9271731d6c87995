#pragma once

#include <cstdint>

namespace ptescope::inline support {

/// Bounds the running time of an algorithm on pathological input. Steps are counted, not timed, so results are
/// reproducible.
class StepLimit {
 public:
  explicit StepLimit(std::int64_t max_steps) : max_steps_(max_steps) {}

  /// Counts `step_count` steps. Returns false if the total exceeds the limit, as every later call then does.
  [[nodiscard]] bool try_consume(std::int64_t step_count = 1) { return (consumed_steps_ += step_count) <= max_steps_; }
  std::int64_t get_max_steps() const { return max_steps_; }

 private:
  std::int64_t max_steps_;
  std::int64_t consumed_steps_ = 0;
};

}  // namespace ptescope::inline support
