#include "core/runtime/ir/deferred_write_cache.h"

#include "core/runtime/ir/primitives.h"
#include "core/support/error.h"

namespace ptescope::runtime {

void DeferredWriteCache::write(const DeviceAddress& address, const LazyTensor& tensor) {
  if (tensor.get_element_count() == 0) return;
  if (address.memory->kind == MemoryRegion::Kind::Constant) throw_error("cannot write to a constant tensor");
  writes_[address.memory].assign(address.offset, address.offset + tensor.node->get_size_bytes(),
                                 {tensor, address.offset});
}

/// Returns `requested` if all `ranges` are aligned to its element size, and UInt8 otherwise.
DType DeferredWriteCache::choose_access_dtype(const std::vector<WrittenRange>& ranges, DType requested) {
  const bool is_aligned = std::ranges::all_of(ranges, [&](const WrittenRange& range) {
    return (range.begin | range.end | range.value.offset) % get_element_bytes(requested) == 0;
  });
  return is_aligned ? requested : DType::UInt8;
}

LazyTensor DeferredWriteCache::get_range_elements(const WrittenRange& range, DType dtype) {
  const std::int64_t element_size = get_element_bytes(dtype);
  const LazyTensor source =
      range.value.tensor.get_dtype() == dtype ? range.value.tensor : reinterpret_tensor(range.value.tensor, dtype);
  const LazyTensor flattened = reshape(source, {source.get_element_count()});
  const std::int64_t element_count = (range.end - range.begin) / element_size;
  return element_count == flattened.get_element_count()
             ? flattened
             : slice(flattened, 0, (range.begin - range.value.offset) / element_size, element_count);
}

LazyTensor DeferredWriteCache::read(const DeviceAddress& address, DType dtype, const Shape& sizes) const {
  const std::uint64_t bytes = count_elements_checked(sizes) * get_element_bytes(dtype);
  if (bytes == 0) return make_uninitialized_tensor(sizes, dtype);
  if (address.memory->kind == MemoryRegion::Kind::Constant)
    return make_constant_tensor(address.memory->data, dtype, sizes);
  const auto it = writes_.find(address.memory);
  const std::uint64_t end = address.offset + bytes;
  const std::vector<WrittenRange> ranges =
      it == writes_.end() ? std::vector<WrittenRange>{} : it->second.find_ranges(address.offset, end);
  if (ranges.empty()) return make_stored_tensor(address, dtype, sizes);

  const DType access_dtype = choose_access_dtype(ranges, dtype);
  std::vector<LazyTensor> segments;
  std::uint64_t cursor = address.offset;
  const auto append_stored_gap = [&](std::uint64_t gap_end) {
    const std::int64_t element_count = (gap_end - cursor) / get_element_bytes(access_dtype);
    if (element_count > 0)
      segments.push_back(make_stored_tensor({address.memory, cursor}, access_dtype, {element_count}));
  };
  for (const WrittenRange& range : ranges) {
    append_stored_gap(range.begin);
    segments.push_back(get_range_elements(range, access_dtype));
    cursor = range.end;
  }
  append_stored_gap(end);
  const LazyTensor concatenated = segments.size() == 1 ? segments[0] : concatenate(segments, 0);
  return reshape(access_dtype == dtype ? concatenated : reinterpret_tensor(concatenated, dtype), sizes);
}

std::vector<PendingStore> DeferredWriteCache::flush(FlushScope scope) {
  std::vector<PendingStore> stores;
  for (const auto& [memory, writes] : writes_) {
    const auto append_stores = [&](std::uint64_t begin, std::uint64_t end) {
      for (const WrittenRange& range : writes.find_ranges(begin, end)) {
        stores.push_back({get_range_elements(range, choose_access_dtype({range}, range.value.tensor.get_dtype())),
                          {memory, range.begin}});
      }
    };
    if (scope == FlushScope::AllWrites) {
      append_stores(0, memory->size_bytes);
    } else {
      for (const auto& state_range : memory->state_ranges.find_ranges(0, memory->size_bytes))
        append_stores(state_range.begin, state_range.end);
    }
  }
  writes_.clear();
  return stores;
}

}  // namespace ptescope::runtime
