#include "core/plan/split/estimate.h"

#include <algorithm>

namespace ptescope::plan::splitting {
namespace {

// Times are rough nanoseconds on ExecuTorch's stock CPU kernels, as in `SplitCost`.
constexpr double kComputeTimePerByte = 0.25;  ///< Per byte that a compute kernel reads or writes.
constexpr double kCopyTimePerByte = 0.05;     ///< Per byte copied, or read again.

/// Returns the size of `value` when every dynamic size is 1, as a fraction of its upper bound.
double get_min_shape_fraction(const BufferGraph& graph, ValueId value) {
  const Tensor* tensor = graph.method.get_tensor(value);
  if (!tensor || tensor->dynamism == ShapeDynamism::Static || tensor->get_size_bytes() == 0) return 1;
  return std::min(1.0,
                  double(ops::multiply_dims(graph.shapes.get_shape(value)).factor) / get_element_count(tensor->sizes));
}

SplitCost estimate_copy_cost(const BufferGraph& graph, ValueId value) {
  const double time = kCopyTimePerByte * graph.get_tensor(value).get_size_bytes();
  return {time, time * get_min_shape_fraction(graph, value)};
}

SplitCost estimate_instruction_cost(const BufferGraph& graph, int instruction_index) {
  const Method& method = *graph.original.method;
  const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
  const OperatorKind kind = call ? method.operators[call->op].get_kind() : OperatorKind::Other;
  if (kind == OperatorKind::View) return {};
  const analysis::InstructionCost& cost = graph.original.costs[instruction_index];
  const auto accesses = graph.original.dataflow.get_accesses(instruction_index);
  const double min_shape_fraction = accesses.empty() ? 1 : get_min_shape_fraction(graph, accesses.back().value);
  // A copy both reads and writes each byte, so its time per accessed byte is half of `kCopyTimePerByte`.
  const double time_per_byte =
      kind == OperatorKind::Layout || kind == OperatorKind::Update ? kCopyTimePerByte / 2 : kComputeTimePerByte;
  const double time = kTimePerFlop * cost.flop_count + time_per_byte * (cost.bytes_read + cost.bytes_written);
  double weight_read_time = 0;
  for (const analysis::Access& access : accesses) {
    const analysis::Storage& storage = graph.original.dataflow.storages[access.storage];
    if (kind == OperatorKind::MatMul && storage.kind == analysis::StorageKind::Constant)
      weight_read_time += kComputeTimePerByte * storage.bytes;
  }
  return {kTimePerCall + time, kTimePerCall + std::max(weight_read_time, time * min_shape_fraction), kCallFileBytes};
}

}  // namespace

SplitCost estimate_original_cost(const BufferGraph& graph) {
  SplitCost cost;
  for (int index = 0; index < std::ssize(graph.original.costs); ++index)
    cost = cost + estimate_instruction_cost(graph, index);
  return cost;
}

SplitCost compute_cost_budget(const BufferGraph& graph, std::optional<double> max_slowdown,
                              std::int64_t max_growth_bytes) {
  const SplitCost original_cost = estimate_original_cost(graph);
  SplitCost saved_cost = original_cost;
  for (const Operation& operation : graph.operations)
    saved_cost = saved_cost + estimate_instruction_cost(graph, operation.origin.instruction_index) * -1;
  if (max_slowdown) saved_cost.max_shape_time = saved_cost.min_shape_time = 0;
  SplitCost margin = original_cost * max_slowdown.value_or(kDefaultMaxSlowdown);
  margin.file_bytes = max_growth_bytes;
  return saved_cost + margin;
}

std::vector<std::uint64_t> compute_live_bytes_before(const SplitContext& context) {
  analysis::LiveBytesSweep sweep(context.graph.operations.size());
  for (const BufferId buffer : context.graph.buffers.get_ids()) {
    if (const auto& range = context.live_ranges[buffer])
      sweep.add_range({range->first + 1, range->last}, context.graph.get_working_bytes(buffer));
  }
  return std::move(sweep).compute_live_bytes();
}

SplitEstimator::SplitEstimator(const SplitContext& context)
    : context_(context),
      graph_(context.graph),
      live_bytes_before_(compute_live_bytes_before(context)),
      last_user_index_(graph_.buffers.size()),
      last_inside_user_index_(graph_.buffers.size()),
      untiled_bytes_(graph_.buffers.size()) {}

SplitEstimate SplitEstimator::estimate_region(const TileGroup& group, const TileRegion& region,
                                              analysis::Interval window) {
  window_ = window;
  for (const auto* indices : {&region.before, &region.inside, &region.after}) {
    for (const int index : *indices) {
      graph_.operations[index].for_each_buffer([&](BufferId buffer) {
        last_user_index_[buffer] = index;
        if (indices == &region.inside) last_inside_user_index_[buffer] = index;
      });
    }
  }
  SplitEstimate estimate{.granularity = region.granularity};
  std::int64_t live_bytes = live_bytes_before_[window.first];
  estimate.outside_peak_bytes = simulate_operations(region.before, live_bytes);

  std::int64_t max_copied_bytes = 0;
  for (const BufferId result : region.results) {
    live_bytes += graph_.get_working_bytes(result);
    const ValueId value = graph_.buffers[result].values[0];
    const auto axis = find_tensor_axis(graph_, value, group.get_split_axis(result));
    if (axis && has_contiguous_tiles(value, *axis, region.granularity)) continue;
    max_copied_bytes = std::max<std::int64_t>(max_copied_bytes, graph_.get_working_bytes(result));
    estimate.fixed_cost =
        estimate.fixed_cost + estimate_copy_cost(graph_, value) + SplitCost{kTimePerCall, kTimePerCall, kCallFileBytes};
  }
  estimate.resident_bytes = live_bytes;
  simulate_tile(group, region, estimate);

  for (const int index : region.inside) {
    for (const BufferId buffer : graph_.operations[index].reads) {
      const bool is_region_input = !std::ranges::binary_search(region.inside, context_.tileable_writer_index[buffer]);
      if (!is_region_input || !is_last_use(buffer, index)) continue;
      live_bytes -= graph_.get_working_bytes(buffer);
      last_user_index_[buffer] = -1;
    }
  }
  estimate.outside_peak_bytes = std::max(estimate.outside_peak_bytes, live_bytes + max_copied_bytes);
  estimate.outside_peak_bytes = std::max(estimate.outside_peak_bytes, simulate_operations(region.after, live_bytes));
  return estimate;
}

bool SplitEstimator::is_last_use(BufferId buffer, int operation_index) const {
  return last_user_index_[buffer] == operation_index && context_.live_ranges[buffer]->last <= window_.last;
}

/// Simulates the untiled operations `operation_indices`, updating `live_bytes`, and returns their peak.
std::int64_t SplitEstimator::simulate_operations(std::span<const int> operation_indices, std::int64_t& live_bytes) {
  std::int64_t peak_bytes = 0;
  for (const int operation_index : operation_indices) {
    const Operation& operation = graph_.operations[operation_index];
    for (const BufferId buffer : operation.writes)
      live_bytes += context_.live_ranges[buffer]->first == operation_index ? graph_.get_working_bytes(buffer) : 0;
    const auto reused_buffer = std::ranges::find_if(
        operation.in_place_candidates, [&](BufferId buffer) { return is_last_use(buffer, operation_index); });
    peak_bytes = std::max<std::int64_t>(peak_bytes, live_bytes - (reused_buffer == operation.in_place_candidates.end()
                                                                      ? 0
                                                                      : graph_.get_working_bytes(*reused_buffer)));
    operation.for_each_buffer([&](BufferId buffer) {
      if (!is_last_use(buffer, operation_index)) return;
      live_bytes -= graph_.get_working_bytes(buffer);
      last_user_index_[buffer] = -1;
    });
  }
  return peak_bytes;
}

/// Whether each tile along `axis` is a contiguous byte range at a valid tensor offset.
bool SplitEstimator::has_contiguous_tiles(ValueId value, int axis, std::int64_t granularity) const {
  const Tensor& tensor = graph_.get_tensor(value);
  const MemoryKind memory = graph_.buffers[graph_.get_buffer(value)].memory;
  const bool can_alias =
      memory == MemoryKind::Constant ||
      (memory == MemoryKind::Planned && tensor.get_size_bytes() / granularity % graph_.alignment == 0);
  const auto is_one = [](std::int64_t size) { return size == 1; };
  return can_alias && std::all_of(tensor.sizes.begin(), tensor.sizes.begin() + axis, is_one) &&
         graph_.shapes.has_fixed_shape(value);
}

/// Adds the cost of one tile to `estimate`, and sets its `inner_peak_bytes`. That peak counts the intermediate tensors
/// computed inside `region` and the input tiles that are copied, each at its untiled size.
void SplitEstimator::simulate_tile(const TileGroup& group, const TileRegion& region, SplitEstimate& estimate) {
  std::int64_t live_bytes = 0;
  for (const int index : region.inside) {
    const TiledOp& tiled_op = *group.find_tiled_op(index);
    SplitCost cost{kTimePerCall, kTimePerCall, kCallFileBytes};
    for (std::size_t i = 0; i < tiled_op.operands.size(); ++i) {
      const ValueId value = tiled_op.operands[i].value;
      const BufferId buffer = graph_.get_buffer(value);
      if (tiled_op.axes[i] == ops::kReplicatedAxis) {
        cost.max_shape_time += estimate_copy_cost(graph_, value).max_shape_time;
        if (!tiled_op.is_dynamic) cost.min_shape_time += estimate_copy_cost(graph_, value).min_shape_time;
        continue;
      }
      const bool is_produced_inside = std::ranges::binary_search(region.inside, context_.tileable_writer_index[buffer]);
      if (tiled_op.operands[i].access_kind == AccessKind::Write) {
        cost.file_bytes += kTensorFileBytes;
        if (!std::ranges::contains(region.results, buffer))
          live_bytes += untiled_bytes_[buffer] = graph_.get_working_bytes(buffer);
      } else if (is_produced_inside) {
        if (graph_.value_locations[value].base != kNoValue) cost.file_bytes += kTensorFileBytes + kCallFileBytes;
      } else if (untiled_bytes_[buffer] == 0) {
        const bool is_copied = !has_contiguous_tiles(value, tiled_op.axes[i], region.granularity);
        const SplitCost slice_cost = is_copied
                                         ? SplitCost{kTimePerCall, kTimePerCall, kTensorFileBytes + kCallFileBytes}
                                         : SplitCost{0, 0, kTensorFileBytes};
        cost = cost + slice_cost;
        estimate.fixed_cost =
            estimate.fixed_cost + slice_cost + estimate_copy_cost(graph_, value) * (is_copied ? 1 : 0);
        if (is_copied) live_bytes += untiled_bytes_[buffer] = graph_.get_tensor(value).get_size_bytes();
      }
    }
    estimate.cost_per_tile = estimate.cost_per_tile + cost;

    const Operation& operation = graph_.operations[index];
    std::int64_t reused_bytes = 0;
    for (const BufferId buffer : operation.in_place_candidates) {
      if (last_inside_user_index_[buffer] == index)
        reused_bytes = std::max(reused_bytes, std::min(untiled_bytes_[buffer], untiled_bytes_[operation.writes[0]]));
    }
    estimate.inner_peak_bytes = std::max(estimate.inner_peak_bytes, live_bytes - reused_bytes);
    operation.for_each_buffer([&](BufferId buffer) {
      if (last_inside_user_index_[buffer] == index) live_bytes -= std::exchange(untiled_bytes_[buffer], 0);
    });
  }
}

}  // namespace ptescope::plan::splitting
