#pragma once

#include <vector>

namespace ptescope::runtime {
struct Lowering;
}

/// The lowerings with which ptescope's runtime executes the Vulkan delegate's own operators.
namespace ptescope::backends::vulkan::lowerings {

/// Returns all lowerings, including those that the two functions below return.
std::vector<runtime::Lowering> get_runtime_lowerings();

std::vector<runtime::Lowering> get_quantized_lowerings();
std::vector<runtime::Lowering> get_training_lowerings();

}  // namespace ptescope::backends::vulkan::lowerings
