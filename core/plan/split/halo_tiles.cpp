// Emits the calls of a chain's tiles. A static tensor needs no instruction to be a view, so most tiles only add tensors
// whose addresses are inside other buffers.

#include <algorithm>
#include <map>

#include "core/plan/split/halo_chain.h"

namespace ptescope::plan::splitting {
namespace {

class ChainEmitter {
 public:
  ChainEmitter(BufferGraph& graph, const HaloChain& chain)
      : graph_(graph), chain_(chain), tile_results_(chain.operations.size()), owned_parts_(chain.operations.size()) {}

  void emit_tile(const std::vector<TileStep>& steps) {
    for (std::size_t step_index = 0; step_index < steps.size(); ++step_index) {
      select_operation(step_index);
      emit_call(steps, step_index);
      emit_owned_rows(steps[step_index], step_index);
    }
  }

  /// Concatenates the results whose tiles are not byte ranges, and returns all emitted operations.
  std::vector<Operation> finish() && {
    for (std::size_t step_index = 0; step_index < owned_parts_.size(); ++step_index) {
      if (owned_parts_[step_index].items.empty()) continue;
      select_operation(step_index);
      const ValueId result = op_->operands[op_->result_index].value;
      emit_copy_call(kConcatKernel, {graph_.add_value(std::move(owned_parts_[step_index])),
                                     get_memory_axis(result, op_->get_axis()), get_memory_order_view(result)});
    }
    return std::move(operations_);
  }

 private:
  void select_operation(std::size_t step_index) {
    op_ = chain_.operations[step_index];
    source_ = &graph_.operations[chain_.first_index + step_index];
  }

  /// Returns a tensor without a placement that is like `value`, but has `row_count` indices along `axis`.
  Tensor make_resized_tensor(ValueId value, int axis, std::int64_t row_count) const {
    const Tensor& original = graph_.get_tensor(value);
    Tensor tensor = Tensor::make_contiguous(original.dtype, original.sizes);
    tensor.dim_order = original.dim_order;
    if (axis != ops::kReplicatedAxis) tensor.sizes[axis] = row_count;
    return tensor;
  }

  /// Adds `tensor` in a new buffer, in the arena of the selected operation's result.
  ValueId add_temporary(Tensor tensor) {
    return graph_.add_tensor(std::move(tensor), /*dims=*/{},
                             graph_.buffers[op_->result_buffer].original_placement.arena);
  }

  /// Adds `tensor` at byte `offset` from the address of `base`, which must be in a planned buffer.
  ValueId add_alias(Tensor tensor, ValueId base, std::uint64_t offset) {
    const ValueId alias = graph_.add_value(std::move(tensor));
    graph_.value_locations[alias] = {graph_.get_buffer(base), graph_.value_locations[base].offset + offset};
    graph_.buffers[graph_.get_buffer(base)].values.push_back(alias);
    return alias;
  }

  /// Returns a tensor with the bytes of `value` and the default dim order, which the slice and `cat` kernels require.
  ValueId get_memory_order_view(ValueId value) {
    const Tensor& tensor = graph_.get_tensor(value);
    if (std::ranges::is_sorted(tensor.dim_order)) return value;
    Shape sizes;
    for (const int axis : tensor.dim_order) sizes.push_back(tensor.sizes[axis]);
    return add_alias(Tensor::make_contiguous(tensor.dtype, std::move(sizes)), value, /*offset=*/0);
  }

  /// Returns an Int value: the axis of `get_memory_order_view(value)` that corresponds to `axis` of `value`.
  ValueId get_memory_axis(ValueId value, int axis) {
    const DimOrder& order = graph_.get_tensor(value).dim_order;
    return graph_.intern_int(std::ranges::find(order, axis) - order.begin());
  }

  void emit_copy_call(std::string_view kernel, std::vector<ValueId> args) {
    operations_.push_back(graph_.make_operation(ops::get_or_add_operator(graph_.method, kernel), std::move(args),
                                                {source_->origin.instruction_index, /*is_inserted=*/true}));
  }

  /// Fills `destination` with the rows of `source` that start at `first_row`.
  void emit_slice(ValueId source, int axis, std::int64_t first_row, ValueId destination) {
    const std::int64_t end_row = first_row + graph_.get_tensor(destination).sizes[axis];
    emit_copy_call(kSliceKernel,
                   {get_memory_order_view(source), get_memory_axis(source, axis), graph_.intern_int(first_row),
                    graph_.intern_int(end_row), graph_.intern_int(1), get_memory_order_view(destination)});
  }

  /// Returns a tensor that holds `rows` of `input`. Emits a slice if they cannot be aliased.
  ValueId get_input_rows(const WindowedOp::Input& input, const std::vector<TileStep>& steps, ops::IndexRange rows) {
    const ValueId operand = op_->operands[input.operand_index].value;
    const int axis = op_->window.operand_axes[input.operand_index];
    const ops::IndexRange available_rows = chain_.get_available_rows(input, steps);
    const std::int64_t first_row = rows.begin - available_rows.begin;
    const bool needs_copy = chain_.needs_copy(input, steps, rows, graph_.alignment);
    ValueId source = chain_.is_internal(input) ? tile_results_[input.writer_index - chain_.first_index] : operand;
    if (!needs_copy && rows != available_rows)
      return add_alias(make_resized_tensor(operand, axis, rows.get_length()), source,
                       input.layout.get_bytes(first_row));
    // The operand may be a view of the tensor that its producer writes.
    Tensor available = make_resized_tensor(operand, axis, available_rows.get_length());
    const Tensor& written = graph_.get_tensor(source);
    if (available.sizes != written.sizes || available.dim_order != written.dim_order ||
        available.dtype != written.dtype)
      source = add_alias(std::move(available), source, /*offset=*/0);
    if (!needs_copy) return source;
    const ValueId copy = add_temporary(make_resized_tensor(operand, axis, rows.get_length()));
    emit_slice(source, axis, first_row, copy);
    return copy;
  }

  /// Returns a new tensor for `rows` of the selected operation's result, inside the buffer of the full result.
  ValueId add_result_alias(ops::IndexRange rows) {
    const ValueId result = op_->operands[op_->result_index].value;
    return add_alias(make_resized_tensor(result, op_->get_axis(), rows.get_length()), result,
                     op_->result_layout.get_bytes(rows.begin));
  }

  void emit_call(const std::vector<TileStep>& steps, std::size_t step_index) {
    const TileStep& step = steps[step_index];
    const KernelCall& call = *source_->instruction.get_kernel_call();
    std::vector<ValueId> tensors;
    for (int i = 0; i < std::ssize(op_->operands); ++i) {
      const ValueId value = op_->operands[i].value;
      if (op_->operands[i].access_kind == AccessKind::Read || graph_.get_tensor(value).get_size_bytes() == 0) {
        tensors.push_back(value);
      } else if (i == op_->result_index && step.writes_full_result) {
        tensors.push_back(add_result_alias(step.tile.result));
      } else {
        tensors.push_back(
            add_temporary(make_resized_tensor(value, op_->window.operand_axes[i], step.tile.result.get_length())));
      }
    }
    for (const WindowedOp::Input& input : op_->inputs)
      tensors[input.operand_index] = get_input_rows(input, steps, step.tile.input);
    tile_results_[step_index] = tensors[op_->result_index];

    std::vector<ValueId> args = call.args;
    std::map<int, TensorList> tensor_lists;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const int argument_index = op_->operands[i].argument_index;
      args[argument_index] = tensors[i];
      if (!graph_.method.get_tensor(call.args[argument_index]))
        tensor_lists[argument_index].items.push_back(tensors[i]);
    }
    for (auto& [argument_index, list] : tensor_lists) args[argument_index] = graph_.add_value(std::move(list));
    for (const auto& [argument_index, integers] : ops::get_tile_arguments(op_->window, step.tile)) {
      std::vector<ValueId> items;
      for (const std::int64_t integer : integers) items.push_back(graph_.intern_int(integer));
      args[argument_index] = graph_.intern_int_list(items);
    }
    const AxisSlice slice{op_->get_axis(), step.tile.result.begin, step.tile.result.end};
    Operation& operation = operations_.emplace_back(graph_.make_operation(
        call.op, std::move(args), {source_->origin.instruction_index, /*is_inserted=*/false, slice}));
    // Scratch is written, but is not part of the return value.
    if (graph_.method.get_tensor(call.result))
      std::get<KernelCall>(operation.instruction.call).result = tile_results_[step_index];
  }

  /// Copies the rows that the tile owns into the full result, or keeps them for `finish`.
  void emit_owned_rows(const TileStep& step, std::size_t step_index) {
    if (step.owned_rows.get_length() == 0 || step.writes_full_result) return;
    const bool is_byte_range = op_->result_layout.outer_size == 1;
    const ValueId computed = tile_results_[step_index];
    ValueId part = computed;
    if (step.owned_rows != step.tile.result) {
      part = is_byte_range
                 ? add_result_alias(step.owned_rows)
                 : add_temporary(make_resized_tensor(computed, op_->get_axis(), step.owned_rows.get_length()));
      emit_slice(computed, op_->get_axis(), step.owned_rows.begin - step.tile.result.begin, part);
    }
    if (!is_byte_range) owned_parts_[step_index].items.push_back(get_memory_order_view(part));
  }

  BufferGraph& graph_;
  const HaloChain& chain_;
  const WindowedOp* op_ = nullptr;       ///< The selected operation.
  const Operation* source_ = nullptr;    ///< The selected operation in `graph_`.
  std::vector<ValueId> tile_results_;    ///< Per operation of the chain: its first result in the current tile.
  std::vector<TensorList> owned_parts_;  ///< Per operation of the chain: the tensors to concatenate.
  std::vector<Operation> operations_;
};

}  // namespace

std::vector<Operation> emit_chain_tiles(BufferGraph& graph, const SplitContext& context, const HaloChain& chain,
                                        int tile_count) {
  ChainEmitter emitter(graph, chain);
  std::vector<TileStep> steps;
  for (int tile_index = 0; tile_index < tile_count; ++tile_index) {
    chain.plan_tile(context, tile_index, tile_count, steps);
    emitter.emit_tile(steps);
  }
  return std::move(emitter).finish();
}

}  // namespace ptescope::plan::splitting
