#pragma once

#include <functional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "core/decode/tokenizer/strings.h"
#include "core/decode/tokenizer/tokenizer.h"

/// The stages of a Hugging Face tokenizer.json, in processing order.
namespace ptescope::decode {

using Normalizer = std::function<std::string(std::string_view)>;
Normalizer read_normalizer(const nlohmann::json& step);

/// Splits `word` into words. `is_first` is true if `word` starts the input text.
using PreTokenizer = std::function<std::vector<std::string>(std::string_view word, bool is_first)>;
PreTokenizer read_pre_tokenizer(const nlohmann::json& step);

/// The "model" stage, which encodes one word as tokens.
struct WordModel {
  std::vector<std::string> names;  ///< The piece names, indexed by token ID.
  std::function<Tokens(std::string_view word)> encode;
};
WordModel read_word_model(const nlohmann::json& model);

/// Returns `object[key]`, or a JSON null if `key` is absent.
const nlohmann::json& get_member(const nlohmann::json& object, const char* key);
bool get_bool_member(const nlohmann::json& object, const char* key, bool default_value = false);
/// Reads a token ID. Throws unless `id` is an unsigned integer below `kMaxPieceCount`.
Token read_token_id(const nlohmann::json& id);
/// Reads the `pattern` member of `step`.
UnicodeRegex read_pattern(const nlohmann::json& step);
/// Returns when a Metaspace step prepends its marker to a word: "always", "first" or "never".
std::string get_prepend_scheme(const nlohmann::json& step);

/// Maps each byte to the printable character that byte-level tokenizers use for it.
std::string encode_byte_level(std::string_view bytes);
/// The inverse of `encode_byte_level`. Returns `name` unchanged if it contains an unmapped character.
std::string decode_byte_level(const std::string& name);

}  // namespace ptescope::decode
