#include <array>

#include <nlohmann/json.hpp>

#include "core/decode/tokenizer/stages.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

/// The regular expression with which GPT-2 splits text into words.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Printable Latin-1 bytes map to themselves; the other bytes map, in order, to code points starting at 256.
const std::array<std::string, 256>& get_byte_to_unicode_table() {
  static const auto table = [] {
    std::array<std::string, 256> result;
    for (int byte = 0, next_code_point = 256; byte < 256; ++byte) {
      const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      result[byte] = encode_utf8(is_printable ? byte : next_code_point++);
    }
    return result;
  }();
  return table;
}

/// `behavior` selects how delimiters are handled. Delimiters are the matches or, with `invert`, the text between them.
PreTokenizer make_split_pre_tokenizer(UnicodeRegex pattern, const std::string& behavior, bool invert = false) {
  // Returns true if a segment is appended to the previous word instead of starting a new word.
  using JoinPredicate = bool (*)(bool previous_is_delimiter, bool is_delimiter);
  static const std::map<std::string, JoinPredicate> kJoinPredicates = {
      {"Removed", [](bool, bool) { return false; }},
      {"Isolated", [](bool, bool) { return false; }},
      {"Contiguous",
       [](bool previous_is_delimiter, bool is_delimiter) { return previous_is_delimiter == is_delimiter; }},
      {"MergedWithPrevious",
       [](bool previous_is_delimiter, bool is_delimiter) { return !previous_is_delimiter && is_delimiter; }},
      {"MergedWithNext",
       [](bool previous_is_delimiter, bool is_delimiter) { return previous_is_delimiter && !is_delimiter; }},
  };
  if (!kJoinPredicates.contains(behavior)) throw_error("the split behavior {} is not supported", behavior);
  return [pattern = std::move(pattern), should_join = kJoinPredicates.at(behavior),
          removes_delimiters = behavior == "Removed", invert](std::string_view word, bool) {
    std::vector<std::string> words;
    bool previous_is_delimiter = false;
    for (const TextSegment& segment : pattern.split(word)) {
      const bool is_delimiter = segment.is_match != invert;
      if (removes_delimiters && is_delimiter) continue;
      if (words.empty() || !should_join(previous_is_delimiter, is_delimiter)) words.emplace_back();
      words.back() += segment.text;
      previous_is_delimiter = is_delimiter;
    }
    return words;
  };
}

/// A `PreTokenizer` that returns `word` as the only word.
std::vector<std::string> keep_unsplit(std::string_view word, bool) { return {std::string(word)}; }

PreTokenizer make_byte_level_pre_tokenizer(const nlohmann::json& step) {
  const PreTokenizer split_word = get_bool_member(step, "use_regex", /*default_value=*/true)
                                      ? make_split_pre_tokenizer(UnicodeRegex(kGpt2Pattern), "Isolated")
                                      : keep_unsplit;
  return [split_word, adds_space = get_bool_member(step, "add_prefix_space")](std::string_view word, bool is_first) {
    std::vector<std::string> words =
        split_word(std::string(adds_space && !word.starts_with(' ') ? " " : "").append(word), is_first);
    for (std::string& part : words) part = encode_byte_level(part);
    return words;
  };
}

PreTokenizer make_metaspace_pre_tokenizer(const nlohmann::json& step) {
  const std::string marker = step.at("replacement");
  if (split_characters(marker).size() != 1)
    throw_error("a Metaspace replacement must be one character, got '{}'", marker);
  const PreTokenizer split_word =
      get_bool_member(step, "split", /*default_value=*/true)
          ? make_split_pre_tokenizer(UnicodeRegex(marker, UnicodeRegex::Syntax::Literal), "MergedWithNext")
          : keep_unsplit;
  return [split_word, marker, scheme = get_prepend_scheme(step)](std::string_view word, bool is_first) {
    std::string marked = replace_all(word, " ", marker);
    if ((scheme == "always" || (scheme == "first" && is_first)) && !marked.starts_with(marker))
      marked.insert(0, marker);
    return split_word(marked, is_first);
  };
}

}  // namespace

std::string encode_byte_level(std::string_view bytes) {
  std::string name;
  for (const unsigned char byte : bytes) name += get_byte_to_unicode_table()[byte];
  return name;
}

std::string decode_byte_level(const std::string& name) {
  static const auto kUnicodeToByte = [] {
    StringMap<char> result;
    for (int byte = 0; byte < 256; ++byte) result[get_byte_to_unicode_table()[byte]] = static_cast<char>(byte);
    return result;
  }();
  std::string bytes;
  for (const std::string_view character : split_characters(name)) {
    const auto entry = kUnicodeToByte.find(character);
    if (entry == kUnicodeToByte.end()) return name;
    bytes += entry->second;
  }
  return bytes;
}

PreTokenizer read_pre_tokenizer(const nlohmann::json& step) {
  const std::string type = step.at("type");
  if (type == "ByteLevel") return make_byte_level_pre_tokenizer(step);
  if (type == "Metaspace") return make_metaspace_pre_tokenizer(step);
  if (type == "Split")
    return make_split_pre_tokenizer(read_pattern(step), step.at("behavior"), get_bool_member(step, "invert"));
  if (type == "Digits")
    return make_split_pre_tokenizer(UnicodeRegex(R"(\p{N})"),
                                    get_bool_member(step, "individual_digits") ? "Isolated" : "Contiguous");
  if (type == "Punctuation")
    return make_split_pre_tokenizer(UnicodeRegex(R"([\p{P}$+<=>^`|~])"), step.value("behavior", "Isolated"));
  if (type == "WhitespaceSplit") return make_split_pre_tokenizer(UnicodeRegex(R"(\s)"), "Removed");
  if (type == "Whitespace") {
    const std::string_view word_characters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";
    return make_split_pre_tokenizer(UnicodeRegex(fmt::format(R"([{0}]+|[^{0}\s]+)", word_characters)), "Removed",
                                    /*invert=*/true);
  }
  throw_error("the pre-tokenizer {} is not supported", type);
}

}  // namespace ptescope::decode
