#pragma once

#include "core/analysis/dataflow.h"

namespace ptescope::analysis {

/// Fills in `Storage::live_intervals`. `move_destinations` maps each value that a move defines, or that aliases one, to
/// that move's destination, and every other value to kNoValue.
void compute_liveness(const Method& method, const IdVector<ValueId, ValueId>& move_destinations, Dataflow& dataflow);

bool has_jumps(const Method& method);

/// The bounding byte range and lifetime of one alias set: storages that overlap by design (see `Storage::alias_set`).
struct AliasSetExtent {
  StorageId alias_set{};
  Interval lifetime;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};
/// Returns the extent of each alias set that has a live storage in the arena whose id is `arena`.
std::vector<AliasSetExtent> get_alias_set_extents(const Dataflow& dataflow, std::uint32_t arena);

}  // namespace ptescope::analysis
