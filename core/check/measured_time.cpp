#include "core/check/measured_time.h"

namespace ptescope::check {

MeasuredTime::MeasuredTime(const Method& method) : method_(method) {
  for (const Instruction& instruction : method.instructions) total_seconds_ += instruction.mean_seconds.value_or(0);
}

std::optional<double> MeasuredTime::compute_fraction(const std::vector<Location>& locations) const {
  if (!is_available()) return std::nullopt;
  double seconds = 0;
  for (const Location& location : locations) {
    if (location.instruction_index)
      seconds += method_.instructions[*location.instruction_index].mean_seconds.value_or(0);
  }
  return seconds / total_seconds_;
}

}  // namespace ptescope::check
