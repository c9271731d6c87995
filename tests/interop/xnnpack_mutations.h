#pragma once

#include <optional>
#include <random>
#include <string>

#include "core/program/program.h"

namespace ptescope::interop {

/// Changes one field of the payload of a random XNNPACK call in `program`, or one of the call's arguments, and returns
/// a description of the change. Returns nullopt if there is no such call, or if the chosen mutation does not apply to
/// it. The program must be serialized and read again, since the delegate's graph is not updated. No mutation adds an
/// enumerator that ExecuTorch 1.7 lacks, because that makes a payload newer and not invalid.
std::optional<std::string> mutate_delegate_call(Program& program, std::mt19937_64& random);

}  // namespace ptescope::interop
