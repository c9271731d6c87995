#include "core/support/blob_index.h"

#include <algorithm>

namespace ptescope::inline support {

Blob BlobIndex::intern_blob(const Blob& blob) {
  const std::string_view bytes = blob.as_string_view();
  // The sample is from the middle, since different tensors often start with the same padding or header.
  const std::size_t sample_bytes = std::min<std::size_t>(bytes.size(), 64);
  const std::string_view sample = bytes.substr((bytes.size() - sample_bytes) / 2, sample_bytes);
  const auto is_equal = [&](const Blob& other) {
    return other.size() == blob.size() && (other.data() == blob.data() || other.as_string_view() == bytes);
  };
  const Blob& sample_match =
      by_sample_hash_.try_emplace(combine_hashes(bytes.size(), hash_bytes(sample)), blob).first->second;
  if (is_equal(sample_match)) return sample_match;
  const Blob& content_match = by_content_hash_.try_emplace(hash_bytes(bytes), blob).first->second;
  return is_equal(content_match) ? content_match : blob;
}

}  // namespace ptescope::inline support
