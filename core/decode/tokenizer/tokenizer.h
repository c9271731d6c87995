#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/program.h"

namespace ptescope::decode {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

/// One entry of a tokenizer's vocabulary.
struct Piece {
  std::string name;         ///< As written in the file: "Ġthe", "<0x0A>".
  std::string bytes;        ///< The decoded bytes, which may be an incomplete UTF-8 character.
  bool is_special = false;  ///< True for a control token, such as "<s>", as opposed to text.
};

/// A tokenizer loaded from any supported file format. Thread-safe.
struct Tokenizer {
  std::string kind;           ///< The display name of the format, such as "Hugging Face BPE" or "tiktoken".
  std::vector<Piece> pieces;  ///< Indexed by token ID.
  std::optional<Token> bos;   ///< The beginning-of-sequence token.
  Tokens eos_tokens;          ///< End-of-text and end-of-turn tokens, in order of preference.
  /// The tokens that the file's post-processor adds before and after a text.
  Tokens prefix;
  Tokens suffix;
  bool adds_prefix_space = false;  ///< Encoding prepends a space, and decoding removes it.
  /// The format-specific encoder. `encode` checks that the text is valid UTF-8, and then calls this function.
  std::function<Tokens(std::string_view)> encode_valid_utf8;

  /// Encodes `text` without adding `prefix` or `suffix`. Throws if `text` is not valid UTF-8.
  Tokens encode(std::string_view text) const;
  std::string decode(std::span<const Token> tokens) const;
  std::optional<Token> find_special_token(std::string_view name) const;
  /// Formats one token for display. Bytes of an incomplete character are written as "<0xE6>", and a token without a
  /// named piece as "#" and its ID.
  std::string format_token(Token token) const;
};

/// Decodes tokens to text incrementally. A character that spans tokens is buffered until it is complete.
class StreamingDetokenizer {
 public:
  /// `is_continuation` means that other text precedes the stream, so a leading space is preserved.
  StreamingDetokenizer(const Tokenizer& tokenizer, bool is_continuation)
      : tokenizer_(tokenizer), should_drop_space_(tokenizer.adds_prefix_space && !is_continuation) {}

  /// Adds `token` to the stream and returns the text that it completes, as valid UTF-8. Invalid bytes and unknown
  /// tokens are replaced by U+FFFD.
  std::string push(Token token);
  /// Ends the stream. Returns U+FFFD if an incomplete character is still buffered, and otherwise an empty string.
  std::string finish();

 private:
  const Tokenizer& tokenizer_;
  bool should_drop_space_;  ///< Whether to remove a space at the start of the next non-empty piece.
  std::string pending_bytes_;
};

/// Reads a Hugging Face tokenizer.json, or a SentencePiece, tiktoken or llama2.c file; the content determines the
/// format. Throws an Error that names any unsupported feature that would affect the tokens.
Tokenizer read_tokenizer(const SourceFile& file);
Tokenizer load_tokenizer(const std::filesystem::path& path);

/// Searches the directory of `program_path` for the tokenizer file names that exporters and model hubs use.
std::optional<std::filesystem::path> find_tokenizer_file(const std::filesystem::path& program_path);

}  // namespace ptescope::decode
