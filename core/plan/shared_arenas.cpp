#include "core/plan/shared_arenas.h"

#include <algorithm>
#include <deque>
#include <ranges>
#include <set>

#include "core/analysis/address_map.h"
#include "core/plan/buffer_graph/memory_plan.h"
#include "core/plan/verify/verify.h"
#include "core/support/error.h"

namespace ptescope::plan {
namespace {

/// A group of state buffers of different methods at one address. Maps each method's index to the ID of its state value.
using AliasedState = std::map<int, ValueId>;

/// Whether `storage` is nonempty, persists between calls, and is planned in a CPU arena.
bool is_cpu_state(const analysis::MethodAnalysis& method, const analysis::Storage& storage) {
  return is_persistent(storage) && storage.placement && storage.bytes > 0 &&
         storage.placement->arena - 1 < method.method->arenas.size() &&
         method.method->arenas[storage.placement->arena - 1].device == Device{};
}

/// Returns the intact groups, keyed by byte range. A group is intact if no other tensor of any method overlaps it.
std::map<analysis::ByteRange, AliasedState> find_intact_groups(const analysis::Analysis& analysis) {
  std::map<analysis::ByteRange, AliasedState> groups;
  for (const auto& [method_index, method] : std::views::zip(std::views::iota(0), analysis.methods)) {
    for (const analysis::Storage& storage : method.dataflow.storages) {
      if (is_cpu_state(method, storage))
        groups[analysis::get_range(storage)].emplace(method_index, storage.get_defining_value());
    }
  }
  for (const auto& [method_index, method] : std::views::zip(std::views::iota(0), analysis.methods)) {
    std::set<analysis::StorageId> state_alias_sets;
    for (const analysis::Storage& storage : method.dataflow.storages) {
      if (is_cpu_state(method, storage)) state_alias_sets.insert(storage.alias_set);
    }
    std::set<analysis::ByteRange> used_ranges;
    for (const analysis::Storage& storage : method.dataflow.storages) {
      const bool is_inside_state = !is_persistent(storage) && state_alias_sets.contains(storage.alias_set);
      if (storage.kind != analysis::StorageKind::Unused && !is_inside_state)
        used_ranges.insert(analysis::get_range(storage));
    }
    std::erase_if(groups, [&](const auto& entry) {
      return std::ranges::any_of(used_ranges, [&](const analysis::ByteRange& used) {
        return used.overlaps(entry.first) && (used != entry.first || !entry.second.contains(method_index));
      });
    });
  }
  return groups;
}

/// Returns the groups that a new plan must keep intact, with the value IDs that `renumbering` gives. These are the
/// intact groups of `original` that have a member in some method whose state in that arena is all in intact groups.
std::vector<AliasedState> find_protected_groups(const analysis::Analysis& original,
                                                const StateRenumbering& renumbering) {
  const auto has_arenas = [](const analysis::MethodAnalysis& method) { return !method.method->arenas.empty(); };
  if (std::ranges::count_if(original.methods, has_arenas) < 2) return {};
  const std::map<analysis::ByteRange, AliasedState> intact_groups = find_intact_groups(original);
  std::set<std::pair<int, std::uint32_t>> clobbered_arenas;
  for (const auto& [method_index, method] : std::views::zip(std::views::iota(0), original.methods)) {
    for (const analysis::Storage& storage : method.dataflow.storages) {
      if (is_cpu_state(method, storage) && !intact_groups.contains(analysis::get_range(storage)))
        clobbered_arenas.emplace(method_index, storage.placement->arena);
    }
  }
  std::vector<AliasedState> groups;
  for (const auto& [range, members] : intact_groups) {
    const auto is_clobbered = [&](int method_index) {
      return clobbered_arenas.contains({method_index, range.start.arena});
    };
    if (std::ranges::all_of(members | std::views::keys, is_clobbered)) continue;
    AliasedState renumbered;
    for (const auto& [method_index, value] : members) {
      // State that was moved into a delegate has no value in the result.
      if (renumbering[method_index].contains(value))
        renumbered.emplace(method_index, renumbering[method_index].at(value));
    }
    if (!renumbered.empty()) groups.push_back(std::move(renumbered));
  }
  return groups;
}

analysis::ByteRange get_member_range(const analysis::Analysis& analysis, const AliasedState::value_type& member) {
  return analysis::get_range(*analysis.methods[member.first].method->get_tensor(member.second));
}

/// Returns those of `groups` that, in `result`, are not intact or do not consist of exactly the same members.
std::vector<AliasedState> find_broken_groups(const analysis::Analysis& result, std::vector<AliasedState> groups) {
  const std::map<analysis::ByteRange, AliasedState> intact_groups = find_intact_groups(result);
  std::erase_if(groups, [&](const AliasedState& group) {
    const analysis::ByteRange range = get_member_range(result, *group.begin());
    const auto intact_group = intact_groups.find(range);
    return intact_group != intact_groups.end() && intact_group->second.size() == group.size() &&
           std::ranges::all_of(group, [&](const auto& member) { return get_member_range(result, member) == range; });
  });
  return groups;
}

/// One method whose offsets are being changed.
struct MethodRelocation {
  MethodRelocation(const analysis::MethodAnalysis& analysis, std::uint64_t alignment)
      : graph(analysis, alignment, /*should_elide_views=*/false),
        tail_padding(get_arena_tail_padding(*analysis.method)) {
    for (const GraphBuffer& buffer : graph.buffers) memory_plan.offsets.push_back(buffer.original_placement.offset);
    for (const Arena& arena : analysis.method->arenas) memory_plan.arena_bytes.push_back(arena.bytes);
  }

  BufferGraph graph;
  std::vector<std::uint64_t> tail_padding;  ///< Per arena, in bytes.
  MemoryPlan memory_plan;
};

/// Assigns each `AliasedState` group of one arena a byte range below or above the other buffers of every method.
class ArenaRelocator {
 public:
  ArenaRelocator(std::deque<MethodRelocation>& methods, std::uint32_t arena_id, std::vector<AliasedState> groups)
      : methods_(methods), arena_id_(arena_id), groups_(std::move(groups)), other_buffers_(methods.size()) {
    for (const auto& [method_index, method] : std::views::zip(std::views::iota(0), methods_)) {
      std::set<BufferId> moved_buffers;
      for (const AliasedState& group : groups_) {
        if (group.contains(method_index)) moved_buffers.insert(method.graph.get_buffer(group.at(method_index)));
      }
      for (const BufferId id : method.graph.buffers.get_ids()) {
        const GraphBuffer& buffer = method.graph.buffers[id];
        if (buffer.memory == MemoryKind::Planned && buffer.original_placement.arena == arena_id_ &&
            !moved_buffers.contains(id))
          other_buffers_[method_index].push_back(id);
      }
    }
  }

  /// Compares allocating the groups above and below the other buffers. Chooses the plan that grows the arenas least
  /// beyond their sizes in `original`, and then the one with the smaller total size.
  void relocate(const analysis::Analysis& original) {
    const auto get_cost = [&](const std::vector<MemoryPlan>& memory_plans) {
      std::uint64_t growth_bytes = 0, total_bytes = 0;
      for (const auto [memory_plan, method] : std::views::zip(memory_plans, original.methods)) {
        const std::uint64_t bytes =
            arena_id_ <= memory_plan.arena_bytes.size() ? memory_plan.arena_bytes[arena_id_ - 1] : 0;
        growth_bytes += bytes - std::min(bytes, get_arena_bytes(*method.method, arena_id_));
        total_bytes += bytes;
      }
      return std::pair(growth_bytes, total_bytes);
    };
    std::vector<MemoryPlan> plans_above = plan_relocation(/*allocates_all_below=*/false),
                            plans_below = plan_relocation(/*allocates_all_below=*/true);
    for (const auto [method, memory_plan] :
         std::views::zip(methods_, get_cost(plans_below) < get_cost(plans_above) ? plans_below : plans_above))
      method.memory_plan = std::move(memory_plan);
  }

 private:
  std::uint64_t get_end_offset(int method_index, const MemoryPlan& memory_plan) const {
    std::uint64_t end = 0;
    for (const BufferId id : other_buffers_[method_index])
      end = std::max(end, memory_plan.offsets[id] + methods_[method_index].graph.buffers[id].bytes);
    return end;
  }

  /// Returns one plan per method. A group is always allocated below the other buffers if it has a member in every
  /// method that uses the arena, because it then enlarges no method's arena. The remaining groups are allocated above
  /// the other buffers, unless `allocates_all_below` is true.
  std::vector<MemoryPlan> plan_relocation(bool allocates_all_below) const {
    std::vector<MemoryPlan> memory_plans(std::from_range,
                                         methods_ | std::views::transform(&MethodRelocation::memory_plan));
    std::vector<std::uint64_t> end_offsets(memory_plans.size());
    const std::uint64_t alignment = methods_[0].graph.alignment;
    std::uint64_t next_offset = 0;
    const auto allocate_groups = [&](bool is_below) {
      for (const AliasedState& group : groups_) {
        const auto lacks_group = [&](int method_index) {
          return !group.contains(method_index) && !other_buffers_[method_index].empty();
        };
        if (is_below !=
            (allocates_all_below || std::ranges::none_of(std::views::iota(0, int(memory_plans.size())), lacks_group)))
          continue;
        const std::uint64_t offset = next_offset;
        for (const auto& [method_index, value] : group) {
          const BufferGraph& graph = methods_[method_index].graph;
          memory_plans[method_index].offsets[graph.get_buffer(value)] = offset;
          end_offsets[method_index] = offset + graph.buffers[graph.get_buffer(value)].bytes;
          next_offset = std::max(next_offset, align_up(end_offsets[method_index], alignment));
        }
      }
    };
    allocate_groups(/*is_below=*/true);
    const std::uint64_t shift_bytes = next_offset;
    for (int method_index = 0; method_index < std::ssize(memory_plans); ++method_index) {
      for (const BufferId id : other_buffers_[method_index]) memory_plans[method_index].offsets[id] += shift_bytes;
      end_offsets[method_index] =
          std::max(end_offsets[method_index], get_end_offset(method_index, memory_plans[method_index]));
      next_offset = std::max(next_offset, align_up(end_offsets[method_index], alignment));
    }
    allocate_groups(/*is_below=*/false);
    for (const auto [memory_plan, method, end] : std::views::zip(memory_plans, methods_, end_offsets)) {
      // Round the arena's size up to a multiple of `alignment` or of 16 bytes, whichever is smaller.
      if (end > 0)
        memory_plan.arena_bytes[arena_id_ - 1] =
            align_up(end + method.tail_padding[arena_id_ - 1], std::min<std::uint64_t>(alignment, 16));
    }
    return memory_plans;
  }

  std::deque<MethodRelocation>& methods_;
  std::uint32_t arena_id_;
  std::vector<AliasedState> groups_;
  std::vector<std::vector<BufferId>> other_buffers_;  ///< Per method: its buffers in the arena that are in no group.
};

}  // namespace

std::vector<bool> isolate_state(const analysis::Analysis& original, Program& result,
                                const StateRenumbering& renumbering, std::uint64_t alignment) {
  std::vector<bool> is_resized_by_method(result.methods.size());
  const std::vector<AliasedState> groups = find_protected_groups(original, renumbering);
  if (groups.empty()) return is_resized_by_method;
  const auto analysis = analysis::make_shared_analysis(result);
  const auto get_arena = [&](const AliasedState& group) {
    return get_member_range(*analysis, *group.begin()).start.arena;
  };
  const std::set broken_arena_ids(std::from_range,
                                  find_broken_groups(*analysis, groups) | std::views::transform(get_arena));
  if (broken_arena_ids.empty()) return is_resized_by_method;

  std::deque<MethodRelocation> methods;
  for (const analysis::MethodAnalysis& method : analysis->methods) methods.emplace_back(method, alignment);
  for (const std::uint32_t arena_id : broken_arena_ids) {
    auto arena_groups =
        groups | std::views::filter([&](const AliasedState& group) { return get_arena(group) == arena_id; });
    ArenaRelocator(methods, arena_id, {std::from_range, arena_groups}).relocate(original);
  }
  for (const auto [method_index, method] : std::views::zip(std::views::iota(0), methods)) {
    const analysis::MethodAnalysis& before = analysis->methods[method_index];
    EmittedMethod relocated = emit_method(method.graph, method.memory_plan);
    if (const auto difference = find_semantic_difference(before, *before.method, relocated.method, relocated.witness))
      throw_rejected("the state of {} cannot be moved: the verifier found that {}", before.method->name, *difference);
    is_resized_by_method[method_index] =
        !std::ranges::equal(relocated.method.arenas, before.method->arenas, {}, &Arena::bytes, &Arena::bytes);
    result.methods[method_index] = std::move(relocated.method);
  }
  if (const auto clobbered = find_clobbered_state(original, *analysis::make_shared_analysis(result), renumbering))
    throw_rejected("the verifier found that {}", *clobbered);
  return is_resized_by_method;
}

std::optional<std::string> find_clobbered_state(const analysis::Analysis& original, const analysis::Analysis& result,
                                                const StateRenumbering& renumbering) {
  const std::vector<AliasedState> broken_groups =
      find_broken_groups(result, find_protected_groups(original, renumbering));
  if (broken_groups.empty()) return std::nullopt;
  const auto [method_index, value] = *broken_groups[0].begin();
  const Method& method = *result.methods[method_index].method;
  return fmt::format("state {} of {} would be overwritten or unshared under a host that shares arenas between methods",
                     describe_value(method, value), method.name);
}

}  // namespace ptescope::plan
