#include "core/analysis/decoder_structure.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/analysis/passes.h"
#include "core/analysis/runner_cache.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

/// Sets the members of each layer of the method `method_index` that `find_method_layers` leaves unset.
void summarize_layer_state(const Analysis& analysis, int method_index, MethodLayers& method_layers) {
  for (DecoderLayer& layer : method_layers.layers) layer.is_reset_at_position_zero = true;
  for (std::size_t state_index = 0; state_index < method_layers.state.size(); ++state_index) {
    const LayerState& state = method_layers.state[state_index];
    const StateBuffer& buffer = analysis.methods[method_index].state[state_index];
    for (const int layer_index : state.layer_indices) {
      DecoderLayer& layer = method_layers.layers[layer_index];
      layer.state_bytes[state.kind] +=
          buffer.is_size_known() ? buffer.tensor.get_size_bytes() / state.layer_indices.size() : 0;
      if (state.kind == LayerStateKind::Convolution || state.kind == LayerStateKind::Recurrent)
        layer.is_reset_at_position_zero &= state.is_reset_at_position_zero;
    }
  }
  for (DecoderLayer& layer : method_layers.layers) {
    layer.is_reset_at_position_zero &= layer.state_bytes.contains(LayerStateKind::Convolution) ||
                                       layer.state_bytes.contains(LayerStateKind::Recurrent);
  }
  if (!analysis.cache || method_layers.layers.empty()) return;
  for (const CacheBuffer& buffer : analysis.cache->buffers) {
    if (buffer.method_index != method_index ||
        (buffer.content != CacheContent::Keys && buffer.content != CacheContent::KeysAndValues))
      continue;
    const bool has_row_per_token = !analysis.cache->page_size && buffer.position_axis &&
                                   analysis.methods[method_index].state[buffer.state_index].is_size_known();
    for (const int layer_index : method_layers.state[buffer.state_index].layer_indices) {
      DecoderLayer& layer = method_layers.layers[layer_index];
      layer.cache_layout = buffer.layout;
      layer.position_count = has_row_per_token ? buffer.shape[*buffer.position_axis] : analysis.cache->context_length;
    }
  }
}

std::string describe_layer(const DecoderLayer& layer) {
  std::vector<std::string> parts;
  if (layer.cache_source_layer) {
    parts.push_back(fmt::format("attention over the keys and values of layer {}", *layer.cache_source_layer));
  } else if (layer.cache_layout) {
    parts.push_back(fmt::format(
        "attention with a {}cache{}",
        layer.cache_layout == CacheLayout::Unknown ? "" : std::string(get_layout_name(*layer.cache_layout)) + ' ',
        layer.position_count ? " of " + format_count(*layer.position_count, "position") : ""));
  } else if (layer.has_self_attention) {
    parts.emplace_back("attention");
  }
  const bool has_convolution = layer.state_bytes.contains(LayerStateKind::Convolution),
             has_recurrence = layer.state_bytes.contains(LayerStateKind::Recurrent);
  if (has_convolution || has_recurrence) {
    parts.push_back(fmt::format("{} state{}",
                                !has_recurrence    ? "convolution"
                                : !has_convolution ? "recurrent"
                                                   : "convolution and recurrent",
                                layer.is_reset_at_position_zero ? ", reset at position 0" : ""));
  }
  if (layer.has_cross_attention) {
    parts.emplace_back(layer.state_bytes.contains(LayerStateKind::CrossAttentionCache) ? "cross-attention with a cache"
                                                                                       : "cross-attention");
  }
  if (layer.experts)
    parts.push_back(fmt::format("{} of {} experts", layer.experts->active_count, layer.experts->count));
  return fmt::format("{}", fmt::join(parts, "; "));
}

/// Formats ascending indices as "0–2, 4".
std::string format_index_ranges(const std::vector<int>& indices) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, end = 1; first < indices.size(); first = end++) {
    while (end < indices.size() && indices[end] == indices[end - 1] + 1) ++end;
    ranges.push_back(end - first == 1 ? std::to_string(indices[first])
                                      : fmt::format("{}–{}", indices[first], indices[end - 1]));
  }
  return fmt::format("{}", fmt::join(ranges, ", "));
}

}  // namespace

std::string_view get_layer_state_name(LayerStateKind kind) {
  switch (kind) {
    case LayerStateKind::None:
      return "none";
    case LayerStateKind::SelfAttentionCache:
      return "self-attention cache";
    case LayerStateKind::CrossAttentionCache:
      return "cross-attention cache";
    case LayerStateKind::Convolution:
      return "convolution state";
    case LayerStateKind::Recurrent:
      return "recurrent state";
  }
  std::unreachable();
}

std::uint64_t ExpertSet::get_active_bytes() const { return bytes / count * active_count; }

std::uint64_t MethodLayers::get_active_weight_bytes() const {
  std::uint64_t inactive_bytes = 0;
  for (const DecoderLayer& layer : layers)
    inactive_bytes += layer.experts ? layer.experts->bytes - layer.experts->get_active_bytes() : 0;
  return weight_bytes - std::min(weight_bytes, inactive_bytes);
}

bool MethodLayers::has_experts() const {
  return std::ranges::any_of(layers, [](const DecoderLayer& layer) { return layer.experts.has_value(); });
}

const LayerState* DecoderStructure::find_layer_state(int method_index, int state_index) const {
  return methods[method_index].state.empty() ? nullptr : &methods[method_index].state[state_index];
}

LayerStateKind DecoderStructure::get_state_kind(int method_index, int state_index) const {
  const LayerState* state = find_layer_state(method_index, state_index);
  return state ? state->kind : LayerStateKind::None;
}

void analyze_decoder(Analysis& analysis) {
  auto decoder = std::make_shared<DecoderStructure>();
  std::vector<std::vector<CacheAccessPattern>> patterns_by_method;
  for (const MethodAnalysis& method : analysis.methods) {
    std::vector<CacheAccessPattern>& patterns = patterns_by_method.emplace_back(find_cache_access_patterns(method));
    const MethodLayers& method_layers = decoder->methods.emplace_back(find_method_layers(method, patterns));
    for (std::size_t state_index = 0; state_index < method_layers.state.size(); ++state_index) {
      const LayerState& state = method_layers.state[state_index];
      // Only self-attention has a row per token, so no other buffer is a part of the KV cache.
      if (state.kind == LayerStateKind::CrossAttentionCache) patterns[state_index] = {};
      if (state.layer_indices.size() == 1) patterns[state_index].layer_index = state.layer_indices.front();
    }
    if (method_layers.layers.size() > decoder->get_main_layers().layers.size())
      decoder->main_method_index = std::ssize(decoder->methods) - 1;
  }
  analysis.cache = detect_runner_cache(analysis).or_else([&] { return detect_kv_cache(analysis, patterns_by_method); });
  for (int method_index = 0; method_index < std::ssize(decoder->methods); ++method_index)
    summarize_layer_state(analysis, method_index, decoder->methods[method_index]);
  if (!decoder->methods.empty() && !decoder->get_main_layers().layers.empty()) analysis.decoder = std::move(decoder);
}

std::vector<LayerGroup> group_decoder_layers(const Analysis& analysis) {
  if (!analysis.decoder) return {};
  const std::vector<DecoderLayer>& layers = analysis.decoder->get_main_layers().layers;
  std::vector<LayerGroup> groups;
  std::vector<std::vector<int>> layer_indices_by_group;
  std::map<std::string, std::size_t> group_indices;
  for (int layer_index = 0; layer_index < std::ssize(layers); ++layer_index) {
    const auto [entry, is_new] = group_indices.try_emplace(describe_layer(layers[layer_index]), groups.size());
    if (is_new) {
      groups.push_back({.description = entry->first});
      layer_indices_by_group.emplace_back();
    }
    layer_indices_by_group[entry->second].push_back(layer_index);
    for (const auto& [kind, bytes] : layers[layer_index].state_bytes) groups[entry->second].state_bytes += bytes;
  }
  const DecoderLayer& first = layers.front();
  if (groups.size() == 1 && first.cache_layout && first.state_bytes.size() == 1 && !first.has_cross_attention &&
      !first.experts)
    return {};
  for (std::size_t index = 0; index < groups.size(); ++index)
    groups[index].layer_ranges = format_index_ranges(layer_indices_by_group[index]);
  return groups;
}

std::string describe_active_weights(const Analysis& analysis) {
  if (!analysis.decoder || !analysis.decoder->get_main_layers().has_experts()) return {};
  const MethodLayers& method_layers = analysis.decoder->get_main_layers();
  std::uint64_t expert_bytes = 0, active_expert_bytes = 0;
  for (const DecoderLayer& layer : method_layers.layers) {
    expert_bytes += layer.experts ? layer.experts->bytes : 0;
    active_expert_bytes += layer.experts ? layer.experts->get_active_bytes() : 0;
  }
  return fmt::format("A token uses {} of the {} of experts, so {} of the {} of weights are active.",
                     format_bytes(active_expert_bytes), format_bytes(expert_bytes),
                     format_bytes(method_layers.get_active_weight_bytes()), format_bytes(method_layers.weight_bytes));
}

}  // namespace ptescope::analysis
