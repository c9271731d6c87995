#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/support/blob.h"

namespace ptescope::format {

/// A sequence of blobs that are logically concatenated without being copied.
struct ChunkList {
  std::vector<Blob> chunks;
  std::uint64_t size_bytes = 0;

  /// Appends zeros up to a multiple of `alignment`, and returns the new size.
  std::uint64_t pad_to_alignment(std::uint64_t alignment);
  void append(const Blob& chunk);
  void append(const ChunkList& other);
};

/// The data of many tensors packed into one segment, and the offset table that `data_buffer_idx` indexes.
class SubsegmentTable {
 public:
  /// Packs `blobs` at multiples of `alignment`. A blob that is a slice of another shares that blob's bytes, provided
  /// that its offset in that blob is a multiple of `alignment`.
  SubsegmentTable(const std::vector<Blob>& blobs, std::uint64_t alignment);

  /// Returns the index in `offsets` of `blob`, which must be one of the constructor's `blobs`.
  std::uint32_t get_index(const Blob& blob) const;

  ChunkList segment;
  std::vector<std::uint64_t> offsets{0};  ///< Entry 0 is reserved: a `data_buffer_idx` of 0 means no data.

 private:
  std::map<const std::byte*, std::uint32_t> indices_;  ///< The index in `offsets` of each blob, by its address.
};

}  // namespace ptescope::format
