#pragma once

#include <cstdint>
#include <span>

#include "core/plan/buffer_graph/buffer_graph.h"
#include "core/plan/replan.h"

namespace ptescope::plan {

/// Runs the passes that `settings` enables on the graphs of all methods of a program of `file_bytes` bytes. Adds the
/// savings and counts of each rewrite to `reports`, which has one entry per graph.
void run_passes(std::span<BufferGraph* const> graphs, const ReplanSettings& settings, std::uint64_t file_bytes,
                std::span<MethodReplan> reports);

}  // namespace ptescope::plan
