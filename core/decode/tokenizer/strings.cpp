#include "core/decode/tokenizer/strings.h"

#include <array>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <openssl/evp.h>
#include <pcre2.h>
#include <utf8proc.h>

#include "core/support/error.h"

namespace ptescope::decode {
namespace {

const std::uint8_t* as_unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.empty() ? "" : text.data());
}

/// Returns true if the first character of `character` is Unicode whitespace. 0x85 is the next line (NEL) character.
bool is_whitespace(std::string_view character) {
  const std::int32_t code_point = decode_code_point(character);
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string get_pcre_error_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

std::size_t get_character_bytes(std::string_view text) {
  std::int32_t code_point = 0;
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(as_unsigned_bytes(text), std::ssize(text), &code_point), 0);
}

void require_utf8(std::string_view text) { split_characters(text); }

std::vector<std::string_view> split_characters(std::string_view text) {
  std::vector<std::string_view> result;
  for (std::size_t offset = 0; offset < text.size(); offset += result.back().size()) {
    const std::size_t length = get_character_bytes(text.substr(offset));
    if (length == 0) throw_error("the text is not UTF-8 at byte {}", offset);
    result.push_back(text.substr(offset, length));
  }
  return result;
}

std::int32_t decode_code_point(std::string_view character) {
  std::int32_t code_point = -1;
  utf8proc_iterate(as_unsigned_bytes(character), std::ssize(character), &code_point);
  return code_point;
}

std::string encode_utf8(std::int32_t code_point) {
  std::array<std::uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data())};
}

std::string_view strip_left(std::string_view text) {
  while (!text.empty() && is_whitespace(text)) text.remove_prefix(get_character_bytes(text));
  return text;
}

std::string_view strip_right(std::string_view text) {
  while (!text.empty()) {
    std::size_t last_offset = text.size() - 1;
    // Move back over UTF-8 continuation bytes.
    while (last_offset > 0 && (text[last_offset] & 0xC0) == 0x80) --last_offset;
    if (!is_whitespace(text.substr(last_offset))) break;
    text = text.substr(0, last_offset);
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view pattern, std::string_view replacement) {
  std::string result;
  for (std::size_t offset = 0; !pattern.empty() && (offset = text.find(pattern)) != std::string_view::npos;) {
    result.append(text.substr(0, offset)).append(replacement);
    text.remove_prefix(offset + pattern.size());
  }
  return result.append(text);
}

std::optional<std::string> decode_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int length = EVP_DecodeBlock(reinterpret_cast<std::uint8_t*>(bytes.data()), as_unsigned_bytes(text),
                                     static_cast<int>(text.size()));
  const int padding_length = int{text.ends_with('=')} + int{text.ends_with("==")};
  if (length <= padding_length) return std::nullopt;
  bytes.resize(length - padding_length);
  return bytes;
}

UnicodeRegex::UnicodeRegex(std::string_view source, Syntax syntax) {
  // Hugging Face patterns use Oniguruma syntax, in which ^ and $ match at every line.
  const std::uint32_t options =
      syntax == Syntax::Literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error_code = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* compiled_pattern =
      pcre2_compile(as_unsigned_bytes(source), source.size(), options | PCRE2_UTF, &error_code, &error_offset, nullptr);
  if (!compiled_pattern) throw_error("the pattern {} is not supported: {}", source, get_pcre_error_message(error_code));
  code_ = std::shared_ptr<pcre2_code>(compiled_pattern, pcre2_code_free);
}

std::vector<TextSegment> UnicodeRegex::split(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_data(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  std::vector<TextSegment> segments;
  std::size_t offset = 0;
  while (offset < text.size()) {
    // Only the first search needs to validate the text as UTF-8.
    const int status =
        pcre2_match(static_cast<const pcre2_code*>(code_.get()), as_unsigned_bytes(text), text.size(), offset,
                    PCRE2_NOTEMPTY | (offset > 0 ? PCRE2_NO_UTF_CHECK : 0), match_data.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) throw_error("the tokenizer's pattern cannot be matched: {}", get_pcre_error_message(status));
    const PCRE2_SIZE* match_offsets = pcre2_get_ovector_pointer(match_data.get());
    if (match_offsets[0] < offset || match_offsets[1] <= match_offsets[0])
      throw_error("the tokenizer's pattern does not advance: match [{}, {}) from offset {}", match_offsets[0],
                  match_offsets[1], offset);
    if (match_offsets[0] > offset)
      segments.push_back({text.substr(offset, match_offsets[0] - offset), /*is_match=*/false});
    segments.push_back({text.substr(match_offsets[0], match_offsets[1] - match_offsets[0]), /*is_match=*/true});
    offset = match_offsets[1];
  }
  if (offset < text.size()) segments.push_back({text.substr(offset), /*is_match=*/false});
  return segments;
}

}  // namespace ptescope::decode
