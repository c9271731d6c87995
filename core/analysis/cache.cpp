#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/analysis/cache_access_pattern.h"
#include "core/analysis/passes.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

/// Whether one page table input indexes both the write and a read of the buffer.
bool is_paged(const CacheAccessPattern& pattern) {
  return pattern.write && pattern.write->table_input &&
         std::ranges::contains(pattern.read_table_inputs, *pattern.write->table_input);
}

/// Detects the KV cache from the accesses of one method.
class MethodCacheDetector {
 public:
  MethodCacheDetector(const MethodAnalysis& analysis, int method_index, std::span<const CacheAccessPattern> patterns)
      : analysis_(analysis), method_index_(method_index), patterns_(patterns) {
    std::map<int, std::size_t> buffer_index_by_state;
    for (int state_index = 0; state_index < std::ssize(patterns_); ++state_index) {
      if (!is_kv_buffer(state_index)) continue;
      buffer_index_by_state[state_index] = cache.buffers.size();
      add_kv_buffer(state_index);
    }
    if (cache.buffers.empty()) return;
    assign_layer_indices();
    detect_layout();
    for (int state_index = 0; state_index < std::ssize(patterns_); ++state_index) {
      const auto quantized_state_index = patterns_[state_index].quantized_buffer_index;
      if (quantized_state_index && buffer_index_by_state.contains(*quantized_state_index) &&
          !buffer_index_by_state.contains(state_index)) {
        add_quantization_buffer(state_index, cache.buffers[buffer_index_by_state[*quantized_state_index]]);
      } else if (const Shape& sizes = analysis_.state[state_index].tensor.sizes;
                 sizes.size() == 1 && ring_row_counts_.contains(sizes[0])) {
        // A ring cache may have a vector that records the position stored in each row.
        cache.buffers.push_back({method_index_, state_index, CacheContent::Positions, /*layer_index=*/{},
                                 /*shard_index=*/{}, sizes, /*position_axis=*/0, /*head_axis=*/{}, CacheLayout::Ring});
      }
    }
  }

  /// Adds the buffers of this method that correspond to the cache buffers of `reference`. A prefill method may write
  /// the cache without reading it, in which case its own accesses do not identify the cache.
  void copy_matching_buffers(const MethodCacheDetector& reference) {
    std::map<int, int> state_index_by_id;
    std::map<Shape, std::vector<int>> state_indices_by_shape, reference_state_indices_by_shape;
    for (int state_index = 0; state_index < std::ssize(patterns_); ++state_index) {
      state_index_by_id[analysis_.state[state_index].id] = state_index;
      if (patterns_[state_index].write)
        state_indices_by_shape[analysis_.state[state_index].tensor.sizes].push_back(state_index);
    }
    for (int state_index = 0; state_index < std::ssize(reference.patterns_); ++state_index) {
      if (reference.patterns_[state_index].write)
        reference_state_indices_by_shape[reference.analysis_.state[state_index].tensor.sizes].push_back(state_index);
    }
    for (CacheBuffer buffer : reference.cache.buffers) {
      const StateBuffer& reference_buffer = reference.analysis_.state[buffer.state_index];
      const std::vector<int>& reference_state_indices = reference_state_indices_by_shape[reference_buffer.tensor.sizes];
      const std::vector<int>& local_state_indices = state_indices_by_shape[reference_buffer.tensor.sizes];
      const auto match = std::ranges::lower_bound(reference_state_indices, buffer.state_index);
      // Match by `StateBuffer::id`, or else by order among the written buffers of the same shape.
      if (state_index_by_id.contains(reference_buffer.id)) {
        buffer.state_index = state_index_by_id[reference_buffer.id];
      } else if (reference_buffer.owner != StateOwner::Shared &&
                 local_state_indices.size() == reference_state_indices.size() &&
                 match != reference_state_indices.end()) {
        buffer.state_index = local_state_indices[match - reference_state_indices.begin()];
      } else {
        continue;
      }
      buffer.method_index = method_index_;
      if (!write) write = patterns_[buffer.state_index].write;
      cache.buffers.push_back(std::move(buffer));
    }
    if (write && (write->table_input || !reference.cache.page_size)) cache.layout = reference.cache.layout;
  }

  KvCache cache;  ///< The result. `cache.buffers` is empty if the method has no cache.
  /// The write from which the layout is inferred: the first input-dependent one, or else the first.
  std::optional<CacheAccessPattern::Write> write;

 private:
  /// Whether the buffer is written and attention reads it as keys or values. If only an opaque delegate or operator
  /// reads it, requires instead a write of rank 3 or more whose row index depends on an input or on state.
  bool is_kv_buffer(int state_index) const {
    const CacheAccessPattern& pattern = patterns_[state_index];
    if (!pattern.key_uses.empty() || !pattern.value_uses.empty())
      return pattern.write || analysis_.state[state_index].is_written();
    return pattern.has_opaque_reader && pattern.write && pattern.write->is_input_dependent &&
           pattern.write->shape.size() >= 3;
  }

  void add_kv_buffer(int state_index) {
    const CacheAccessPattern& pattern = patterns_[state_index];
    const Tensor& tensor = analysis_.state[state_index].tensor;
    const bool has_keys = !pattern.key_uses.empty();
    const bool has_values = !pattern.value_uses.empty();
    CacheBuffer& buffer = cache.buffers.emplace_back(CacheBuffer{method_index_, state_index});
    buffer.content = has_keys && has_values ? CacheContent::KeysAndValues
                     : has_keys             ? CacheContent::Keys
                     : has_values           ? CacheContent::Values
                                            : CacheContent::Unknown;
    buffer.shape = tensor.sizes;
    cache.bytes += tensor.get_size_bytes();
    cache.is_quantized |= is_integer(tensor.dtype);
    cache.owner = analysis_.state[state_index].owner;
    if (!pattern.write) return;
    if (!write || (pattern.write->is_input_dependent && !write->is_input_dependent)) write = pattern.write;

    // Rows are written either to a view of the entire buffer, or to a slice with the same trailing axes. In the first
    // case, the view's shape is used.
    if (get_element_count(pattern.write->shape) == get_element_count(tensor.sizes)) buffer.shape = pattern.write->shape;
    const int rank = std::ssize(buffer.shape);
    // If the page table indexes the written axis, that axis selects pages, and the next axis is the position in a page.
    const bool writes_whole_pages = is_paged(pattern) && pattern.write->table_axis == pattern.write->axis;
    const int axis = pattern.write->axis + rank - std::ssize(pattern.write->shape) + (writes_whole_pages ? 1 : 0);
    if (axis < 0 || axis >= rank || (writes_whole_pages && (pattern.write->modulus > 0 || rank < 3))) return;
    buffer.position_axis = axis;
    // The last three axes are either [position, head, feature] or [head, position, feature].
    if (axis == rank - 3) buffer.head_axis = rank - 2;
    if (axis >= rank - 2 && rank >= 4) buffer.head_axis = rank - 3;
  }

  /// Uses the numbers of the decoder's layers if each has at most one buffer of keys and one of values. Otherwise
  /// numbers the layers in the order in which attention first uses their buffers.
  void assign_layer_indices() {
    std::set<std::pair<int, CacheContent>> layer_contents;
    std::set<int> layer_indices;
    for (const CacheBuffer& buffer : cache.buffers) {
      const std::optional<int> layer_index = patterns_[buffer.state_index].layer_index;
      if (!layer_index || (buffer.content != CacheContent::Keys && buffer.content != CacheContent::Values)) continue;
      layer_contents.emplace(*layer_index, buffer.content);
      layer_indices.insert(*layer_index);
    }
    if (layer_contents.size() == cache.buffers.size()) {
      for (CacheBuffer& buffer : cache.buffers) buffer.layer_index = patterns_[buffer.state_index].layer_index;
      cache.layer_count = std::ssize(layer_indices);
      return;
    }
    std::set<int> attention_indices;
    const auto get_attention_uses = [&](const CacheBuffer& buffer) -> const std::vector<int>& {
      return patterns_[buffer.state_index].key_uses.empty() ? patterns_[buffer.state_index].value_uses
                                                            : patterns_[buffer.state_index].key_uses;
    };
    for (const CacheBuffer& buffer : cache.buffers) {
      if (buffer.content == CacheContent::KeysAndValues) attention_indices.insert_range(get_attention_uses(buffer));
      if (!get_attention_uses(buffer).empty()) attention_indices.insert(get_attention_uses(buffer).front());
    }
    const std::vector<int> sorted_indices(attention_indices.begin(), attention_indices.end());
    for (CacheBuffer& buffer : cache.buffers) {
      if (buffer.content != CacheContent::Keys && buffer.content != CacheContent::Values) continue;
      buffer.layer_index =
          std::ranges::lower_bound(sorted_indices, get_attention_uses(buffer).front()) - sorted_indices.begin();
    }
    if (!sorted_indices.empty()) cache.layer_count = std::ssize(sorted_indices);
  }

  void detect_layout() {
    const auto reference_buffer = std::ranges::find_if(cache.buffers, [&](const CacheBuffer& buffer) {
      const auto& buffer_write = patterns_[buffer.state_index].write;
      return buffer_write && buffer_write->is_input_dependent == write->is_input_dependent;
    });
    if (reference_buffer == cache.buffers.end()) return;
    const std::int64_t row_count =
        reference_buffer->position_axis ? reference_buffer->shape[*reference_buffer->position_axis] : 0;
    if (is_paged(patterns_[reference_buffer->state_index])) {
      detect_paged_layout(*reference_buffer, row_count);
      for (CacheBuffer& buffer : cache.buffers) buffer.layout = cache.layout;
      return;
    }
    if (!reference_buffer->position_axis) return;
    std::set<std::pair<CacheLayout, std::int64_t>> described_layouts;
    for (CacheBuffer& buffer : cache.buffers) {
      const std::optional<CacheAccessPattern::Write>& buffer_write = patterns_[buffer.state_index].write;
      if (!buffer.position_axis || buffer_write->is_input_dependent != write->is_input_dependent) continue;
      const std::int64_t slot_count = buffer.shape[*buffer.position_axis];
      const bool is_ring = buffer_write->modulus > 0 && buffer_write->modulus <= slot_count;
      buffer.layout = is_ring ? CacheLayout::Ring : CacheLayout::Direct;
      if (is_ring) ring_row_counts_.insert(slot_count);
      cache.layout =
          cache.layout == CacheLayout::Unknown || cache.layout == buffer.layout ? buffer.layout : CacheLayout::Mixed;
      cache.context_length = std::max(cache.context_length.value_or(0), slot_count);
      if (described_layouts.emplace(buffer.layout, slot_count).second && described_layouts.size() <= kMaxWriteSentences)
        cache.evidence.push_back(describe_write(buffer, *buffer_write));
    }
  }

  /// `buffer` is Direct or Ring.
  static std::string describe_write(const CacheBuffer& buffer, const CacheAccessPattern::Write& buffer_write) {
    return fmt::format(
        "New rows are written to axis {} of [{}], at {}.", *buffer.position_axis, fmt::join(buffer.shape, ", "),
        buffer.layout == CacheLayout::Ring ? fmt::format("the position modulo {}", buffer_write.modulus)
        : buffer_write.position_input      ? fmt::format("the position in input {}", *buffer_write.position_input)
                                           : "a position that does not come from an input");
  }

  /// Sets the layout to Paged or Sharded. `row_count` is the size of the position axis of `reference_buffer`, or 0 if
  /// that axis is unknown.
  void detect_paged_layout(const CacheBuffer& reference_buffer, std::int64_t row_count) {
    const Tensor* page_table = analysis_.method->get_tensor(analysis_.method->inputs[*write->table_input]);
    const Shape& pool_shape = analysis_.state[reference_buffer.state_index].tensor.sizes;
    cache.layout = CacheLayout::Paged;
    if (!pool_shape.empty()) cache.page_count = pool_shape[0];
    // A page size of 2^18 rows or more is implausible, so it is left unknown.
    if (const std::int64_t page_size = write->modulus > 0 ? write->modulus : row_count;
        page_size > 0 && page_size < (1 << 18)) {
      cache.page_size = page_size;
      cache.context_length = page_table->sizes[1] * page_size;
    }
    cache.evidence.push_back(fmt::format("Writes and reads are both indexed by input {}, the page table {}.",
                                         *write->table_input, describe_tensor(*page_table)));
    const auto is_shard = [&](const CacheBuffer& buffer) {
      const auto& buffer_write = patterns_[buffer.state_index].write;
      return buffer_write && buffer_write->slice_source_id != 0 &&
             buffer_write->slice_source_id == write->slice_source_id && buffer.content == CacheContent::KeysAndValues;
    };
    if (cache.buffers.size() < 2 || !std::ranges::all_of(cache.buffers, is_shard)) return;
    cache.layout = CacheLayout::Sharded;
    cache.shard_count = 0;
    for (CacheBuffer& buffer : cache.buffers) buffer.shard_index = (*cache.shard_count)++;
    cache.layer_count = std::ssize(patterns_[reference_buffer.state_index].key_uses);
    cache.evidence.push_back(fmt::format(
        "{} buffers share the page table, and their new rows are slices of one tensor.", *cache.shard_count));
  }

  /// Adds the scales or zero points at `state_index`. `buffer` is the key or value buffer that they belong to.
  void add_quantization_buffer(int state_index, CacheBuffer buffer) {
    const Tensor& tensor = analysis_.state[state_index].tensor;
    buffer.state_index = state_index;
    buffer.content = is_floating_point(tensor.dtype) ? CacheContent::Scales : CacheContent::ZeroPoints;
    if (tensor.sizes.size() != buffer.shape.size()) buffer.position_axis = buffer.head_axis = std::nullopt;
    buffer.shape = tensor.sizes;
    cache.bytes += tensor.get_size_bytes();
    cache.buffers.push_back(std::move(buffer));
  }

  static constexpr std::size_t kMaxWriteSentences = 4;

  const MethodAnalysis& analysis_;
  int method_index_;
  std::set<std::int64_t> ring_row_counts_;  ///< The size of the position axis of each Ring buffer.
  std::span<const CacheAccessPattern> patterns_;
};

/// Infers the cache's owner when the metadata declares a KV cache and attention is inside an opaque delegate.
std::optional<KvCache> infer_opaque_cache(const Analysis& analysis) {
  if (!declares_kv_cache(*analysis.program) || !analysis.has_opaque_delegate()) return {};
  KvCache cache{CacheLayout::Unknown, StateOwner::Delegate};
  for (const MethodAnalysis& method : analysis.methods) {
    // The caller is assumed to own the cache if a method has three or more inputs of rank 3 or more.
    const auto is_cache_shaped = [&](ValueId input) {
      const Tensor* tensor = method.method->get_tensor(input);
      return tensor && tensor->sizes.size() >= 3;
    };
    if (std::ranges::count_if(method.method->inputs, is_cache_shaped) >= 3) cache.owner = StateOwner::Caller;
  }
  cache.evidence.emplace_back(
      cache.owner == StateOwner::Caller
          ? "use_kv_cache is true, and an opaque delegate receives three or more cache-shaped inputs."
          : "use_kv_cache is true, but no cache is visible outside an opaque delegate.");
  cache.page_table_inputs.resize(analysis.methods.size());
  cache.position_inputs.resize(analysis.methods.size());
  return cache;
}

std::string describe_attention_uses(const KvCache& cache) {
  const auto count_buffers = [&](CacheContent content) {
    return std::ranges::count(cache.buffers, content, &CacheBuffer::content);
  };
  if (const auto combined_buffer_count = count_buffers(CacheContent::KeysAndValues)) {
    return fmt::format("Attention reads both keys and values from {}.", format_count(combined_buffer_count, "buffer"));
  }
  if (count_buffers(CacheContent::Keys) + count_buffers(CacheContent::Values) == 0) {
    return "An opaque delegate reads the buffers, so keys cannot be distinguished from values.";
  }
  return fmt::format("Attention reads keys from {} and values from {}.",
                     format_count(count_buffers(CacheContent::Keys), "buffer"), count_buffers(CacheContent::Values));
}

}  // namespace

bool declares_kv_cache(const Program& program) {
  const std::vector<std::int64_t> true_value{1};
  return program.get_metadata("use_kv_cache") == true_value || program.get_metadata("get_use_kv_cache") == true_value;
}

std::string_view get_layout_name(CacheLayout layout) {
  switch (layout) {
    case CacheLayout::Unknown:
      return "unknown";
    case CacheLayout::Direct:
      return "direct";
    case CacheLayout::Paged:
      return "paged";
    case CacheLayout::Sharded:
      return "sharded";
    case CacheLayout::Ring:
      return "ring";
    case CacheLayout::Mixed:
      return "mixed";
  }
  std::unreachable();
}

std::string_view get_content_name(CacheContent content) {
  switch (content) {
    case CacheContent::Unknown:
      return "unknown";
    case CacheContent::Keys:
      return "keys";
    case CacheContent::Values:
      return "values";
    case CacheContent::KeysAndValues:
      return "keys and values";
    case CacheContent::Scales:
      return "scales";
    case CacheContent::ZeroPoints:
      return "zero points";
    case CacheContent::Positions:
      return "positions";
  }
  std::unreachable();
}

std::optional<KvCache> detect_kv_cache(const Analysis& analysis,
                                       std::span<const std::vector<CacheAccessPattern>> patterns_by_method) {
  std::vector<MethodCacheDetector> detectors;
  detectors.reserve(analysis.methods.size());
  for (const MethodAnalysis& method : analysis.methods)
    detectors.emplace_back(method, std::ssize(detectors), patterns_by_method[detectors.size()]);
  // Prefer a decode method as the reference: a prefill method may write fixed rows or entire pages.
  const auto reference = std::ranges::max_element(detectors, {}, [](const MethodCacheDetector& detector) {
    return std::tuple(detector.cache.bytes, detector.write && detector.write->position_input,
                      detector.cache.context_length);
  });
  if (reference == detectors.end() || reference->cache.buffers.empty()) return infer_opaque_cache(analysis);

  KvCache cache = reference->cache;
  cache.evidence.push_back(describe_attention_uses(cache));
  if (cache.is_quantized) cache.evidence.emplace_back("The rows are stored as integers.");
  const auto get_sizes = [&](const CacheBuffer& buffer) {
    return analysis.methods[buffer.method_index].state[buffer.state_index].tensor.sizes;
  };
  std::map<Shape, CacheBuffer> reference_by_shape;
  for (const CacheBuffer& buffer : std::exchange(cache.buffers, {}))
    reference_by_shape.emplace(get_sizes(buffer), buffer);
  std::set<std::int64_t> batch_sizes;
  for (std::size_t index = 0; index < detectors.size(); ++index) {
    MethodCacheDetector& detector = detectors[index];
    if (detector.cache.buffers.empty() && !analysis.methods[index].state.empty())
      detector.copy_matching_buffers(*reference);
    for (CacheBuffer buffer : detector.cache.buffers) {
      if (const auto match = reference_by_shape.find(get_sizes(buffer));
          match != reference_by_shape.end() && &detector != &*reference) {
        std::tie(buffer.shape, buffer.position_axis, buffer.head_axis) =
            std::tie(match->second.shape, match->second.position_axis, match->second.head_axis);
        if (cache.layout != CacheLayout::Mixed) buffer.layout = cache.layout;
      }
      cache.buffers.push_back(std::move(buffer));
    }
    const bool is_paged_layout =
        detector.cache.layout == CacheLayout::Paged || detector.cache.layout == CacheLayout::Sharded;
    cache.page_table_inputs.push_back(is_paged_layout ? detector.write->table_input : std::nullopt);
    // If the cache is not paged, `table_input` is a 2D input that holds positions, not a page table.
    cache.position_inputs.push_back(!detector.write                                     ? std::nullopt
                                    : is_paged_layout || detector.write->position_input ? detector.write->position_input
                                                                                        : detector.write->table_input);
    const Method& method = *analysis.methods[index].method;
    const Tensor* tokens =
        detector.cache.buffers.empty() || method.inputs.empty() ? nullptr : method.get_tensor(method.inputs[0]);
    if (tokens && tokens->sizes.size() >= 2 && is_integer(tokens->dtype)) batch_sizes.insert(tokens->sizes[0]);
  }
  cache.batch_sizes.assign_range(batch_sizes);
  return cache;
}

}  // namespace ptescope::analysis
