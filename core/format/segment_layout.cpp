#include "core/format/segment_layout.h"

#include <algorithm>
#include <functional>

namespace ptescope::format {

std::uint64_t ChunkList::pad_to_alignment(std::uint64_t alignment) {
  append(Blob::from_vector(std::vector<std::byte>(align_up(size_bytes, alignment) - size_bytes)));
  return size_bytes;
}

void ChunkList::append(const Blob& chunk) {
  if (!chunk.empty()) chunks.push_back(chunk);
  size_bytes += chunk.size();
}

void ChunkList::append(const ChunkList& other) {
  for (const Blob& chunk : other.chunks) append(chunk);
}

SubsegmentTable::SubsegmentTable(const std::vector<Blob>& blobs, std::uint64_t alignment) {
  // Addresses vary between runs, so they are used only to find the blobs that share bytes. The data is stored in the
  // order of `blobs`, which keeps the output deterministic.
  std::map<const std::byte*, Blob> longest_by_address;
  for (const Blob& blob : blobs) {
    if (Blob& longest = longest_by_address[blob.data()]; blob.size() >= longest.size()) longest = blob;
  }
  // Maps each start address to the blob that is stored for it: an enclosing blob, or the longest one at that address.
  std::map<const std::byte*, const Blob*> containers;
  // In address order, the latest blob that is not a slice of an earlier one.
  const Blob* container = nullptr;
  for (const auto& [start, blob] : longest_by_address) {
    const bool is_aligned_slice =
        container && container->contains_slice(blob) && (start - container->data()) % alignment == 0;
    if (!is_aligned_slice && !(container && container->contains_slice(blob))) container = &blob;
    containers[start] = is_aligned_slice ? container : &blob;
  }
  std::map<const Blob*, std::uint64_t> stored_offsets;
  for (const Blob& blob : blobs) {
    if (!indices_.try_emplace(blob.data(), offsets.size()).second) continue;
    const Blob* enclosing = containers.at(blob.data());
    if (!stored_offsets.contains(enclosing)) {
      stored_offsets[enclosing] = segment.pad_to_alignment(alignment);
      segment.append(*enclosing);
    }
    offsets.push_back(stored_offsets.at(enclosing) + (blob.data() - enclosing->data()));
  }
}

std::uint32_t SubsegmentTable::get_index(const Blob& blob) const { return indices_.at(blob.data()); }

}  // namespace ptescope::format
