#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/decode/tokenizer/tokenizer.h"

namespace ptescope::decode {

enum class ChatFormat { None, ChatMl, Llama3 };
/// Returns the chat formats whose special tokens are all in `tokenizer`.
std::vector<ChatFormat> get_supported_chat_formats(const Tokenizer& tokenizer);
/// Returns the token that ends the model's turn in `format`, or nullopt if `format` is None or `tokenizer` lacks it.
std::optional<Token> find_end_of_turn_token(const Tokenizer& tokenizer, ChatFormat format);

struct PromptOptions {
  /// Whether the prompt starts with the beginning-of-sequence (BOS) token. If nullopt, the tokenizer file and the chat
  /// format determine whether it does.
  std::optional<bool> add_bos = std::nullopt;
  ChatFormat chat = ChatFormat::None;
};

/// Returns `prompt` with a leading `bos` if `add_bos` is true, and without one otherwise. Throws if `add_bos` is true
/// and `bos` is nullopt.
Tokens add_or_remove_bos(Tokens prompt, bool add_bos, std::optional<Token> bos);

/// Returns the model's input tokens. A chat format wraps `text` as the user turn and opens the assistant turn.
Tokens encode_prompt(const Tokenizer& tokenizer, std::string_view text, const PromptOptions& options,
                     std::optional<Token> bos);

/// Parses a list such as "1,2,3". Spaces and one pair of square brackets are allowed.
Tokens parse_tokens(std::string_view text);

}  // namespace ptescope::decode
