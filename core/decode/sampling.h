#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/decode/tokenizer/tokenizer.h"

namespace ptescope::decode {

struct SamplingOptions {
  double temperature = 0;  ///< 0 selects greedy decoding.
  std::int64_t top_k = 0;  ///< 0 disables top-k filtering.
  double top_p = 1;        ///< Cumulative probability for nucleus sampling; 1 disables it.
  std::int64_t seed = 0;

  /// Throws if a value is out of range.
  void validate() const;
};

struct TokenCandidate {
  Token token = 0;
  float probability = 0;  ///< Softmax probability at temperature 1.
  bool operator==(const TokenCandidate&) const = default;
};

/// The next-token probability distribution defined by one row of logits.
class TokenDistribution {
 public:
  explicit TokenDistribution(std::vector<float> logits);

  /// Returns false if a logit is NaN or +infinity, or all are -infinity. No other member function may then be called.
  bool is_valid() const { return exp_sum_ >= 1; }
  /// Returns up to `count` candidates in descending order of probability; the lower token ID wins a tie.
  std::vector<TokenCandidate> get_top_candidates(std::size_t count) const;
  /// Samples the token for sequence position `position`. The random number depends only on `sampling.seed` and
  /// `position`, so the result is independent of batching and is reproduced after a rewind.
  TokenCandidate sample_token(const SamplingOptions& sampling, std::int64_t position) const;

 private:
  /// Returns up to `count` tokens in descending order of logit.
  Tokens rank_tokens(std::size_t count) const;
  TokenCandidate make_candidate(Token token) const;

  std::vector<float> logits_;
  float max_logit_ = 0;
  double exp_sum_ = 0;  ///< The sum of exp(logit - max_logit_), which is at least 1 for valid logits.
};

}  // namespace ptescope::decode
