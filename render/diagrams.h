#pragma once

#include "core/analysis/statistics.h"
#include "render/scene.h"

namespace ptescope::render {

/// Builds a diagram with one box for each axis of `buffer`. If `buffer` has a position axis, a schematic grid follows,
/// with a column per token position, contiguous memory along each row, and one example column highlighted. `dtype` is
/// the element type of `buffer`.
Scene build_cache_diagram(const analysis::KvCache& cache, const analysis::CacheBuffer& buffer, DType dtype);

/// Draws the histogram of `statistics` in a scene of `size` pixels.
Scene build_histogram_scene(const analysis::Statistics& statistics, QSizeF size);

}  // namespace ptescope::render
