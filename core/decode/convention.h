#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/decode/tokenizer/tokenizer.h"

/// The calling convention of a decoder, inferred from its method signatures, cache access pattern and metadata.
namespace ptescope::decode {

/// The meaning of a method input, which determines the value that ptescope passes for it while decoding.
enum class InputRole {
  Unknown,
  Tokens,
  StartPosition,  ///< The position of the call's first token.
  Positions,      ///< The position of each token.
  Lengths,        ///< The length of each sequence, including the call's tokens.
  PageTable,      ///< The indices of the cache pages that belong to each sequence.
  Mask,           ///< Attention mask. Visible keys are 1 (integer, bool) or 0 (float); masked ones are 0 or -infinity.
  EncoderOutput,  ///< The encoder's output.
  Embeddings,     ///< The output of the token embedding method.
  State,          ///< State, such as a KV cache, that the caller stores between calls and passes as an input.
  Zeros,          ///< Filled with zeros. Inferred for an input that the method never reads.
};
inline constexpr int kInputRoleCount = static_cast<int>(InputRole::Zeros) + 1;
std::string_view get_role_name(InputRole role);

/// A user-specified role for a method input.
struct RoleAssignment {
  std::string method;  ///< The method's name. If it is empty, the assignment applies to every method.
  int input_index = 0;
  InputRole role = InputRole::Unknown;
};
/// Parses "[METHOD:]INPUT_INDEX=ROLE", such as "2=mask" or "decode:2=mask". Throws an Error for any other text.
RoleAssignment parse_role_assignment(std::string_view text);

/// A method that takes tokens or their embeddings.
struct EntryPoint {
  int method = 0;                ///< The index of the method in the program.
  std::vector<InputRole> roles;  ///< Per input.
  int batch_size = 1;
  std::int64_t max_token_count = 1;     ///< The maximum number of tokens per sequence in one call.
  bool is_dynamic = false;              ///< The method also accepts fewer than `max_token_count` tokens.
  bool requires_position_zero = false;  ///< The method can only start a sequence, not continue one.
  int output_index = 0;                 ///< The index of the output that holds the logits, or an encoder's result.
  bool returns_all_logits = false;      ///< The method returns logits for every token, not only for the last.

  bool has_role(InputRole role) const;
  bool operator==(const EntryPoint&) const = default;
};

/// The methods and the metadata that are needed to generate tokens with a program.
struct CallingConvention {
  std::vector<EntryPoint> decoders;   ///< Every method that returns logits, including prefill methods.
  std::optional<EntryPoint> encoder;  ///< Computes an EncoderOutput or Embeddings input from tokens.
  std::int64_t vocab_size = 0;
  std::optional<std::int64_t> context_length;  ///< The maximum number of tokens in a sequence, if it is known.
  std::optional<Token> bos;                    ///< The beginning-of-sequence token, from the program's metadata.
  Tokens eos_tokens;                           ///< The end-of-sequence tokens, from the program's metadata.
  Token decoder_start_token = 0;               ///< The first decoder token after the prompt has been encoded.
};

/// An input whose role cannot be inferred is Unknown. `decoders` is empty if the program is not a decoder.
/// `assignments` override the inferred roles. Throws an Error if an assignment names an input that does not exist.
CallingConvention infer_calling_convention(const analysis::Analysis& analysis,
                                           std::span<const RoleAssignment> assignments = {});

}  // namespace ptescope::decode
