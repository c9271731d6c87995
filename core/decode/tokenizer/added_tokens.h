#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/decode/tokenizer/tokenizer.h"

namespace ptescope::decode {

/// A token that is matched literally in the text before the remaining text is split.
struct AddedToken {
  std::string name;  ///< The text that the token matches.
  Token token = 0;
  /// Whether the token also consumes the whitespace immediately before it (left) or after it (right).
  bool strips_left = false;
  bool strips_right = false;
};

class AddedTokenMatcher {
 public:
  /// Encodes a segment between added tokens. `is_first` is true if the segment starts the input text.
  using SegmentEncoder = std::function<void(std::string_view text, bool is_first, Tokens& output_tokens)>;

  void add_token(AddedToken token);
  /// Matches added tokens leftmost-longest, and passes the segments between them to `encode_segment`.
  void encode(std::string_view text, const SegmentEncoder& encode_segment, Tokens& output_tokens) const;

 private:
  std::array<std::vector<AddedToken>, 256> tokens_by_first_byte_;
};

}  // namespace ptescope::decode
