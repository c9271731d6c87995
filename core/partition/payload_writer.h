#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/format/ptd.h"
#include "core/partition/partition.h"

namespace ptescope::partition {

class PartitionContext;

struct PayloadRequest {
  const PartitionContext& context;
  const Partition& partition;
  const Method& disjoint_method;     ///< The source method without buffer reuse.
  format::NamedDataMap& named_data;  ///< Receives the constants that are stored outside the payload.
};

struct WrittenPayload {
  Blob bytes;
  /// Compares `graph`, which was parsed back from `bytes`, with the partition's instructions. Returns a description of
  /// the first difference. Refers to the request's `context` and `partition`.
  std::function<std::optional<std::string>(const Method& graph)> find_difference;
};

/// Serializes partitions in one payload format.
struct PayloadWriter {
  std::string_view format_name;        ///< As in the JSON output of `ptescope partition`.
  std::string_view backend_id;         ///< The backend that executes the payloads.
  bool supports_scalar_inputs = true;  ///< Whether a delegate call may take arguments that are not tensors.
  bool supports_state = true;          ///< Whether a payload may own a mutable buffer.
  /// Whether the backend mishandles tensors with zero elements. If so, the result of `find_unsupported_reason` depends
  /// on `PartitionSettings::has_nonempty_inputs`.
  bool mishandles_empty_inputs = false;
  /// Whether a partition may contain existing calls of `backend_id`, whose payloads then become part of the new one.
  bool merges_calls = false;
  bool stores_quantized_weights = false;  ///< See the parameter `folds_dequantization` of `PartitionContext`.
  /// Returns why the format cannot express the call at `instruction_index`, or nullopt if it can. A null pointer means
  /// that the format can express every kernel call.
  std::optional<std::string> (*find_unsupported_reason)(const PartitionContext& context,
                                                        int instruction_index) = nullptr;
  /// Throws TransformRejected if the format cannot express the partition.
  WrittenPayload (*write_payload)(const PayloadRequest& request) = nullptr;
  /// Returns the instructions, including `instruction_index`, that must stay on the CPU if one of them does. Returns an
  /// empty list if the instruction is independent. A null pointer means that every instruction is.
  std::vector<int> (*list_inseparable_instructions)(const PartitionContext& context, int instruction_index) = nullptr;
};

/// Returns null if the backend has no writer. Defined by the backend registry.
const PayloadWriter* find_payload_writer(std::string_view backend_id);

}  // namespace ptescope::partition
