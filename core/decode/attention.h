#pragma once

#include <string>
#include <vector>

#include "core/decode/session.h"

namespace ptescope::decode {

/// An instruction that computes attention weights: a softmax over keys, or a fused attention operator.
struct AttentionSite {
  /// Such as "Layer 3", or "Layer 3, part 2" if a layer has several sites, as when it also attends to an encoder.
  std::string name;
  int layer = 0;       ///< The zero-based index of the transformer layer.
  CallSite call_site;  ///< The attention instruction, or the delegate call that contains it.
  /// If `call_site` is a delegate call: the index of the attention instruction within the delegate's payload.
  std::optional<int> inner_instruction;
};

/// Returns the attention sites of the method at `method_index`, in execution order.
std::vector<AttentionSite> find_attention_sites(const analysis::Analysis& analysis, int method_index);

/// The attention weights of one query token for each head and key. Key indices match those of the KV cache.
struct AttentionWeights {
  std::int64_t position = 0;  ///< Position of the query token.
  std::int64_t head_count = 0;
  std::int64_t key_count = 0;
  std::vector<float> weights;  ///< Shape [head_count, key_count].
};

/// Returns the weights for the last token of sequence `batch_index` in the session's current call. A softmax output is
/// read directly; the weights of a fused operator are recomputed from its queries and keys.
AttentionWeights read_attention_weights(DecodeSession& session, const AttentionSite& site, int batch_index);

}  // namespace ptescope::decode
