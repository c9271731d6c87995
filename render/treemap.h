#pragma once

#include <span>

#include "render/scene.h"

namespace ptescope::render {

/// Squarified treemap layout: divides `area` into one rectangle per weight, in proportion to `weights`. The weights
/// must be positive. The rectangles are closest to squares if the weights are in descending order.
std::vector<QRectF> squarify(std::span<const double> weights, QRectF area);

/// Draws the file's bytes by category in a scene of `size` pixels. Constants are subdivided into their largest tensors.
Scene build_treemap_scene(const analysis::Analysis& analysis, QSizeF size);

}  // namespace ptescope::render
