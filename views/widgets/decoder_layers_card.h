#pragma once

#include <QLabel>
#include <QWidget>

#include "core/analysis/analysis.h"
#include "views/widgets/table.h"

namespace ptescope::views {

/// A card that lists the groups of a decoder's layers, and its active weights if it has experts.
class DecoderLayersCard : public QWidget {
 public:
  DecoderLayersCard();

  /// Hides the card if `analysis::group_decoder_layers` returns nothing. The card must have a parent.
  void show_layers(const analysis::Analysis& analysis);

 private:
  Table* table_ = new Table("Decoder layers");
  QLabel* active_weights_label_;
};

}  // namespace ptescope::views
