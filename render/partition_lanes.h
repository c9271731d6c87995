#pragma once

#include "core/partition/partition.h"
#include "render/scene.h"

namespace ptescope::render {

/// Builds a swimlane chart over the instructions of the unpartitioned method, with a lane for the CPU and a lane for
/// `backend`. Consecutive partitions alternate in opacity.
Scene build_partition_lanes(std::shared_ptr<const analysis::Analysis> analysis, int method_index,
                            const partition::MethodPartitioning& partitioning, const std::string& backend);

}  // namespace ptescope::render
