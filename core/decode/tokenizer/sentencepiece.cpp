#include <sentencepiece_processor.h>

#include "core/decode/tokenizer/readers.h"
#include "core/decode/tokenizer/strings.h"
#include "core/support/error.h"

namespace ptescope::decode {

Tokenizer read_sentencepiece(std::string_view proto) {
  const auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (const auto status = processor->LoadFromSerializedProto(proto); !status.ok()) {
    throw_error("SentencePiece cannot load the model: {}", status.error_message());
  }
  Tokenizer tokenizer{.kind = "SentencePiece"};
  for (Token token = 0; token < processor->GetPieceSize(); ++token) {
    Piece piece{.name = processor->IdToPiece(token), .is_special = processor->IsControl(token)};
    if (processor->IsByte(token)) {
      piece.bytes = expand_byte_piece(piece.name);
    } else if (processor->IsUnknown(token)) {
      piece.bytes = processor->DecodeIds({token});
    } else if (!piece.is_special) {
      piece.bytes = replace_all(piece.name, kSpaceMarker, " ");
    }
    tokenizer.pieces.push_back(std::move(piece));
  }
  // Encode an arbitrary word to detect whether the model prepends a space to its input.
  const std::vector<std::string> sample_pieces = processor->EncodeAsPieces("a");
  tokenizer.adds_prefix_space = !sample_pieces.empty() && sample_pieces.front().starts_with(kSpaceMarker);
  if (processor->bos_id() >= 0) tokenizer.bos = processor->bos_id();
  if (processor->eos_id() >= 0) tokenizer.eos_tokens = {processor->eos_id()};
  tokenizer.encode_valid_utf8 = [processor](std::string_view text) {
    Tokens tokens;
    if (const auto status = processor->Encode(text, &tokens); !status.ok()) {
      throw_error("SentencePiece cannot encode the text: {}", status.error_message());
    }
    return tokens;
  };
  return tokenizer;
}

}  // namespace ptescope::decode
