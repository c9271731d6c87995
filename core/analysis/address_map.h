#pragma once

#include <vector>

#include "core/analysis/dataflow.h"
#include "core/support/interval_map.h"

namespace ptescope::analysis {

/// A contiguous range of bytes in a planned arena.
struct ByteRange {
  Placement start;
  std::uint64_t bytes = 0;

  Placement end() const { return {start.arena, start.offset + bytes}; }
  bool overlaps(const ByteRange& other) const {
    return bytes > 0 && other.bytes > 0 && start < other.end() && other.start < end();
  }
  bool contains(const ByteRange& other) const { return start <= other.start && other.end() <= end(); }
  auto operator<=>(const ByteRange&) const = default;
};

/// Returns the planned byte range, or an empty range if there is no placement.
inline ByteRange get_range(const Tensor& tensor) {
  return tensor.placement ? ByteRange{*tensor.placement, tensor.get_size_bytes()} : ByteRange{};
}
inline ByteRange get_range(const Storage& storage) {
  return storage.placement ? ByteRange{*storage.placement, storage.bytes} : ByteRange{};
}

/// An interval map from each planned byte to the storage that was last assigned to it.
class AddressMap {
 public:
  void assign(const ByteRange& range, StorageId storage) { storages_.assign(range.start, range.end(), storage); }
  /// Returns the storages that overlap `range`, in address order. If a later assignment has split the range of a
  /// storage, that storage appears once per remaining part.
  std::vector<StorageId> find_overlapping(const ByteRange& range) const {
    std::vector<StorageId> overlapping;
    storages_.for_each_range(range.start, range.end(),
                             [&](Placement, Placement, StorageId id) { overlapping.push_back(id); });
    return overlapping;
  }

 private:
  IntervalMap<StorageId, Placement> storages_;
};

}  // namespace ptescope::analysis
