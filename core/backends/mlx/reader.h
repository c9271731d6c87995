#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::mlx {

format::PayloadReader read_payload;

}  // namespace ptescope::backends::mlx
