#pragma once

#include <string_view>

#include "core/format/payload_reader.h"

namespace ptescope::backends::xnnpack {

inline constexpr std::string_view kBackendId = "XnnpackBackend";

/// Imports a payload as a graph of `xnnpack::` operators.
format::PayloadContents read_payload(const format::PayloadSource& source);

}  // namespace ptescope::backends::xnnpack
