#pragma once

#include <vector>

namespace ptescope::runtime {
struct Lowering;
}

/// How ptescope's runtime executes TOSA operators. Integer results are those that the TOSA specification defines.
namespace ptescope::backends::tosa::lowerings {

std::vector<runtime::Lowering> get_runtime_lowerings();

}  // namespace ptescope::backends::tosa::lowerings
