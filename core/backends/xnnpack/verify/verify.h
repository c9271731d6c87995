#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/partition/partition.h"
#include "core/partition/partition_context.h"

namespace ptescope::backends::xnnpack::verify {

/// Compares the lowered `graph` with the instructions of `partition`. Returns a description of the first difference, or
/// nullopt if there is none. `is_channels_last` is the `XnnpackGraph::is_channels_last` from `lower_partition`.
std::optional<std::string> find_difference(const partition::PartitionContext& context,
                                           const partition::Partition& partition, const Method& graph,
                                           const std::vector<bool>& is_channels_last);

/// Returns whether the outputs of `narrowed_graph`, the result of `narrow_graph`, equal those of `lowered_graph` if
/// each node computes exactly and then rounds to the type of its result, and if the bias of an int8 node is rounded to
/// int32.
bool have_equal_real_terms(const Method& lowered_graph, const Method& narrowed_graph);

}  // namespace ptescope::backends::xnnpack::verify
