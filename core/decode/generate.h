#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/decode/session.h"
#include "core/decode/tokenizer/prompt.h"

namespace ptescope::decode {

/// Returns the beginning-of-sequence (BOS) token of `convention`. Returns that of `tokenizer` instead if `convention`
/// has none or the tokenizer defines a prompt prefix. `tokenizer` may be null.
std::optional<Token> get_bos_token(const CallingConvention& convention, const Tokenizer* tokenizer);
/// Returns the end-of-sequence tokens of `convention`, or those of `tokenizer` if `convention` has none, followed by
/// the tokenizer's end-of-turn token for `chat`, if any. `tokenizer` may be null.
Tokens get_stop_tokens(const CallingConvention& convention, const Tokenizer* tokenizer, ChatFormat chat);

struct GenerationResult {
  Tokens prompt;
  Tokens tokens;  ///< The generated tokens. A stop token, if any, is included as the last.
  FinishReason finish_reason = FinishReason::None;
  /// Measured over the steps after the first generated token; 0 if there were none.
  double tokens_per_second = 0;
  double first_token_seconds = 0;  ///< Time from the batch's first decode step to the first generated token.

  /// Returns the generated text, excluding the stop token. `is_continuation` is true if the text follows earlier text,
  /// in which case its leading space is preserved.
  std::string decode_text(const Tokenizer& tokenizer, bool is_continuation) const;
};

/// Decodes each prompt until it finishes, in batches of the pipeline's batch size. `on_token` is called with the
/// prompt index and each new token. Throws an Error if a breakpoint is hit.
std::vector<GenerationResult> generate_tokens(DecodeSession& session, const DecodePipeline& pipeline,
                                              std::span<const Tokens> prompts,
                                              const std::function<void(int, Token)>& on_token = {});

/// Returns the greedy continuation of `prompt`, up to `max_tokens` tokens.
std::string complete_text(std::shared_ptr<const analysis::Analysis> analysis, const SourceFile& tokenizer_file,
                          std::string_view prompt, int max_tokens);

}  // namespace ptescope::decode
