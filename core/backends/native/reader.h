#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::native {

/// Reads the payload of a NativeBackend or CpuBackend delegate.
format::PayloadContents read_payload(const format::PayloadSource& source);

/// Reads the methods of the `program.ptg` of a .ptn file.
std::vector<Method> read_package_methods(const format::PayloadSource& source);

}  // namespace ptescope::backends::native
