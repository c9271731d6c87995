#include "core/plan/buffer_graph/memory_plan.h"

#include <algorithm>
#include <bit>
#include <map>

#include "core/program/backend_traits.h"
#include "core/support/error.h"

namespace ptescope::plan {
namespace {

/// The tensor alignment in bytes that ExecuTorch's exporter uses by default.
constexpr std::uint64_t kDefaultAlignment = 16;
/// An inferred alignment above this many bytes is accepted only if `has_alignment_padding` confirms it.
constexpr std::uint64_t kMaxUnconfirmedAlignment = 64;
constexpr std::uint64_t kMaxAlignment = 4096;

template <class Visit>
void for_each_planned_range(const Method& method, Visit visit) {
  for (const Value& value : method.values) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor && tensor->placement && tensor->get_size_bytes() > 0)
      visit(*tensor->placement, tensor->get_size_bytes());
  }
  for (const Instruction& instruction : method.instructions) {
    if (!instruction.get_delegate_call()) continue;
    for (const ScratchBuffer& scratch : instruction.get_delegate_call()->scratch)
      visit(scratch.placement, scratch.bytes);
  }
}

/// Whether some tensor starts at an offset that padding to `alignment` explains, but padding to half of it does not.
bool has_alignment_padding(const Method& method, std::uint64_t alignment) {
  std::set<Placement> half_aligned_ends;
  std::set<Placement> aligned_ends;
  for_each_planned_range(method, [&](Placement placement, std::uint64_t bytes) {
    half_aligned_ends.insert({placement.arena, align_up(placement.offset + bytes, alignment / 2)});
    aligned_ends.insert({placement.arena, align_up(placement.offset + bytes, alignment)});
  });
  bool has_padding = false;
  for_each_planned_range(method, [&](Placement placement, std::uint64_t) {
    has_padding |= aligned_ends.contains(placement) && !half_aligned_ends.contains(placement);
  });
  return has_padding;
}

/// Returns the alignment that the exporter used: the largest power of 2, up to `kMaxAlignment`, that the offsets are
/// consistent with, but at least the largest element size.
std::uint64_t infer_alignment(const Program& program) {
  std::uint64_t offset_bits = kMaxAlignment;
  std::uint64_t max_element_bytes = 1;
  for (const Method& method : program.methods) {
    for_each_planned_range(method, [&](Placement placement, std::uint64_t) { offset_bits |= placement.offset; });
    for (const Arena& arena : method.arenas) {
      // An arena size that is a multiple of `kDefaultAlignment` also limits the alignment, unless it is a multiple of
      // 64. The exporter appends 64 bytes of padding for XNNPACK, so such a size does not rule out a larger alignment.
      if (arena.bytes % kDefaultAlignment == 0 && arena.bytes % 64 != 0) offset_bits |= arena.bytes;
    }
    for (const Value& value : method.values) {
      const auto* tensor = std::get_if<Tensor>(&value);
      if (tensor && tensor->placement)
        max_element_bytes = std::max(max_element_bytes, get_element_bytes(tensor->dtype));
    }
  }
  std::uint64_t alignment = std::uint64_t{1} << std::countr_zero(offset_bits);
  const auto confirms_alignment = [&](const Method& method) { return has_alignment_padding(method, alignment); };
  while (alignment > kMaxUnconfirmedAlignment && std::ranges::none_of(program.methods, confirms_alignment))
    alignment /= 2;
  return std::max(alignment, max_element_bytes);
}

/// Whether there are several non-constant methods and `arena` has the same size in all of them, which indicates that
/// they share it.
bool has_uniform_arena_size(const Program& program, std::uint32_t arena) {
  std::multiset<std::uint64_t> sizes;
  for (const Method& method : program.methods) {
    if (!method.is_constant()) sizes.insert(get_arena_bytes(method, arena));
  }
  return sizes.size() > 1 && *sizes.begin() == *sizes.rbegin();
}

/// One arena's buffers.
struct ArenaBuffers {
  std::vector<BufferId> working;
  std::vector<BufferId> state;
  std::uint64_t max_unused_bytes = 0;  ///< Unused buffers are placed at offset 0, and only have to fit in the arena.
};

/// Returns the base offset for `height` bytes of working buffers in an arena with shared state, or nullopt if they do
/// not fit. The working buffers must stay within the byte range that the original working memory spans, since any other
/// byte may be another method's state.
std::optional<std::uint64_t> find_working_base_offset(const BufferGraph& graph, const ArenaBuffers& arena_buffers,
                                                      std::uint64_t height) {
  if (height == 0) return 0;
  std::uint64_t begin_offset = -1;  // The maximum value.
  std::uint64_t end_offset = 0;
  const std::uint32_t arena = graph.buffers[arena_buffers.state[0]].original_placement.arena;
  for (const analysis::Storage& storage : graph.original.dataflow.storages) {
    if (!is_working_memory(storage) || storage.placement->arena != arena) continue;
    begin_offset = std::min(begin_offset, storage.placement->offset);
    end_offset = std::max(end_offset, align_up(storage.placement->offset + storage.bytes, graph.alignment));
  }
  const auto overlaps_working_range = [&](BufferId id) {
    const GraphBuffer& state = graph.buffers[id];
    return state.original_placement.offset < begin_offset + height &&
           begin_offset < state.original_placement.offset + state.bytes;
  };
  if (begin_offset > end_offset || height > end_offset - begin_offset ||
      std::ranges::any_of(arena_buffers.state, overlaps_working_range))
    return std::nullopt;
  return begin_offset;
}

}  // namespace

PlanConstraints infer_plan_constraints(const analysis::Analysis& analysis) {
  PlanConstraints constraints{infer_alignment(*analysis.program)};
  std::set<Placement> seen_placements;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (const analysis::StateBuffer& state : method.state) {
      const auto& placement = state.tensor.placement;
      if (state.delegate || state.input_index || !placement || placement->arena == 1) continue;
      if (!seen_placements.insert(*placement).second || has_uniform_arena_size(*analysis.program, placement->arena))
        constraints.shared_state.insert(*placement);
    }
  }
  return constraints;
}

void require_arena(const Method& method, const Placement& placement) {
  // Arena IDs start at 1. For ID 0, the unsigned subtraction wraps around, so that it is out of range too.
  if (placement.arena - 1 >= method.arenas.size())
    throw_rejected("{} has a tensor in arena {}, but its arena count is {}", method.name, placement.arena,
                   method.arenas.size());
}

std::uint64_t get_arena_bytes(const Method& method, std::uint32_t arena) {
  return arena - 1 < method.arenas.size() ? method.arenas[arena - 1].bytes : 0;
}

std::vector<std::uint64_t> get_arena_tail_padding(const Method& method) {
  const std::uint64_t overread_bytes = get_overread_bytes(method);
  std::vector tail_padding(method.arenas.size(), overread_bytes);
  if (overread_bytes == 0) return tail_padding;
  for_each_planned_range(method, [&](Placement placement, std::uint64_t bytes) {
    if (placement.arena - 1 >= tail_padding.size()) return;
    const std::uint64_t arena_bytes = method.arenas[placement.arena - 1].bytes;
    if (placement.offset + bytes <= arena_bytes)
      tail_padding[placement.arena - 1] =
          std::min(tail_padding[placement.arena - 1], arena_bytes - placement.offset - bytes);
  });
  return tail_padding;
}

std::optional<MemoryPlan> plan_offsets(const BufferGraph& graph, const PlanConstraints& constraints,
                                       const MemoryPlanOptions& options) {
  const auto live_ranges = compute_live_ranges(graph);
  std::vector<ArenaBuffers> arenas(graph.method.arenas.size());
  for (const BufferId id : graph.buffers.get_ids()) {
    const GraphBuffer& buffer = graph.buffers[id];
    if (buffer.memory != MemoryKind::Planned) continue;
    ArenaBuffers& arena_buffers = arenas[buffer.original_placement.arena - 1];
    if (live_ranges[id]) {
      (buffer.is_state ? arena_buffers.state : arena_buffers.working).push_back(id);
    } else if (!graph.are_views_elided || buffer.is_opaque) {
      arena_buffers.max_unused_bytes = std::max(arena_buffers.max_unused_bytes, buffer.bytes);
    }
  }

  MemoryPlan memory_plan{IdVector<BufferId, std::uint64_t>(graph.buffers.size())};
  for (std::uint32_t arena_id = 1; const ArenaBuffers& arena_buffers : arenas) {
    std::vector<PackItem> items;
    for (const BufferId id : arena_buffers.working)
      items.push_back({live_ranges[id]->first, live_ranges[id]->last + 1, graph.get_working_bytes(id)});
    const Packing packing = pack_items(items, options.pack_options);
    memory_plan.packing_statuses.push_back(packing.get_status());

    const auto first_shared = constraints.shared_state.lower_bound({arena_id, 0});
    const bool has_shared_state = first_shared != constraints.shared_state.end() && first_shared->arena == arena_id &&
                                  (arena_buffers.working.empty() || !arena_buffers.state.empty());
    const auto base_offset = has_shared_state ? find_working_base_offset(graph, arena_buffers, packing.height) : 0;
    if (!base_offset) return std::nullopt;
    std::uint64_t end_offset = arena_buffers.max_unused_bytes;
    const auto assign_offset = [&](BufferId id, std::uint64_t offset) {
      memory_plan.offsets[id] = offset;
      end_offset = std::max(end_offset, offset + graph.buffers[id].bytes);
    };
    for (std::size_t item_index = 0; item_index < items.size(); ++item_index)
      assign_offset(arena_buffers.working[item_index], *base_offset + packing.offsets[item_index]);
    std::uint64_t next_offset = align_up(end_offset, graph.alignment);
    for (const BufferId id : arena_buffers.state) {
      assign_offset(id, has_shared_state ? graph.buffers[id].original_placement.offset : next_offset);
      next_offset += align_up(graph.buffers[id].bytes, graph.alignment);
    }
    if (end_offset > 0) end_offset += options.tail_padding[arena_id - 1];
    // The arena's size is rounded up for alignment, but not beyond its old size: the exporter may have omitted the
    // padding after the last tensor. An arena with shared state keeps at least its old size.
    const std::uint64_t old_bytes = graph.original.method->arenas[arena_id - 1].bytes;
    const std::uint64_t padded_bytes =
        has_shared_state ? old_bytes : align_up(end_offset, std::min(graph.alignment, kDefaultAlignment));
    memory_plan.arena_bytes.push_back(std::max(end_offset, std::min(padded_bytes, old_bytes)));
    ++arena_id;
  }
  return memory_plan;
}

MemoryPlan plan_disjoint_offsets(const BufferGraph& graph) {
  MemoryPlan memory_plan{IdVector<BufferId, std::uint64_t>(graph.buffers.size())};
  for (const Arena& arena : graph.method.arenas) memory_plan.arena_bytes.push_back(arena.bytes);
  for (const BufferId id : graph.buffers.get_ids()) {
    const GraphBuffer& buffer = graph.buffers[id];
    if (buffer.memory != MemoryKind::Planned) continue;
    std::uint64_t& arena_end = memory_plan.arena_bytes[buffer.original_placement.arena - 1];
    const bool keeps_offset = buffer.is_state && buffer.original_placement.offset + buffer.bytes <= arena_end;
    memory_plan.offsets[id] = keeps_offset ? buffer.original_placement.offset : align_up(arena_end, graph.alignment);
    arena_end = std::max(arena_end, memory_plan.offsets[id] + buffer.bytes);
  }
  return memory_plan;
}

}  // namespace ptescope::plan
