#pragma once

#include <map>
#include <vector>

#include "core/runtime/ir/lazy_tensor.h"

namespace ptescope::runtime {

/// A tensor that must be stored at `address`.
struct PendingStore {
  LazyTensor tensor;
  DeviceAddress address;
};

/// The memory contents while a method is traced: a write-back cache whose entries are lazy tensors. Reads are resolved
/// by address, so views, buffer reuse and overlaps behave as they do on a device, regardless of later fusion.
class DeferredWriteCache {
 public:
  void write(const DeviceAddress& address, const LazyTensor& tensor);
  LazyTensor read(const DeviceAddress& address, DType dtype, const Shape& sizes) const;
  /// Discards the pending writes to `memory`, which must not be read again.
  void discard_writes(const std::shared_ptr<MemoryRegion>& memory) { writes_.erase(memory); }

  /// `StateOnly` selects the writes inside `MemoryRegion::state_ranges`.
  enum class FlushScope { AllWrites, StateOnly };
  /// Returns the pending stores that `scope` selects, and clears the cache. The other pending writes are discarded.
  std::vector<PendingStore> flush(FlushScope scope);

 private:
  /// A tensor and the byte offset that it was written at. A later write may have overwritten part of it.
  struct WriteRecord {
    LazyTensor tensor;
    std::uint64_t offset;
  };
  using WrittenRange = IntervalMap<WriteRecord>::Range;

  /// Returns the part of the written tensor that `range` covers, reinterpreted as a 1-d tensor of `dtype`.
  static LazyTensor get_range_elements(const WrittenRange& range, DType dtype);
  static DType choose_access_dtype(const std::vector<WrittenRange>& ranges, DType requested);

  std::map<std::shared_ptr<MemoryRegion>, IntervalMap<WriteRecord>> writes_;
};

}  // namespace ptescope::runtime
