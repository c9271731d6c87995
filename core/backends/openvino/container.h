#pragma once

#include <string>
#include <vector>

#include "core/format/payload_reader.h"

namespace ptescope::backends::openvino {

/// A compiled model as the CPU plugin exports it.
struct CpuExport {
  std::string xml;                          ///< The graph, in OpenVINO's XML format.
  Blob constants;                           ///< The data of all `Const` layers.
  std::vector<PayloadProperty> properties;  ///< The OpenVINO build and the CPU features that the plugin recorded.
  bool uses_memory_order = false;           ///< See `GraphTraits`.
};

/// Throws if `payload` is not an export of the CPU plugin, is truncated, or has an encrypted model.
CpuExport read_cpu_export(const Blob& payload, format::ReadLimit& read_limit);

}  // namespace ptescope::backends::openvino
