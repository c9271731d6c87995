#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/analysis/state.h"

namespace ptescope::analysis {

/// How a token's position selects a row of the cache.
enum class CacheLayout {
  Unknown,
  Direct,   ///< The row index is the position.
  Paged,    ///< A page table input maps each range of positions to a page.
  Sharded,  ///< Paged, and split across several buffers that share one page table.
  Ring,     ///< The row index is the position modulo a constant.
  Mixed     ///< Some layers are Direct and others are Ring. See `CacheBuffer::layout`.
};
std::string_view get_layout_name(CacheLayout layout);

enum class CacheContent { Unknown, Keys, Values, KeysAndValues, Scales, ZeroPoints, Positions };
std::string_view get_content_name(CacheContent content);

/// What one state buffer of one method stores for the KV cache, and along which axes.
struct CacheBuffer {
  int method_index = 0;  ///< Index into `Analysis::methods`.
  int state_index = 0;   ///< Index into `MethodAnalysis::state`.
  CacheContent content = CacheContent::Unknown;
  /// The number of its layer, which in a hybrid model also counts the layers without a cache. Nullopt if the buffer
  /// holds several layers.
  std::optional<int> layer_index;
  std::optional<int> shard_index;  ///< Set only if the layout is Sharded.
  /// The shape through which the buffer is written. For a flat buffer this is the shape of a view, such as
  /// [pages, layers, 2 (keys and values), page size, heads, head size].
  Shape shape;
  std::optional<int> position_axis;  ///< The axis of `shape` indexed by position; when paged, within a page.
  std::optional<int> head_axis;      ///< The axis of `shape` indexed by attention head.
  /// The layout of this buffer. It differs from `KvCache::layout` only if the layers have different layouts.
  CacheLayout layout = CacheLayout::Unknown;
};

/// The key-value cache of self-attention, detected from the access pattern of the state buffers.
struct KvCache {
  CacheLayout layout = CacheLayout::Unknown;
  StateOwner owner = StateOwner::Method;
  std::uint64_t bytes = 0;  ///< The size of the keys, values, scales and zero points of one method.
  std::optional<std::uint64_t> bytes_per_token;  ///< Set only if `owner` is `StateOwner::Runner`.
  std::optional<std::int64_t> context_length;    ///< In tokens; the largest if the layers differ.
  std::optional<std::int64_t> page_size;         ///< In tokens.
  std::optional<std::int64_t> page_count;
  std::optional<int> shard_count;
  std::optional<int> layer_count;  ///< The number of layers that have a cache of their own.
  bool is_quantized = false;
  std::vector<std::int64_t> batch_sizes;  ///< The distinct batch sizes of the methods' token inputs, ascending.
  std::vector<CacheBuffer> buffers;
  /// Per method: the input index of the page table, and of the position at which rows are written.
  std::vector<std::optional<int>> page_table_inputs;
  std::vector<std::optional<int>> position_inputs;
  std::vector<std::string> evidence;  ///< Sentences that explain the detection to the user.
};

}  // namespace ptescope::analysis
