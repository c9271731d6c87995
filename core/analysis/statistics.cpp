#include "core/analysis/statistics.h"

#include <algorithm>
#include <cmath>

namespace ptescope::analysis {

Statistics compute_statistics(const Array& array, int bin_count) {
  Statistics result{get_element_count(array.sizes)};
  const auto for_each_element = [&](auto visit) {
    if (array.dtype == DType::Float32) {
      for (std::uint64_t i = 0; i < result.element_count; ++i) {
        float element = 0;
        std::memcpy(&element, array.data.data() + i * sizeof(float), sizeof(float));
        visit(element);
      }
    } else {
      for (std::uint64_t i = 0; i < result.element_count; ++i) visit(array.get_element(i));
    }
  };
  double min_value = INFINITY, max_value = -INFINITY, sum = 0, squared_deviation_sum = 0;
  for_each_element([&](double element) {
    if (!std::isfinite(element)) {
      ++(std::isnan(element) ? result.nan_count : result.infinity_count);
      return;
    }
    result.zero_count += element == 0 ? 1 : 0;
    min_value = std::min(min_value, element);
    max_value = std::max(max_value, element);
    sum += element;
  });
  result.histogram.resize(bin_count);
  const auto finite_count = static_cast<double>(result.element_count - result.nan_count - result.infinity_count);
  if (finite_count == 0) return result;
  std::tie(result.min, result.max, result.mean) = std::tuple(min_value, max_value, sum / finite_count);
  const double half_range = max_value / 2 - min_value / 2;  // Halved, since the full range may overflow.
  for_each_element([&](double element) {
    if (!std::isfinite(element)) return;
    squared_deviation_sum += (element - result.mean) * (element - result.mean);
    const double fraction = half_range > 0 ? (element / 2 - min_value / 2) / half_range : 0;
    ++result.histogram[std::min(bin_count - 1, static_cast<int>(fraction * bin_count))];
  });
  result.standard_deviation = std::sqrt(squared_deviation_sum / finite_count);
  return result;
}

}  // namespace ptescope::analysis
