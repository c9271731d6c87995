#pragma once

#include <QString>
#include <memory>

#include "core/decode/tokenizer/tokenizer.h"
#include "render/fonts.h"

namespace ptescope::views {

/// Formats tokens for display: as text, or as IDs if there is no tokenizer.
struct TokenFormatter {
  std::shared_ptr<const decode::Tokenizer> tokenizer;

  /// The token's text, with newlines, tabs and carriage returns escaped.
  QString format_inline(decode::Token token) const {
    if (!tokenizer) return QString::number(token);
    return render::to_display_text(tokenizer->format_token(token))
        .replace("\\x0a", "\\n")
        .replace("\\x09", "\\t")
        .replace("\\x0d", "\\r");
  }
  /// Like `format_inline`, with each space replaced by a middle dot.
  QString format_standalone(decode::Token token) const { return format_inline(token).replace(' ', QChar(0xB7)); }
  /// The standalone text followed by the ID, e.g. "·the (259)".
  QString format_with_id(decode::Token token) const {
    return tokenizer ? format_standalone(token) + QString(" (%1)").arg(token) : format_inline(token);
  }
};

}  // namespace ptescope::views
