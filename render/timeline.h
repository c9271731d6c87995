#pragma once

#include <memory>

#include "core/report/timeline_options.h"
#include "render/scene.h"

namespace ptescope::render {

/// Charts the arena `options.arena` of the graph at `graph_location`, with instructions on the x axis and byte offsets
/// on the y axis. The `ItemTag` of each tensor's box refers to the tensor's storage. The arena may be the one that
/// `analysis::estimate_backend_arena` returns; the offsets then come from a greedy packing.
Scene build_timeline_scene(std::shared_ptr<const analysis::Analysis> analysis, const ProgramLocation& graph_location,
                           const report::TimelineOptions& options = {});

/// Adds a header row that labels the repeated blocks and sections of the graph, if the graph has repeated blocks.
void add_outline_row(Scene& scene, const ProgramLocation& graph_location);

}  // namespace ptescope::render
