#pragma once

#include <map>

#include "core/support/blob.h"
#include "core/support/hash.h"

namespace ptescope::inline support {

/// Finds blobs with equal contents. Weights are large and seldom equal, so a blob is read in full only if an earlier
/// one has the same size and the same sample of bytes.
class BlobIndex {
 public:
  /// Returns the first interned blob with the contents of `blob`, which may be `blob` itself.
  Blob intern_blob(const Blob& blob);

 private:
  std::map<Hash64, Blob> by_sample_hash_;
  std::map<Hash64, Blob> by_content_hash_;  ///< The blobs whose sample matched an earlier blob with other contents.
};

}  // namespace ptescope::inline support
