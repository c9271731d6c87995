#pragma once

#include <QPushButton>
#include <QWidget>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/plan/share/match_state.h"
#include "views/widgets/table.h"

namespace ptescope::views {

/// Lists the matches between the state buffers of different methods. A match is a set of buffers ("copies") that would
/// be merged into one. Each row shows the evidence for one copy, so that the user can confirm or reject it.
class MatchPanel : public QWidget {
 public:
  /// `on_overrides` receives the user's decisions as match overrides, as in `--match`: "A=B" or "A=none".
  explicit MatchPanel(const std::function<void(std::vector<std::string>)>& on_overrides);

  void show_matches(const std::vector<plan::StateMatch>& matches);

 private:
  struct MatchRow {
    std::string buffer_label;  ///< The label of the match's first copy.
    plan::StateCopy copy;      ///< Another copy in the same match.
  };

  std::vector<plan::StateMatch> matches_;
  std::vector<MatchRow> rows_;
  int selected_row_ = 0;
  Table* table_;
  QPushButton* confirm_button_;
  QPushButton* keep_separate_button_;
};

}  // namespace ptescope::views
