#include "core/decode/tokenizer/prompt.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/decode/tokenizer/strings.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

/// The text that a chat format puts before (`prefix`) and after (`suffix`) the user's message.
struct ChatTemplate {
  std::string_view name;
  std::string_view prefix;
  std::string_view suffix;
  std::vector<std::string_view> special_tokens;  ///< The first is the end-of-turn token.
};

const ChatTemplate& get_chat_template(ChatFormat format) {
  static const std::array<ChatTemplate, 3> kTemplates = {{
      {"none", "", "", {}},
      {"chatml", "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n", {"<|im_end|>", "<|im_start|>"}},
      {"llama3",
       "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n",
       "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
       {"<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"}},
  }};
  return kTemplates[to_index(format)];
}

std::optional<std::string_view> find_missing_special_token(const Tokenizer& tokenizer, ChatFormat format) {
  for (const std::string_view name : get_chat_template(format).special_tokens) {
    if (!tokenizer.find_special_token(name)) return name;
  }
  return std::nullopt;
}

}  // namespace

std::vector<ChatFormat> get_supported_chat_formats(const Tokenizer& tokenizer) {
  std::vector<ChatFormat> formats = {ChatFormat::ChatMl, ChatFormat::Llama3};
  std::erase_if(formats, [&](ChatFormat format) { return find_missing_special_token(tokenizer, format).has_value(); });
  return formats;
}

std::optional<Token> find_end_of_turn_token(const Tokenizer& tokenizer, ChatFormat format) {
  return format == ChatFormat::None ? std::nullopt
                                    : tokenizer.find_special_token(get_chat_template(format).special_tokens.front());
}

Tokens add_or_remove_bos(Tokens prompt, bool add_bos, std::optional<Token> bos) {
  if (add_bos && !bos) throw_error("neither the program nor the tokenizer defines a BOS token");
  const bool has_bos = !prompt.empty() && prompt.front() == bos;
  if (add_bos && !has_bos) prompt.insert(prompt.begin(), *bos);
  if (!add_bos && has_bos) prompt.erase(prompt.begin());
  return prompt;
}

Tokens encode_prompt(const Tokenizer& tokenizer, std::string_view text, const PromptOptions& options,
                     std::optional<Token> bos) {
  const ChatTemplate& chat_template = get_chat_template(options.chat);
  if (const auto missing = find_missing_special_token(tokenizer, options.chat)) {
    throw_error("the {} chat format requires the token {}, which is not in this tokenizer", chat_template.name,
                *missing);
  }
  Tokens prompt = tokenizer.encode(fmt::format("{}{}{}", chat_template.prefix, text, chat_template.suffix));
  const bool is_chat = options.chat != ChatFormat::None;
  const Tokens& prefix = tokenizer.prefix;
  // Add the tokenizer's prefix unless the chat template already starts with it.
  if (!is_chat || std::ranges::mismatch(prefix, prompt).in1 != prefix.end()) {
    prompt.insert_range(prompt.begin(), prefix);
  }
  if (!is_chat) prompt.append_range(tokenizer.suffix);
  // Some models use ChatML's turn-start token as BOS. The format requires that token, so it is never removed.
  const bool bos_opens_turn =
      options.chat == ChatFormat::ChatMl && bos == tokenizer.find_special_token(chat_template.special_tokens.back());
  return options.add_bos && !bos_opens_turn ? add_or_remove_bos(std::move(prompt), *options.add_bos, bos) : prompt;
}

Tokens parse_tokens(std::string_view text) {
  std::string_view remaining = strip_right(strip_left(text));
  if (remaining.starts_with('[') && remaining.ends_with(']'))
    remaining = strip_left(remaining.substr(1, remaining.size() - 2));
  Tokens tokens;
  while (!remaining.empty()) {
    const auto [end, error] =
        std::from_chars(remaining.data(), remaining.data() + remaining.size(), tokens.emplace_back());
    if (error != std::errc() || tokens.back() < 0) throw_error("'{}' is not a list of token ids, such as 1,2,3", text);
    remaining = strip_left(remaining.substr(end - remaining.data()));
    if (remaining.starts_with(',')) remaining = strip_left(remaining.substr(1));
  }
  return tokens;
}

}  // namespace ptescope::decode
