#include "core/plan/buffer_graph/buffer_graph.h"

#include <algorithm>

#include "core/analysis/shape_inference.h"
#include "core/ops/axes.h"

namespace ptescope::plan {

BufferGraph::BufferGraph(const analysis::MethodAnalysis& original, std::uint64_t alignment, bool should_elide_views)
    : original(original),
      alignment(alignment),
      are_views_elided(should_elide_views),
      method(*original.method),
      shapes(analysis::infer_shapes(method)),
      value_locations(method.values.size()) {
  build_buffer_graph(*this);
}

bool BufferGraph::fills_buffer(ValueId value) const {
  const BufferSlice& location = value_locations[value];
  return location.buffer != kNoBuffer && location.offset == 0 &&
         get_tensor(value).get_size_bytes() == buffers[location.buffer].bytes;
}

std::uint64_t BufferGraph::get_working_bytes(BufferId id) const {
  const GraphBuffer& buffer = buffers[id];
  return buffer.memory == MemoryKind::Planned && !buffer.is_state ? align_up(buffer.bytes, alignment) : 0;
}

const KernelCall* BufferGraph::get_known_kernel_call(const Operation& operation) const {
  const KernelCall* call = operation.instruction.get_kernel_call();
  return call && !operation.is_removed && method.operators[call->op].spec ? call : nullptr;
}

ValueId BufferGraph::add_value(Value value) {
  value_locations.emplace_back();
  return method.values.add(std::move(value));
}

ValueId BufferGraph::intern_int(std::int64_t value) {
  const auto [entry, is_new] = interned_ints_.try_emplace(value);
  if (is_new) entry->second = add_value(value);
  return entry->second;
}

ValueId BufferGraph::intern_int_list(const std::vector<ValueId>& items) {
  const auto [entry, is_new] = interned_int_lists_.try_emplace(items);
  if (is_new) entry->second = add_value(IntList{items});
  return entry->second;
}

ValueId BufferGraph::add_tensor(Tensor tensor, ops::SymbolicDims dims, std::uint32_t arena) {
  const std::uint64_t bytes = tensor.get_size_bytes();
  const bool is_dynamic = tensor.dynamism != ShapeDynamism::Static;
  const ValueId value = add_value(std::move(tensor));
  if (is_dynamic) shapes.set_shape(value, std::move(dims));
  value_locations[value].buffer = buffers.add({MemoryKind::Planned, bytes, {arena}, {value}});
  return value;
}

ValueId BufferGraph::add_constant(Tensor tensor) {
  const std::uint64_t bytes = tensor.get_size_bytes();
  const ValueId value = add_value(std::move(tensor));
  value_locations[value].buffer = buffers.add({MemoryKind::Constant, bytes, {}, {value}});
  return value;
}

Operation BufferGraph::make_operation(OperatorId op, std::vector<ValueId> args, InstructionOrigin origin) {
  const std::vector<Parameter>& parameters = method.operators[op].spec->parameters;
  Operation operation{{}, origin};
  std::vector<ValueId> results;
  for (std::size_t argument_index = 0; argument_index < args.size(); ++argument_index) {
    const bool is_result =
        argument_index >= parameters.size() || parameters[argument_index].access == AccessKind::Write;
    if (is_result) results.push_back(args[argument_index]);
    for (const ValueId item : method.get_list_items(args[argument_index])) {
      if (get_buffer(item) != kNoBuffer) (is_result ? operation.writes : operation.reads).push_back(get_buffer(item));
    }
  }
  args.resize(parameters.size());
  const ValueId result = results.size() == 1 ? results[0] : add_value(TensorList{results});
  operation.instruction = {KernelCall{op, std::move(args), result},
                           original.method->instructions[origin.instruction_index].origin};
  return operation;
}

bool BufferGraph::can_view(ValueId base, ValueId view) const {
  if (!shapes.have_equal_element_count(base, view) || !get_tensor(base).is_contiguous() ||
      !get_tensor(view).is_contiguous())
    return false;
  if (get_tensor(view).get_size_bytes() == 0) return false;
  ops::SymbolicDims dynamic_dims = shapes.get_shape(view);
  std::erase_if(dynamic_dims, [](const ops::SymbolicDim& dim) { return dim.is_fixed(); });
  // `et_view` can infer one dynamic size. If there are several, each must be read from an axis of `base`.
  if (dynamic_dims.size() <= 1) return true;
  const ops::SymbolicDims base_dims = shapes.get_shape(base);
  return std::ranges::all_of(dynamic_dims,
                             [&](const ops::SymbolicDim& dim) { return std::ranges::contains(base_dims, dim); });
}

void BufferGraph::set_base(ValueId view, ValueId base) {
  while (value_locations[base].base != kNoValue && can_view(value_locations[base].base, view))
    base = value_locations[base].base;
  value_locations[view].base = base;
}

void BufferGraph::move_values(BufferId from, BufferId to, std::uint64_t offset) {
  const GraphBuffer moved = std::exchange(buffers[from], {});
  GraphBuffer& target = buffers[to];
  for (const ValueId value : moved.values) {
    value_locations[value].buffer = to;
    value_locations[value].offset += offset;
    target.values.push_back(value);
  }
  target.is_input |= moved.is_input;
  target.is_output |= moved.is_output;
  target.is_delegated |= moved.is_delegated;
}

void BufferGraph::erase_removed_operations() {
  std::erase_if(operations, [](const Operation& operation) { return operation.is_removed; });
}

analysis::DefUseIndex<BufferId> build_def_use_index(const BufferGraph& graph) {
  analysis::DefUseIndex<BufferId> uses(graph.buffers.size());
  for (int operation_index = 0; operation_index < std::ssize(graph.operations); ++operation_index) {
    for (const BufferId buffer : graph.operations[operation_index].reads) uses[buffer].add_read(operation_index);
    for (const BufferId buffer : graph.operations[operation_index].writes) uses[buffer].add_write(operation_index);
  }
  return uses;
}

IdVector<BufferId, std::optional<analysis::Interval>> compute_live_ranges(const BufferGraph& graph) {
  const int operation_count = std::ssize(graph.operations);
  IdVector<BufferId, std::optional<analysis::Interval>> live_ranges(graph.buffers.size());

  // Iterate backward, so that the outermost loop around an operation is known when the operation is reached.
  std::optional<analysis::Interval> loop;
  for (int operation_index = operation_count - 1; operation_index >= 0; --operation_index) {
    const Operation& operation = graph.operations[operation_index];
    if (loop && operation_index < loop->first) loop.reset();
    if (const auto* jump = std::get_if<JumpFalseCall>(&operation.instruction.call);
        jump && jump->target <= operation.block_index) {
      const int loop_start_index =
          std::ranges::lower_bound(graph.operations, jump->target, {}, &Operation::block_index) -
          graph.operations.begin();
      loop = loop ? analysis::Interval{std::min(loop_start_index, loop->first), loop->last}
                  : analysis::Interval{loop_start_index, operation_index};
    }
    operation.for_each_buffer([&](BufferId buffer) {
      const analysis::Interval accessed = loop && graph.buffers[buffer].is_live_across_blocks
                                              ? *loop
                                              : analysis::Interval{operation_index, operation_index};
      live_ranges[buffer] = analysis::get_hull(live_ranges[buffer].value_or(accessed), accessed);
    });
  }
  for (const BufferId id : graph.buffers.get_ids()) {
    const GraphBuffer& buffer = graph.buffers[id];
    // Index -1 is the method's entry, and `operation_count` is its exit.
    const analysis::Interval range =
        analysis::make_live_range(live_ranges[id].value_or(analysis::kEmptyInterval), {-1, operation_count},
                                  buffer.is_input || buffer.is_state, buffer.is_output || buffer.is_state);
    if (range.first <= range.last) live_ranges[id] = range;
  }
  return live_ranges;
}

std::vector<std::uint64_t> compute_footprints(const BufferGraph& graph) {
  const int operation_count = std::ssize(graph.operations);
  const auto live_ranges = compute_live_ranges(graph);
  analysis::LiveBytesSweep sweep(operation_count);
  for (const BufferId buffer : graph.buffers.get_ids()) {
    if (live_ranges[buffer]) sweep.add_range(*live_ranges[buffer], graph.get_working_bytes(buffer));
  }
  std::vector<std::uint64_t> footprints = std::move(sweep).compute_live_bytes();
  for (int operation_index = 0; operation_index < operation_count; ++operation_index) {
    const auto& candidates = graph.operations[operation_index].in_place_candidates;
    const auto reused =
        std::ranges::find(candidates, operation_index, [&](BufferId buffer) { return live_ranges[buffer]->last; });
    if (reused != candidates.end()) footprints[operation_index] -= graph.get_working_bytes(*reused);
  }
  return footprints;
}

std::uint64_t compute_peak_footprint(const BufferGraph& graph) {
  std::uint64_t input_bytes = 0;
  for (const BufferId buffer : graph.buffers.get_ids())
    input_bytes += graph.buffers[buffer].is_input ? graph.get_working_bytes(buffer) : 0;
  std::vector<std::uint64_t> footprints = compute_footprints(graph);
  footprints.push_back(input_bytes);
  return std::ranges::max(footprints);
}

}  // namespace ptescope::plan
