#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/ops/naming_conventions.h"
#include "core/plan/buffer_graph/memory_plan.h"
#include "core/plan/buffer_graph/renumber.h"
#include "core/program/operands.h"

namespace ptescope::plan {
namespace {

/// Reinserts the views that need an instruction, each directly after the operation that sets the shape of its base.
class ViewEmitter {
 public:
  explicit ViewEmitter(BufferGraph& graph)
      : graph_(graph),
        replacements_(graph.value_locations.size()),
        is_needed_(graph.value_locations.size()),
        pending_views_(graph.value_locations.size()) {
    std::ranges::copy(graph.method.values.get_ids(), replacements_.begin());
  }

  /// Returns the replacement of each value, which is the value itself unless it is a redundant view.
  IdVector<ValueId, ValueId> run() && {
    IdVector<ValueId, bool> is_computed(graph_.value_locations.size());
    for (const ValueId output : graph_.method.outputs) {
      for (const ValueId item : graph_.method.get_list_items(output)) outputs_.insert(item);
    }
    for (const Operation& operation : graph_.operations)
      for_each_result(operation, [&](ValueId result) { make_state_alias_explicit(operation, result); });
    for (const ValueId output : outputs_) mark_needed(output);
    for (Operation& operation : graph_.operations) {
      for_each_value(operation.instruction,
                     [&](ValueId value) { for_each_tensor(value, [&](ValueId item) { mark_needed(item); }); });
      for_each_result(operation, [&](ValueId result) { is_computed[result] = true; });
    }

    std::vector<Operation> operations = std::exchange(graph_.operations, {});
    for (const ValueId value : is_computed.get_ids()) {
      const bool is_available_at_entry =
          (!is_computed[value] || is_placeholder(value)) && graph_.value_locations[value].base == kNoValue;
      if (is_available_at_entry)
        emit_views(value, {operations.empty() ? 0 : operations[0].origin.instruction_index, /*is_inserted=*/true},
                   /*block_index=*/0);
    }
    for (Operation& operation : operations) {
      std::vector<ValueId> results;
      for_each_result(operation, [&](ValueId result) { results.push_back(result); });
      const InstructionOrigin origin{operation.origin.instruction_index, /*is_inserted=*/true};
      const int block_index = graph_.operations.emplace_back(std::move(operation)).block_index;
      for (const ValueId result : results) emit_views(result, origin, block_index);
    }
    return std::move(replacements_);
  }

 private:
  template <class Visit>
  void for_each_tensor(ValueId value, Visit visit) const {
    for_each_list_item(graph_.method, value, [&](ValueId item) {
      if (graph_.method.get_tensor(item)) visit(item);
    });
  }

  /// Visits the tensors whose shape `operation` sets. This excludes the target of an in-place operator.
  template <class Visit>
  void for_each_result(const Operation& operation, Visit visit) const {
    if (const DelegateCall* call = operation.instruction.get_delegate_call()) {
      const int input_count = graph_.original.dataflow.delegate_input_counts[operation.origin.instruction_index];
      for (const ValueId output : call->args | std::views::drop(input_count)) for_each_tensor(output, visit);
    } else if (const KernelCall* call = operation.instruction.get_kernel_call()) {
      if (call->args.empty() || call->result != call->args[0] || !ops::is_in_place(graph_.method.operators[call->op])) {
        for_each_tensor(call->result, visit);
      }
    }
  }

  /// Whether `value` is the first value of a state buffer, which corresponds to a placeholder in the exported graph.
  bool is_placeholder(ValueId value) const {
    const BufferId buffer = graph_.get_buffer(value);
    return buffer != kNoBuffer && graph_.buffers[buffer].holds_state() && graph_.buffers[buffer].values[0] == value;
  }

  /// If `result` is in a state buffer and `can_view` allows it, makes `result` an explicit view of the state's value.
  /// An analysis of the emitted file could otherwise not distinguish `result` from an overlap hazard. Does nothing if
  /// `operation` is a view, or an update or elementwise operation that also reads the state.
  void make_state_alias_explicit(const Operation& operation, ValueId result) {
    const BufferId buffer = graph_.get_buffer(result);
    if (buffer == kNoBuffer || !graph_.buffers[buffer].holds_state() || is_placeholder(result)) return;
    const KernelCall* call = graph_.get_known_kernel_call(operation);
    const OperatorKind kind = call ? graph_.method.operators[call->op].get_kind() : OperatorKind::Other;
    const bool is_update = kind == OperatorKind::Update || kind == OperatorKind::Elementwise;
    const ValueId state_value = graph_.buffers[buffer].values[0];
    if (kind == OperatorKind::View || (is_update && std::ranges::contains(operation.reads, buffer)) ||
        !graph_.can_view(state_value, result))
      return;
    graph_.value_locations[result].base = state_value;
    explicit_state_views_.insert(result);
  }

  /// Whether an `et_view` instruction must define `view`. A static tensor in an arena or in the file needs none, since
  /// its address is resolved at load time, unless it is in `explicit_state_views_`.
  bool needs_instruction(ValueId view) const {
    return explicit_state_views_.contains(view) || graph_.get_tensor(view).dynamism != ShapeDynamism::Static ||
           graph_.buffers[graph_.get_buffer(view)].memory == MemoryKind::External;
  }

  /// Marks `value` as used, and queues each view between it and its base that needs an instruction.
  void mark_needed(ValueId value) {
    while (!is_needed_[value]) {
      is_needed_[value] = true;
      const ValueId base = graph_.value_locations[value].base;
      if (base == kNoValue || !needs_instruction(value)) return;
      pending_views_[base].push_back(value);
      value = base;
      // A base that is itself a static view has its shape at method entry, so its views can be emitted there.
      if (graph_.value_locations[base].base != kNoValue && !needs_instruction(base)) static_bases_.push_back(base);
    }
  }

  /// Emits the pending views of `root` and of `static_bases_`, and recursively the pending views of those views.
  void emit_views(ValueId root, const InstructionOrigin& origin, int block_index) {
    std::vector<ValueId> bases = std::exchange(static_bases_, {});
    bases.push_back(root);
    while (!bases.empty()) {
      const ValueId base = bases.back();
      bases.pop_back();
      for (const ValueId view : std::exchange(pending_views_[base], {})) {
        emit_view(replacements_[base], view, origin, block_index);
        bases.push_back(view);
      }
    }
  }

  /// Emits an `et_view` that defines `view`, or records `base` as its replacement if the two are interchangeable.
  void emit_view(ValueId base, ValueId view, const InstructionOrigin& origin, int block_index) {
    if (base < view && !outputs_.contains(view) && graph_.shapes.have_equal_shapes(base, view) &&
        graph_.get_tensor(base).dim_order == graph_.get_tensor(view).dim_order) {
      replacements_[view] = base;
      return;
    }
    const auto emit_call = [&](std::string_view name, std::vector<ValueId> args) {
      graph_.operations.push_back(
          graph_.make_operation(ops::get_or_add_operator(graph_.method, name), std::move(args), origin));
      graph_.operations.back().block_index = block_index;
    };
    const ops::SymbolicDims base_dims = graph_.shapes.get_shape(base);
    const ops::SymbolicDims view_dims = graph_.shapes.get_shape(view);
    const bool has_one_dynamic_dim = std::ranges::count(view_dims, false, &ops::SymbolicDim::is_fixed) == 1;
    std::vector<ValueId> sizes;
    std::map<int, ValueId> size_values_by_axis;
    for (const ops::SymbolicDim& dim : view_dims) {
      if (dim.is_fixed() || has_one_dynamic_dim) {
        sizes.push_back(graph_.intern_int(dim.is_fixed() ? dim.factor : -1));  // `et_view` infers a size of -1.
        continue;
      }
      const auto [entry, is_new] =
          size_values_by_axis.try_emplace(std::ranges::find(base_dims, dim) - base_dims.begin());
      if (is_new) {
        entry->second = graph_.add_value(std::int64_t{0});
        emit_call("aten::sym_size.int", {base, graph_.intern_int(entry->first), entry->second});
      }
      sizes.push_back(entry->second);
    }
    emit_call("executorch_prim::et_view.default", {base, graph_.intern_int_list(sizes), view});
  }

  BufferGraph& graph_;
  IdVector<ValueId, ValueId> replacements_;
  IdVector<ValueId, bool> is_needed_;
  IdVector<ValueId, std::vector<ValueId>> pending_views_;  ///< The views not yet emitted, by base.
  std::vector<ValueId> static_bases_;  ///< Bases that are static views, so that no instruction defines them.
  std::set<ValueId> outputs_;
  std::set<ValueId> explicit_state_views_;  ///< The views that `make_state_alias_explicit` created.
};

void assign_placements(BufferGraph& graph, const MemoryPlan& memory_plan) {
  for (const BufferId id : graph.buffers.get_ids()) {
    const GraphBuffer& buffer = graph.buffers[id];
    if (buffer.memory != MemoryKind::Planned) continue;
    for (const ValueId value : buffer.values) {
      std::get<Tensor>(graph.method.values[value]).placement = {
          buffer.original_placement.arena, memory_plan.offsets[id] + graph.value_locations[value].offset};
    }
  }
  for (Operation& operation : graph.operations) {
    auto* call = std::get_if<DelegateCall>(&operation.instruction.call);
    if (!call) continue;
    // `operation.writes` starts with the buffer of each write access, and the scratch accesses are the last of those.
    const std::size_t write_count = std::ranges::count_if(
        graph.original.dataflow.get_accesses(operation.origin.instruction_index), &analysis::Access::is_write);
    for (std::size_t write_index = write_count - call->scratch.size(); ScratchBuffer& scratch : call->scratch) {
      const BufferId id = operation.writes[write_index++];
      scratch.placement.offset += memory_plan.offsets[id] - graph.buffers[id].original_placement.offset;
    }
  }
  for (std::size_t arena_index = 0; arena_index < graph.method.arenas.size(); ++arena_index)
    graph.method.arenas[arena_index].bytes = memory_plan.arena_bytes[arena_index];
}

}  // namespace

EmittedMethod emit_method(BufferGraph& graph, const MemoryPlan& memory_plan) {
  assign_placements(graph, memory_plan);
  IdVector<ValueId, ValueId> replacements;
  if (graph.are_views_elided) replacements = ViewEmitter(graph).run();

  EmittedMethod emitted{std::move(graph.method), {.constants = std::move(graph.constants)}};
  for (Operation& operation : graph.operations) {
    if (auto* jump = std::get_if<JumpFalseCall>(&operation.instruction.call)) {
      jump->target = std::ranges::lower_bound(graph.operations, jump->target, {}, &Operation::block_index) -
                     graph.operations.begin();
    }
    emitted.method.instructions.push_back(std::move(operation.instruction));
    emitted.witness.origins.push_back(operation.origin);
  }

  const std::vector<ValueId> original_state_values = get_persistent_values(graph.original);
  std::vector<ValueId> new_state_values = original_state_values;
  if (graph.are_views_elided) remove_unused_entries(emitted.method, replacements, new_state_values);
  for (std::size_t state_index = 0; state_index < original_state_values.size(); ++state_index)
    emitted.witness.state.emplace_back(original_state_values[state_index], new_state_values[state_index]);
  return emitted;
}

}  // namespace ptescope::plan
