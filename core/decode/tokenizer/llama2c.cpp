#include <cmath>

#include "core/decode/tokenizer/merges.h"
#include "core/decode/tokenizer/readers.h"
#include "core/decode/tokenizer/strings.h"
#include "core/support/error.h"

/// A llama2.c tokenizer file is a header followed by each piece's score (float32), length (uint32) and bytes.
/// ExecuTorch's header holds four uint32 values: the vocabulary size, BOS, EOS and the maximum piece length. The
/// original llama2.c header holds only the maximum piece length, and its BOS and EOS tokens are 1 and 2.
namespace ptescope::decode {
namespace {

struct ScoredPieces {
  std::vector<std::string> names;  ///< Indexed by token ID.
  std::vector<float> scores;       ///< Indexed by token ID. The piece with the highest score is merged first.
  StringMap<Token> tokens;         ///< The token ID of each piece name.

  Tokens encode(std::string_view text) const {
    if (text.empty()) return {};
    const std::string prefixed_text = fmt::format(" {}", text);
    Tokens initial_tokens;
    for (const std::string_view character : split_characters(prefixed_text)) {
      if (const auto match = tokens.find(character); match != tokens.end()) {
        initial_tokens.push_back(match->second);
        continue;
      }
      for (const char byte : character) {
        const auto fallback = tokens.find(format_byte_piece(byte));
        if (fallback == tokens.end()) throw_error("the tokenizer has no token for '{}'", character);
        initial_tokens.push_back(fallback->second);
      }
    }
    return merge_pairs(std::move(initial_tokens), [&](Token left, Token right) -> std::optional<BpeMerge> {
      const auto merged = tokens.find(names[left] + names[right]);
      if (merged == tokens.end()) return std::nullopt;
      return BpeMerge{-scores[merged->second], merged->second};
    });
  }
};

}  // namespace

Tokenizer read_llama2c(const Blob& file) {
  // With the original 4-byte header, the first piece, "<unk>", follows its score and length at offset 12.
  const bool has_short_header = file.as_string_view().substr(12).starts_with("<unk>");
  // The original header has no vocabulary size, so pieces are then read up to the end of the file.
  const std::uint32_t vocab_size = has_short_header ? kMaxPieceCount : file.read<std::uint32_t>(0);
  const std::uint32_t bos = has_short_header ? 1 : file.read<std::uint32_t>(4);
  const std::uint32_t eos = has_short_header ? 2 : file.read<std::uint32_t>(8);
  if (vocab_size > kMaxPieceCount)
    throw_error("the llama2.c header declares {} tokens, which exceeds the limit of {}", vocab_size, kMaxPieceCount);

  Tokenizer tokenizer{.kind = "llama2.c", .adds_prefix_space = true};
  ScoredPieces table;
  for (std::uint64_t offset = has_short_header ? 4 : 16; offset < file.size() && table.names.size() < vocab_size;) {
    const auto token = static_cast<Token>(table.names.size());
    if (!file.has_range(offset, 8) || !file.has_range(offset + 8, file.read<std::uint32_t>(offset + 4))) {
      throw_error("the llama2.c file is truncated inside token {}", token);
    }
    const std::string name(file.slice(offset + 8, file.read<std::uint32_t>(offset + 4)).as_string_view());
    if (std::isnan(table.scores.emplace_back(file.read<float>(offset))))
      throw_error("the score of token {} is NaN", token);
    table.names.push_back(name);
    table.tokens.emplace(name, token);
    const bool is_special = token == bos || token == eos;
    tokenizer.pieces.push_back({name, is_special ? "" : expand_byte_piece(name), is_special});
    offset += 8 + name.size();
  }
  if (table.names.empty() || (!has_short_header && table.names.size() < vocab_size)) {
    throw_error("the llama2.c file is truncated after {} tokens", table.names.size());
  }
  if (bos < table.names.size()) tokenizer.bos = static_cast<Token>(bos);
  if (eos < table.names.size()) tokenizer.eos_tokens = {static_cast<Token>(eos)};
  tokenizer.encode_valid_utf8 = [table = std::move(table)](std::string_view text) { return table.encode(text); };
  return tokenizer;
}

}  // namespace ptescope::decode
