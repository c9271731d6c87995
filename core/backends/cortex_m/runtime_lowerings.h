#pragma once

#include <vector>

#include "core/runtime/lowering/lowering.h"

/// Lowerings that compute the same bits as the Cortex-M kernels. Each tensor argument has its declared sizes, but
/// its elements are in memory order, whatever its dim order; see `ops::DimOrderIndexing::AllAsContiguous`.
namespace ptescope::backends::cortex_m::lowerings {

std::vector<runtime::Lowering> get_runtime_lowerings();
/// Returns the subset of `get_runtime_lowerings` for convolutions and pools.
std::vector<runtime::Lowering> get_image_lowerings();

}  // namespace ptescope::backends::cortex_m::lowerings
