#include <charconv>
#include <ranges>

#include "core/decode/tokenizer/added_tokens.h"
#include "core/decode/tokenizer/merges.h"
#include "core/decode/tokenizer/readers.h"
#include "core/decode/tokenizer/strings.h"
#include "core/support/error.h"

/// A tiktoken file contains only the bytes and the rank of each token. Like ExecuTorch, this reader adds Llama 3's
/// word-splitting regular expression and its 256 special tokens.
namespace ptescope::decode {
namespace {

constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

std::vector<std::string> get_llama3_special_tokens() {
  std::vector<std::string> names = {"begin_of_text",
                                    "end_of_text",
                                    "reserved_special_token_0",
                                    "reserved_special_token_1",
                                    "finetune_right_pad_id",
                                    "step_id",
                                    "start_header_id",
                                    "end_header_id",
                                    "eom_id",
                                    "eot_id",
                                    "python_tag",
                                    "image"};
  for (int reserved_index = 2; names.size() < 256; ++reserved_index) {
    names.push_back(fmt::format("reserved_special_token_{}", reserved_index));
  }
  for (std::string& name : names) name = fmt::format("<|{}|>", name);
  return names;
}

struct RankTable {
  std::vector<std::string> bytes;  ///< The bytes of each token, indexed by rank, which is also the token ID.
  StringMap<Token> ranks;          ///< The inverse of `bytes`.

  void read_line(std::string_view line, int line_number) {
    const std::size_t separator_offset = std::min(line.find_first_of(" \t"), line.size());
    const std::string_view digits = strip_left(line.substr(separator_offset));
    const auto piece = decode_base64(line.substr(0, separator_offset));
    Token rank = -1;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), rank).ptr;
    if (!piece || end != digits.data() + digits.size() || rank < 0 || rank >= kMaxPieceCount) {
      throw_error("line {} is not a base64 token and a rank", line_number);
    }
    if (rank >= std::ssize(bytes)) bytes.resize(rank + 1);
    if (!bytes[rank].empty() || !ranks.emplace(*piece, rank).second)
      throw_error("line {} repeats a token or a rank", line_number);
    bytes[rank] = *piece;
  }

  Tokens encode_word(std::string_view word) const {
    if (const auto exact_match = ranks.find(word); exact_match != ranks.end()) return {exact_match->second};
    Tokens initial_tokens;
    for (const char& byte : word) initial_tokens.push_back(ranks.find(std::string_view(&byte, 1))->second);
    return merge_pairs(std::move(initial_tokens), [&](Token left, Token right) -> std::optional<BpeMerge> {
      const auto merged = ranks.find(bytes[left] + bytes[right]);
      if (merged == ranks.end()) return std::nullopt;
      return BpeMerge{static_cast<double>(merged->second), merged->second};
    });
  }
};

}  // namespace

Tokenizer read_tiktoken(std::string_view lines) {
  RankTable table;
  for (int line_number = 1; const auto line : std::views::split(lines, '\n')) {
    if (const auto text = strip_right(strip_left(std::string_view(line))); !text.empty())
      table.read_line(text, line_number);
    ++line_number;
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (!table.ranks.contains(std::string(1, static_cast<char>(byte))))
      throw_error("the vocabulary has no token for byte {}", byte);
  }
  if (table.ranks.size() != table.bytes.size())
    throw_error("the ranks are not contiguous: {} tokens, but the maximum rank is {}", table.ranks.size(),
                table.bytes.size() - 1);

  Tokenizer tokenizer{.kind = "tiktoken"};
  for (const std::string& bytes : table.bytes) tokenizer.pieces.push_back({bytes, bytes});
  AddedTokenMatcher special_tokens;
  for (const std::string& name : get_llama3_special_tokens()) {
    special_tokens.add_token({name, static_cast<Token>(tokenizer.pieces.size())});
    tokenizer.pieces.push_back({name, name, /*is_special=*/true});
  }
  infer_special_tokens(tokenizer);
  const auto encode_words = [table = std::move(table), word_regex = UnicodeRegex(kLlama3Pattern)](std::string_view text,
                                                                                                  bool, Tokens& out) {
    for (const TextSegment& word : word_regex.split(text)) {
      const Tokens tokens = table.encode_word(word.text);
      out.append_range(tokens);
    }
  };
  tokenizer.encode_valid_utf8 =
      [special_tokens, encode_segment = AddedTokenMatcher::SegmentEncoder(encode_words)](std::string_view text) {
        Tokens tokens;
        special_tokens.encode(text, encode_segment, tokens);
        return tokens;
      };
  return tokenizer;
}

}  // namespace ptescope::decode
