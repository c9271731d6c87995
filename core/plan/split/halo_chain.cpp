#include "core/plan/split/halo_chain.h"

#include <algorithm>
#include <numeric>

namespace ptescope::plan::splitting {
namespace {

RowLayout get_row_layout(const Tensor& tensor, int axis) {
  const std::int64_t outer_size = get_outer_size(tensor, axis);
  return {outer_size, tensor.sizes[axis], std::int64_t(tensor.get_size_bytes()) / outer_size / tensor.sizes[axis]};
}

/// Returns a window of one row if the slices of `call` along `axis` are independent, as `find_parallel_axes` defines.
std::optional<ops::Window> find_parallel_window(const BufferGraph& graph, const KernelCall& call,
                                                const std::vector<ops::Operand>& operands, int axis) {
  const ops::OperatorDef& def = ops::get_def(graph.method, call);
  // A tile would change the rounding of a matmul, and would need other values for `groups` or `size`.
  if (is_contraction(def.kind) || def.map_window || def.find_parameter_index("size")) return std::nullopt;
  auto axes = ops::find_parallel_axes(graph.shapes, call, operands, axis);
  if (!axes) return std::nullopt;
  const Tensor& result =
      graph.get_tensor(std::ranges::find(operands, AccessKind::Write, &ops::Operand::access_kind)->value);
  const bool follows_dim_orders = def.constraints.dim_orders == ops::DimOrderSupport::Any &&
                                  def.constraints.indexing == ops::DimOrderIndexing::Declared;
  const bool is_pointwise = def.kind == OperatorKind::Elementwise || def.copy_kind == ops::CopyKind::Identity;
  for (const ops::Operand& operand : operands) {
    const Tensor& tensor = graph.get_tensor(operand.value);
    const bool has_result_layout = tensor.sizes == result.sizes && tensor.dim_order == result.dim_order;
    const bool is_contiguous = tensor.is_contiguous() && result.is_contiguous();
    if (!is_contiguous && !follows_dim_orders && !(is_pointwise && has_result_layout)) return std::nullopt;
  }
  return ops::Window{std::move(*axes), result.sizes[axis], result.sizes[axis]};
}

/// Whether the operand is a static tensor in CPU memory that the call either only reads or only writes.
bool is_plain_operand(const BufferGraph& graph, const ops::Operand& operand) {
  const BufferId id = graph.get_buffer(operand.value);
  if (id == kNoBuffer || graph.get_tensor(operand.value).dynamism != ShapeDynamism::Static) return false;
  const GraphBuffer& buffer = graph.buffers[id];
  return (operand.access_kind == AccessKind::Read || operand.access_kind == AccessKind::Write) &&
         (buffer.memory != MemoryKind::Planned ||
          graph.method.arenas[buffer.original_placement.arena - 1].device == Device{});
}

/// Fills in the members of `op` that follow `result_index`. Returns false if the operation's buffers prevent tiling.
bool describe_operands(const SplitContext& context, int operation_index, WindowedOp& op) {
  const BufferGraph& graph = context.graph;
  for (int i = 0; i < std::ssize(op.operands); ++i) {
    const Tensor& tensor = graph.get_tensor(op.operands[i].value);
    const BufferId id = graph.get_buffer(op.operands[i].value);
    const GraphBuffer& buffer = graph.buffers[id];
    const int axis = op.window.operand_axes[i];
    const bool is_read = op.operands[i].access_kind == AccessKind::Read;
    if (tensor.get_size_bytes() == 0 && axis != ops::kReplicatedAxis) return false;
    if (is_read && axis != ops::kReplicatedAxis) {
      const bool can_alias = buffer.memory == MemoryKind::Planned && !buffer.is_state && !buffer.is_opaque;
      const bool is_permuted = !std::ranges::is_sorted(tensor.dim_order);
      // A slice reads a permuted tensor through an alias with the default dim order.
      if (is_permuted && !can_alias) return false;
      op.inputs.push_back(
          {i, id, context.tileable_writer_index[id], get_row_layout(tensor, axis), can_alias, is_permuted});
    }
    if (is_read || tensor.get_size_bytes() == 0) continue;
    if (context.tileable_writer_index[id] != operation_index) return false;
    ++op.written_tensor_count;
    if (i == op.result_index) {
      op.result_buffer = id;
      op.result_layout = get_row_layout(tensor, axis);
    } else if (context.live_ranges[id]->last != operation_index) {
      // Only the first result is assembled from its tiles, so no later operation may read another one.
      return false;
    } else if (axis == ops::kReplicatedAxis) {
      op.scratch_bytes += graph.get_working_bytes(id);
    } else {
      op.unread_bytes_per_row += get_row_layout(tensor, axis).get_bytes(1);
    }
  }
  if (op.result_buffer == kNoBuffer) return false;
  const double flop_count = graph.original.costs[graph.operations[operation_index].origin.instruction_index].flop_count;
  op.work_per_row = std::max(flop_count / op.window.result_size, double(op.result_layout.get_bytes(1)));
  return true;
}

/// Returns the first row of tile `tile_index` in the full result of `op`. It is aligned if the tiles are byte ranges.
std::int64_t get_first_owned_row(const WindowedOp& op, int tile_index, int tile_count, std::int64_t alignment) {
  const RowLayout& layout = op.result_layout;
  if (tile_index == tile_count) return layout.row_count;
  const std::int64_t step =
      std::lcm(op.window.alignment, layout.outer_size == 1 ? alignment / std::gcd(alignment, layout.row_bytes) : 1);
  const std::int64_t nearest_multiple = (layout.row_count * tile_index + step * tile_count / 2) / (step * tile_count);
  return std::min(nearest_multiple * step, layout.row_count);
}

}  // namespace

std::vector<WindowedOp> list_windowed_ops(const SplitContext& context, int operation_index) {
  const BufferGraph& graph = context.graph;
  const Operation& operation = graph.operations[operation_index];
  const KernelCall* call = graph.get_known_kernel_call(operation);
  if (!call || operation.origin.is_inserted || operation.may_reject_data || graph.is_assertion(operation)) return {};
  const ops::OperatorDef& def = ops::get_def(graph.method, *call);
  const std::vector<ops::Operand> operands = ops::get_tensor_operands(graph.method, *call);
  int result_index = -1;
  for (int i = std::ssize(operands) - 1; i >= 0; --i) {
    if (!is_plain_operand(graph, operands[i])) return {};
    if (operands[i].access_kind == AccessKind::Write && !ops::is_scratch(def.parameters[operands[i].argument_index]))
      result_index = i;
  }
  if (result_index < 0) return {};
  std::vector<WindowedOp> windowed_ops;
  const Tensor& result = graph.get_tensor(operands[result_index].value);
  for (const int axis : result.dim_order) {
    if (result.sizes[axis] < 2) continue;
    auto window = ops::find_window(graph.shapes, *call, operands, axis);
    if (!window) window = find_parallel_window(graph, *call, operands, axis);
    if (!window) continue;
    WindowedOp op{operands, std::move(*window), result_index};
    if (describe_operands(context, operation_index, op)) windowed_ops.push_back(std::move(op));
  }
  return windowed_ops;
}

bool HaloChain::try_prepend(const SplitContext& context, const std::vector<WindowedOp>& candidates) {
  const auto has_matching_rows = [&](const WindowedOp& candidate) {
    const auto readers = context.uses[candidate.result_buffer].get_reads({first_index, get_last_index()});
    std::size_t matching_read_count = 0;
    for (const WindowedOp* op : operations) {
      for (const WindowedOp::Input& input : op->inputs)
        matching_read_count += input.buffer == candidate.result_buffer && input.layout == candidate.result_layout;
    }
    // An operation that the chain does not read from is a parallel branch, and is tiled like its successor.
    if (readers.empty()) return candidate.get_axis() == operations.front()->get_axis();
    return matching_read_count == readers.size();
  };
  const auto match = std::ranges::find_if(candidates, has_matching_rows);
  if (match == candidates.end()) return false;
  operations.insert(operations.begin(), &*match);
  --first_index;
  return true;
}

bool HaloChain::plan_tile(const SplitContext& context, int tile_index, int tile_count,
                          std::vector<TileStep>& steps) const {
  const auto extend_range = [](ops::IndexRange& range, ops::IndexRange rows) {
    range = range.get_length() == 0 ? rows
                                    : ops::IndexRange{std::min(range.begin, rows.begin), std::max(range.end, rows.end)};
  };
  steps.assign(operations.size(), {});
  for (int step_index = std::ssize(operations) - 1; step_index >= 0; --step_index) {
    const WindowedOp& op = *operations[step_index];
    TileStep& step = steps[step_index];
    if (context.live_ranges[op.result_buffer]->last > get_last_index()) {
      step.owned_rows = {get_first_owned_row(op, tile_index, tile_count, context.graph.alignment),
                         get_first_owned_row(op, tile_index + 1, tile_count, context.graph.alignment)};
      if (step.owned_rows.get_length() == 0) return false;
      extend_range(step.required_rows, step.owned_rows);
    }
    const auto tile =
        step.required_rows.get_length() > 0 ? ops::make_window_tile(op.window, step.required_rows) : std::nullopt;
    if (!tile) return false;
    step.tile = *tile;
    step.writes_full_result = op.result_layout.outer_size == 1 && tile->result == step.owned_rows;
    for (const WindowedOp::Input& input : op.inputs) {
      if (is_internal(input)) extend_range(steps[input.writer_index - first_index].required_rows, tile->input);
    }
  }
  return true;
}

ops::IndexRange HaloChain::get_available_rows(const WindowedOp::Input& input,
                                              const std::vector<TileStep>& steps) const {
  return is_internal(input) ? steps[input.writer_index - first_index].tile.result
                            : ops::IndexRange{0, input.layout.row_count};
}

bool HaloChain::needs_copy(const WindowedOp::Input& input, const std::vector<TileStep>& steps, ops::IndexRange rows,
                           std::uint64_t alignment) const {
  const ops::IndexRange available_rows = get_available_rows(input, steps);
  return rows != available_rows && (!input.can_alias || input.layout.outer_size != 1 ||
                                    input.layout.get_bytes(rows.begin - available_rows.begin) % alignment != 0);
}

}  // namespace ptescope::plan::splitting
