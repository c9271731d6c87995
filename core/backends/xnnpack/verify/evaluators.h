#pragma once

#include <vector>

#include "core/backends/xnnpack/verify/terms.h"
#include "core/partition/partition.h"
#include "core/partition/partition_context.h"

namespace ptescope::backends::xnnpack::verify {

/// Returns the terms of the partition's outputs, with their axes in memory order, evaluated from its instructions.
/// `inputs` holds the term of each partition input. Each operator is evaluated to one fixed decomposition into XNNPACK
/// operations, which is as numerically stable as its ExecuTorch kernel; a payload that decomposes it differently is
/// reported as a mismatch.
std::vector<Term> evaluate_partition(TermBuilder& terms, const partition::PartitionContext& context,
                                     const partition::Partition& partition, const std::vector<Term>& inputs);

/// Returns the terms of the outputs of the XNNPACK `graph`. `is_channels_last` states, per node, whether
/// `lower_partition` put the node's operands in channels-last order, so that they must be permuted back for the
/// comparison. A wrong entry can only cause a mismatch; it cannot make an incorrect graph pass.
std::vector<Term> evaluate_xnnpack_graph(TermBuilder& terms, const Method& graph, const std::vector<Term>& inputs,
                                         const std::vector<bool>& is_channels_last);

}  // namespace ptescope::backends::xnnpack::verify
