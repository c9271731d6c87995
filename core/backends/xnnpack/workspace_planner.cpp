#include "core/backends/xnnpack/workspace_planner.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "core/analysis/live_range.h"

namespace ptescope::backends::xnnpack {
namespace {

/// A tensor or a node's scratch memory in the workspace.
struct WorkspaceBlock {
  analysis::Interval lifetime;  ///< Node indices, both inclusive.
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;
};

/// Whether XNNPACK lets `node` write its result over an input.
bool can_run_in_place(const RuntimeNode& node) {
  using enum xnn::XNodeUnion;
  return node.kind == OperatorKind::Elementwise || node.kind == OperatorKind::Softmax || node.type == XNNConvert ||
         node.type == XNNCopy || node.type == XNNStaticReshape;
}

/// Returns the workspace's blocks in descending order of size. A result that overwrites an input shares its block.
std::vector<WorkspaceBlock> collect_workspace_blocks(const RuntimeGraph& graph,
                                                     std::span<const std::uint64_t> scratch_bytes) {
  // The blocks of the tensors come first, by tensor ID, which breaks ties between equal sizes as XNNPACK does.
  IdVector<ValueId, WorkspaceBlock> blocks(graph.tensors.size());
  IdVector<ValueId, ValueId> block_ids(graph.tensors.size(), kNoValue);
  const auto can_share_block = [&](ValueId id) {
    return graph.tensors[id].is_in_workspace() && graph.tensors[id].consumer_count == 1;
  };
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const RuntimeNode& node = graph.nodes[index];
    for (const ValueId id : node.outputs) {
      const RuntimeTensor& output = graph.tensors[id];
      if (!output.is_in_workspace()) continue;
      const std::uint64_t bytes = output.tensor->get_size_bytes();
      const auto overwritten = std::ranges::find_if(node.inputs, [&](ValueId input) {
        return can_share_block(input) && block_ids[input] != kNoValue &&
               graph.tensors[input].tensor->get_size_bytes() == bytes;
      });
      const bool is_in_place = can_run_in_place(node) && can_share_block(id) && overwritten != node.inputs.end();
      block_ids[id] = is_in_place ? block_ids[*overwritten] : id;
      if (!is_in_place) blocks[id] = {{index, index}, align_up(bytes, kAllocationAlignment)};
      blocks[block_ids[id]].lifetime.last = std::max(index, output.last_consumer_index);
    }
    if (scratch_bytes[index] > 0) blocks.add({{index, index}, align_up(scratch_bytes[index], kAllocationAlignment)});
  }
  std::erase_if(blocks, [](const WorkspaceBlock& block) { return block.bytes == 0; });
  std::ranges::stable_sort(blocks, std::greater(), &WorkspaceBlock::bytes);
  return blocks;
}

/// Returns, for each of `blocks`, the indices of the earlier blocks whose lifetimes overlap its own. Returns nullopt if
/// there are so many such pairs that the time would not be linear in the number of blocks.
std::optional<std::vector<std::vector<int>>> find_block_conflicts(const std::vector<WorkspaceBlock>& blocks) {
  constexpr std::size_t kMaxPairsPerBlock = 256;
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int index) { return blocks[index].lifetime.first; });
  std::vector<std::vector<int>> conflicts(blocks.size());
  std::size_t pair_count = 0;
  for (auto current = order.begin(); current != order.end(); ++current) {
    const int last = blocks[*current].lifetime.last;
    for (auto other = std::next(current); other != order.end() && blocks[*other].lifetime.first <= last; ++other) {
      if (++pair_count > kMaxPairsPerBlock * blocks.size()) return std::nullopt;
      conflicts[std::max(*current, *other)].push_back(std::min(*current, *other));
    }
  }
  return conflicts;
}

/// Returns the offset of the smallest gap between the blocks `neighbors` that holds `bytes`, or else the end of the
/// highest. `neighbors` are indices into `blocks`.
std::uint64_t find_best_fit_offset(const std::vector<WorkspaceBlock>& blocks, std::vector<int> neighbors,
                                   std::uint64_t bytes) {
  std::ranges::sort(neighbors, {}, [&](int index) { return blocks[index].offset; });
  std::optional<std::uint64_t> best_offset;
  std::uint64_t best_gap_bytes = std::numeric_limits<std::uint64_t>::max(), end_offset = 0;
  for (const int index : neighbors) {
    const WorkspaceBlock& block = blocks[index];
    const std::uint64_t gap_bytes = block.offset - std::min(block.offset, end_offset);
    if (gap_bytes >= bytes && gap_bytes < best_gap_bytes) {
      best_gap_bytes = gap_bytes;
      best_offset = end_offset;
    }
    end_offset = std::max(end_offset, block.offset + block.bytes);
  }
  return best_offset.value_or(end_offset);
}

}  // namespace

std::uint64_t plan_workspace(const RuntimeGraph& graph, std::span<const std::uint64_t> scratch_bytes) {
  // Kernels may read this far past the last tensor.
  constexpr std::uint64_t kTailBytes = 32;
  std::vector<WorkspaceBlock> blocks = collect_workspace_blocks(graph, scratch_bytes);
  if (blocks.empty()) return 0;
  auto conflicts = find_block_conflicts(blocks);
  if (!conflicts) {
    // With hundreds of blocks live at a time, the peak of live bytes is a close lower bound.
    analysis::LiveBytesSweep sweep(graph.nodes.size());
    for (const WorkspaceBlock& block : blocks) sweep.add_range(block.lifetime, block.bytes);
    return std::move(sweep).compute_peak_bytes() + kTailBytes;
  }
  std::uint64_t end_offset = 0;
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    WorkspaceBlock& block = blocks[index];
    block.offset = find_best_fit_offset(blocks, std::move((*conflicts)[index]), block.bytes);
    end_offset = std::max(end_offset, block.offset + block.bytes);
  }
  return end_offset + kTailBytes;
}

}  // namespace ptescope::backends::xnnpack
