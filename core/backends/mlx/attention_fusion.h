#pragma once

#include <span>
#include <vector>

#include "core/program/program.h"

namespace ptescope::backends::mlx {

/// Where two slices limit the keys and values of an `mlx::sdpa` to the filled part of their caches, removes the slices
/// and sets the argument `key_count` instead. In MLX those slices are views. As instructions they would count as copies
/// of the caches, and would need new shaders at each position. `blocks` are the basic blocks of `method`.
void fuse_cache_slices(Method& method, std::span<std::vector<Instruction>> blocks);

}  // namespace ptescope::backends::mlx
