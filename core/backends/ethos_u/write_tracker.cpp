#include "core/backends/ethos_u/write_tracker.h"

#include <algorithm>

#include "core/support/error.h"

namespace ptescope::backends::ethos_u {
namespace {

template <class T>
void sort_and_deduplicate(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace

bool WriteTracker::InterleavedWrites::is_continued_by(const StridedRange& range) const {
  const bool has_gaps = written_bytes < end - begin;
  return has_gaps && (!is_read || (range.has_gaps() && range.period == tiles.back().range.period));
}

void WriteTracker::consume_steps(std::size_t step_count) {
  if (!step_limit_.try_consume(step_count))
    throw_error("recovering the data flow exceeded its limit of {} steps", step_limit_.get_max_steps());
}

std::vector<std::size_t> WriteTracker::find_groups(const StridedRange& range) {
  std::vector<std::size_t> group_indices;
  group_by_address_.for_each_range(range.begin, range.get_end(),
                                   [&](std::uint64_t begin, std::uint64_t end, std::size_t group_index) {
                                     consume_steps(1);
                                     if (range.may_intersect({begin, end - begin}))
                                       group_indices.push_back(group_index);
                                   });
  sort_and_deduplicate(group_indices);
  return group_indices;
}

void WriteTracker::add_tile(const WrittenTile& tile) {
  InterleavedWrites merged{{}, tile.range.begin, tile.range.get_end(), tile.range.accessed_bytes};
  // A later write may own part of an absorbed group's bounding range, and it keeps that part.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> owned_ranges{{merged.begin, merged.end}};
  const auto group_indices = find_groups({merged.begin, merged.end - merged.begin});
  for (const std::size_t group_index : group_indices) {
    InterleavedWrites& group = groups_[group_index];
    if (!group.is_continued_by(tile.range)) continue;
    group_by_address_.for_each_range(group.begin, group.end,
                                     [&](std::uint64_t begin, std::uint64_t end, std::size_t owner_index) {
                                       consume_steps(1);
                                       if (owner_index == group_index) owned_ranges.emplace_back(begin, end);
                                     });
    merge_tensors(tile.write_index, group.tiles.back().write_index);
    if (group.tiles.size() > merged.tiles.size()) std::swap(group.tiles, merged.tiles);
    merged.tiles.append_range(std::exchange(group.tiles, {}));
    merged.begin = std::min(merged.begin, group.begin);
    merged.end = std::max(merged.end, group.end);
    merged.written_bytes += group.written_bytes;
  }
  merged.tiles.push_back(tile);
  // Adjacent ranges are assigned as one, so that many slices do not fragment `group_by_address_`.
  std::ranges::sort(owned_ranges);
  auto [run_begin, run_end] = owned_ranges.front();
  for (const auto& [begin, end] : owned_ranges) {
    if (begin > run_end) group_by_address_.assign(std::exchange(run_begin, begin), run_end, groups_.size());
    run_end = std::max(run_end, end);
  }
  group_by_address_.assign(run_begin, run_end, groups_.size());
  groups_.push_back(std::move(merged));
}

int WriteTracker::add_write(const std::vector<StridedRange>& tiles) {
  const int write_index = static_cast<int>(parents_.size());
  parents_.push_back(write_index);
  for (const StridedRange& range : tiles) add_tile({write_index, range});
  return write_index;
}

std::vector<int> WriteTracker::add_read(const std::vector<StridedRange>& tiles) {
  std::vector<int> all_write_indices;
  for (const StridedRange& range : tiles) {
    std::vector<int> write_indices;
    const std::vector<std::size_t> group_indices = find_groups(range);
    for (const std::size_t group_index : group_indices) {
      groups_[group_index].is_read = true;
      consume_steps(groups_[group_index].tiles.size());
      for (const WrittenTile& tile : groups_[group_index].tiles) {
        if (tile.range.may_intersect(range)) write_indices.push_back(tile.write_index);
      }
    }
    all_write_indices.append_range(write_indices);
    if (write_indices.size() <= kMaxRepeatedDependencies) continue;
    const StridedRange bounds = get_bounding_range({range});
    group_by_address_.assign(bounds.begin, bounds.get_end(), groups_.size());
    groups_.push_back({{{std::ranges::max(write_indices), bounds}}, bounds.begin, bounds.get_end(), bounds.run_bytes});
  }
  sort_and_deduplicate(all_write_indices);
  for (const int write_index : all_write_indices) merge_tensors(all_write_indices.front(), write_index);
  return all_write_indices;
}

void WriteTracker::merge_tensors(int write_index, int other_write_index) {
  const auto [first, second] = std::minmax({find_first_write(write_index), find_first_write(other_write_index)});
  parents_[second] = first;
}

int WriteTracker::find_first_write(int write_index) {
  while (parents_[write_index] != write_index) write_index = parents_[write_index] = parents_[parents_[write_index]];
  return write_index;
}

}  // namespace ptescope::backends::ethos_u
