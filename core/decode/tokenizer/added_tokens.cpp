#include "core/decode/tokenizer/added_tokens.h"

#include "core/decode/tokenizer/strings.h"

namespace ptescope::decode {

void AddedTokenMatcher::add_token(AddedToken token) {
  if (token.name.empty()) return;
  const auto first_byte = static_cast<unsigned char>(token.name[0]);
  tokens_by_first_byte_[first_byte].push_back(std::move(token));
}

void AddedTokenMatcher::encode(std::string_view text, const SegmentEncoder& encode_segment,
                               Tokens& output_tokens) const {
  bool is_first_segment = true;
  for (std::size_t offset = 0; offset < text.size();) {
    const AddedToken* longest_match = nullptr;
    for (const AddedToken& added_token : tokens_by_first_byte_[static_cast<unsigned char>(text[offset])]) {
      if (text.substr(offset).starts_with(added_token.name) &&
          (!longest_match || added_token.name.size() > longest_match->name.size())) {
        longest_match = &added_token;
      }
    }
    if (!longest_match) {
      ++offset;
      continue;
    }
    const std::string_view segment =
        longest_match->strips_left ? strip_right(text.substr(0, offset)) : text.substr(0, offset);
    if (!segment.empty()) encode_segment(segment, is_first_segment, output_tokens);
    output_tokens.push_back(longest_match->token);
    text.remove_prefix(offset + longest_match->name.size());
    if (longest_match->strips_right) text = strip_left(text);
    offset = 0;
    is_first_segment = false;
  }
  if (!text.empty()) encode_segment(text, is_first_segment, output_tokens);
}

}  // namespace ptescope::decode
