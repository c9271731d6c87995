#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/decode/convention.h"

namespace ptescope::decode {

struct DecodePipelineOptions {
  std::string method = {};  ///< Name of the decode method. Empty selects one automatically.
  bool stepwise = false;    ///< Processes prompts one token at a time.
};

/// The entry points that process one batch.
struct DecodePipeline {
  EntryPoint decoder;                 ///< Generates tokens. Also processes the prompt tokens that `prefill` does not.
  std::optional<EntryPoint> prefill;  ///< Processes many prompt tokens in one call.
  std::optional<EntryPoint> encoder;  ///< Computes the decoder's EncoderOutput or Embeddings input.
  std::optional<std::int64_t> context_length;  ///< The maximum number of tokens in a sequence, if it is known.
  Token decoder_start_token = 0;               ///< The first decoder token of an encoder-decoder model.
  bool stepwise = false;                       ///< Processes prompts one token at a time.

  bool calls_method(int method_index) const;
  /// False for an encoder-decoder model, whose output is a separate text.
  bool continues_prompt() const { return !decoder.has_role(InputRole::EncoderOutput); }
  bool operator==(const DecodePipeline&) const = default;
};

/// Selects the entry points with the smallest batch size of at least `sequence_count`, or the largest if there is none.
/// Throws an Error that gives the reason if the program cannot be decoded. It is not an error here if the prefill and
/// decode methods have separate caches; see `has_unshared_cache`.
DecodePipeline select_decode_pipeline(const analysis::Analysis& analysis, const CallingConvention& convention,
                                      int sequence_count, const DecodePipelineOptions& options);

/// Like `select_decode_pipeline`, but prefers the method at `method_index` for decode or prefill, if it returns logits
/// and its batch size is at least `sequence_count`.
DecodePipeline select_decode_pipeline_for_method(const analysis::Analysis& analysis,
                                                 const CallingConvention& convention, int method_index,
                                                 int sequence_count, bool stepwise);

/// Returns true if the prefill method writes a cache that the decode method does not read.
bool has_unshared_cache(const analysis::Analysis& analysis, const DecodePipeline& pipeline);
std::string format_unshared_cache_message(const analysis::Analysis& analysis, const DecodePipeline& pipeline);

/// Returns the analysis of the program rewritten so that all methods share one copy of the state. `overrides` are the
/// --match arguments. Throws TransformRejected if a match is proposed (ambiguous), unless `accept_matches` is set.
std::shared_ptr<const analysis::Analysis> create_shared_state_analysis(const analysis::Analysis& analysis,
                                                                       std::span<const std::string> overrides,
                                                                       bool accept_matches);

/// Returns, for example, "prefill(tokens, lengths, pages), then decode(tokens, lengths, start, pages)".
std::string format_decode_pipeline(const analysis::Analysis& analysis, const DecodePipeline& pipeline);

}  // namespace ptescope::decode
