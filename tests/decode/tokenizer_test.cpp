#include "core/decode/tokenizer/tokenizer.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "core/decode/tokenizer/prompt.h"
#include "core/decode/tokenizer/strings.h"
#include "core/support/files.h"
#include "core/support/json.h"
#include "tests/support/testing.h"

namespace ptescope::decode {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tokenizer load_test_tokenizer(const std::string& name) { return load_tokenizer(get_fixture_path("tokenizers") / name); }
std::string read_tokenizer_text(const std::string& name) {
  return std::string(map_file(get_fixture_path("tokenizers") / name).as_string_view());
}
Tokenizer parse_tokenizer(std::string_view text) { return read_tokenizer({"tokenizer", Blob::from_string(text)}); }

/// Returns the error from loading byte-level.json with the member at JSON `pointer` set to `value`.
std::string get_error_after_patch(const char* pointer, const Json& value) {
  Json json = read_json(get_fixture_path("tokenizers/byte-level.json"));
  json[Json::json_pointer(pointer)] = value;
  return get_error_message([&] { parse_tokenizer(json.dump()); });
}

TEST(Tokenizer, EncodingMatchesReferenceLibraries) {
  const Json expected = read_json(get_fixture_path("tokenizers/expected.json"));
  for (const auto& [name, reference] : expected["tokenizers"].items()) {
    const Tokenizer tokenizer = load_test_tokenizer(name);
    EXPECT_EQ(tokenizer.pieces.size(), reference["size"]) << name;
    EXPECT_EQ(tokenizer.bos, reference["bos"].get<Token>()) << name;
    EXPECT_EQ(tokenizer.eos_tokens.front(), reference["eos"]) << name;
    for (std::size_t index = 0; index < expected["strings"].size(); ++index) {
      const std::string text = expected["strings"][index];
      EXPECT_EQ(tokenizer.encode(text), reference["ids"][index].get<Tokens>()) << name << ": " << text;
      if (name == "tiktoken.model" || name == "llama2c.bin") {
        EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
      }
    }
  }
}

TEST(Tokenizer, PostProcessingAndDecodingMatchReferenceLibraries) {
  const Json expected = read_json(get_fixture_path("tokenizers/round-trips.json"));
  // Each row belongs to one of the strings, and is [the token IDs, the text that they decode to].
  for (const auto& [name, rows] : expected["tokenizers"].items()) {
    const Tokenizer tokenizer = load_test_tokenizer(name);
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const std::string text = expected["strings"][index];
      EXPECT_EQ(encode_prompt(tokenizer, text, {}, {}), rows[index][0].get<Tokens>())
          << name << ": " << text.substr(0, 80);
      EXPECT_EQ(tokenizer.decode(rows[index][0].get<Tokens>()), rows[index][1].get<std::string>()) << name;
    }
  }
}

RC_GTEST_PROP(Tokenizer, ByteLevelRoundTripIsLossless, ()) {
  static const std::vector<Tokenizer> kTokenizers = {load_test_tokenizer("byte-level.json"),
                                                     load_test_tokenizer("tiktoken.model")};
  std::string text;
  const auto code_points =
      rc::gen::oneOf(rc::gen::inRange(0, 0x80), rc::gen::inRange(0x80, 0xD800), rc::gen::inRange(0xE000, 0x110000));
  for (const int code_point : *rc::gen::container<std::vector<int>>(code_points)) text += encode_utf8(code_point);
  for (const Tokenizer& tokenizer : kTokenizers) RC_ASSERT(tokenizer.decode(tokenizer.encode(text)) == text);
}

TEST(Tokenizer, EncodesOneHugeWordInReasonableTime) {
  const std::string word = replace_all(std::string(100'000, '.'), ".", "the");
  for (const char* name : {"byte-level.json", "byte-fallback.json", "tiktoken.model", "llama2c.bin", "unigram.json"}) {
    const Tokenizer tokenizer = load_test_tokenizer(name);
    EXPECT_TRUE(tokenizer.decode(tokenizer.encode(word)) == word) << name;
  }
}

TEST(StreamingDetokenizer, EmitsOnlyCompleteCharacters) {
  const Tokenizer tokenizer = load_test_tokenizer("byte-level.json");
  const Tokens tokens = tokenizer.encode("🙂");
  ASSERT_EQ(tokens.size(), 4);
  StreamingDetokenizer stream(tokenizer, /*is_continuation=*/true);
  for (int index = 0; index < 3; ++index) EXPECT_EQ(stream.push(tokens[index]), "");
  EXPECT_EQ(stream.push(tokens[3]), "🙂");
  EXPECT_EQ(tokenizer.format_token(tokens[0]), "<0xF0>");

  EXPECT_EQ(stream.push(tokens[0]), "");
  EXPECT_EQ(stream.push(tokenizer.encode("a")[0]), "\uFFFDa");
  // The token ID 100,000 is outside the vocabulary.
  EXPECT_EQ(stream.push(100'000), "\uFFFD");
  EXPECT_EQ(stream.push(tokens[0]), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(StreamingDetokenizer, PreservesLeadingSpaceInContinuation) {
  const Tokenizer tokenizer = load_test_tokenizer("sentencepiece.model");
  const Token word_token = tokenizer.encode("the").at(0);
  EXPECT_EQ(StreamingDetokenizer(tokenizer, /*is_continuation=*/true).push(word_token), " the");
  EXPECT_EQ(StreamingDetokenizer(tokenizer, /*is_continuation=*/false).push(word_token), "the");
}

TEST(Tokenizer, RejectsUnsupportedFeaturesByName) {
  EXPECT_THAT(get_error_after_patch("/model/type", "WordPiece"), HasSubstr("the model WordPiece is not supported"));
  EXPECT_THAT(get_error_after_patch("/model/dropout", 0.1), HasSubstr("dropout"));
  EXPECT_THAT(get_error_after_patch("/model/end_of_word_suffix", "</w>"), HasSubstr("end_of_word_suffix"));
  EXPECT_THAT(get_error_after_patch("/normalizer", {{"type", "BertNormalizer"}}), HasSubstr("BertNormalizer"));
  EXPECT_THAT(get_error_after_patch("/pre_tokenizer/pretokenizers/0/type", "UnicodeScripts"),
              HasSubstr("UnicodeScripts"));
  EXPECT_THAT(get_error_after_patch("/decoder/type", "CTC"), HasSubstr("CTC"));
  EXPECT_THAT(get_error_after_patch("/added_tokens/0/single_word", true), HasSubstr("single_word"));
  EXPECT_THAT(get_error_message([] { parse_tokenizer(R"({"config": {}, "vocab": []})"); }), HasSubstr("tekken"));
}

TEST(Tokenizer, ReportsMalformedFiles) {
  EXPECT_THAT(get_error_after_patch("/added_tokens/0/id", 1'000'000'000),
              HasSubstr("token id is not an unsigned integer below"));
  EXPECT_THAT(get_error_after_patch("/model/merges/0", "x yz"), HasSubstr("not in the vocabulary"));
  EXPECT_THAT(get_error_message([] { parse_tokenizer(""); }), HasSubstr("unrecognized format"));
  EXPECT_THAT(get_error_message([] { parse_tokenizer("YQ== 0\nYg== one\n"); }), HasSubstr("line 2"));
  EXPECT_THAT(get_error_message([] { parse_tokenizer(std::string_view("\xFF\xFE{\0", 4)); }), HasSubstr("UTF-16"));
  for (const char* name : {"byte-level.json", "sentencepiece.model", "llama2c.bin", "tiktoken.model"}) {
    EXPECT_THAT(get_error_message([&] { parse_tokenizer(read_tokenizer_text(name).substr(0, 1001)); }),
                HasSubstr("cannot use"))
        << name;
  }
  EXPECT_THAT(get_error_message([] { load_test_tokenizer("byte-level.json").encode("caf\xE9"); }),
              HasSubstr("not UTF-8 at byte 3"));
}

TEST(Tokenizer, AcceptsBomCrlfAndTrailingWhitespace) {
  for (const char* name : {"byte-level.json", "tiktoken.model"}) {
    const std::string edited_text = "\uFEFF\r\n" + replace_all(read_tokenizer_text(name), "\n", " \r\n") + "\r\n\r\n";
    EXPECT_EQ(parse_tokenizer(edited_text).encode("Hello, world!"), load_test_tokenizer(name).encode("Hello, world!"));
  }
}

TEST(Tokenizer, ReadsTheShortHeaderOfLlama2c) {
  // The first 12 bytes of ExecuTorch's header are the vocabulary size, BOS and EOS. The rest is llama2.c's header.
  const Tokenizer tokenizer = parse_tokenizer(read_tokenizer_text("llama2c.bin").substr(12));
  EXPECT_EQ(tokenizer.encode("One morning"), load_test_tokenizer("llama2c.bin").encode("One morning"));
  EXPECT_EQ(tokenizer.bos, 1);
}

TEST(Tokenizer, IsFoundInProgramDirectory) {
  const TemporaryDirectory directory;
  EXPECT_EQ(find_tokenizer_file(directory / "model.pte"), std::nullopt);
  write_file(directory / "tokenizer.model", "");
  EXPECT_EQ(find_tokenizer_file(directory / "model.pte"), directory / "tokenizer.model");
}

TEST(Prompt, ContainsBosAtMostOnce) {
  const Tokenizer bos_adding_tokenizer = load_test_tokenizer("unigram-bytes.json"),
                  plain_tokenizer = load_test_tokenizer("sentencepiece.model");
  const Token bos_adding_token_a = bos_adding_tokenizer.encode("a").at(0),
              plain_token_a = plain_tokenizer.encode("a").at(0);
  // The last argument of `encode_prompt` is the ID of the BOS token, 1.
  EXPECT_THAT(encode_prompt(bos_adding_tokenizer, "a", {}, 1), ElementsAre(1, bos_adding_token_a));
  EXPECT_THAT(encode_prompt(bos_adding_tokenizer, "a", {.add_bos = true}, 1), ElementsAre(1, bos_adding_token_a));
  EXPECT_THAT(encode_prompt(bos_adding_tokenizer, "a", {.add_bos = false}, 1), ElementsAre(bos_adding_token_a));
  EXPECT_THAT(encode_prompt(plain_tokenizer, "a", {}, 1), ElementsAre(plain_token_a));
  EXPECT_THAT(encode_prompt(plain_tokenizer, "a", {.add_bos = true}, 1), ElementsAre(1, plain_token_a));
  EXPECT_THAT(get_error_message([] { add_or_remove_bos({5}, /*add_bos=*/true, /*bos=*/std::nullopt); }),
              HasSubstr("BOS"));
}

TEST(Prompt, AppliesSupportedChatFormat) {
  const Tokenizer chatml = load_test_tokenizer("byte-level.json"), llama = load_test_tokenizer("tiktoken.model");
  EXPECT_THAT(get_supported_chat_formats(chatml), ElementsAre(ChatFormat::ChatMl));
  EXPECT_THAT(get_supported_chat_formats(llama), ElementsAre(ChatFormat::Llama3));
  EXPECT_EQ(chatml.decode(encode_prompt(chatml, "Hi", {/*add_bos=*/false, ChatFormat::ChatMl}, chatml.bos)),
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
  EXPECT_EQ(llama.decode(encode_prompt(llama, "Hi", {/*add_bos=*/true, ChatFormat::Llama3}, llama.bos)),
            "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n");
  // 2 is the ID of <|im_end|>.
  EXPECT_EQ(find_end_of_turn_token(chatml, ChatFormat::ChatMl), 2);
  EXPECT_THAT(get_error_message([&] { encode_prompt(llama, "Hi", {.chat = ChatFormat::ChatMl}, {}); }),
              HasSubstr("<|im_end|>"));
}

TEST(Prompt, ParsesTokenIdLists) {
  for (const char* text : {"1,20,3", " 1, 20, 3 ", "[1, 20, 3]", "1 20 3"})
    EXPECT_THAT(parse_tokens(text), ElementsAre(1, 20, 3));
  for (const char* text : {"1,,2", "1.5", "-1", "a", "99999999999"}) {
    EXPECT_THAT(get_error_message([&] { parse_tokens(text); }), HasSubstr("not a list of token ids")) << text;
  }
}

}  // namespace
}  // namespace ptescope::decode
