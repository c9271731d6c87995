#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/decode/decoder.h"
#include "core/decode/session.h"

namespace ptescope::decode {

/// The largest error at which two logit vectors or cache rows count as equal. The error of two vectors is their maximum
/// absolute difference divided by their maximum magnitude.
inline constexpr double kDefaultTolerance = 1e-4;

/// The first differences between two decodes of one prompt. Positions are relative to the start of the prompt.
struct DecodeComparison {
  struct TokenDifference {
    std::int64_t position = 0;
    std::optional<Token> actual, reference;  ///< nullopt if the logits were not finite.
  };
  struct LogitDifference {
    std::int64_t position = 0;  ///< Position of the token that is sampled from the logits.
    double error = 0;           ///< The relative error, as the comment on `kDefaultTolerance` defines it.
  };
  struct CacheRowDifference {
    std::int64_t position = 0;
    int layer = 0;  ///< The index of the transformer layer.
    analysis::CacheContent content = analysis::CacheContent::Unknown;
    double error = 0;  ///< The relative error, as the comment on `kDefaultTolerance` defines it.
  };

  Tokens prompt;
  Tokens tokens;  ///< The tokens that the `actual` session of `compare_decodes` generated.
  std::int64_t compared_token_count = 0;
  std::int64_t compared_cache_row_count = 0;
  double max_logit_error = 0;
  std::optional<TokenDifference> token;   ///< nullopt if all compared tokens are equal.
  std::optional<LogitDifference> logits;  ///< nullopt if no logit error exceeds the tolerance.
  /// The KV cache row with the lowest position, then the lowest layer, whose error exceeds the tolerance.
  std::optional<CacheRowDifference> row;
};

/// Starts both sessions on `prompt` with the settings of `actual`, and steps them together until their tokens differ
/// or one finishes. Both sessions must have recording enabled.
DecodeComparison compare_decodes(DecodeSession& actual, const DecodePipeline& actual_pipeline, DecodeSession& reference,
                                 const DecodePipeline& reference_pipeline, const Tokens& prompt, double tolerance,
                                 const std::stop_token& stop = {});

/// Like `compare_decodes`, with `session` running `actual` and with `kDefaultTolerance`. The reference is the decode
/// method of the same name in `reference_analysis`, or that program's default pipeline if it has no such method. If
/// `reference_analysis` is null, the reference is `actual` with the prompt processed one token per call.
DecodeComparison compare_with_reference(DecodeSession& session, const Decoder& actual,
                                        const std::shared_ptr<const analysis::Analysis>& reference_analysis,
                                        const Tokens& prompt, const std::stop_token& stop = {});

/// Returns one sentence each for the tokens, the logits and the cache. `tokenizer` may be null.
std::vector<std::string> format_comparison(const DecodeComparison& comparison, const Tokenizer* tokenizer);

}  // namespace ptescope::decode
