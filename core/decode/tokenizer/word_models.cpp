#include <algorithm>
#include <limits>
#include <ranges>

#include <nlohmann/json.hpp>

#include "core/decode/tokenizer/merges.h"
#include "core/decode/tokenizer/readers.h"
#include "core/decode/tokenizer/stages.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

/// Maps piece names to token IDs, and defines the fallback for out-of-vocabulary text.
struct Vocabulary {
  StringMap<Token> tokens;
  std::optional<Token> unknown_token;
  bool byte_fallback = false;  ///< Out-of-vocabulary characters are encoded as byte pieces, such as "<0xE6>".
  bool fuses_unknown = true;   ///< Consecutive unknown tokens are emitted as one.

  std::optional<Token> find(std::string_view name) const {
    const auto found = tokens.find(name);
    return found == tokens.end() ? std::nullopt : std::optional(found->second);
  }

  /// Appends the byte pieces of the out-of-vocabulary `character`, or otherwise the unknown token, to `out`. If neither
  /// is available, the character is dropped, as in Hugging Face.
  void append_fallback_tokens(std::string_view character, Tokens& out) const {
    const auto has_piece = [&](char byte) { return tokens.contains(format_byte_piece(byte)); };
    if (byte_fallback && std::ranges::all_of(character, has_piece)) {
      for (const char byte : character) out.push_back(*find(format_byte_piece(byte)));
    } else if (unknown_token && !(fuses_unknown && !out.empty() && out.back() == unknown_token)) {
      out.push_back(*unknown_token);
    }
  }
};

struct BpeModel {
  Vocabulary vocabulary;
  std::unordered_map<std::uint64_t, BpeMerge> merges;  ///< Keyed by `make_pair_key`.
  bool ignore_merges = false;  ///< A word that is in the vocabulary is emitted directly, without applying merges.

  static std::uint64_t make_pair_key(Token left, Token right) { return std::uint64_t{kMaxPieceCount} * left + right; }

  /// Adds one entry of the file's "merges" list: either the string "LEFT RIGHT" or the array [LEFT, RIGHT].
  void add_merge(const nlohmann::json& merge, double rank) {
    std::string left, right;
    if (merge.is_string()) {
      left = merge;
      right = left.substr(left.find(' ') + 1);
      left = left.substr(0, left.find(' '));
    } else {
      left = merge.at(0);
      right = merge.at(1);
    }
    const auto left_token = vocabulary.find(left), right_token = vocabulary.find(right),
               merged_token = vocabulary.find(left + right);
    if (!left_token || !right_token || !merged_token)
      throw_error("the merge of '{}' and '{}' is not in the vocabulary", left, right);
    merges[make_pair_key(*left_token, *right_token)] = {rank, *merged_token};
  }

  Tokens operator()(std::string_view word) const {
    if (const auto exact_match = ignore_merges ? vocabulary.find(word) : std::nullopt) return {*exact_match};
    Tokens initial_tokens;
    for (const std::string_view character : split_characters(word)) {
      if (const auto token = vocabulary.find(character)) {
        initial_tokens.push_back(*token);
      } else {
        vocabulary.append_fallback_tokens(character, initial_tokens);
      }
    }
    return merge_pairs(std::move(initial_tokens), [&](Token left, Token right) {
      const auto merge = merges.find(make_pair_key(left, right));
      return merge == merges.end() ? std::nullopt : std::optional(merge->second);
    });
  }
};

struct UnigramModel {
  Vocabulary vocabulary;
  std::vector<double> scores;  ///< The log probability of each piece, indexed by token ID.
  double unknown_score = 0;    ///< The score of an out-of-vocabulary character.
  std::size_t max_piece_bytes = 0;

  /// Returns the segmentation of `word` with the maximum total score (Viterbi algorithm).
  Tokens operator()(std::string_view word) const {
    struct ViterbiNode {
      double score = -std::numeric_limits<double>::infinity();
      std::size_t start = 0;       ///< Byte offset in `word` of the last piece.
      std::optional<Token> token;  ///< The last piece; nullopt for an out-of-vocabulary character.
    };
    std::vector<ViterbiNode> best_nodes(word.size() + 1);  // Indexed by the end offset of the last piece.
    best_nodes[0].score = 0;
    for (const std::string_view character : split_characters(word)) {
      const std::size_t start_offset = character.data() - word.data();
      const auto relax_edge = [&](std::size_t length, double score, std::optional<Token> token) {
        const double total_score = best_nodes[start_offset].score + score;
        if (total_score > best_nodes[start_offset + length].score)
          best_nodes[start_offset + length] = {total_score, start_offset, token};
      };
      for (std::size_t length = character.size(); length <= std::min(max_piece_bytes, word.size() - start_offset);
           ++length) {
        if (const auto token = vocabulary.find(word.substr(start_offset, length)))
          relax_edge(length, scores[*token], token);
      }
      if (!vocabulary.find(character)) relax_edge(character.size(), unknown_score, std::nullopt);
    }
    std::vector<std::size_t> end_offsets;
    for (std::size_t end_offset = word.size(); end_offset > 0; end_offset = best_nodes[end_offset].start)
      end_offsets.push_back(end_offset);
    Tokens tokens;
    for (const std::size_t end_offset : end_offsets | std::views::reverse) {
      if (best_nodes[end_offset].token) {
        tokens.push_back(*best_nodes[end_offset].token);
      } else {
        vocabulary.append_fallback_tokens(
            word.substr(best_nodes[end_offset].start, end_offset - best_nodes[end_offset].start), tokens);
      }
    }
    return tokens;
  }
};

WordModel read_bpe_model(const nlohmann::json& json) {
  for (const char* feature : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const nlohmann::json& value = get_member(json, feature);
    if (!value.is_null() && value != 0 && value != nlohmann::json(""))
      throw_error("the BPE option {} is not supported", feature);
  }
  BpeModel model{.vocabulary = {.byte_fallback = get_bool_member(json, "byte_fallback"),
                                .fuses_unknown = get_bool_member(json, "fuse_unk")},
                 .ignore_merges = get_bool_member(json, "ignore_merges")};
  std::vector<std::string> names;
  for (const auto& [name, id] : json.at("vocab").get_ref<const nlohmann::json::object_t&>()) {
    const Token token = read_token_id(id);
    if (token >= std::ssize(names)) names.resize(token + 1);
    names[token] = name;
    model.vocabulary.tokens.emplace(name, token);
  }
  if (const auto& unknown = get_member(json, "unk_token"); !unknown.is_null()) {
    model.vocabulary.unknown_token = model.vocabulary.find(unknown.get<std::string>());
  }
  for (double rank = 0; const nlohmann::json& merge : json.at("merges")) model.add_merge(merge, rank++);
  return {std::move(names), std::move(model)};
}

WordModel read_unigram_model(const nlohmann::json& json) {
  // As in SentencePiece, an out-of-vocabulary character scores this much below the lowest-scoring piece.
  constexpr double kUnknownPenalty = 10;
  constexpr std::size_t kMaxPieceBytes = 1024;
  UnigramModel model{.vocabulary = {.byte_fallback = get_bool_member(json, "byte_fallback")}};
  std::vector<std::string> names;
  for (const nlohmann::json& entry : json.at("vocab")) {
    const Token token = read_token_id(names.size());
    model.vocabulary.tokens[names.emplace_back(entry.at(0).get<std::string>())] = token;
    model.scores.push_back(entry.at(1));
    model.max_piece_bytes = std::max(model.max_piece_bytes, names.back().size());
  }
  if (names.empty()) throw_error("the vocabulary is empty");
  if (model.max_piece_bytes > kMaxPieceBytes)
    throw_error("a piece has {} bytes, which exceeds the limit of {}", model.max_piece_bytes, kMaxPieceBytes);
  model.unknown_score = std::ranges::min(model.scores) - kUnknownPenalty;
  if (const auto& unknown = get_member(json, "unk_id"); !unknown.is_null()) {
    model.vocabulary.unknown_token = read_token_id(unknown);
    if (model.vocabulary.unknown_token >= std::ssize(names))
      throw_error("unk_id {} is outside the vocabulary of {}", *model.vocabulary.unknown_token, names.size());
  }
  return {std::move(names), std::move(model)};
}

}  // namespace

WordModel read_word_model(const nlohmann::json& model) {
  // Older files omit the model type.
  const char* default_type = model.contains("merges") ? "BPE" : model.at("vocab").is_array() ? "Unigram" : "WordPiece";
  const std::string type = model.value("type", default_type);
  if (type == "BPE") return read_bpe_model(model);
  if (type == "Unigram") return read_unigram_model(model);
  throw_error("the model {} is not supported", type);
}

}  // namespace ptescope::decode
