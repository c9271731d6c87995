#include "core/decode/tokenizer/tokenizer.h"

#include <algorithm>
#include <charconv>

#include "core/decode/tokenizer/readers.h"
#include "core/decode/tokenizer/strings.h"
#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::decode {
namespace {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

/// Returns true if `bytes`, which is not a valid UTF-8 character, is a prefix of one.
bool is_incomplete_character(std::string_view bytes) {
  // Both the lowest and the highest continuation byte are tried, since some lead bytes restrict the second byte.
  const auto is_completed_by = [&](std::string_view suffix) {
    return get_character_bytes(std::string(bytes) += suffix) > 0;
  };
  return bytes.size() < 4 && (is_completed_by("\x80\x80\x80") || is_completed_by("\xBF\xBF\xBF"));
}

Tokenizer read_any_tokenizer(const Blob& bytes) {
  std::string_view text = bytes.as_string_view();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) throw_error("the file is UTF-16; save it as UTF-8");
  // Only a llama2.c file starts with a little-endian 32-bit integer below 2^24, whose fourth byte is therefore 0.
  if (text.size() >= 16 && text[3] == '\0') return read_llama2c(bytes);
  // A SentencePiece model is binary, and starts with the protobuf tag of its first field, 0x0A.
  if (text.starts_with("\n") && text.contains('\0')) return read_sentencepiece(text);
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (text.starts_with('{')) return read_hugging_face(text);
  const std::size_t separator_offset = text.find_first_of(" \t\n");
  if (separator_offset != std::string_view::npos && decode_base64(text.substr(0, separator_offset)))
    return read_tiktoken(text);
  throw_error("unrecognized format; expected a tokenizer.json, SentencePiece, tiktoken or llama2.c file");
}

}  // namespace

Tokens Tokenizer::encode(std::string_view text) const {
  require_utf8(text);
  return encode_valid_utf8(text);
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  StreamingDetokenizer stream(*this, /*is_continuation=*/false);
  std::string text;
  for (const Token token : tokens) text += stream.push(token);
  return text + stream.finish();
}

std::optional<Token> Tokenizer::find_special_token(std::string_view name) const {
  const auto found =
      std::ranges::find_if(pieces, [&](const Piece& piece) { return piece.is_special && piece.name == name; });
  return found == pieces.end() ? std::nullopt : std::optional<Token>(found - pieces.begin());
}

std::string Tokenizer::format_token(Token token) const {
  if (token < 0 || token >= std::ssize(pieces) || pieces[token].name.empty()) return fmt::format("#{}", token);
  const Piece& piece = pieces[token];
  std::string label;
  for (std::string_view remaining = piece.is_special || piece.bytes.empty() ? piece.name : piece.bytes;
       !remaining.empty();) {
    const std::size_t length = get_character_bytes(remaining);
    label += length > 0 ? std::string(remaining.substr(0, length)) : format_byte_piece(remaining[0]);
    remaining.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return label;
}

std::string StreamingDetokenizer::push(Token token) {
  const bool is_valid_token = token >= 0 && token < std::ssize(tokenizer_.pieces);
  pending_bytes_ += is_valid_token ? std::string_view(tokenizer_.pieces[token].bytes) : kReplacementCharacter;
  std::string_view remaining = pending_bytes_;
  if (!remaining.empty() && std::exchange(should_drop_space_, false) && remaining.starts_with(' '))
    remaining.remove_prefix(1);
  std::string text;
  while (!remaining.empty()) {
    const std::size_t length = get_character_bytes(remaining);
    if (length == 0 && is_incomplete_character(remaining)) break;
    text += length > 0 ? remaining.substr(0, length) : kReplacementCharacter;
    remaining.remove_prefix(std::max<std::size_t>(length, 1));
  }
  pending_bytes_ = std::string(remaining);
  return text;
}

std::string StreamingDetokenizer::finish() {
  return std::string(std::exchange(pending_bytes_, {}).empty() ? "" : kReplacementCharacter);
}

std::string format_byte_piece(char byte) { return fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)); }

std::string expand_byte_piece(std::string name) {
  unsigned char byte = 0;
  if (name.size() == 6 && name.starts_with("<0x") && name.ends_with('>') &&
      std::from_chars(&name[3], &name[5], byte, 16).ptr == &name[5]) {
    name.assign(1, static_cast<char>(byte));
  }
  return name;
}

void infer_special_tokens(Tokenizer& tokenizer) {
  for (const char* name : {"<|begin_of_text|>", "<s>", "<bos>", "<|startoftext|>", "<|im_start|>", "<|endoftext|>"}) {
    if (!tokenizer.bos) tokenizer.bos = tokenizer.find_special_token(name);
  }
  for (const char* name :
       {"<|end_of_text|>", "</s>", "<eos>", "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<end_of_turn>", "<|end|>"}) {
    if (const auto token = tokenizer.find_special_token(name)) tokenizer.eos_tokens.push_back(*token);
  }
}

Tokenizer read_tokenizer(const SourceFile& file) {
  try {
    return read_any_tokenizer(file.bytes);
  } catch (const Error& error) {
    throw_error("cannot use the tokenizer {}: {}", file.path.string(), error.what());
  }
}

Tokenizer load_tokenizer(const std::filesystem::path& path) { return read_tokenizer({path, map_file(path)}); }

std::optional<std::filesystem::path> find_tokenizer_file(const std::filesystem::path& program_path) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "tokenizer.bin", "spiece.model", "sentencepiece.model",
                           "tiktoken.model"}) {
    std::error_code error;
    std::filesystem::path path = program_path.parent_path() / name;
    if (std::filesystem::is_regular_file(path, error)) return path;
  }
  return std::nullopt;
}

}  // namespace ptescope::decode
