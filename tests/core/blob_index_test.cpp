#include "core/support/blob_index.h"

#include <algorithm>
#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace ptescope {
namespace {

RC_GTEST_PROP(BlobIndex, ReturnsFirstBlobWithEqualContents, ()) {
  BlobIndex blob_index;
  std::vector<Blob> blobs;
  for (int iteration = 0; iteration < 30; ++iteration) {
    // `BlobIndex` first compares a hash of only the middle 64 bytes, so 200-byte blobs that differ in their first or
    // last byte collide in that hash.
    std::string text(*rc::gen::element(1, 64, 200), 'a');
    text[*rc::gen::element<std::size_t>(0, text.size() / 2, text.size() - 1)] = *rc::gen::element('a', 'b', 'c');
    blobs.push_back(Blob::from_string(text));
    const Blob& expected = *std::ranges::find(blobs, text, &Blob::as_string_view);
    const bool is_first_equal_blob = blob_index.intern_blob(blobs.back()).data() == expected.data();
    RC_ASSERT(is_first_equal_blob);
  }
}

}  // namespace
}  // namespace ptescope
