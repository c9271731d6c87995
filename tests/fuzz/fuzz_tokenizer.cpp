#include "core/decode/tokenizer/prompt.h"
#include "core/decode/tokenizer/strings.h"
#include "tests/fuzz/fuzzing.h"

// Use tests/fixtures/tokenizers as the seed corpus.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ptescope;
  using namespace ptescope::decode;
  std::string text;
  try {
    const decode::Tokenizer tokenizer = decode::read_tokenizer({"fuzzed", copy_fuzz_input(data, size)});
    const std::vector<decode::ChatFormat> formats = decode::get_supported_chat_formats(tokenizer);
    const decode::PromptOptions prompt_options{.chat = formats.empty() ? decode::ChatFormat::None : formats.front()};
    const decode::Tokens tokens = decode::encode_prompt(
        tokenizer, " One  caf\u00e9,\n12 <s>\u65e5\U0001f642<|im_end|> the", prompt_options, tokenizer.bos);
    text = tokenizer.decode(tokens);
    for (const decode::Token token : tokens) text += tokenizer.format_token(token);
  } catch (const Error&) {
    return 0;
  }
  // Outside the try block: a tokenizer that loads must never produce invalid UTF-8.
  decode::require_utf8(text);
  return 0;
}
