#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/partition/partition.h"
#include "core/partition/partition_context.h"

namespace ptescope::partition {

/// The reason for an existing delegate call that is not merged into a partition. A more specific reason starts with
/// this text.
inline constexpr const char* kAlreadyDelegatedReason = "it is already delegated";

/// Why an instruction cannot be in a partition.
struct UnsupportedReason {
  std::string message;
  bool is_backend_limitation = false;  ///< True if additional backend support would allow delegation.
};

/// Returns nullopt if the instruction can be delegated.
/// `is_ownable` specifies, per storage, whether that mutable buffer may move into a delegate.
std::optional<UnsupportedReason> find_unsupported_reason(const PartitionContext& context,
                                                         const PartitionSettings& settings,
                                                         const std::vector<bool>& is_ownable, int instruction_index);

/// For a backend that computes only in integers. Sets the entry of `reasons`, which is indexed by instruction, for each
/// instruction that would exchange a floating-point tensor with the CPU, and repeats until there is no such
/// instruction. The floating-point operators that stay delegated are between dequantize and quantize calls.
void reject_unquantized_instructions(const PartitionContext& context,
                                     std::vector<std::optional<UnsupportedReason>>& reasons);

}  // namespace ptescope::partition
