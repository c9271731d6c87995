#include <algorithm>

#include "core/backends/xnnpack/repartition/tiling.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

/// The method metadata of one instruction and of the tensor that it writes, in the runtime's memory.
constexpr std::uint64_t kInstructionBytes = 250;

std::int64_t divide_rounding_down(std::int64_t dividend, std::int64_t divisor) {
  return dividend >= 0 ? dividend / divisor : -((divisor - 1 - dividend) / divisor);
}

}  // namespace

/// The running totals of `estimate_region` over the tiled nodes. Sizes of tiled buffers are those at a shift of 0.
struct RegionBuilder::TileTotals {
  std::uint64_t live_bytes = 0;            ///< The tiled buffers that are live.
  std::uint64_t slice_bytes = 0;           ///< The inputs whose tiles must be copied.
  std::uint64_t output_bytes = 0;          ///< The concatenated results.
  std::uint64_t max_copied_bytes = 0;      ///< The largest result that cannot be concatenated in place.
  std::uint64_t released_bytes = 0;        ///< The untiled buffers that are dead after the last tile.
  std::uint64_t max_untiled_scratch = 0;   ///< The largest scratch that does not shrink with the tile.
  std::int64_t invalid_leading_rows = 0;   ///< Of the current node's inputs.
  std::int64_t invalid_trailing_rows = 0;  ///< Of the current node's inputs.
  std::uint64_t replicated_bytes = 0;      ///< Of the current node's inputs.
  bool is_in_call = false;                 ///< Whether the previous tiled node is delegated.
};

RegionBuilder::RegionBuilder(const FlatGraph& graph, const FlatLiveness& liveness)
    : graph_(graph), liveness_(liveness), buffers_(graph.buffers.size()) {
  for (const FlatNode& node : graph.nodes) {
    auto& rules = rules_.emplace_back(node.results.empty() ? 0 : node.results[0].shape.sizes.size());
    for (int axis = 0; axis < std::ssize(rules); ++axis) rules[axis] = find_axis_rule(graph, node, axis);
  }
}

RegionBuffer& RegionBuilder::get_buffer(FlatBufferId id) {
  RegionBuffer& buffer = buffers_[id];
  if (buffer.region_id != region_id_) buffer = {.region_id = region_id_};
  return buffer;
}

bool RegionBuilder::is_live_after_tiles(FlatBufferId id) {
  return liveness_.last_use_indices[id] > last_index_ || get_buffer(id).last_use_indices[to_index(Phase::After)] >= 0;
}

void RegionBuilder::start_region(int last_index, int axis) {
  ++region_id_;
  last_index_ = last_index;
  nodes_.clear();
  append_node({Phase::Tiled, &*rules_[last_index][axis]});
}

Phase RegionBuilder::add_previous_node() {
  append_node(choose_phase(get_first_index() - 1));
  return nodes_.back().phase;
}

RegionNode RegionBuilder::choose_phase(int node_index) {
  using enum RegionBuffer::Demand;
  const std::vector<FlatOperand>& results = graph_.nodes[node_index].results;
  const auto demanded = std::ranges::find_if(
      results, [&](const FlatOperand& result) { return get_buffer(result.buffer).demand != None; });
  if (demanded == results.end()) return {Phase::After};
  const std::int64_t scale = get_buffer(demanded->buffer).scale;
  for (const std::optional<AxisRule>& rule : rules_[node_index]) {
    bool meets_demand = rule.has_value();
    for (std::size_t index = 0; meets_demand && index < results.size(); ++index) {
      const RegionBuffer& buffer = get_buffer(results[index].buffer);
      meets_demand =
          buffer.demand == None || (buffer.demand == Tiles && buffer.scale == scale &&
                                    buffer.axis_key == results[index].shape.get_axis_key(rule->result_axes[index]));
    }
    if (meets_demand) return {Phase::Tiled, &*rule, scale};
  }
  return {Phase::Before};
}

void RegionBuilder::append_node(RegionNode region_node) {
  using enum RegionBuffer::Demand;
  nodes_.push_back(region_node);
  const int node_index = get_first_index();
  const FlatNode& node = graph_.nodes[node_index];
  for (const FlatOperand& result : node.results) get_buffer(result.buffer).is_tiled = region_node.phase == Phase::Tiled;
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    RegionBuffer& buffer = get_buffer(node.inputs[index].buffer);
    int& last_use_index = buffer.last_use_indices[to_index(region_node.phase)];
    last_use_index = std::max(last_use_index, node_index);
    if (region_node.phase == Phase::After) continue;
    if (region_node.phase == Phase::Before || region_node.rule->input_axes[index] == ops::kReplicatedAxis) {
      buffer.demand = Whole;
      continue;
    }
    const AxisKey axis_key = node.inputs[index].shape.get_axis_key(region_node.rule->input_axes[index]);
    const std::int64_t scale = region_node.get_input_scale();
    const bool is_consistent =
        buffer.demand == None || (buffer.demand == Tiles && buffer.axis_key == axis_key && buffer.scale == scale);
    buffer.demand = is_consistent ? Tiles : Whole;
    buffer.axis_key = axis_key;
    buffer.scale = scale;
  }
}

bool RegionBuilder::separates_fused_buffer() {
  const int first_index = get_first_index();
  for (int index = first_index; index <= last_index_; ++index) {
    for (const FlatBufferId input : liveness_.distinct_inputs[index]) {
      const int producer_index = liveness_.producer_indices[input];
      if (graph_.buffers[input].is_fused &&
          (producer_index < first_index || get_node(producer_index).phase != get_node(index).phase))
        return true;
    }
    for (const FlatOperand& result : graph_.nodes[index].results) {
      if (graph_.buffers[result.buffer].is_fused && liveness_.last_use_indices[result.buffer] > last_index_)
        return true;
    }
  }
  return false;
}

/// Returns the largest footprint of the nodes of `phase`, and updates `live_bytes` from its start to its end.
std::uint64_t RegionBuilder::run_untiled_phase(Phase phase, std::uint64_t& live_bytes) {
  std::uint64_t peak_bytes = 0;
  for (int index = get_first_index(); index <= last_index_; ++index) {
    if (get_node(index).phase != phase) continue;
    const FlatNode& node = graph_.nodes[index];
    std::uint64_t released_bytes = 0, reused_bytes = 0;
    for (const FlatOperand& result : node.results) {
      live_bytes += graph_.buffers[result.buffer].bytes;
      if (liveness_.last_use_indices[result.buffer] == index) released_bytes += graph_.buffers[result.buffer].bytes;
    }
    for (const FlatBufferId input : liveness_.distinct_inputs[index]) {
      const auto& last_uses = get_buffer(input).last_use_indices;
      if (liveness_.last_use_indices[input] > last_index_ || last_uses[to_index(phase)] != index ||
          (phase == Phase::Before && (last_uses[to_index(Phase::Tiled)] >= 0 || is_live_after_tiles(input))))
        continue;
      const std::uint64_t bytes = graph_.buffers[input].bytes;
      released_bytes += bytes;
      if (node.can_run_in_place && bytes == graph_.buffers[node.results[0].buffer].bytes) reused_bytes = bytes;
    }
    peak_bytes = std::max(peak_bytes, live_bytes - reused_bytes + node.cost.scratch_bytes + node.cost.pinned_bytes);
    live_bytes -= released_bytes;
  }
  return peak_bytes;
}

/// Sets the members of `totals` that describe the inputs of the tiled node `node_index`, and counts their slices.
void RegionBuilder::add_tiled_inputs(int node_index, RegionEstimate& estimate, TileTotals& totals) {
  const FlatNode& node = graph_.nodes[node_index];
  const RegionNode& region_node = get_node(node_index);
  totals.invalid_leading_rows = totals.invalid_trailing_rows = 0;
  totals.replicated_bytes = 0;
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    const FlatOperand& input = node.inputs[index];
    const RegionBuffer& buffer = get_buffer(input.buffer);
    const int axis = region_node.rule->input_axes[index];
    if (axis == ops::kReplicatedAxis) {
      totals.replicated_bytes += graph_.get_operand_bytes(input);
    } else if (buffer.is_tiled) {
      totals.invalid_leading_rows = std::max(totals.invalid_leading_rows, buffer.invalid_leading_rows);
      totals.invalid_trailing_rows = std::max(totals.invalid_trailing_rows, buffer.invalid_trailing_rows);
    } else if (buffer.last_use_indices[to_index(Phase::Tiled)] == node_index) {
      estimate.min_shrink_rate =
          std::min(estimate.min_shrink_rate, double(region_node.get_input_scale()) / input.shape.sizes[axis]);
      estimate.metadata_bytes += kInstructionBytes;
      estimate.dispatch_time += kNodeTime;
      // A slice needs no copy only if it is a contiguous range of a buffer in working memory (`bytes > 0`).
      if (!input.shape.has_contiguous_slices(axis) || graph_.buffers[input.buffer].bytes == 0)
        totals.slice_bytes += graph_.get_operand_bytes(input);
    }
  }
}

void RegionBuilder::add_tiled_node(int node_index, RegionEstimate& estimate, TileTotals& totals) {
  add_tiled_inputs(node_index, estimate, totals);
  const FlatNode& node = graph_.nodes[node_index];
  const RegionNode& region_node = get_node(node_index);
  const std::int64_t row_count = node.results[0].shape.sizes[region_node.rule->result_axes[0]];
  std::int64_t leading_rows = totals.invalid_leading_rows, trailing_rows = totals.invalid_trailing_rows;
  // A result row is invalid if its window covers padding or an invalid input row.
  if (const auto& window = region_node.rule->window) {
    leading_rows = (leading_rows + window->before.amount + window->stride - 1) / window->stride;
    const std::int64_t last_window_start = window->input_size - trailing_rows + window->before.amount - window->extent;
    trailing_rows = std::max<std::int64_t>(row_count - 1 - divide_rounding_down(last_window_start, window->stride), 0);
  }
  std::uint64_t released_bytes = 0, reused_bytes = 0;
  for (std::size_t index = 0; index < node.results.size(); ++index) {
    const FlatOperand& result = node.results[index];
    RegionBuffer& buffer = get_buffer(result.buffer);
    buffer.invalid_leading_rows = leading_rows;
    buffer.invalid_trailing_rows = trailing_rows;
    const std::uint64_t bytes = graph_.buffers[result.buffer].bytes;
    if (!is_live_after_tiles(result.buffer)) {
      totals.live_bytes += bytes;
      if (buffer.last_use_indices[to_index(Phase::Tiled)] < 0) released_bytes += bytes;
      continue;
    }
    const std::uint64_t result_bytes = graph_.get_operand_bytes(result);
    totals.output_bytes += bytes;
    estimate.metadata_bytes += kInstructionBytes;
    if (leading_rows + trailing_rows > 0) {
      totals.live_bytes += result_bytes;
      estimate.copy_time += kStreamTimePerByte * result_bytes;
    }
    if (bytes == 0 || !result.shape.has_contiguous_slices(region_node.rule->result_axes[index])) {
      totals.max_copied_bytes = std::max(totals.max_copied_bytes, result_bytes);
      estimate.copy_time += kStreamTimePerByte * result_bytes;
    }
  }
  for (const FlatBufferId input : liveness_.distinct_inputs[node_index]) {
    const RegionBuffer& buffer = get_buffer(input);
    if (buffer.last_use_indices[to_index(Phase::Tiled)] != node_index || is_live_after_tiles(input)) continue;
    const std::uint64_t bytes = graph_.buffers[input].bytes;
    (buffer.is_tiled ? released_bytes : totals.released_bytes) += bytes;
    if (buffer.is_tiled && node.can_run_in_place && bytes == graph_.buffers[node.results[0].buffer].bytes)
      reused_bytes = bytes;
  }
  // The scratch of a matrix multiplication with a replicated operand holds a packed copy of that operand.
  const std::uint64_t untiled_scratch =
      totals.replicated_bytes > 0 ? node.cost.scratch_bytes - node.cost.transient_bytes : 0;
  totals.max_untiled_scratch = std::max(totals.max_untiled_scratch, untiled_scratch + node.cost.pinned_bytes);
  const std::uint64_t temporary_bytes = totals.live_bytes - reused_bytes + node.cost.scratch_bytes - untiled_scratch;
  estimate.temporary_bytes = std::max(estimate.temporary_bytes, temporary_bytes);
  estimate.tensor_bytes = std::max(estimate.tensor_bytes, temporary_bytes - node.cost.transient_bytes);
  estimate.transient_bytes += node.cost.transient_bytes;
  totals.live_bytes -= released_bytes;

  // An intermediate tile needs a valid row too, or else a later node would read only padding.
  estimate.valid_row_count =
      std::min(estimate.valid_row_count, (row_count - leading_rows - trailing_rows) / region_node.scale);
  const double shrink_rate = double(region_node.scale) / row_count;
  estimate.min_shrink_rate = std::min(estimate.min_shrink_rate, shrink_rate);
  estimate.indirection_bytes += node.cost.indirection_bytes;
  const double reload_time = kStreamTimePerByte * (node.cost.packed_bytes + totals.replicated_bytes);
  const double row_time = std::max(node.cost.time - kNodeTime - reload_time, 0.0);
  estimate.node_time += row_time;
  estimate.time_per_shift += row_time * shrink_rate;
  estimate.reload_time += reload_time;
  const bool is_delegated = node.kind == NodeKind::Delegated;
  const bool begins_call = is_delegated && !totals.is_in_call;
  totals.is_in_call = is_delegated;
  estimate.dispatch_time += kNodeTime + (begins_call ? kDelegateCallTime : 0);
  if (!is_delegated || begins_call) estimate.metadata_bytes += kInstructionBytes;
}

std::optional<RegionEstimate> RegionBuilder::estimate_region() {
  if (separates_fused_buffer()) return std::nullopt;
  const FlatShape& last_shape = graph_.nodes[last_index_].results[0].shape;
  const int last_axis = nodes_[0].rule->result_axes[0];
  RegionEstimate estimate{last_shape.sizes[last_axis], last_shape.is_dynamic(last_axis)};
  std::uint64_t live_bytes = liveness_.entry_bytes[get_first_index()];
  const std::uint64_t peak_before = run_untiled_phase(Phase::Before, live_bytes);
  TileTotals totals;
  for (int index = get_first_index(); index <= last_index_; ++index) {
    if (get_node(index).phase == Phase::Tiled) add_tiled_node(index, estimate, totals);
  }
  estimate.temporary_bytes += totals.slice_bytes;
  estimate.tensor_bytes += totals.slice_bytes;
  estimate.copy_time += kStreamTimePerByte * totals.slice_bytes;
  live_bytes += totals.output_bytes;
  estimate.base_bytes = live_bytes + totals.max_untiled_scratch;
  live_bytes -= totals.released_bytes;
  const std::uint64_t concatenation_bytes = live_bytes + totals.max_copied_bytes;
  estimate.untiled_peak_bytes =
      std::max({peak_before, concatenation_bytes, run_untiled_phase(Phase::After, live_bytes)});
  return estimate;
}

}  // namespace ptescope::backends::xnnpack::repartition
