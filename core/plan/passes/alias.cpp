#include <algorithm>

#include "core/ops/axes.h"
#include "core/ops/copy_rules.h"
#include "core/plan/passes/buffer_coalescer.h"
#include "core/plan/passes/rewrites.h"

namespace ptescope::plan {
namespace {

/// An operation whose results are copies of contiguous byte ranges of `source`.
struct ContiguousCopy {
  ValueId source = kNoValue;
  std::vector<ValueId> results;
  std::uint64_t offset = 0;   ///< The byte offset of the first result in `source`; the others follow contiguously.
  bool is_full_copy = false;  ///< There is one result, and it has all the elements of `source`.
};

/// Returns the byte offset in `source` of the slice that `call` copies. Returns nullopt if its elements are not
/// contiguous, or if its start index is not a literal.
std::optional<std::uint64_t> get_slice_offset(const BufferGraph& graph, const KernelCall& call, const Tensor& source) {
  const auto axis = graph.shapes.get_axis(call, "dim", source.sizes.size());
  if (!axis || get_element_count({source.sizes.begin(), source.sizes.begin() + *axis}) != 1) return std::nullopt;
  // An argument of None, such as the start of a slice, counts as 0.
  const auto get_literal = [&](std::string_view parameter) {
    const ValueId value = graph.method.find_argument(call, parameter);
    return graph.method.get_if<Null>(value) ? 0 : graph.shapes.get_literal(value);
  };
  using enum ops::CopyKind;
  const ops::CopyKind kind = ops::get_def(graph.method, call).copy_kind;
  std::optional<std::int64_t> start;
  if (kind == Select) start = get_literal("index");
  if (kind == Narrow || (kind == Slice && get_literal("step") == 1)) start = get_literal("start");
  if (kind == Split) start = 0;
  if (!start) return std::nullopt;
  const std::int64_t axis_size = source.sizes[*axis];
  return ops::clamp_slice_range(*start, axis_size, axis_size).first * (source.get_size_bytes() / axis_size);
}

std::optional<ContiguousCopy> match_contiguous_copy(const BufferGraph& graph, const Operation& operation) {
  const KernelCall* call = graph.get_known_kernel_call(operation);
  if (!call || operation.origin.slice || graph.is_assertion(operation)) return std::nullopt;
  const ops::CopyKind kind = ops::get_def(graph.method, *call).copy_kind;
  if (kind == ops::CopyKind::None) return std::nullopt;
  // A computed index may be out of range, so the call must remain in order to report that error.
  if (kind == ops::CopyKind::Select && !graph.shapes.get_literal(graph.method.find_argument(*call, "index")))
    return std::nullopt;
  // The source of an assignment (`copy`) is its second argument.
  const std::vector<ValueId> sources = graph.method.get_list_items(call->args[kind == ops::CopyKind::Assign ? 1 : 0]);
  ContiguousCopy copy{sources.size() == 1 ? sources[0] : kNoValue, graph.method.get_list_items(call->args.back())};
  const Tensor* source = graph.method.get_tensor(copy.source);
  const auto is_compatible = [&](ValueId value) {
    const Tensor* result = graph.method.get_tensor(value);
    return result && result->dtype == source->dtype && result->is_contiguous() && result->get_size_bytes() > 0;
  };
  if (!source || copy.results.empty() || !is_compatible(copy.source) ||
      !std::ranges::all_of(copy.results, is_compatible)) {
    return std::nullopt;
  }
  copy.is_full_copy = copy.results.size() == 1 && graph.can_view(copy.source, copy.results[0]);
  if (copy.is_full_copy)
    return ops::preserves_element_order(graph.shapes, *call, copy.source) ? std::optional(copy) : std::nullopt;

  // The strides of a dynamic tensor depend on its run-time shape, so its slices have no fixed byte offset.
  const auto is_static = [&](ValueId value) { return graph.get_tensor(value).dynamism == ShapeDynamism::Static; };
  if (!graph.shapes.has_fixed_shape(copy.source) || !std::ranges::all_of(copy.results, is_static)) return std::nullopt;
  const auto offset = get_slice_offset(graph, *call, *source);
  if (!offset) return std::nullopt;
  copy.offset = *offset;
  return copy;
}

bool can_alias(const BufferGraph& graph, const BufferCoalescer& coalescer, const ContiguousCopy& copy,
               int operation_index) {
  const BufferSlice& location = graph.value_locations[copy.source];
  if (location.buffer == kNoBuffer) return false;
  const MemoryKind memory = graph.buffers[location.buffer].memory;
  if (memory == MemoryKind::External && !copy.is_full_copy) return false;
  std::uint64_t offset = copy.offset;
  for (const ValueId result : copy.results) {
    const BufferId buffer = graph.get_buffer(result);
    if (!coalescer.is_defined_at(result, operation_index) || !coalescer.can_coalesce(location.buffer, buffer))
      return false;
    if (!coalescer.is_interference_free(location.buffer, buffer, operation_index)) return false;
    if (memory == MemoryKind::Planned && offset % graph.alignment != 0) return false;
    if (memory == MemoryKind::External && !can_become_views(graph, buffer, result)) return false;
    offset += graph.get_tensor(result).get_size_bytes();
  }
  return offset <= graph.get_tensor(copy.source).get_size_bytes();
}

}  // namespace

int alias_copies(BufferGraph& graph, CopyScope scope) {
  BufferCoalescer coalescer(graph);
  std::optional<PeakGuard> peak_guard;
  if (scope >= CopyScope::InsertedBySplit) peak_guard.emplace(graph);
  int aliased_count = 0;
  for (int operation_index = 0; operation_index < std::ssize(graph.operations); ++operation_index) {
    if (scope == CopyScope::InsertedBySplit && !graph.operations[operation_index].origin.is_inserted) continue;
    const auto copy = match_contiguous_copy(graph, graph.operations[operation_index]);
    if (!copy || !can_alias(graph, coalescer, *copy, operation_index)) continue;
    const BufferSlice location = graph.value_locations[copy->source];
    if (graph.buffers[location.buffer].memory != MemoryKind::Constant) {
      if (scope == CopyScope::Constants) continue;
      const bool preserves_peak = copy->is_full_copy && graph.fills_buffer(copy->source);
      if (peak_guard ? !peak_guard->try_coalesce(coalescer, location.buffer, graph.operations[operation_index].writes)
                     : !preserves_peak)
        continue;
    }
    coalescer.remove_operation(operation_index);
    std::uint64_t offset = location.offset + copy->offset;
    for (const ValueId result : copy->results) {
      coalescer.coalesce(graph.get_buffer(result), location.buffer,
                         std::exchange(offset, offset + graph.get_tensor(result).get_size_bytes()));
      graph.set_base(result, copy->source);
    }
    ++aliased_count;
  }
  graph.erase_removed_operations();
  return aliased_count;
}

}  // namespace ptescope::plan
