#pragma once

#include <string>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/partition/profile.h"

namespace ptescope::partition {

/// How a buffer is recognized as mutated when constants are tagged for delegation. As in ExecuTorch's partitioners, to
/// tag a constant or a buffer is to mark it to be moved into a delegate.
enum class TaggingPolicy {
  Safe,        ///< From the dataflow analysis, which also detects indirect mutation.
  DirectUser,  ///< As in ExecuTorch up to 1.4: a buffer is mutated only if a direct user produces its new value.
};

struct PartitionSettings {
  BackendProfile profile;
  /// Excludes operators that ptescope can delegate but the ExecuTorch partitioner cannot.
  bool match_exporter = false;
  /// Moves each buffer into a delegate where that is safe.
  bool move_state_to_delegates = false;
  /// Buffers that must move, by name or by index in the method's state. Partitioning is rejected if one cannot move.
  std::vector<std::string> tagged_buffers = {};
  TaggingPolicy tagging_policy = TaggingPolicy::Safe;
  /// Assumes that no input has an axis of size 0, which some backends mishandle.
  bool has_nonempty_inputs = false;
};

/// Instructions that become one delegate call.
struct Partition {
  std::vector<int> instructions;  ///< Indices into the source method's instructions.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<analysis::StorageId> owned_state;  ///< The mutable buffers that move into the delegate.
  std::uint64_t input_bytes = 0;
  std::uint64_t output_bytes = 0;
  double flop_count = 0;
  int merged_call_count = 0;  ///< How many of `instructions` are existing calls of the same backend.
};

/// Where a constant or a mutable buffer is stored after partitioning.
struct TagDecision {
  enum class Outcome {
    Undelegated,       ///< No partition uses it.
    Moved,             ///< Moved into one delegate.
    Duplicated,        ///< Copied into several delegates, or into one while the method keeps a copy.
    PassedAsArgument,  ///< The method keeps it and passes it to each delegate call.
    KeptInMethod,      ///< The method keeps it as state.
    Frozen,            ///< Predicted exporter bug: a delegate gets a constant copy of a mutable buffer.
    Lost,              ///< Predicted exporter bug: the buffer is removed but its mutation remains, so the export fails.
  };
  analysis::StorageId storage{};
  bool is_state = false;  ///< True for a mutable buffer, false for a constant.
  Outcome outcome = Outcome::Undelegated;
  std::vector<int> partitions = {};  ///< The indices of the partitions that use the storage.
  std::uint64_t extra_bytes = 0;     ///< The size of the additional copies, if the outcome is Duplicated.
  std::string reason = {};
};
std::string_view get_outcome_name(TagDecision::Outcome outcome);

/// The calls of one operator that stay on the CPU for one reason.
struct UndelegatedGroup {
  std::string name;  ///< The operator's name, or the instruction's name if it is not a kernel call.
  std::string reason;
  std::vector<int> instructions;  ///< Indices into the source method's instructions, ascending.
  double flop_count = 0;
};

/// An unsupported operator that splits partitions: supporting it would merge them.
struct BlockingOperator {
  std::string name;
  int partitions_saved = 0;  ///< By how much the partition count would drop if the operator were supported.
};

struct MethodPartitioning {
  static constexpr int kOnCpu = -1;   ///< The instruction is not in any partition, and stays in the method.
  static constexpr int kFolded = -2;  ///< The instruction is constant-folded, and only partitions read its result.

  std::vector<Partition> partitions;
  std::vector<int> partition_indices;  ///< Per instruction: a partition index, kOnCpu or kFolded.
  /// The source instruction indices in their new order, with each partition contiguous and folded ones omitted.
  std::vector<int> order;
  std::vector<UndelegatedGroup> undelegated_groups;  ///< In descending order of FLOPs.
  std::vector<BlockingOperator> blocking_operators;  ///< In descending order of `partitions_saved`.
  /// One decision per constant, and per state buffer that is not already inside a delegate.
  std::vector<TagDecision> tags;
  analysis::FlopCounts flop_counts;   ///< Includes the method's existing delegates.
  std::uint64_t boundary_bytes = 0;   ///< The total size of the inputs and outputs of all partitions.
  std::uint64_t peak_live_bytes = 0;  ///< Summed over all arenas, before replanning.
  int kept_call_count = 0;            ///< How many of the method's existing delegate calls stay unchanged.

  /// Returns, for example, "in partition 2" or "not delegated: the backend does not support the operator".
  std::string describe_assignment(int instruction_index) const;
  /// Returns, for example, "3 merged into partitions, 1 unchanged", or "none" if the method has no delegate call.
  std::string describe_existing_calls() const;
};

/// The partitioning result for all calls of one operator.
struct OperatorOutcome {
  const Operator* op = nullptr;
  int delegated_count = 0;
  int undelegated_count = 0;
  int partitions_saved = 0;     ///< By how much the partition count would drop if the operator were supported.
  int example_instruction = 0;  ///< The index of one call; an undelegated one if there is any.
  std::string reason = {};      ///< Why that call is not delegated.
};
/// Returns an outcome for each operator of `method` that has a schema, sorted by name.
std::vector<OperatorOutcome> list_operator_outcomes(const Method& method, const MethodPartitioning& partitioning);

/// Partitions each method into the fewest partitions that preserve all data dependencies and read/write ordering.
std::vector<MethodPartitioning> partition_program(const analysis::Analysis& analysis,
                                                  const PartitionSettings& settings);

/// Returns the program with its partitions replaced by delegate calls, verified against the original and replanned.
/// The payloads are written by `BackendProfile::get_writer`. Rejects a tag decision whose outcome is Frozen or Lost.
Program apply_partitions(const analysis::Analysis& analysis, const PartitionSettings& settings,
                         const std::vector<MethodPartitioning>& methods);

/// Returns Python code that requests the same partitioning from the ExecuTorch exporter.
std::string generate_export_snippet(const PartitionSettings& settings);

}  // namespace ptescope::partition
