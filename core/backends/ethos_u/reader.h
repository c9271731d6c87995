#pragma once

#include <string_view>

#include "core/format/payload_reader.h"

namespace ptescope::backends::ethos_u {

inline constexpr std::string_view kBackendId = "EthosUBackend";

format::PayloadReader read_payload;

}  // namespace ptescope::backends::ethos_u
