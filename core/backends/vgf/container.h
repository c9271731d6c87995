#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/support/blob.h"

namespace ptescope::format {
class ReadLimit;
}

namespace ptescope::backends::vgf {

struct ConstantEntry {
  std::uint32_t resource_index = 0;  ///< The entry of the resource table that has the constant's dtype and shape.
  Blob data;
};

/// The sections of a VGF file.
struct Container {
  std::string version;  ///< The version of the file format, such as "0.4.0".
  /// Aligned flatbuffers, which are not yet verified.
  Blob modules, sequence, resources;
  std::vector<ConstantEntry> constants;
};

/// Throws if `file` is not a VGF file of a known version, or if a section or constant is out of bounds.
Container read_container(const Blob& file, format::ReadLimit& read_limit);

}  // namespace ptescope::backends::vgf
