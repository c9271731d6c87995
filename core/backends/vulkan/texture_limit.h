#pragma once

#include <vector>

#include "core/check/check.h"

namespace ptescope::backends::vulkan {

/// Returns the Vulkan backend's only check rule, "texture-limit", which reports textures that exceed the GPU's limits.
std::vector<check::Rule> get_rules();

}  // namespace ptescope::backends::vulkan
