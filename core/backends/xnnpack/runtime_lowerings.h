#pragma once

#include <vector>

namespace ptescope::runtime {
struct Lowering;
}

/// The lowerings with which ptescope's runtime executes XNNPACK's nodes.
namespace ptescope::backends::xnnpack::lowerings {

std::vector<runtime::Lowering> get_runtime_lowerings();

}  // namespace ptescope::backends::xnnpack::lowerings
