#include <nlohmann/json.hpp>
#include <utf8proc.h>

#include "core/decode/tokenizer/stages.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

constexpr std::size_t kMaxNormalizedBytes = std::size_t{64} << 20;

void append_with_limit(std::string& text, std::string_view suffix) {
  if ((text += suffix).size() > kMaxNormalizedBytes) throw_error("the normalized text exceeds the limit of 64 MiB");
}

Normalizer make_unicode_normalizer(int utf8proc_options) {
  return [utf8proc_options](std::string_view text) {
    if (text.empty()) return std::string();
    std::uint8_t* mapped = nullptr;
    const auto length = utf8proc_map(reinterpret_cast<const std::uint8_t*>(text.data()), std::ssize(text), &mapped,
                                     static_cast<utf8proc_option_t>(utf8proc_options | UTF8PROC_STABLE));
    const std::unique_ptr<std::uint8_t, void (*)(void*)> owner(mapped, std::free);
    if (length < 0) throw_error("the text cannot be normalized: {}", utf8proc_errmsg(length));
    return std::string(mapped, mapped + length);
  };
}

std::string to_lowercase(std::string_view text) {
  std::string lower;
  for (const std::string_view character : split_characters(text)) {
    // U+0130 is the only character whose lowercase form has two code points.
    lower += character == "\u0130" ? "i\u0307" : encode_utf8(utf8proc_tolower(decode_code_point(character)));
  }
  return lower;
}

/// SentencePiece's precompiled character map. Its data is the byte length of a double-array trie (uint32), the trie,
/// and the NUL-terminated replacement strings.
class CharacterMap {
 public:
  explicit CharacterMap(const std::string& base64) {
    const Blob bytes = Blob::from_string(decode_base64(base64).value_or(""));
    trie_ = bytes.slice(4, bytes.read<std::uint32_t>(0));
    strings_ = bytes.slice(4 + trie_.size(), bytes.size() - 4 - trie_.size());
  }

  /// Like Hugging Face, looks up each grapheme shorter than 6 bytes first, and then its individual characters.
  std::string operator()(std::string_view text) const {
    std::string result;
    for (const std::string_view grapheme : split_graphemes(text)) {
      if (const auto replacement = grapheme.size() < 6 ? find_replacement(grapheme) : std::nullopt) {
        append_with_limit(result, *replacement);
        continue;
      }
      for (const std::string_view character : split_characters(grapheme))
        append_with_limit(result, find_replacement(character).value_or(character));
    }
    return result;
  }

 private:
  static std::vector<std::string_view> split_graphemes(std::string_view text) {
    std::vector<std::string_view> result;
    std::int32_t previous_code_point = 0, break_state = 0;
    for (const std::string_view character : split_characters(text)) {
      const std::int32_t code_point = decode_code_point(character);
      if (result.empty() || utf8proc_grapheme_break_stateful(previous_code_point, code_point, &break_state)) {
        result.push_back(character);
      } else {
        result.back() = {result.back().data(), result.back().size() + character.size()};
      }
      previous_code_point = code_point;
    }
    return result;
  }

  /// Returns the replacement for the shortest prefix of `key` that has one.
  std::optional<std::string_view> find_replacement(std::string_view key) const {
    // A unit is a 32-bit node of a trie in the format of the darts-clone library. Bits 0-7 and 31 are its label, bit 8
    // marks a node that has a leaf, and bits 10-31 are the XOR offset of its children, shifted left by 8 if bit 9 is
    // set. Bits 0-30 of a leaf are an offset into `strings_`.
    const auto read_unit = [&](std::uint64_t index) { return trie_.read<std::uint32_t>(4 * index); };
    const auto get_child_offset = [](std::uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
    std::uint32_t unit_index = get_child_offset(read_unit(0));
    for (const unsigned char byte : key) {
      const std::uint32_t child_unit = read_unit(unit_index ^= byte);
      if (byte == 0 || (child_unit & 0x800000FF) != byte) break;
      unit_index ^= get_child_offset(child_unit);
      if ((child_unit & 0x100) != 0) {
        const std::string_view tail = strings_.as_string_view().substr(
            std::min<std::size_t>(read_unit(unit_index) & 0x7FFFFFFF, strings_.size()));
        return tail.substr(0, tail.find('\0'));
      }
    }
    return std::nullopt;
  }

  Blob trie_;
  Blob strings_;
};

}  // namespace

Normalizer read_normalizer(const nlohmann::json& step) {
  const std::string type = step.at("type");
  if (type == "NFC") return make_unicode_normalizer(UTF8PROC_COMPOSE);
  if (type == "NFD") return make_unicode_normalizer(UTF8PROC_DECOMPOSE);
  if (type == "NFKC") return make_unicode_normalizer(UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
  if (type == "NFKD") return make_unicode_normalizer(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  if (type == "Lowercase") return to_lowercase;
  if (type == "Precompiled") return CharacterMap(step.at("precompiled_charsmap").get<std::string>());
  if (type == "Prepend") {
    return [prefix = step.at("prepend").get<std::string>()](std::string_view text) {
      return text.empty() ? std::string() : std::string(prefix).append(text);
    };
  }
  if (type == "Strip") {
    return [strips_left = get_bool_member(step, "strip_left"),
            strips_right = get_bool_member(step, "strip_right")](std::string_view text) {
      if (strips_left) text = strip_left(text);
      return std::string(strips_right ? strip_right(text) : text);
    };
  }
  if (type == "Replace") {
    return [pattern = read_pattern(step), content = step.at("content").get<std::string>()](std::string_view text) {
      std::string result;
      for (const TextSegment& segment : pattern.split(text))
        append_with_limit(result, segment.is_match ? content : segment.text);
      return result;
    };
  }
  throw_error("the normalizer {} is not supported", type);
}

}  // namespace ptescope::decode
