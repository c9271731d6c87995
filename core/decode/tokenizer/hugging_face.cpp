#include <ranges>

#include <nlohmann/json.hpp>

#include "core/decode/tokenizer/added_tokens.h"
#include "core/decode/tokenizer/readers.h"
#include "core/decode/tokenizer/stages.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

/// Returns the steps of `stage` with nested Sequence steps flattened. `list_key` is the JSON key of a Sequence's list.
std::vector<const nlohmann::json*> flatten_stage_steps(const nlohmann::json& stage, const char* list_key) {
  constexpr std::size_t kMaxStageStepCount = 64;
  std::vector<const nlohmann::json*> steps, pending = {&stage};
  while (!pending.empty()) {
    const nlohmann::json& step = *pending.back();
    pending.pop_back();
    if (get_member(step, "type") == "Sequence") {
      const nlohmann::json& list = step.at(list_key);
      for (std::size_t index = list.size(); index > 0; --index) pending.push_back(&list.at(index - 1));
    } else if (!step.is_null()) {
      steps.push_back(&step);
    }
  }
  if (steps.size() > kMaxStageStepCount)
    throw_error("{} has {} steps, which exceeds the limit of {}", list_key, steps.size(), kMaxStageStepCount);
  return steps;
}

/// The stages of a Hugging Face tokenizer that convert text to tokens, in processing order.
struct TextPipeline {
  AddedTokenMatcher raw_tokens;  ///< The added tokens that are matched before normalization.
  std::vector<Normalizer> normalizers;
  AddedTokenMatcher normalized_tokens;  ///< The added tokens that are matched after normalization.
  std::vector<PreTokenizer> pre_tokenizers;
  std::function<Tokens(std::string_view)> encode_word;

  std::string normalize_text(std::string_view text) const {
    std::string result(text);
    for (const Normalizer& normalizer : normalizers) result = normalizer(result);
    return result;
  }

  /// Pre-tokenizes `text` and appends the tokens of each word to `out`. `is_first` is true if `text` starts the input.
  void encode_words(std::string_view text, bool is_first, Tokens& out) const {
    std::vector<std::string> words = {std::string(text)};
    for (const PreTokenizer& pre_tokenizer : pre_tokenizers) {
      std::vector<std::string> parts;
      for (const std::string& word : words) {
        parts.append_range(std::views::as_rvalue(pre_tokenizer(word, is_first && &word == words.data())));
      }
      words = std::move(parts);
    }
    for (const std::string& word : words) out.append_range(encode_word(word));
  }

  Tokens operator()(std::string_view text) const {
    const auto encode_raw_segment = [&](std::string_view raw_segment, bool is_first, Tokens& out) {
      const auto encode_segment = [&](std::string_view segment, bool is_first_in_segment, Tokens& tokens) {
        encode_words(segment, is_first && is_first_in_segment, tokens);
      };
      normalized_tokens.encode(normalize_text(raw_segment), encode_segment, out);
    };
    Tokens tokens;
    raw_tokens.encode(text, encode_raw_segment, tokens);
    return tokens;
  }
};

void read_added_token(const nlohmann::json& json, TextPipeline& pipeline, std::vector<Piece>& pieces) {
  AddedToken added{json.at("content"), read_token_id(json.at("id")), get_bool_member(json, "lstrip"),
                   get_bool_member(json, "rstrip")};
  if (get_bool_member(json, "single_word"))
    throw_error("the single_word option of the added token {} is not supported", added.name);
  if (added.token >= std::ssize(pieces)) pieces.resize(added.token + 1);
  const bool is_normalized = get_bool_member(json, "normalized");
  if (is_normalized) added.name = pipeline.normalize_text(added.name);
  pieces[added.token] = {.name = added.name, .is_special = get_bool_member(json, "special")};
  (is_normalized ? pipeline.normalized_tokens : pipeline.raw_tokens).add_token(std::move(added));
}

/// Adds the tokens that a post-processor `step` puts around a text to `tokenizer.prefix` and `tokenizer.suffix`.
void read_post_processor(const nlohmann::json& step, Tokenizer& tokenizer) {
  const std::string type = step.at("type");
  Tokens prefix, suffix;
  if (type == "TemplateProcessing") {
    Tokens* destination = &prefix;
    for (const nlohmann::json& item : step.at("single")) {
      if (item.contains("Sequence")) {
        destination = &suffix;
        continue;
      }
      const std::string name = item.at("SpecialToken").at("id");
      for (const nlohmann::json& id : step.at("special_tokens").at(name).at("ids"))
        destination->push_back(read_token_id(id));
    }
  } else if (type == "RobertaProcessing" || type == "BertProcessing") {
    prefix = {read_token_id(step.at("cls").at(1))};
    suffix = {read_token_id(step.at("sep").at(1))};
  } else if (type != "ByteLevel") {  // A ByteLevel post-processor adds no tokens; it only adjusts text offsets.
    throw_error("the post-processor {} is not supported", type);
  }
  tokenizer.prefix.insert_range(tokenizer.prefix.begin(), prefix);
  tokenizer.suffix.append_range(suffix);
}

/// Applies one decoder step to every piece in advance, so that decoding only concatenates pieces.
void apply_decoder(const nlohmann::json& step, Tokenizer& tokenizer) {
  const auto transform_pieces = [&](const auto& transform) {
    for (Piece& piece : tokenizer.pieces) piece.bytes = transform(piece.bytes);
  };
  const auto replace_in_pieces = [&](const std::string& pattern, const std::string& replacement) {
    if (replacement.size() > pattern.size()) throw_error("a decoder that lengthens '{}' is not supported", pattern);
    transform_pieces([&](const std::string& bytes) { return replace_all(bytes, pattern, replacement); });
  };
  const std::string type = step.at("type");
  if (type == "ByteLevel") {
    transform_pieces(decode_byte_level);
  } else if (type == "ByteFallback") {
    transform_pieces(expand_byte_piece);
  } else if (type == "Metaspace") {
    replace_in_pieces(step.at("replacement"), " ");
    tokenizer.adds_prefix_space = get_prepend_scheme(step) != "never";
  } else if (type == "Replace" && step.at("pattern").contains("String")) {
    replace_in_pieces(step.at("pattern").at("String"), step.at("content"));
  } else if (type == "Strip" && step.at("content") == " " && step.at("start") <= 1 && step.at("stop") == 0) {
    tokenizer.adds_prefix_space = step.at("start") == 1;
  } else if (type != "Fuse") {
    throw_error("the decoder {} is not supported{}", type,
                type == "Replace" || type == "Strip" ? " with these options" : "");
  }
}

Tokenizer read_stages(const nlohmann::json& json) {
  if (json.contains("config") && json.contains("vocab")) throw_error("Mistral's tekken format is not supported");
  if (!json.contains("model")) throw_error("the JSON has no \"model\" key; expected a tokenizer.json file");
  WordModel model = read_word_model(json.at("model"));
  Tokenizer tokenizer{.kind = json.at("model").contains("merges") ? "Hugging Face BPE" : "Hugging Face Unigram"};
  for (std::string& name : model.names) tokenizer.pieces.push_back({.name = std::move(name)});

  TextPipeline pipeline{.encode_word = std::move(model.encode)};
  for (const auto* step : flatten_stage_steps(get_member(json, "normalizer"), "normalizers")) {
    pipeline.normalizers.push_back(read_normalizer(*step));
  }
  for (const auto* step : flatten_stage_steps(get_member(json, "pre_tokenizer"), "pretokenizers")) {
    pipeline.pre_tokenizers.push_back(read_pre_tokenizer(*step));
  }
  for (const nlohmann::json& added : get_member(json, "added_tokens"))
    read_added_token(added, pipeline, tokenizer.pieces);
  tokenizer.encode_valid_utf8 = std::move(pipeline);
  for (const auto* step : flatten_stage_steps(get_member(json, "post_processor"), "processors")) {
    read_post_processor(*step, tokenizer);
  }

  // If the file has no decoder, Hugging Face joins the piece names with spaces.
  tokenizer.adds_prefix_space = get_member(json, "decoder").is_null();
  for (Piece& piece : tokenizer.pieces) piece.bytes = (tokenizer.adds_prefix_space ? " " : "") + piece.name;
  for (const auto* step : flatten_stage_steps(get_member(json, "decoder"), "decoders")) apply_decoder(*step, tokenizer);
  if (!tokenizer.prefix.empty()) tokenizer.bos = tokenizer.prefix.front();
  infer_special_tokens(tokenizer);
  return tokenizer;
}

}  // namespace

const nlohmann::json& get_member(const nlohmann::json& object, const char* key) {
  static const nlohmann::json kAbsent;
  return object.contains(key) ? object.at(key) : kAbsent;
}

bool get_bool_member(const nlohmann::json& object, const char* key, bool default_value) {
  return get_member(object, key).is_null() ? default_value : object.at(key).get<bool>();
}

Token read_token_id(const nlohmann::json& id) {
  if (!id.is_number_unsigned() || id >= kMaxPieceCount)
    throw_error("a token id is not an unsigned integer below {}", kMaxPieceCount);
  return id;
}

UnicodeRegex read_pattern(const nlohmann::json& step) {
  const nlohmann::json& pattern = step.at("pattern");
  return pattern.contains("Regex")
             ? UnicodeRegex(pattern.at("Regex").get<std::string>())
             : UnicodeRegex(pattern.at("String").get<std::string>(), UnicodeRegex::Syntax::Literal);
}

std::string get_prepend_scheme(const nlohmann::json& step) {
  return get_bool_member(step, "add_prefix_space", /*default_value=*/true) ? step.value("prepend_scheme", "always")
                                                                           : "never";
}

Tokenizer read_hugging_face(std::string_view json) {
  try {
    return read_stages(nlohmann::json::parse(json));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    // Remove the library's "[json.exception.NAME] " prefix.
    throw_error("{}", message.substr(message.find("] ") + 2));
  }
}

}  // namespace ptescope::decode
