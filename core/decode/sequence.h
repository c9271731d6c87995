#pragma once

#include <cstdint>
#include <vector>

#include "core/decode/sampling.h"

namespace ptescope::decode {

/// The origin of a token. A Forced token is one that the user selected in place of the sampled token.
enum class TokenSource { Prompt, Sampled, Forced };

struct SequenceToken {
  Token token = 0;
  TokenSource source = TokenSource::Prompt;
  /// The model's probability for the token; 0 in a prompt, and for a forced token that was not among the candidates.
  float probability = 0;
  int history_step = 0;  ///< Index of the history step that added the token.
  bool operator==(const SequenceToken&) const = default;
};

/// One sequence of a batch. An unused batch entry has no tokens and receives padding.
struct Sequence {
  std::vector<SequenceToken> tokens;
  std::int64_t prompt_length = 0;
  std::int64_t processed_token_count = 0;  ///< Number of leading tokens that the model has processed.
  std::vector<int> pages;                  ///< The sequence's row of the page table of a paged KV cache.

  std::int64_t get_length() const { return std::ssize(tokens); }
  std::int64_t get_generated_count() const { return get_length() - prompt_length; }
  /// Returns the token IDs starting at `first_position`.
  Tokens get_token_ids(std::int64_t first_position = 0) const {
    Tokens result;
    for (std::int64_t position = first_position; position < get_length(); ++position)
      result.push_back(tokens[position].token);
    return result;
  }
};

}  // namespace ptescope::decode
