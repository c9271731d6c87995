#include "views/widgets/decoder_layers_card.h"

#include "core/analysis/decoder_structure.h"
#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {

DecoderLayersCard::DecoderLayersCard() : active_weights_label_(make_wrapping_label({}, TextStyle::Dim)) {
  table_->fit_height_to_rows(6);
  auto* contents = new QWidget;
  make_column_layout(contents, {table_, active_weights_label_}, 8);
  make_column_layout(this, {make_card("Decoder layers", contents)}, 0);
}

void DecoderLayersCard::show_layers(const analysis::Analysis& analysis) {
  const std::vector<analysis::LayerGroup> groups = analysis::group_decoder_layers(analysis);
  setVisible(!groups.empty());
  table_->set_rows(static_cast<int>(groups.size()),
                   {{"Layers", [groups](int row) { return render::to_display_text(groups[row].layer_ranges); }},
                    {.title = "Contents",
                     .get_text = [groups](int row) { return render::to_display_text(groups[row].description); },
                     .stretch = true},
                    make_bytes_column("State", [groups](int row) { return groups[row].state_bytes; })});
  active_weights_label_->setText(render::to_display_text(analysis::describe_active_weights(analysis)));
  active_weights_label_->setVisible(!active_weights_label_->text().isEmpty());
}

}  // namespace ptescope::views
