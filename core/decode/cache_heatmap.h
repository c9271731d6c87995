#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/decode/session.h"

namespace ptescope::decode {

enum class CacheRowStatus : std::uint8_t {
  Absent,       ///< The position is beyond the length of the layer's ring buffer.
  Unwritten,    ///< All zeros, or on a page that is not allocated to the sequence.
  Live,         ///< Nonzero, and within the processed part of the sequence.
  JustWritten,  ///< Changed by the latest call.
  Stale,        ///< Nonzero, but at or past the sequence's `processed_token_count`.
  NotFinite,    ///< Contains NaN or infinity.
};

/// The summary of the cache rows of one position.
struct CacheCell {
  float rms = 0;  ///< Root mean square of the stored values.
  CacheRowStatus status = CacheRowStatus::Absent;
};

/// The keys or values of one layer in one shard, indexed by position, or by slot in a ring buffer.
struct CacheBand {
  int layer = 0;  ///< The index of the transformer layer.
  int shard = 0;  ///< The index of the shard, or 0 if the cache is not sharded.
  analysis::CacheContent content = analysis::CacheContent::Unknown;
  std::vector<CacheCell> cells;
};

/// The current KV cache contents of one sequence, summarized for display.
struct CacheHeatmap {
  std::vector<CacheBand> bands;                 ///< Sorted by shard, then by layer.
  std::int64_t position_count = 0;              ///< The number of cells in each band.
  std::int64_t head_count = 0;                  ///< Summed over all shards.
  std::vector<std::optional<int>> page_owners;  ///< Per page: the batch index of the sequence that owns it.
};

/// Summarizes the cache of the sequence at `batch_index`. If `head_index` is set, the cells describe only that head,
/// and only its shard has bands. Heads are numbered across all shards.
CacheHeatmap build_cache_heatmap(const DecodeSession& session, int batch_index, std::optional<int> head_index);

/// Returns the dequantized keys or values of one token in one layer, with all heads concatenated.
/// Empty if the cache does not contain them, or contains integers whose scales are not part of the state.
std::vector<float> read_cache_row(const DecodeSession& session, int batch_index, int layer_index,
                                  analysis::CacheContent content, std::int64_t position);

}  // namespace ptescope::decode
