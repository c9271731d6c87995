#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/ops/naming_conventions.h"
#include "core/ops/rejection.h"
#include "core/plan/buffer_graph/memory_plan.h"
#include "core/program/operands.h"
#include "core/support/error.h"

namespace ptescope::plan {
namespace {

class BufferGraphBuilder {
 public:
  explicit BufferGraphBuilder(BufferGraph& graph)
      : graph_(graph),
        method_(graph.method),
        dataflow_(graph.original.dataflow),
        buffer_by_storage_(dataflow_.storages.size()) {}

  void run() {
    create_buffers();
    create_operations();
    mark_cross_block_buffers();
    if (graph_.are_views_elided) elide_views();
  }

 private:
  /// Creates one buffer per alias set: a set of storages that overlap intentionally (see `Storage::alias_set`). If two
  /// storages of an alias set have a hazard, each storage of that set gets a separate buffer instead.
  void create_buffers() {
    IdVector<analysis::StorageId, bool> has_hazard(dataflow_.storages.size());
    for (const analysis::Hazard& hazard : graph_.original.hazards) {
      const analysis::StorageId alias_set = dataflow_.storages[hazard.writer].alias_set;
      if (alias_set == dataflow_.storages[hazard.clobbered].alias_set) has_hazard[alias_set] = true;
    }
    for (const analysis::StorageId id : dataflow_.storages.get_ids()) {
      const analysis::Storage& storage = dataflow_.storages[id];
      const bool joins_alias_set = storage.alias_set != id && !has_hazard[storage.alias_set];
      buffer_by_storage_[id] =
          joins_alias_set ? buffer_by_storage_[storage.alias_set] : graph_.buffers.add(make_buffer(storage));
      GraphBuffer& buffer = graph_.buffers[buffer_by_storage_[id]];
      buffer.is_state |= is_persistent(storage);
      buffer.is_input |= storage.kind == analysis::StorageKind::Input;
      buffer.is_output |= storage.is_output;
      buffer.is_caller_owned |=
          storage.kind == analysis::StorageKind::Input && (storage.is_output || !storage.placement);
      if (!joins_alias_set) continue;
      // A delegate's arguments that lie inside its scratch buffer must keep their offsets in that buffer.
      buffer.is_opaque |= storage.kind == analysis::StorageKind::Scratch;
      const std::uint64_t end_offset =
          std::max(buffer.original_placement.offset + buffer.bytes, storage.placement->offset + storage.bytes);
      buffer.original_placement = std::min(buffer.original_placement, *storage.placement);
      buffer.bytes = end_offset - buffer.original_placement.offset;
    }
    for (const analysis::StorageId id : dataflow_.storages.get_ids()) {
      for (const ValueId value : dataflow_.storages[id].values) {
        const Tensor* tensor = method_.get_tensor(value);
        const std::uint64_t buffer_offset = graph_.buffers[buffer_by_storage_[id]].original_placement.offset;
        graph_.value_locations[value] = {buffer_by_storage_[id],
                                         tensor && tensor->placement ? tensor->placement->offset - buffer_offset : 0};
      }
    }
    std::vector<bool> is_rebound(method_.values.size());
    for (const Instruction& instruction : method_.instructions) {
      const auto [from, to] = get_rebinding(instruction);
      if (!method_.get_tensor(from) || !method_.get_tensor(to) || is_rebound[to_index(to)]) continue;
      is_rebound[to_index(to)] = true;
      bind_alias(from, to);
    }
    for (const ValueId value : method_.values.get_ids()) {
      if (graph_.get_buffer(value) != kNoBuffer) graph_.buffers[graph_.get_buffer(value)].values.push_back(value);
    }
  }

  GraphBuffer make_buffer(const analysis::Storage& storage) const {
    const Tensor* tensor = method_.get_tensor(storage.get_defining_value());
    if (storage.placement) {
      require_arena(method_, *storage.placement);
      return {MemoryKind::Planned, storage.bytes, *storage.placement};
    }
    if (!tensor) return {};
    return {tensor->source == DataSource::Embedded ? MemoryKind::Constant : MemoryKind::External, storage.bytes};
  }

  /// Returns (from, to) if `instruction` makes `to` an alias of `from`; otherwise `to` is kNoValue.
  std::pair<ValueId, ValueId> get_rebinding(const Instruction& instruction) const {
    if (const auto* move = std::get_if<MoveCall>(&instruction.call)) return {move->from, move->to};
    const KernelCall* call = instruction.get_kernel_call();
    if (!call || call->args.empty() || call->result == call->args[0]) return {kNoValue, kNoValue};
    const Operator& op = method_.operators[call->op];
    return {call->args[0], op.get_kind() == OperatorKind::View || ops::is_in_place(op) ? call->result : kNoValue};
  }

  /// Records that an instruction makes `to` an alias of `from` at run time. The bytes at the placement of `to` are then
  /// never accessed, but must still lie inside its arena, so `to` gets a separate buffer if it does not fit in the
  /// buffer of `from`.
  void bind_alias(ValueId from, ValueId to) {
    const Tensor& tensor = *method_.get_tensor(to);
    const BufferSlice location = graph_.value_locations[from];
    if (location.buffer == kNoBuffer) return;
    const GraphBuffer& buffer = graph_.buffers[location.buffer];
    const std::uint32_t arena = tensor.placement ? tensor.placement->arena : 0;
    if (arena == buffer.original_placement.arena && location.offset + tensor.get_size_bytes() <= buffer.bytes) {
      graph_.value_locations[to] = location;
      return;
    }
    GraphBuffer unaccessed_buffer =
        make_buffer({.placement = tensor.placement, .bytes = tensor.get_size_bytes(), .values = {to}});
    unaccessed_buffer.is_opaque = graph_.buffers[location.buffer].is_opaque = true;
    graph_.value_locations[to] = {graph_.buffers.add(std::move(unaccessed_buffer))};
  }

  /// Returns the basic block index of each instruction, and of the method's end. Each `JumpFalseCall`, `MoveCall` and
  /// `FreeCall` is a block by itself.
  std::vector<int> assign_block_indices() const {
    // Set 1 where a block starts. The prefix sum then converts these flags to indices.
    std::vector<int> block_indices(method_.instructions.size() + 1);
    for (std::size_t instruction_index = 0; instruction_index < method_.instructions.size(); ++instruction_index) {
      const Instruction& instruction = method_.instructions[instruction_index];
      if (!instruction.get_kernel_call() && !instruction.get_delegate_call())
        block_indices[instruction_index] = block_indices[instruction_index + 1] = 1;
      if (const auto* jump = std::get_if<JumpFalseCall>(&instruction.call)) block_indices[jump->target] = 1;
    }
    std::partial_sum(block_indices.begin(), block_indices.end(), block_indices.begin());
    return block_indices;
  }

  void create_operations() {
    const std::vector<int> block_indices = assign_block_indices();
    graph_.has_control_flow = block_indices.back() > 0;
    last_block_index_ = block_indices.back();
    side_effect_token_ = graph_.buffers.add({.is_state = true});
    graph_.operations.reserve(method_.instructions.size());
    for (int instruction_index = 0; Instruction& instruction : method_.instructions) {
      Operation& operation = graph_.operations.emplace_back(
          Operation{std::move(instruction), {instruction_index}, block_indices[instruction_index]});
      operation.may_reject_shapes = graph_.shapes.may_reject_shapes(instruction_index);
      operation.may_reject_data = ops::may_reject_data(method_, operation.instruction);
      if (auto* jump = std::get_if<JumpFalseCall>(&operation.instruction.call))
        jump->target = block_indices[jump->target];
      for (const analysis::Access& access : dataflow_.get_accesses(instruction_index++)) {
        if (access.is_read()) operation.reads.push_back(buffer_by_storage_[access.storage]);
        if (access.is_write()) operation.writes.push_back(buffer_by_storage_[access.storage]);
      }
      add_implicit_effects(operation);
    }
    method_.instructions.clear();
  }

  /// Adds the accesses that the dataflow analysis does not list, and sets `is_opaque` and `is_delegated` on the buffers
  /// of `operation`.
  void add_implicit_effects(Operation& operation) {
    const KernelCall* call = operation.instruction.get_kernel_call();
    const DelegateCall* delegate = operation.instruction.get_delegate_call();
    if (const auto* free_call = std::get_if<FreeCall>(&operation.instruction.call)) {
      for (const analysis::StorageId storage : dataflow_.get_storages(free_call->value))
        operation.reads.push_back(buffer_by_storage_[storage]);
    }
    const bool has_known_effects = call ? graph_.get_known_kernel_call(operation) != nullptr
                                        : delegate && method_.delegates[delegate->delegate].graph;
    operation.for_each_buffer([&](BufferId buffer) {
      graph_.buffers[buffer].is_opaque |= !has_known_effects;
      graph_.buffers[buffer].is_delegated |= delegate != nullptr;
    });
    // An opaque call may write to any of its arguments.
    if (!has_known_effects && (call || delegate)) {
      for (const BufferId buffer : operation.reads) {
        if (graph_.buffers[buffer].memory != MemoryKind::Constant) operation.writes.push_back(buffer);
      }
    }
    if (delegate || (call && (!has_known_effects || method_.operators[call->op].get_kind() == OperatorKind::Random))) {
      operation.reads.push_back(side_effect_token_);
      operation.writes.push_back(side_effect_token_);
    }
  }

  void mark_cross_block_buffers() {
    if (!graph_.has_control_flow) return;
    IdVector<BufferId, std::optional<int>> last_write_block_indices(graph_.buffers.size());
    for (const Operation& operation : graph_.operations) {
      for (const BufferId buffer : operation.reads)
        graph_.buffers[buffer].is_live_across_blocks |= last_write_block_indices[buffer] != operation.block_index;
      for (const BufferId buffer : operation.writes) {
        GraphBuffer& written_buffer = graph_.buffers[buffer];
        written_buffer.is_live_across_blocks |=
            last_write_block_indices[buffer].value_or(operation.block_index) != operation.block_index ||
            written_buffer.is_input || (written_buffer.is_output && operation.block_index != last_block_index_);
        last_write_block_indices[buffer] = operation.block_index;
      }
    }
  }

  /// Sets the base of every alias whose shape can be derived from that base. Any other view remains an operation, and
  /// counts as a write so that its users are scheduled after it.
  void elide_views() {
    std::vector<bool> is_defined(method_.values.size());
    for (Operation& operation : graph_.operations) {
      const auto [from, to] = get_rebinding(operation.instruction);
      if (to != kNoValue && !try_elide_view(operation, from, to)) is_defined[to_index(to)] = true;
      for (const analysis::Access& access : dataflow_.get_accesses(operation.origin.instruction_index)) {
        if (access.is_write() && access.value != kNoValue) is_defined[to_index(access.value)] = true;
      }
    }
    for (const analysis::Storage& storage : dataflow_.storages) {
      for (const ValueId value : storage.values | std::views::drop(1)) {
        const bool is_implicit_view = !is_defined[to_index(value)] && graph_.value_locations[value].base == kNoValue;
        if (is_implicit_view && storage.placement && method_.get_tensor(value))
          graph_.value_locations[value].base = storage.get_defining_value();
      }
    }
    graph_.erase_removed_operations();
  }

  /// Tries to record that `to`, which `operation` makes an alias of `from`, is a view of `from`. On success, removes a
  /// view operation, or makes `from` the result of an in-place operation. If the view cannot be derived from its base,
  /// makes a view operation a write of the buffer, or marks the buffer of an in-place operation as opaque.
  bool try_elide_view(Operation& operation, ValueId from, ValueId to) {
    if (!graph_.get_known_kernel_call(operation) || !method_.get_tensor(from) || !method_.get_tensor(to)) return false;
    auto& call = std::get<KernelCall>(operation.instruction.call);
    const bool is_view = method_.operators[call.op].get_kind() == OperatorKind::View;
    const BufferId buffer_id = graph_.get_buffer(from);
    if (buffer_id == kNoBuffer) return false;
    const GraphBuffer& buffer = graph_.buffers[buffer_id];
    const bool is_base_stable =
        !graph_.has_control_flow ||
        (!buffer.is_opaque && (!buffer.is_live_across_blocks || graph_.shapes.has_fixed_shape(from)));
    const bool is_assertion = is_view && graph_.is_assertion(operation);
    if (!is_base_stable || graph_.get_buffer(to) != buffer_id || is_assertion || !graph_.can_view(from, to)) {
      if (is_view) operation.writes.push_back(buffer_id);
      if (!is_view) graph_.buffers[buffer_id].is_opaque = true;
      return false;
    }
    graph_.set_base(to, from);
    // Old ExecuTorch releases give the result of an in-place operator a separate value.
    if (!is_view) call.result = from;
    operation.is_removed = is_view;
    return true;
  }

  BufferGraph& graph_;
  Method& method_;
  const analysis::Dataflow& dataflow_;
  IdVector<analysis::StorageId, BufferId> buffer_by_storage_;
  /// A dummy buffer that each delegate call, unknown operator and random operator reads and writes, so that these
  /// operations keep their order.
  BufferId side_effect_token_{};
  int last_block_index_ = 0;
};

}  // namespace

bool is_persistent(const analysis::Storage& storage) {
  return storage.kind == analysis::StorageKind::State ||
         (storage.kind == analysis::StorageKind::Constant && storage.placement);
}

bool is_working_memory(const analysis::Storage& storage) {
  return storage.placement && storage.bytes > 0 && !is_persistent(storage) &&
         storage.kind != analysis::StorageKind::Unused;
}

std::vector<ValueId> get_persistent_values(const analysis::MethodAnalysis& analysis) {
  std::vector<ValueId> values;
  for (const analysis::Storage& storage : analysis.dataflow.storages) {
    if (is_persistent(storage)) values.push_back(storage.get_defining_value());
  }
  return values;
}

void build_buffer_graph(BufferGraph& graph) { BufferGraphBuilder(graph).run(); }

}  // namespace ptescope::plan
