#pragma once

#include <functional>
#include <optional>

#include "core/decode/tokenizer/tokenizer.h"

namespace ptescope::decode {

struct BpeMerge {
  double rank = 0;   ///< Merges of lower rank are applied first.
  Token result = 0;  ///< The token that replaces the pair.
};
using MergeLookup = std::function<std::optional<BpeMerge>(Token left, Token right)>;

/// Byte-pair encoding: repeatedly merges the adjacent pair of lowest rank (leftmost on a tie) until no pair merges.
Tokens merge_pairs(Tokens tokens, const MergeLookup& find_merge);

}  // namespace ptescope::decode
