#include "core/decode/tokenizer/merges.h"

#include <queue>

namespace ptescope::decode {

Tokens merge_pairs(Tokens tokens, const MergeLookup& find_merge) {
  constexpr Token kMerged = -1;  // Marks a token that was merged into its left neighbor.
  struct MergeCandidate {
    double rank;
    int index;  ///< Index of `left` in `tokens`.
    Token left, right, result;
    auto operator<=>(const MergeCandidate&) const = default;
  };
  const int token_count = static_cast<int>(tokens.size());
  // A doubly linked list of the remaining tokens. Its ends link to -1 and to `token_count`.
  std::vector<int> previous_indices(token_count), next_indices(token_count);
  std::priority_queue<MergeCandidate, std::vector<MergeCandidate>, std::greater<>> candidates;
  const auto enqueue_candidate = [&](int index) {
    if (index < 0 || next_indices[index] == token_count) return;
    const Token left = tokens[index], right = tokens[next_indices[index]];
    if (const auto merge = find_merge(left, right)) candidates.push({merge->rank, index, left, right, merge->result});
  };
  for (int index = 0; index < token_count; ++index) {
    previous_indices[index] = index - 1;
    next_indices[index] = index + 1;
    enqueue_candidate(index);
  }
  while (!candidates.empty()) {
    const MergeCandidate candidate = candidates.top();
    candidates.pop();
    const int next_index = next_indices[candidate.index];
    // Skip a candidate whose tokens have changed since it was enqueued.
    if (tokens[candidate.index] != candidate.left || next_index == token_count || tokens[next_index] != candidate.right)
      continue;
    tokens[candidate.index] = candidate.result;
    tokens[next_index] = kMerged;
    next_indices[candidate.index] = next_indices[next_index];
    if (next_indices[next_index] < token_count) previous_indices[next_indices[next_index]] = candidate.index;
    enqueue_candidate(previous_indices[candidate.index]);
    enqueue_candidate(candidate.index);
  }
  std::erase(tokens, kMerged);
  return tokens;
}

}  // namespace ptescope::decode
