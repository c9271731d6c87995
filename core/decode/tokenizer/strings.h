#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

/// String utilities shared by the tokenizers.
namespace ptescope::decode {

/// Returns the byte length of the first UTF-8 character of `text`, or 0 if it does not start with a valid one.
std::size_t get_character_bytes(std::string_view text);
void require_utf8(std::string_view text);
/// Splits `text` into its UTF-8 characters. Throws if it is not valid UTF-8.
std::vector<std::string_view> split_characters(std::string_view text);
/// Returns the first code point of `character`, or -1 if it is not valid UTF-8.
std::int32_t decode_code_point(std::string_view character);
std::string encode_utf8(std::int32_t code_point);

/// Returns `text` without its leading Unicode whitespace.
std::string_view strip_left(std::string_view text);
/// Returns `text` without its trailing Unicode whitespace.
std::string_view strip_right(std::string_view text);
std::string replace_all(std::string_view text, std::string_view pattern, std::string_view replacement);

/// Returns nullopt if `text` is not valid Base64 or encodes no bytes.
std::optional<std::string> decode_base64(std::string_view text);

struct StringHash : std::hash<std::string_view> {
  using is_transparent = void;
};
/// A string-keyed map that supports lookup by string_view.
template <class T>
using StringMap = std::unordered_map<std::string, T, StringHash, std::equal_to<>>;

/// A substring that is either a regex match or the text between two matches.
struct TextSegment {
  std::string_view text;
  bool is_match = false;
};

/// A regular expression over Unicode text. Thread-safe.
class UnicodeRegex {
 public:
  enum class Syntax { Regex, Literal };
  explicit UnicodeRegex(std::string_view source, Syntax syntax = Syntax::Regex);

  /// Splits `text` into non-empty segments that cover all of it.
  std::vector<TextSegment> split(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;  ///< The compiled pattern, a `pcre2_code`.
};

}  // namespace ptescope::decode
