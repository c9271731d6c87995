#pragma once

#include <optional>

#include "core/partition/partition.h"
#include "core/partition/partition_context.h"

namespace ptescope::partition {

/// Returns the sorted indices of the partitions that access `storage`, preceded by kOnCpu if the CPU also uses it.
std::vector<int> find_user_partitions(const PartitionContext& context, const MethodPartitioning& partitioning,
                                      analysis::StorageId storage);

/// Returns true if `settings.tagged_buffers` has the name of `buffer`, or its index in `analysis.state`.
bool is_tagged(const PartitionSettings& settings, const analysis::MethodAnalysis& analysis,
               const analysis::StateBuffer& buffer);

/// Returns why `buffer` cannot move into any delegate, or nullopt if it is a candidate.
std::optional<std::string> find_unownable_reason(const analysis::Analysis& program_analysis,
                                                 const PartitionContext& context, const BackendProfile& profile,
                                                 const analysis::StateBuffer& buffer);

/// Decides where each constant and mutable buffer is stored. Throws TransformRejected if a buffer in
/// `settings.tagged_buffers` cannot move into a delegate.
std::vector<TagDecision> decide_tags(const analysis::Analysis& program_analysis, const PartitionContext& context,
                                     const PartitionSettings& settings, const MethodPartitioning& partitioning);

}  // namespace ptescope::partition
