#pragma once

#include <optional>
#include <string_view>

#include "core/decode/tokenizer/tokenizer.h"

namespace ptescope::decode {

/// The limit on a tokenizer's vocabulary size: about four times the vocabulary of the largest common models.
inline constexpr Token kMaxPieceCount = 1 << 20;

/// The character that SentencePiece substitutes for a space.
inline constexpr std::string_view kSpaceMarker = "▁";

Tokenizer read_hugging_face(std::string_view json);
Tokenizer read_sentencepiece(std::string_view proto);
Tokenizer read_tiktoken(std::string_view lines);
Tokenizer read_llama2c(const Blob& file);

/// Returns the name of the byte fallback piece for `byte`, such as "<0x0A>".
std::string format_byte_piece(char byte);
/// Converts a byte fallback piece name to its byte. Returns any other name unchanged.
std::string expand_byte_piece(std::string name);

/// Searches the special tokens for conventional names. Sets `tokenizer.bos` if it is unset, and appends each
/// end-of-text or end-of-turn token to `tokenizer.eos_tokens`.
void infer_special_tokens(Tokenizer& tokenizer);

}  // namespace ptescope::decode
