#pragma once

#include <optional>
#include <vector>

#include "core/check/finding.h"

namespace ptescope::check {

/// The times that an ETDump measured for the instructions of one method. Only their ratios are used, so the unit of the
/// ETDump's ticks does not matter.
class MeasuredTime {
 public:
  explicit MeasuredTime(const Method& method);

  bool is_available() const { return total_seconds_ > 0; }
  /// Returns the fraction of the method's time that the instructions at `locations` take, or nullopt if no time was
  /// measured. `locations` must not repeat an instruction.
  std::optional<double> compute_fraction(const std::vector<Location>& locations) const;

 private:
  const Method& method_;
  double total_seconds_ = 0;
};

}  // namespace ptescope::check
