#pragma once

#include <map>
#include <string>

#include "core/program/program.h"

namespace ptescope::format {

using NamedDataMap = decltype(Program::named_data);

/// Parses the entries of a .ptd file. Supports both the file format up to ExecuTorch 0.6 and the current one.
NamedDataMap read_ptd(const Blob& file);

}  // namespace ptescope::format
