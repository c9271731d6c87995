#include <algorithm>
#include <map>
#include <set>

#include "core/analysis/address_map.h"
#include "core/analysis/dataflow.h"
#include "core/analysis/live_range.h"
#include "core/support/error.h"

namespace ptescope::analysis {
namespace {

/// Sizes are rounded up to this many bytes, the default alignment of ExecuTorch's memory planner.
constexpr std::uint64_t kSizeAlignment = 16;

/// Returns the size of the union of `ranges`, with each size rounded up to `kSizeAlignment`.
std::uint64_t compute_union_bytes(const std::multiset<ByteRange>& ranges) {
  std::uint64_t total_bytes = 0;
  std::uint64_t max_end = 0;
  for (const ByteRange& range : ranges) {
    const std::uint64_t end = range.start.offset + align_up(range.bytes, kSizeAlignment);
    total_bytes += std::max(end, max_end) - std::max(range.start.offset, max_end);
    max_end = std::max(max_end, end);
  }
  return total_bytes;
}

/// Adds the live bytes of `alias_set` to `sweep`. Bytes that several of its storages share count once.
void add_alias_set(std::span<const Storage* const> alias_set, LiveBytesSweep& sweep) {
  if (alias_set.size() == 1) {
    for (const Interval& interval : alias_set[0]->live_intervals)
      sweep.add_range(interval, align_up(alias_set[0]->bytes, kSizeAlignment));
    return;
  }
  // Computing the exact union at every event takes quadratic time. While more than `kMaxExactUnionCount` byte ranges
  // are live, their sizes are summed instead, which overestimates the live bytes if some of them overlap.
  constexpr std::size_t kMaxExactUnionCount = 512;
  // Maps an instruction index to a byte range that becomes live there (true) or stops being live (false).
  std::multimap<int, std::pair<ByteRange, bool>> events;
  for (const Storage* storage : alias_set) {
    for (const Interval& interval : storage->live_intervals) {
      events.insert({interval.first, {get_range(*storage), true}});
      events.insert({interval.last + 1, {get_range(*storage), false}});
    }
  }
  std::multiset<ByteRange> live_byte_ranges;
  std::uint64_t summed_bytes = 0;
  int previous_index = 0;
  for (const auto& [index, event] : events) {
    if (index > previous_index) {
      sweep.add_range({previous_index, index - 1}, live_byte_ranges.size() > kMaxExactUnionCount
                                                       ? summed_bytes
                                                       : compute_union_bytes(live_byte_ranges));
      previous_index = index;
    }
    const auto& [range, is_start] = event;
    if (is_start) {
      live_byte_ranges.insert(range);
      summed_bytes += align_up(range.bytes, kSizeAlignment);
    } else {
      live_byte_ranges.erase(live_byte_ranges.find(range));
      summed_bytes -= align_up(range.bytes, kSizeAlignment);
    }
  }
}

}  // namespace

std::vector<ArenaUsage> compute_arena_usage(const Method& method, const Dataflow& dataflow) {
  std::vector<ArenaUsage> arenas;
  for (const Arena& arena : method.arenas)
    arenas.push_back({static_cast<std::uint32_t>(arenas.size() + 1), arena.bytes});
  if (arenas.size() * method.instructions.size() > 100'000'000)
    throw_error("too many arenas: {} arenas × {} instructions exceeds the limit of 100,000,000", arenas.size(),
                method.instructions.size());

  std::vector<std::vector<const Storage*>> storages_by_arena(arenas.size());
  for (const Storage& storage : dataflow.storages) {
    if (!storage.placement || storage.placement->arena - 1 >= arenas.size() || storage.live_intervals.empty()) continue;
    storages_by_arena[storage.placement->arena - 1].push_back(&storage);
  }
  for (ArenaUsage& arena : arenas) {
    std::vector<const Storage*>& storages = storages_by_arena[arena.id - 1];
    LiveBytesSweep sweep(method.instructions.size());
    // Inputs and state are all live at method entry, so their total size is the initial value of the peak.
    // An input that is never read needs its bytes only before the first instruction.
    std::erase_if(storages, [&](const Storage* storage) {
      const bool is_input = storage->kind == StorageKind::Input;
      const std::uint64_t bytes = align_up(storage->bytes, kSizeAlignment);
      if (storage->kind == StorageKind::State) arena.state_bytes += storage->bytes;
      if (is_input || storage->kind == StorageKind::State) arena.peak_live_bytes += bytes;
      return is_input && storage->accesses.empty() && !storage->is_output;
    });
    std::ranges::stable_sort(storages, {}, &Storage::alias_set);
    for (auto first = storages.begin(); first != storages.end();) {
      // If a vendor's compiler chose the placements, any two tensors may overlap, so all storages of the arena are
      // treated as one alias set.
      const auto end = std::find_if(first, storages.end(), [&](const Storage* storage) {
        return storage->alias_set != (*first)->alias_set && !method.graph_traits.has_vendor_placements;
      });
      add_alias_set({first, end}, sweep);
      first = end;
    }
    arena.live_bytes = std::move(sweep).compute_live_bytes();
    const auto peak = std::ranges::max_element(arena.live_bytes);
    if (peak == arena.live_bytes.end() || *peak < arena.peak_live_bytes) continue;
    arena.peak_live_bytes = *peak;
    arena.peak_instruction = peak - arena.live_bytes.begin();
  }
  return arenas;
}

}  // namespace ptescope::analysis
