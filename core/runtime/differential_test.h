#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::runtime {

/// The result of running one method of two programs on the same inputs.
struct DifferentialTestResult {
  std::string method_name;
  std::string input_types;                                ///< The dtypes and shapes of the inputs.
  std::optional<std::string> skip_reason = std::nullopt;  ///< Why the original could not be run, if it could not.
  bool is_exact = true;                                   ///< False if the outputs agree only within rounding error.
};

/// Runs each non-constant method of both programs twice on ptescope's Vulkan runtime, with seeded inputs, separate
/// arenas per method, and all non-state arena bytes filled with NaN. Returns one result per method and tested input
/// shape. Throws TransformRejected if the outputs differ by more than rounding error, and Error if every run was
/// skipped.
std::vector<DifferentialTestResult> compare_outputs(const std::shared_ptr<const analysis::Analysis>& original,
                                                    const Program& replanned);

}  // namespace ptescope::runtime
