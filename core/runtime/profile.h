#pragma once

#include <string>
#include <vector>

#include "core/runtime/runtime.h"

namespace ptescope::runtime {

/// The total device time of the dispatches of one operator or one layer.
struct ProfileRow {
  std::string name;
  int dispatch_count = 0;
  double seconds = 0;
};

struct RuntimeProfile {
  std::vector<ProfileRow> operators;  ///< In descending order of time.
  std::vector<ProfileRow> layers;     ///< The outline's sections and repeated block instances, in instruction order.
  double seconds = 0;                 ///< The total device time of all dispatches.
};

RuntimeProfile summarize_timings(const analysis::MethodAnalysis& method, std::span<const KernelTiming> timings);

}  // namespace ptescope::runtime
