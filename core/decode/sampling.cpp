#include "core/decode/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "core/support/error.h"

namespace ptescope::decode {
namespace {

/// Returns a number in [0, 1) that is identical across standard library implementations.
double draw_uniform(std::int64_t seed, std::int64_t position) {
  std::seed_seq seeds{seed, seed >> 32, position};
  // The top 53 random bits fill the significand of a double.
  return std::ldexp(static_cast<double>(std::mt19937_64(seeds)() >> 11), -53);
}

}  // namespace

void SamplingOptions::validate() const {
  if (!(temperature >= 0) || std::isinf(temperature))
    throw_error("the temperature must be 0 or more, not {}", temperature);
  if (top_k < 0) throw_error("top-k must be 0 or more, not {}", top_k);
  if (!(top_p > 0 && top_p <= 1)) throw_error("top-p must be above 0 and at most 1, not {}", top_p);
}

TokenDistribution::TokenDistribution(std::vector<float> logits) : logits_(std::move(logits)) {
  if (!logits_.empty()) max_logit_ = std::ranges::max(logits_);
  for (const float logit : logits_) exp_sum_ += std::exp(logit - max_logit_);
}

Tokens TokenDistribution::rank_tokens(std::size_t count) const {
  Tokens tokens(std::min(count, logits_.size()));
  const auto token_ids = std::views::iota(Token{0}, static_cast<Token>(logits_.size()));
  const auto is_more_probable = [&](Token a, Token b) {
    return logits_[a] != logits_[b] ? logits_[a] > logits_[b] : a < b;
  };
  std::partial_sort_copy(token_ids.begin(), token_ids.end(), tokens.begin(), tokens.end(), is_more_probable);
  return tokens;
}

TokenCandidate TokenDistribution::make_candidate(Token token) const {
  return {token, static_cast<float>(std::exp(logits_[token] - max_logit_) / exp_sum_)};
}

std::vector<TokenCandidate> TokenDistribution::get_top_candidates(std::size_t count) const {
  std::vector<TokenCandidate> candidates;
  for (const Token token : rank_tokens(count)) candidates.push_back(make_candidate(token));
  return candidates;
}

TokenCandidate TokenDistribution::sample_token(const SamplingOptions& sampling, std::int64_t position) const {
  if (sampling.temperature == 0) return get_top_candidates(1).front();
  const Tokens tokens = rank_tokens(sampling.top_k > 0 ? sampling.top_k : logits_.size());
  std::vector<double> cumulative_weights;
  double total_weight = 0;
  for (const Token token : tokens)
    cumulative_weights.push_back(total_weight += std::exp((logits_[token] - max_logit_) / sampling.temperature));
  const auto top_p_cutoff = std::ranges::lower_bound(cumulative_weights, sampling.top_p * total_weight);
  const auto sampled =
      std::upper_bound(cumulative_weights.begin(), top_p_cutoff, draw_uniform(sampling.seed, position) * *top_p_cutoff);
  return make_candidate(tokens[sampled - cumulative_weights.begin()]);
}

}  // namespace ptescope::decode
