#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/decode/batch_plan.h"
#include "core/decode/state_mirror.h"

namespace ptescope::decode {

/// The keys, values, scales or zero points of one layer in one shard, as a strided view of a `StateMirror` buffer.
/// Strides are in rows; a row holds the values of one head for one token. A group is one page of a paged cache, or
/// otherwise the rows of one sequence.
struct CachePlane {
  int buffer_index = 0;  ///< An index into `StateMirror::get_buffers()`.
  int layer = 0;         ///< The index of the transformer layer.
  int shard = 0;         ///< The index of the shard, or 0 if the cache is not sharded.
  analysis::CacheContent content = analysis::CacheContent::Unknown;
  std::int64_t head_count = 1;
  std::int64_t slot_count = 0;   ///< Token slots per group.
  std::int64_t group_count = 0;  ///< Page count of a paged cache; otherwise the batch size.
  std::int64_t first_row = 0;    ///< The row index, in the buffer, of head 0 in slot 0 of group 0.
  std::int64_t group_stride = 0;
  std::int64_t slot_stride = 0;
  std::int64_t head_stride = 0;
};

/// Maps token positions to KV cache rows for any supported layout. Has no planes if the layout is unknown.
class CacheGeometry {
 public:
  CacheGeometry() = default;
  /// Finds the planes of the method at `method_index`. Also sets the row size of each of their buffers in `mirror`.
  CacheGeometry(const analysis::Analysis& analysis, int method_index, StateMirror& mirror);

  /// Sorted by shard, then by layer.
  const std::vector<CachePlane>& get_planes() const { return planes_; }
  bool is_paged() const { return is_paged_; }

  /// Returns the row index of head 0 for the token at `position`, or nullopt if `plane` has no slot for it: `sequence`
  /// has no page for it, or `position` or `batch_index` is out of range. In a ring buffer, `position` wraps around.
  std::optional<std::int64_t> find_row(const CachePlane& plane, int batch_index, const Sequence& sequence,
                                       std::int64_t position) const;
  /// Returns the byte ranges that the call `batch_plan` may write: the cache rows of its tokens, and the whole of
  /// every buffer that has no planes. For a ring buffer cache, returns the whole of every buffer.
  /// `sequences` must reflect the state after the call.
  std::vector<StateRange> get_expected_writes(const StateMirror& mirror, const BatchPlan& batch_plan,
                                              std::span<const Sequence> sequences) const;

 private:
  std::vector<CachePlane> planes_;
  bool is_paged_ = false;
  bool is_ring_ = false;
};

}  // namespace ptescope::decode
