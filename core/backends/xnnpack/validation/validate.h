#pragma once

#include "core/check/payload_violation.h"

namespace ptescope::backends::xnnpack {

/// Applies the checks of ExecuTorch 1.7's XNNPACK backend and of XNNPACK itself, and the conditions that they assume.
check::PayloadValidator validate_payload;

}  // namespace ptescope::backends::xnnpack
