#pragma once

#include <optional>
#include <vector>

#include "core/backends/ethos_u/block_stream.h"
#include "core/backends/ethos_u/command_stream.h"
#include "core/program/program.h"

namespace ptescope::backends::ethos_u {

/// The memory that a payload declares.
struct NpuMemory {
  std::vector<IoRecord> inputs = {};
  std::vector<IoRecord> outputs = {};
  std::optional<Blob> weights = std::nullopt;  ///< The weight region. Nullopt if its named data is empty or missing.
  DataSource weight_source = DataSource::Embedded;
  std::uint64_t scratch_bytes = 0;
  /// The size of the fast scratch region that a COP2 `cmd_data` block states, or 0. The region's arena is enlarged
  /// beyond this size if an operand extends further.
  std::uint64_t min_fast_scratch_bytes = 0;
  std::optional<Tensor> state = std::nullopt;  ///< The whole persistent region, with its initial bytes.
};

/// Returns a graph with one instruction for each of `operations`. Arena 1 is the scratch region, and each other
/// writable region that is used has an arena with its name. Throws an Error if a result or a constant extends
/// past the end of its region.
Method build_graph(const std::vector<NpuOperation>& operations, const NpuMemory& memory);

/// Returns a graph with the arenas, inputs and outputs of `memory`, and one opaque instruction for all the commands.
Method build_opaque_graph(const NpuMemory& memory);

}  // namespace ptescope::backends::ethos_u
