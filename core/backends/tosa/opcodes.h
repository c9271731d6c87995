#pragma once

#include <cstdint>
#include <string>

namespace ptescope::backends::tosa {

/// Returns the name in TOSA's specification, in lower case: "conv2d". For an unknown opcode, returns "opcode_N".
/// `opcode` is numbered as in TOSA's flatbuffer schema, where ARGMAX is 1.
std::string get_opcode_name(std::uint64_t opcode);

}  // namespace ptescope::backends::tosa
