#pragma once

#include <vector>

#include "core/check/check.h"

namespace ptescope::backends::ethos_u {

std::vector<check::Rule> get_rules();

}  // namespace ptescope::backends::ethos_u
