#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/program/program.h"

/// The reads, writes and live intervals of each storage. Views, moves and in-place results are resolved to the storages
/// that they alias, so that later analyses need not handle them.
namespace ptescope::analysis {

enum class StorageId : std::int32_t {};

/// A closed range of instruction indices.
struct Interval {
  int first = 0;
  int last = 0;
  bool contains(int instruction_index) const { return first <= instruction_index && instruction_index <= last; }
  bool operator==(const Interval&) const = default;
};

/// One access to one storage by one instruction.
struct Access {
  int instruction_index = 0;
  ValueId value = kNoValue;  ///< The tensor or scalar operand; kNoValue for delegate scratch.
  StorageId storage{};
  AccessKind kind = AccessKind::Read;

  /// Also true for `AccessKind::ShapeOnly`, which reads only the sizes of a tensor.
  bool is_read() const { return kind != AccessKind::Write; }
  bool is_write() const { return kind == AccessKind::Write || kind == AccessKind::ReadWrite; }
};

enum class StorageKind {
  Activation,  ///< Written before it is read in every call.
  Input,       ///< An input tensor of the method.
  State,       ///< Keeps its contents between calls. In a payload, also a constant that is written.
  Constant,    ///< Constant data. It has a placement if it is stored in a device's arena.
  Scratch,     ///< Temporary memory of one delegate call or kernel call.
  Scalar,      ///< An Int, Bool or Double that is computed or is an input. It has no bytes.
  Unused,      ///< A planned tensor that nothing accesses. ExecuTorch still checks that it is within its arena.
};

/// A block of memory, shared by all the values that alias it.
struct Storage {
  StorageKind kind = StorageKind::Activation;
  bool is_output = false;              ///< Whether the method returns it.
  std::optional<Placement> placement;  ///< Nullopt if it is not in a planned arena.
  std::uint64_t bytes = 0;
  /// The value that defines it, then its aliases. An alias may be a slice that starts at a higher address. Empty for
  /// delegate scratch.
  std::vector<ValueId> values;
  std::vector<Access> accesses;  ///< In instruction order.
  std::vector<int> writers;      ///< The indices of the instructions that write it.
  /// The intervals in which it is live or being written: sorted and disjoint. State is always live, an input is live
  /// from instruction 0, and an output is live until the last instruction.
  std::vector<Interval> live_intervals;
  /// The lowest id in its alias set: the storages that overlap intentionally, such as an in-place result and its input,
  /// or the inputs of an in-place concatenation. Their relative offsets must be preserved. A storage that overlaps no
  /// other has its own id.
  StorageId alias_set{};

  ValueId get_defining_value() const { return values.empty() ? kNoValue : values.front(); }
  /// Returns the range from the first to the last live instruction. `live_intervals` must not be empty.
  Interval get_lifetime() const { return {live_intervals.front().first, live_intervals.back().last}; }
  bool is_live(int instruction_index) const;
  bool is_written() const { return !writers.empty(); }
};

struct Dataflow {
  IdVector<StorageId, Storage> storages;

  /// Returns the storages that `value` refers to: none for a literal or a list, several for the result of a branch or
  /// for a tensor that spans several storages.
  std::span<const StorageId> get_storages(ValueId value) const;
  /// Returns the first element of `get_storages(value)`, if there is one.
  std::optional<StorageId> get_storage(ValueId value) const;
  /// Returns the accesses of an instruction: reads, then writes.
  std::span<const Access> get_accesses(int instruction_index) const;
  /// Returns the index of the last instruction before `instruction_index`, in program order, that writes `storage`.
  std::optional<int> find_previous_writer(StorageId storage, int instruction_index) const;

  /// Indexed by instruction: for a delegate call, the number of arguments that are inputs.
  std::vector<int> delegate_input_counts;

  IdVector<ValueId, std::vector<StorageId>> value_storages;  ///< See `get_storages`.
  std::vector<Access> all_accesses;                          ///< In instruction order.
  std::vector<std::size_t> access_offsets;  ///< Per instruction, its offset in `all_accesses`; then the end offset.
};

/// Assigns each value of `method` its storages, and computes their accesses and live intervals.
Dataflow analyze_aliases(const Method& method);

/// An arena's occupancy during a method. In the live bytes, each size is rounded up to a multiple of 16 bytes, and
/// bytes that several storages of an alias set share count once.
struct ArenaUsage {
  std::uint32_t id = 0;                   ///< ExecuTorch's memory id, which starts at 1.
  std::uint64_t bytes = 0;                ///< The arena size that the file declares.
  std::uint64_t state_bytes = 0;          ///< The total size of the State storages in the arena.
  std::vector<std::uint64_t> live_bytes;  ///< Indexed by instruction.
  std::uint64_t peak_live_bytes = 0;      ///< A lower bound on the arena size for this instruction order.
  int peak_instruction = 0;  ///< The index of the first instruction with `peak_live_bytes`; 0 if the peak is at entry.
};

std::vector<ArenaUsage> compute_arena_usage(const Method& method, const Dataflow& dataflow);

/// An instruction writes the storage `writer` over the bytes of `clobbered`, which is still live.
struct Hazard {
  int instruction_index = 0;
  StorageId writer{};
  StorageId clobbered{};
};

/// Returns at most one hazard per clobbered storage.
std::vector<Hazard> find_hazards(const Method& method, const Dataflow& dataflow);

/// Returns the control-flow successors of an instruction. The index `method.instructions.size()` is the exit.
std::vector<int> get_successors(const Method& method, const Dataflow& dataflow, int instruction_index);

}  // namespace ptescope::analysis
