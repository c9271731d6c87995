#pragma once

#include <optional>
#include <string>

#include "core/partition/partition_context.h"
#include "core/partition/payload_writer.h"

namespace ptescope::partition {

/// Writes each partition as a .pte with one method. It is used for every backend that has no writer of its own.
extern const PayloadWriter kNestedProgramWriter;

/// Compares `graph`, the method of a nested program, with the instructions of `partition`. Returns a description of the
/// first difference, or nullopt if there is none.
std::optional<std::string> find_nested_difference(const PartitionContext& context, const Partition& partition,
                                                  const Method& graph);

/// Allocates the tensor `value` at the end of the first arena (arena id 1), which is created or grown as needed.
void allocate_at_arena_end(Method& method, ValueId value);

}  // namespace ptescope::partition
