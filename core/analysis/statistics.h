#pragma once

#include <cstdint>
#include <vector>

#include "core/program/array.h"

namespace ptescope::analysis {

/// `min`, `max`, `mean`, `standard_deviation` and `histogram` cover only the finite elements.
struct Statistics {
  std::uint64_t element_count = 0;
  std::uint64_t zero_count = 0;
  std::uint64_t nan_count = 0;
  std::uint64_t infinity_count = 0;
  double min = 0;
  double max = 0;
  double mean = 0;
  double standard_deviation = 0;
  std::vector<std::uint64_t> histogram;  ///< Equal-width bins from `min` to `max`.
};

Statistics compute_statistics(const Array& array, int bin_count = 48);

}  // namespace ptescope::analysis
