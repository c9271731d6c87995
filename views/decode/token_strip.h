#pragma once

#include <QAbstractScrollArea>
#include <vector>

#include "core/decode/sequence.h"
#include "views/decode/token_formatter.h"

namespace ptescope::views {

/// One token sequence in the strip.
struct TokenStripLine {
  QString title;  ///< Drawn above the tokens.
  std::vector<decode::SequenceToken> tokens;
  /// The current sequence length. After a rewind it is less than `tokens.size()`, and the later tokens are drawn faded.
  std::int64_t current_length = 0;
  bool has_cursor = false;  ///< Whether the token at `current_length - 1` is outlined, as the keyboard cursor.
  QString status_text;      ///< Drawn after the tokens.
  std::optional<std::int64_t> divergence_position;  ///< The first position that differs from the compared branch.
};

/// Draws each token in a small box (a "chip") that is shaded by the token's probability. The chips wrap like text.
class TokenStrip : public QAbstractScrollArea {
  Q_OBJECT

 public:
  TokenStrip();

  void set_lines(std::vector<TokenStripLine> lines, const TokenFormatter& token_formatter);
  const std::vector<TokenStripLine>& get_lines() const { return lines_; }
  /// The bounds of a token's chip in viewport coordinates, or a null rectangle if there is no such token.
  QRectF get_chip_rect(int line_index, std::int64_t position) const;

 signals:
  /// Emitted on a click, or when an arrow key moves the cursor.
  void token_selected(int line_index, std::int64_t position);

 protected:
  bool viewportEvent(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

 private:
  struct Chip {
    QRectF bounds;
    QString text;
    int line = 0;                ///< An index into `lines_`.
    std::int64_t position = -1;  ///< The token's position in its sequence, or -1 for a title or status text.
  };

  void layout_chips();
  const Chip* find_token_at(QPointF point) const;
  void paint_chip(QPainter& painter, const Chip& chip) const;

  std::vector<TokenStripLine> lines_;
  TokenFormatter token_formatter_;
  QHash<decode::Token, std::pair<QString, double>> label_cache_;  ///< The label and pixel width of each token.
  std::vector<Chip> chips_;                                       ///< From top to bottom.
};

}  // namespace ptescope::views
