#include "core/analysis/dataflow.h"

#include <algorithm>

namespace ptescope::analysis {

bool Storage::is_live(int instruction_index) const {
  const auto candidate = std::ranges::lower_bound(live_intervals, instruction_index, {}, &Interval::last);
  return candidate != live_intervals.end() && candidate->contains(instruction_index);
}

std::span<const StorageId> Dataflow::get_storages(ValueId value) const {
  return value == kNoValue ? std::span<const StorageId>() : value_storages[value];
}

std::optional<StorageId> Dataflow::get_storage(ValueId value) const {
  const auto storage_ids = get_storages(value);
  return storage_ids.empty() ? std::nullopt : std::optional(storage_ids.front());
}

std::span<const Access> Dataflow::get_accesses(int instruction_index) const {
  return std::span(all_accesses)
      .subspan(access_offsets[instruction_index],
               access_offsets[instruction_index + 1] - access_offsets[instruction_index]);
}

std::optional<int> Dataflow::find_previous_writer(StorageId storage, int instruction_index) const {
  const Storage& target = storages[storage];
  const auto next_writer = std::ranges::lower_bound(target.writers, instruction_index);
  return next_writer == target.writers.begin() ? std::nullopt : std::optional(*std::prev(next_writer));
}

}  // namespace ptescope::analysis
