#include <algorithm>
#include <map>

#include "core/ops/copy_rules.h"
#include "core/plan/passes/rewrites.h"
#include "core/plan/split/tile_group.h"

namespace ptescope::plan::splitting {
namespace {

/// Emits the operations of one tile: units [`begin`, `end`) of a split axis that has `granularity` equal units.
class TileEmitter {
 public:
  TileEmitter(BufferGraph& graph, const TileGroup& group, std::int64_t begin, std::int64_t end,
              std::int64_t granularity, std::vector<Operation>& operations)
      : graph_(graph), group_(group), begin_(begin), end_(end), granularity_(granularity), operations_(operations) {}

  void emit_operation(int operation_index) {
    const Operation& operation = graph_.operations[operation_index];
    const TiledOp& tiled_op = *group_.find_tiled_op(operation_index);
    const KernelCall& call = *operation.instruction.get_kernel_call();
    const ValueId result = std::ranges::find(tiled_op.operands, AccessKind::Write, &ops::Operand::access_kind)->value;
    const std::uint32_t arena = graph_.buffers[graph_.get_buffer(result)].original_placement.arena;

    std::vector<ValueId> args = call.args;
    std::map<int, TensorList> tensor_lists;
    for (std::size_t i = 0; i < tiled_op.operands.size(); ++i) {
      const ops::Operand& operand = tiled_op.operands[i];
      const ValueId value = get_operand_tile(operand, tiled_op.axes[i], arena,
                                             {operation.origin.instruction_index, /*is_inserted=*/true});
      args[operand.argument_index] = value;
      if (!graph_.method.get_tensor(call.args[operand.argument_index]))
        tensor_lists[operand.argument_index].items.push_back(value);
    }
    for (auto& [argument_index, list] : tensor_lists) args[argument_index] = graph_.add_value(std::move(list));
    const AxisSlice slice = get_axis_slice(result, tiled_op.axis);
    update_size_arguments(call, tiled_op, slice, args);
    operations_.push_back(graph_.make_operation(call.op, std::move(args),
                                                {operation.origin.instruction_index, /*is_inserted=*/false, slice}));
  }

  /// Returns this tile of `value`, which an operation of the group wrote.
  ValueId get_output_tile(ValueId value) const { return tiles_.at(value); }

 private:
  AxisSlice get_axis_slice(ValueId value, int axis) const {
    const std::int64_t unit_length = graph_.get_tensor(value).sizes[axis] / granularity_;
    return {axis, begin_ * unit_length, end_ * unit_length};
  }

  std::pair<Tensor, ops::SymbolicDims> make_tile_shape(ValueId value, int axis) const {
    const AxisSlice slice = get_axis_slice(value, axis);
    Shape sizes = graph_.get_tensor(value).sizes;
    ops::SymbolicDims dims = graph_.shapes.get_shape(value);
    sizes[axis] = slice.end - slice.begin;
    dims[axis] = dims[axis].is_fixed()
                     ? ops::SymbolicDim{sizes[axis]}
                     : ops::SymbolicDim::from_symbol(combine_hashes(dims[axis].get_hash(), begin_, end_));
    Tensor tile = Tensor::make_contiguous(graph_.get_tensor(value).dtype, sizes);
    tile.dim_order = graph_.get_tensor(value).dim_order;
    if (!std::ranges::equal(dims, sizes, {}, {}, [](std::int64_t size) { return ops::SymbolicDim{size}; })) {
      tile.dynamism = ShapeDynamism::Bounded;
    }
    return {std::move(tile), std::move(dims)};
  }

  ValueId add_tile_tensor(ValueId value, int axis, std::uint32_t arena) {
    auto [tensor, dims] = make_tile_shape(value, axis);
    return graph_.add_tensor(std::move(tensor), std::move(dims), arena);
  }

  /// Returns this tile of `operand`. Creates the tensor for a result, and emits a slice for an input of the region.
  ValueId get_operand_tile(const ops::Operand& operand, int axis, std::uint32_t arena,
                           const InstructionOrigin& origin) {
    const ValueId value = operand.value;
    if (axis == ops::kReplicatedAxis) return value;
    if (operand.access_kind == AccessKind::Write) {
      produced_buffers_.insert(graph_.get_buffer(value));
      return tiles_[value] =
                 add_tile_tensor(value, axis, graph_.buffers[graph_.get_buffer(value)].original_placement.arena);
    }
    if (produced_buffers_.contains(graph_.get_buffer(value))) return get_tile_view(value);

    const auto [entry, is_new] = input_tiles_.try_emplace({value, axis});
    if (!is_new) return entry->second;
    const AxisSlice slice = get_axis_slice(value, axis);
    // ExecuTorch up to 1.6 limits only the element count of a dynamic tensor, so one axis may exceed its upper bound.
    // The last slice of a dynamic axis therefore extends to the actual end of that axis.
    const bool is_open_ended = end_ == granularity_ && !graph_.shapes.get_shape(value)[axis].is_fixed();
    entry->second = add_tile_tensor(value, axis, arena);
    operations_.push_back(graph_.make_operation(
        ops::get_or_add_operator(graph_.method, kSliceKernel),
        {value, graph_.intern_int(axis), graph_.intern_int(slice.begin),
         graph_.intern_int(is_open_ended ? ops::kOpenSliceEnd : slice.end), graph_.intern_int(1), entry->second},
        origin));
    return entry->second;
  }

  /// Returns this tile of `value`, which is a tensor that the tile computed or a view of one.
  ValueId get_tile_view(ValueId value) {
    if (const auto it = tiles_.find(value); it != tiles_.end()) return it->second;
    const ValueId base = get_tile_view(graph_.value_locations[value].base);
    const ValueId view = add_tile_tensor(
        value, *find_tensor_axis(graph_, value, group_.get_split_axis(graph_.get_buffer(value))), /*arena=*/0);
    graph_.move_values(graph_.get_buffer(view), graph_.get_buffer(base), /*offset=*/0);
    graph_.set_base(view, base);
    return tiles_[value] = view;
  }

  /// Updates the `groups` argument of a convolution and the `size` argument of an expand, which repeat an axis length.
  void update_size_arguments(const KernelCall& call, const TiledOp& tiled_op, const AxisSlice& slice,
                             std::vector<ValueId>& args) {
    const OperatorSpec& spec = *graph_.method.operators[call.op].spec;
    const bool is_input_tiled = tiled_op.axes[0] != ops::kReplicatedAxis;
    if (const auto groups_index = spec.find_parameter_index("groups");
        groups_index && is_input_tiled && slice.axis == 1) {
      args[*groups_index] = graph_.intern_int(slice.end - slice.begin);
    }
    if (const auto size_index = spec.find_parameter_index("size")) {
      std::vector<ValueId> sizes = graph_.method.get_list_items(args[*size_index]);
      // A size of -1 makes `expand` keep the size of its input.
      sizes.at(slice.axis) = graph_.intern_int(is_input_tiled ? -1 : slice.end - slice.begin);
      args[*size_index] = graph_.intern_int_list(sizes);
    }
  }

  BufferGraph& graph_;
  const TileGroup& group_;
  std::int64_t begin_;
  std::int64_t end_;
  std::int64_t granularity_;
  std::vector<Operation>& operations_;
  std::set<BufferId> produced_buffers_;
  std::map<ValueId, ValueId> tiles_;  ///< The tile of each tensor that the region computes, and of its views.
  std::map<std::pair<ValueId, int>, ValueId> input_tiles_;  ///< The tile of each region input, by value and axis.
};

}  // namespace

std::vector<Operation> tile_region(BufferGraph& graph, const TileGroup& group, const TileRegion& region,
                                   std::int64_t tile_length) {
  struct TiledResult {
    ValueId value;
    int axis;
    InstructionOrigin origin;
    TensorList tiles = {};
  };
  std::vector<TiledResult> results;
  for (const int index : region.inside) {
    const TiledOp& tiled_op = *group.find_tiled_op(index);
    for (std::size_t i = 0; i < tiled_op.operands.size(); ++i) {
      const ops::Operand& operand = tiled_op.operands[i];
      if (operand.access_kind != AccessKind::Write ||
          !std::ranges::contains(region.results, graph.get_buffer(operand.value)))
        continue;
      results.push_back(
          {operand.value, tiled_op.axes[i], {graph.operations[index].origin.instruction_index, /*is_inserted=*/true}});
    }
  }

  std::vector<Operation> operations;
  for (const int index : region.before) operations.push_back(graph.operations[index]);
  for (std::int64_t begin = 0; begin < region.granularity; begin += tile_length) {
    TileEmitter emitter(graph, group, begin, std::min(begin + tile_length, region.granularity), region.granularity,
                        operations);
    for (const int index : region.inside) emitter.emit_operation(index);
    for (TiledResult& result : results) result.tiles.items.push_back(emitter.get_output_tile(result.value));
  }
  for (TiledResult& result : results) {
    operations.push_back(graph.make_operation(
        ops::get_or_add_operator(graph.method, kConcatKernel),
        {graph.add_value(std::move(result.tiles)), graph.intern_int(result.axis), result.value}, result.origin));
  }
  for (const int index : region.after) operations.push_back(graph.operations[index]);
  return operations;
}

}  // namespace ptescope::plan::splitting
