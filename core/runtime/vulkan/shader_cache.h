#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/support/blob.h"

/// A persistent cache of SPIR-V and Vulkan pipeline data in `$XDG_CACHE_HOME/ptescope`, by default `~/.cache/ptescope`.
/// Read and write failures are ignored, because a missing entry is compiled again.
namespace ptescope::runtime {

/// Returns an empty blob if the entry for `key` is missing or corrupt.
Blob read_cache_entry(std::string_view key);
void write_cache_entry(std::string_view key, const Blob& bytes);

/// Compiles prelude.glsl and the GLSL `source` to SPIR-V and caches the result, or returns the cached result.
std::vector<std::uint32_t> compile_shader(std::string_view source);

}  // namespace ptescope::runtime
