#pragma once

#include <cstdint>
#include <string_view>

#include "core/format/payload_reader.h"

namespace ptescope::backends::vulkan {

inline constexpr std::string_view kBackendId = "VulkanBackend";

/// The contents of `Tensor::backend_layout` in a Vulkan graph. The members have the values of the schema's enums.
struct GpuLayout {
  static constexpr std::uint8_t kBufferStorage = 0;  ///< The `storage_type` of a tensor that is not a texture.
  static constexpr std::uint8_t kUnset = 255;        ///< ExecuTorch's Vulkan backend selects the value at load time.

  std::uint8_t storage_type = kUnset;
  std::uint8_t memory_layout = kUnset;
};

/// Imports a payload as a graph. A memory object is a GPU allocation that the tensors with one `mem_obj_id` share. The
/// memory objects become consecutive ranges of the graph's only arena.
format::PayloadContents read_payload(const format::PayloadSource& source);

}  // namespace ptescope::backends::vulkan
