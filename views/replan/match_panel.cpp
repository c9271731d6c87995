#include "views/replan/match_panel.h"

#include <ranges>

#include "core/support/text.h"
#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {

MatchPanel::MatchPanel(const std::function<void(std::vector<std::string>)>& on_overrides)
    : table_(new Table("State matches")),
      confirm_button_(make_button({}, "Confirm that each proposed pair is one buffer",
                                  [this, on_overrides] { on_overrides(plan::make_confirmation_overrides(matches_)); })),
      keep_separate_button_(
          make_button("Keep separate", "Keep the selected copy as a separate buffer",
                      // The override "LABEL=none" keeps the copy named LABEL out of every match.
                      [this, on_overrides] { on_overrides({rows_[selected_row_].copy.label + "=none"}); })) {
  confirm_button_->setObjectName("confirm");
  table_->set_placeholder("No state buffers match across methods.");
  connect(table_, &Table::row_selected, this, [this](int row) {
    selected_row_ = row;
    keep_separate_button_->setEnabled(true);
  });
  auto* toolbar = new QWidget;
  make_row_layout(toolbar,
                  {make_label("State matches", TextStyle::Heading), nullptr, keep_separate_button_, confirm_button_}, 6)
      ->setContentsMargins(8, 4, 8, 4);
  make_column_layout(this, {toolbar, table_});
}

void MatchPanel::show_matches(const std::vector<plan::StateMatch>& matches) {
  matches_ = matches;
  rows_.clear();
  for (const plan::StateMatch& match : matches) {
    for (const plan::StateCopy& copy : match | std::views::drop(1)) rows_.push_back({match[0].label, copy});
  }
  table_->set_rows(
      rows_.size(),
      {{"Buffer", [this](int row) { return render::to_display_text(rows_[row].buffer_label); }},
       {"Matched copy", [this](int row) { return render::to_display_text(rows_[row].copy.label); }},
       {.title = "Status",
        .get_text = [this](int row) { return rows_[row].copy.is_proposed ? "proposed" : "confirmed"; },
        .get_color =
            [this](int row) {
              return rows_[row].copy.is_proposed ? render::ColorRole::Orange : render::ColorRole::Green;
            }},
       {.title = "Evidence",
        .get_text = [this](int row) { return render::to_display_text(plan::describe_match_reason(rows_[row].copy)); },
        .stretch = true}});
  const int proposed_count = plan::count_proposed_matches(matches);
  confirm_button_->setText(render::to_display_text("Confirm " + format_count(proposed_count, "match", "matches")));
  confirm_button_->setVisible(proposed_count > 0);
  keep_separate_button_->setEnabled(false);
}

}  // namespace ptescope::views
