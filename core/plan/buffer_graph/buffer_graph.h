#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/analysis/def_use.h"
#include "core/ops/shapes.h"
#include "core/plan/transform_witness.h"

/// The planner's intermediate representation of a method: tensors are assigned to buffers that have no offset yet.
namespace ptescope::plan {

enum class BufferId : std::int32_t {};
inline constexpr BufferId kNoBuffer{-1};

enum class MemoryKind {
  Planned,
  Constant,  ///< Bytes of the program file.
  External,  ///< The address is supplied at run time: an unplanned tensor, or a constant from a .ptd.
  None,      ///< A scalar, or a dummy buffer that exists only to order the operations that have side effects.
};

/// A memory range that one or more values occupy, and that is assigned an offset as a unit.
struct GraphBuffer {
  MemoryKind memory = MemoryKind::None;
  std::uint64_t bytes = 0;
  Placement original_placement = {};  ///< The arena is preserved. The offset is that of the input plan.
  std::vector<ValueId> values = {};
  bool is_state = false;
  bool is_input = false;
  bool is_output = false;
  /// A method input that is also an output, or that is not memory-planned, so the caller can read it after the call.
  bool is_caller_owned = false;
  /// The buffer must not be coalesced: for example, an unknown operator, an opaque delegate or a `MoveCall` uses it.
  bool is_opaque = false;
  bool is_delegated = false;  ///< A delegate call accesses it and may read past its end, so it stays in its arena.
  bool is_live_across_blocks = false;  ///< Live across a jump or a jump target.

  /// Whether it is the method's state, or an input that the caller may use as state (see `is_caller_owned`).
  bool holds_state() const { return is_state || is_caller_owned; }
  /// Whether a write to it is visible after a call that fails.
  bool holds_data_between_calls() const { return holds_state() && memory != MemoryKind::None; }
  /// Whether its contents are live after the last instruction that accesses it.
  bool is_live_out() const { return is_state || is_output || is_live_across_blocks || memory == MemoryKind::External; }
  /// Whether a rewrite may coalesce it into another buffer.
  bool is_movable() const { return memory == MemoryKind::Planned && !is_state && !is_opaque && !is_live_across_blocks; }
};

/// The location of a value: a buffer and a byte offset in it.
struct BufferSlice {
  BufferId buffer = kNoBuffer;
  std::uint64_t offset = 0;
  /// Set if no operation defines the value, because it is a view of all or part of `base`.
  ValueId base = kNoValue;
};

/// An instruction and the buffers that it accesses. A buffer that it updates is in both `reads` and `writes`.
struct Operation {
  Instruction instruction;
  InstructionOrigin origin;
  /// Operations move only within a basic block. In a BufferGraph, jump targets are block indices.
  int block_index = 0;
  std::vector<BufferId> reads = {};
  std::vector<BufferId> writes = {};
  /// Buffers that the result could reuse if this operation were their last reader. See `mark_in_place_candidates`.
  std::vector<BufferId> in_place_candidates = {};
  bool is_removed = false;
  bool may_reject_shapes = false;  ///< It can fail the call because of the run-time shapes of its operands.
  bool may_reject_data = false;    ///< It can fail the call because of an element value, such as an invalid index.

  bool may_reject() const { return may_reject_shapes || may_reject_data; }

  template <class Visit>
  void for_each_buffer(Visit visit) const {
    for (const BufferId buffer : reads) visit(buffer);
    for (const BufferId buffer : writes) visit(buffer);
  }
};

class BufferGraph {
 public:
  /// Keeps a reference to `original`. With `should_elide_views`, view instructions are removed from `operations`, and
  /// `emit_method` reinserts those that are still needed.
  BufferGraph(const analysis::MethodAnalysis& original, std::uint64_t alignment, bool should_elide_views);
  BufferGraph(const BufferGraph&) = delete;
  BufferGraph& operator=(const BufferGraph&) = delete;

  const Tensor& get_tensor(ValueId value) const { return *method.get_tensor(value); }
  BufferId get_buffer(ValueId value) const { return value_locations[value].buffer; }
  /// Whether the tensor `value` covers its entire buffer.
  bool fills_buffer(ValueId value) const;
  /// Returns the aligned bytes that `buffer` adds to the working memory while it is live.
  std::uint64_t get_working_bytes(BufferId buffer) const;
  /// Returns the kernel call of `operation` if its operator is in the operator table, or else null.
  const KernelCall* get_known_kernel_call(const Operation& operation) const;
  /// Whether `operation` checks that two sizes are equal. The inferred shapes of other values may rely on that check.
  bool is_assertion(const Operation& operation) const {
    return !operation.origin.is_inserted && shapes.is_assertion(operation.origin.instruction_index);
  }

  ValueId add_value(Value value);
  ValueId intern_int(std::int64_t value);
  ValueId intern_int_list(const std::vector<ValueId>& items);
  /// Adds `tensor` in a new buffer of `arena`.
  /// `dims` is the tensor's symbolic shape, which is recorded only if the tensor is dynamic.
  ValueId add_tensor(Tensor tensor, ops::SymbolicDims dims, std::uint32_t arena);
  ValueId add_constant(Tensor tensor);
  /// Builds a call of `op`. Its results are its out arguments or, for a primitive operator, the last item of `args`.
  Operation make_operation(OperatorId op, std::vector<ValueId> args, InstructionOrigin origin);

  /// Whether the shape of `view` can be derived at run time from that of `base`.
  bool can_view(ValueId base, ValueId view) const;
  /// Makes `view` a view of `base` or, where `can_view` allows it, of the tensor that `base` is itself a view of.
  void set_base(ValueId view, ValueId base);
  /// Moves all values of `from` into `to`, at `offset`. Does not update `operations`.
  void move_values(BufferId from, BufferId to, std::uint64_t offset);
  void erase_removed_operations();

  const analysis::MethodAnalysis& original;
  std::uint64_t alignment;  ///< Of buffer offsets, in bytes.
  bool are_views_elided;    ///< The constructor's `should_elide_views`.
  /// A copy of the original method. Its instructions were moved to `operations`, and its placements are stale.
  Method method;
  ops::SymbolicShapes shapes;
  std::vector<Operation> operations;
  IdVector<BufferId, GraphBuffer> buffers;
  IdVector<ValueId, BufferSlice> value_locations;
  std::map<ValueId, Blob> constants;  ///< For `TransformWitness::constants`.
  bool has_control_flow = false;
  bool allows_operand_overlap = true;  ///< Whether a rewrite may make a kernel's result overlap an operand.
  /// The number of write-backs (`copy_` into state) that were kept because an in-place update would change the state
  /// before an operation that can reject an input has run.
  int retained_write_back_count = 0;

 private:
  std::map<std::int64_t, ValueId> interned_ints_;
  std::map<std::vector<ValueId>, ValueId> interned_int_lists_;
};

/// Whether `storage` keeps its bytes between calls: state, or a constant that is stored in an arena.
bool is_persistent(const analysis::Storage& storage);
/// Whether `storage` occupies arena bytes only during a call.
bool is_working_memory(const analysis::Storage& storage);
/// Returns the first value of each persistent storage.
std::vector<ValueId> get_persistent_values(const analysis::MethodAnalysis& analysis);

/// Populates the buffers and operations of a new `graph` from its analysis.
void build_buffer_graph(BufferGraph& graph);

analysis::DefUseIndex<BufferId> build_def_use_index(const BufferGraph& graph);

/// Returns the interval of operation indices over which each buffer is live, or nullopt for an unused buffer. The
/// interval of an input or of state starts at -1; that of an output or of state ends at the operation count.
IdVector<BufferId, std::optional<analysis::Interval>> compute_live_ranges(const BufferGraph& graph);

/// Returns the footprint of each operation: the working bytes that are live while it runs, assuming that a result
/// reuses an in-place candidate at its last use.
std::vector<std::uint64_t> compute_footprints(const BufferGraph& graph);
/// Returns the largest footprint, or the total size of the inputs if that is larger.
std::uint64_t compute_peak_footprint(const BufferGraph& graph);

}  // namespace ptescope::plan
