#include <algorithm>
#include <map>
#include <set>

#include "core/ops/axes.h"
#include "core/ops/copy_rules.h"
#include "core/plan/passes/buffer_coalescer.h"
#include "core/plan/passes/rewrites.h"
#include "core/program/constant_data.h"
#include "core/support/blob_index.h"

namespace ptescope::plan {
namespace {

const Blob& get_constant_data(const BufferGraph& graph, BufferId constant) {
  return graph.get_tensor(graph.buffers[constant].values[0]).data;
}

/// A constant with permuted axes.
struct ConstantPermutation {
  const std::byte* data = nullptr;  ///< The source constant's data. Its address identifies the constant.
  std::uint64_t element_bytes = 0;
  Shape sizes;            ///< Of the source constant.
  std::vector<int> axes;  ///< For each axis of the result, the source axis.
  auto operator<=>(const ConstantPermutation&) const = default;

  std::uint64_t get_size_bytes() const { return get_element_count(sizes) * element_bytes; }
};

std::optional<ConstantPermutation> match_constant_permutation(const BufferGraph& graph,
                                                              const BufferCoalescer& coalescer, int operation_index) {
  const KernelCall* call = graph.get_known_kernel_call(graph.operations[operation_index]);
  auto axes = call ? ops::get_permutation(graph.shapes, *call) : std::nullopt;
  if (!axes || axes->empty()) return std::nullopt;
  const Tensor& source = graph.get_tensor(call->args[0]);
  const Tensor& result = graph.get_tensor(call->args.back());
  const BufferId source_buffer = graph.get_buffer(call->args[0]);
  const BufferId result_buffer = graph.get_buffer(call->args.back());
  const bool can_fold =
      source.is_constant() && !source.data.empty() && graph.buffers[source_buffer].memory == MemoryKind::Constant &&
      source.is_contiguous() && result.is_contiguous() && result.dtype == source.dtype &&
      result.dynamism == ShapeDynamism::Static && coalescer.is_defined_at(call->args.back(), operation_index) &&
      coalescer.can_coalesce(source_buffer, result_buffer) &&
      coalescer.is_interference_free(source_buffer, result_buffer, operation_index);
  if (!can_fold) return std::nullopt;
  return ConstantPermutation{source.data.data(), get_element_bytes(source.dtype), source.sizes, std::move(*axes)};
}

/// Replaces the result of `operation` with a constant that holds `data`, and marks the operation as removed.
void replace_with_constant(BufferGraph& graph, Operation& operation, const Blob& data) {
  const ValueId result = operation.instruction.get_kernel_call()->args.back();
  GraphBuffer& buffer = graph.buffers[graph.get_buffer(result)];
  buffer.memory = MemoryKind::Constant;
  std::ranges::iter_swap(buffer.values.begin(), std::ranges::find(buffer.values, result));
  for (const ValueId value : buffer.values) rebind_to_unplanned_buffer(graph, value, buffer, data);
  graph.constants[result] = data;
  operation.is_removed = true;
}

/// All uses of one stored constant in the program.
struct ConstantUse {
  bool is_used_directly = false;  ///< Some use is not a foldable permutation, so the original bytes must be kept.
  /// For each permutation, the (graph index, operation index) of each operation that computes it.
  std::map<ConstantPermutation, std::vector<std::pair<int, int>>> permutations;
  std::uint64_t bytes = 0;  ///< The size of the constant.
};

/// Returns the uses of each constant in `graphs`, keyed by the address of its data.
std::map<const std::byte*, ConstantUse> collect_constant_uses(std::span<BufferGraph* const> graphs) {
  std::map<const std::byte*, ConstantUse> uses;
  for (int graph_index = 0; BufferGraph* graph : graphs) {
    const BufferCoalescer coalescer(*graph);
    for (const ValueId output : graph->method.outputs) {
      const BufferId buffer = graph->get_buffer(output);
      if (buffer == kNoBuffer || graph->buffers[buffer].memory != MemoryKind::Constant) continue;
      uses[get_constant_data(*graph, buffer).data()].is_used_directly = true;
    }
    for (int operation_index = 0; const Operation& operation : graph->operations) {
      const auto permutation = match_constant_permutation(*graph, coalescer, operation_index);
      operation.for_each_buffer([&](BufferId buffer) {
        if (graph->buffers[buffer].memory != MemoryKind::Constant) return;
        ConstantUse& use = uses[get_constant_data(*graph, buffer).data()];
        use.bytes = graph->buffers[buffer].bytes;
        use.is_used_directly |= !permutation;
        if (permutation) use.permutations[*permutation].emplace_back(graph_index, operation_index);
      });
      ++operation_index;
    }
    ++graph_index;
  }
  return uses;
}

/// Precomputes the permutations of each constant that has no other use, unless the file would grow. Adds the number of
/// folded operations to the per-graph `folded_counts`. Returns whether any constant was folded.
bool fold_permutations(std::span<BufferGraph* const> graphs, std::vector<int>& folded_counts) {
  bool has_folded = false;
  for (const auto& [address, use] : collect_constant_uses(graphs)) {
    std::uint64_t new_bytes = 0;
    for (const auto& [permutation, users] : use.permutations) new_bytes += permutation.get_size_bytes();
    if (use.is_used_directly || new_bytes > use.bytes) continue;
    for (const auto& [permutation, users] : use.permutations) {
      const BufferGraph& first_graph = *graphs[users.front().first];
      const ValueId source = first_graph.operations[users.front().second].instruction.get_kernel_call()->args[0];
      const Blob data =
          copy_elements(permute_tensor(first_graph.get_tensor(source), Shape(std::from_range, permutation.axes)));
      for (const auto& [graph_index, operation_index] : users) {
        replace_with_constant(*graphs[graph_index], graphs[graph_index]->operations[operation_index], data);
        ++folded_counts[graph_index];
      }
    }
    has_folded = true;
  }
  for (BufferGraph* graph : graphs) graph->erase_removed_operations();
  return has_folded;
}

}  // namespace

std::vector<int> merge_duplicate_constants(std::span<BufferGraph* const> graphs) {
  BlobIndex blob_index;
  std::vector<int> merged_counts;
  for (BufferGraph* graph : graphs) {
    int& merged_count = merged_counts.emplace_back();
    IdVector<BufferId, bool> is_written(graph->buffers.size());
    for (const Operation& operation : graph->operations) {
      for (const BufferId id : operation.writes) is_written[id] = true;
    }
    for (const BufferId id : graph->buffers.get_ids()) {
      const GraphBuffer& buffer = graph->buffers[id];
      if (buffer.memory != MemoryKind::Constant || buffer.values.empty() || is_written[id]) continue;
      const Blob data = get_constant_data(*graph, id);
      const Blob canonical = blob_index.intern_blob(data);
      if (canonical.data() == data.data()) continue;
      for (const ValueId value : buffer.values) {
        auto& tensor = std::get<Tensor>(graph->method.values[value]);
        if (tensor.data.data() == data.data()) graph->constants[value] = tensor.data = canonical;
      }
      ++merged_count;
    }
  }
  return merged_counts;
}

std::vector<int> fold_constants(std::span<BufferGraph* const> graphs) {
  constexpr int kMaxFoldRounds = 4;
  std::vector<int> folded_counts(graphs.size());
  for (int round = 0; round < kMaxFoldRounds; ++round) {
    for (std::size_t graph_index = 0; graph_index < graphs.size(); ++graph_index)
      folded_counts[graph_index] += alias_copies(*graphs[graph_index], CopyScope::Constants);
    if (!fold_permutations(graphs, folded_counts)) break;
  }
  return folded_counts;
}

}  // namespace ptescope::plan
