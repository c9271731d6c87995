#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/analysis/cache_access_pattern.h"

/// The layers of a decoder. A layer starts at each self-attention, or at each use of convolution or recurrent state
/// that follows a residual addition, and includes the cross-attention and the experts up to the next layer.
namespace ptescope::analysis {

enum class LayerStateKind {
  None,                 ///< The buffer belongs to no layer, as a position counter does.
  SelfAttentionCache,   ///< Keys or values of the decoder's own tokens, or their quantization parameters.
  CrossAttentionCache,  ///< Keys or values of an encoder's output, or their quantization parameters.
  Convolution,          ///< The latest inputs of a causal convolution: new rows are appended, and old ones dropped.
  Recurrent,            ///< Combined arithmetically with each token, as in linear attention or a state-space model.
};
std::string_view get_layer_state_name(LayerStateKind kind);

/// The role of one state buffer.
struct LayerState {
  LayerStateKind kind = LayerStateKind::None;
  std::vector<int> layer_indices;  ///< The layers that store their state in it, ascending.
  bool is_reset_at_position_zero = false;
};

/// The mixture of experts of one layer.
struct ExpertSet {
  std::int64_t count = 0;
  std::int64_t active_count = 0;  ///< The number of experts that the router selects for each token.
  std::uint64_t bytes = 0;        ///< The size of the weights of all `count` experts.

  std::uint64_t get_active_bytes() const;
};

struct DecoderLayer {
  bool has_self_attention = false;
  /// The earlier layer whose keys and values it attends to, if it computes none of its own.
  std::optional<int> cache_source_layer;
  std::optional<CacheLayout> cache_layout;     ///< Nullopt if the layer has no self-attention cache of its own.
  std::optional<std::int64_t> position_count;  ///< The number of tokens that its cache holds.
  bool has_cross_attention = false;
  /// The size of its state, by kind. A buffer of several layers is divided equally among them.
  std::map<LayerStateKind, std::uint64_t> state_bytes;
  /// Whether it has convolution or recurrent state, and position 0 resets all of that state.
  bool is_reset_at_position_zero = false;
  std::optional<ExpertSet> experts;
};

/// The layers of one method. All members are empty if the method is not a decoder.
struct MethodLayers {
  std::vector<DecoderLayer> layers;
  std::vector<LayerState> state;  ///< Parallel to `MethodAnalysis::state`.
  /// The layer index of each attention softmax or fused attention operator. The key is its instruction index in the
  /// method and -1, or else the index of its delegate call and its instruction index in the payload.
  std::map<std::pair<int, int>, int> attention_layers;
  /// The instructions that compute the keys and values of cross-attention in every call, with their FLOP counts. Those
  /// in a conditional branch are excluded.
  std::map<int, double> cross_projection_flops;
  std::uint64_t weight_bytes = 0;  ///< The size of all constants that the method and its payloads read.

  /// Returns `weight_bytes` without the experts that one token does not use.
  std::uint64_t get_active_weight_bytes() const;
  bool has_experts() const;
};

struct DecoderStructure {
  std::vector<MethodLayers> methods;  ///< Parallel to `Analysis::methods`.
  int main_method_index = 0;          ///< The first method that has the most layers.

  const MethodLayers& get_main_layers() const { return methods[main_method_index]; }
  /// Returns the role of `MethodAnalysis::state[state_index]`, or null if the method is not a decoder.
  const LayerState* find_layer_state(int method_index, int state_index) const;
  LayerStateKind get_state_kind(int method_index, int state_index) const;
};

/// Finds the layers of a method whose state has the access patterns `patterns`. Leaves each layer's
/// `cache_layout`, `position_count`, `state_bytes` and `is_reset_at_position_zero` for `analyze_decoder` to set. Finds
/// no layers in a method that calls an opaque delegate.
MethodLayers find_method_layers(const MethodAnalysis& analysis, std::span<const CacheAccessPattern> patterns);

/// Consecutive or scattered layers that have the same description.
struct LayerGroup {
  std::string layer_ranges;       ///< "0–2, 4".
  std::string description;        ///< "attention with a ring cache of 16 positions; 2 of 8 experts".
  std::uint64_t state_bytes = 0;  ///< The total of the group's layers.
};
/// Returns the groups of the main method's layers. Returns nothing if `analysis` has no decoder, or if all layers have
/// only self-attention with equal caches, since the description of the KV cache then says the same.
std::vector<LayerGroup> group_decoder_layers(const Analysis& analysis);
/// "A token uses 12.0 KiB of the 24.0 KiB of experts, so 20.0 KiB of the 32.0 KiB of weights are active." Returns an
/// empty string if `analysis` has no mixture of experts.
std::string describe_active_weights(const Analysis& analysis);

}  // namespace ptescope::analysis
