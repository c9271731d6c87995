#pragma once

#include "core/report/state_matrix.h"
#include "render/scene.h"

namespace ptescope::render {

/// Builds a swimlane chart over instructions: a lane for the CPU and one per backend, with bars for FLOP counts.
Scene build_delegate_lanes(std::shared_ptr<const analysis::Analysis> analysis, int method_index);

/// Builds a swimlane chart over the instructions of the graph at `location`: a lane for reads of `buffer` and one for
/// writes.
Scene build_access_lanes(std::shared_ptr<const analysis::Analysis> analysis, const ProgramLocation& location,
                         const analysis::StateBuffer& buffer);

/// Builds a swimlane chart whose x axis is the byte offset in an arena. It has a lane for each pair of method and
/// arena that contains state, so state buffers at the same offset in different methods are vertically aligned.
Scene build_address_lanes(const report::StateMatrix& matrix);

}  // namespace ptescope::render
