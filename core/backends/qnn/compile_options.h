#pragma once

#include "core/format/payload_reader.h"

namespace ptescope::backends::qnn {

/// The options in the compile spec `qnn_compile_spec`. A numeric member is 0 if the compile spec omits it.
struct CompileOptions {
  std::vector<int> soc_models;              ///< The `QcomChipset` code of each target chip.
  bool is_multi_chip = false;               ///< Whether the payload is a container with a context binary for each chip.
  int htp_architecture = 0;                 ///< The version of the Hexagon Tensor Processor (HTP): 75 for V75.
  std::vector<PayloadProperty> properties;  ///< The options that are only displayed.
};

/// Returns the defaults if there is no compile spec, and throws if it is corrupt.
CompileOptions read_compile_options(const format::PayloadSource& source);

/// Returns the name of a `QcomChipset`, such as "SM8650", or an empty string if `soc_model` is unknown.
std::string_view get_chip_name(int soc_model);

}  // namespace ptescope::backends::qnn
