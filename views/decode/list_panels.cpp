#include <QCheckBox>
#include <QLineEdit>
#include <QMenu>
#include <ranges>

#include "core/decode/tokenizer/prompt.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "views/decode/panels.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/table.h"

namespace ptescope::views {
namespace {

/// Lists the candidates for the focused sequence's last token, and lets the user force another token in its place.
class CandidatePanel : public DecodePanel {
 public:
  explicit CandidatePanel(PanelContext& context) : DecodePanel(context) {
    table_->set_placeholder("Step to see the candidates for each token.");
    token_edit_->setPlaceholderText("Token to force: text or #id");
    token_edit_->setAccessibleName("Token to force");
    make_column_layout(this, {table_, make_control_row({token_edit_})});
    connect(table_, &Table::clicked, this,
            [this](const QModelIndex& index) { force_candidate(table_->get_model().get_source_row(index.row())); });
    connect(table_, &Table::row_activated, this, &CandidatePanel::force_candidate);
    connect(token_edit_, &QLineEdit::returnPressed, this, &CandidatePanel::force_typed_token);
  }

 private:
  void refresh_contents() override {
    const std::vector<decode::TokenCandidate> candidates = context_.get_snapshot().candidates;
    // `chosen_token` is -1, which is not a token ID, if there are no candidates.
    const decode::Token chosen_token = candidates.empty() ? -1 : context_.get_focused_sequence()->tokens.back().token;
    const auto get_probability = [candidates](int row) { return candidates[row].probability; };
    table_->set_rows(
        static_cast<int>(candidates.size()),
        {{"Candidate", [candidates, token_formatter = context_.token_formatter](
                           int row) { return token_formatter.format_standalone(candidates[row].token); }},
         {"Id", [candidates](int row) { return QString::number(candidates[row].token); },
          [candidates](int row) { return candidates[row].token; }},
         {"Probability", [=](int row) { return QString::number(100 * get_probability(row), 'f', 2) + '%'; },
          get_probability,
          [=](int row) {
            return candidates[row].token == chosen_token ? render::ColorRole::Blue : render::ColorRole::Gray;
          },
          /*stretch=*/true}});
    const auto chosen_candidate = std::ranges::find(candidates, chosen_token, &decode::TokenCandidate::token);
    table_->highlight_row(chosen_candidate == candidates.end()
                              ? std::nullopt
                              : std::optional<int>(chosen_candidate - candidates.begin()));
    token_edit_->setEnabled(!candidates.empty());
  }

  void force_candidate(int row) {
    const decode::Token token = context_.get_snapshot().candidates[row].token;
    force_token([token] { return token; });
  }

  void force_typed_token() {
    force_token([typed_text = token_edit_->text().toStdString(), tokenizer = context_.token_formatter.tokenizer] {
      const bool is_id = typed_text.size() > 1 && typed_text.starts_with('#');
      const decode::Tokens tokens =
          is_id || !tokenizer ? decode::parse_tokens(typed_text.substr(is_id ? 1 : 0)) : tokenizer->encode(typed_text);
      if (tokens.size() != 1)
        throw_error("expected exactly one token, but '{}' encodes to {}", typed_text,
                    format_count(tokens.size(), "token"));
      return tokens.front();
    });
  }

  /// Forces `get_token()` at the history step of the displayed candidates, since the session may have advanced.
  void force_token(const std::function<decode::Token()>& get_token) {
    const int batch_index = context_.driver.get_batch_index(),
              history_step = context_.get_focused_sequence()->tokens.back().history_step;
    context_.driver.enqueue_edit("Forcing a token", [=](decode::DecodeSession& session) {
      const decode::Token forced_token = get_token();
      session.restore_step(history_step);
      session.force_token(batch_index, forced_token);
    });
  }

  Table* table_ = new Table("Candidates");
  QLineEdit* token_edit_ = new QLineEdit;
};

/// Lists the branches of the session's history, and lets the user compare with a branch or switch to it.
class BranchPanel : public DecodePanel {
 public:
  BranchPanel(PanelContext& context, std::function<void(std::optional<int>)> on_compare) : DecodePanel(context) {
    table_->set_placeholder("Rewind and force a token to start a branch.");
    table_->setToolTip("Click a branch to compare it with the current branch, and double-click to go to it");
    make_column_layout(this, {table_});
    connect(table_, &Table::row_selected, this, [this, on_compare = std::move(on_compare)](int row) {
      const decode::HistoryBranch& branch = shown_snapshot_->branches[row];
      on_compare(branch.is_current ? std::nullopt : std::optional(branch.step));
    });
    connect(table_, &Table::row_activated, this, [this](int row) {
      context_.driver.enqueue_edit(
          "Changing branch",
          [step = shown_snapshot_->branches[row].step](decode::DecodeSession& session) { session.restore_step(step); });
    });
  }

 private:
  void refresh_contents() override {
    if (context_.driver.is_running() && shown_snapshot_) return;
    shown_snapshot_ = context_.driver.get_snapshot();
    const auto get_branch = [snapshot = shown_snapshot_](int row) -> const decode::HistoryBranch& {
      return snapshot->branches[row];
    };
    const auto format_branch = [get_branch, token_formatter = context_.token_formatter](int row) {
      constexpr std::size_t kMaxPreviewTokens = 12;
      const decode::HistoryBranch& branch = get_branch(row);
      if (branch.is_current) return QString("Current branch");
      const decode::Tokens divergent_tokens = branch.sequence.get_token_ids(branch.common_prefix_length);
      QString preview =
          divergent_tokens.empty() ? "Identical tokens" : QString("%1: ").arg(branch.common_prefix_length);
      for (const decode::Token token : divergent_tokens | std::views::take(kMaxPreviewTokens))
        preview += token_formatter.format_inline(token) + (token_formatter.tokenizer ? "" : " ");
      return preview;
    };
    const auto get_length = [get_branch](int row) {
      return static_cast<double>(get_branch(row).sequence.get_length());
    };
    const auto get_log_probability = [get_branch](int row) {
      return get_branch(row).log_probability.value_or(-INFINITY);
    };
    table_->set_rows(static_cast<int>(shown_snapshot_->branches.size()),
                     {{.title = "Differs from position", .get_text = format_branch, .stretch = true},
                      {"Tokens", [=](int row) { return QString::number(get_length(row)); }, get_length},
                      {"Log p",
                       [=](int row) {
                         return get_branch(row).log_probability ? QString::number(get_log_probability(row), 'f', 1)
                                                                : "";
                       },
                       get_log_probability}});
  }

  Table* table_ = new Table("Branches");
  std::shared_ptr<const decode::SessionSnapshot> shown_snapshot_;
};

/// Removes the driver's breakpoint with the same name as `breakpoint`, or adds `breakpoint` if there is none.
void toggle_driver_breakpoint(SessionDriver& driver, const decode::Breakpoint& breakpoint) {
  if (std::erase_if(driver.breakpoints.entries,
                    [&](const decode::Breakpoint& existing) { return existing.name == breakpoint.name; }) == 0) {
    driver.breakpoints.entries.push_back(breakpoint);
  }
  emit driver.state_changed();
}

class BreakpointPanel : public DecodePanel {
 public:
  explicit BreakpointPanel(PanelContext& context) : DecodePanel(context) {
    auto* non_finite_checkbox = new QCheckBox("First NaN or infinity");
    non_finite_checkbox->setToolTip("Checks every result, which is slower. Negative infinity in masks is ignored.");
    connect(non_finite_checkbox, &QCheckBox::toggled, this,
            [this](bool is_checked) { context_.driver.breakpoints.break_on_non_finite = is_checked; });
    auto* on_write_button = new QPushButton("On write");
    on_write_button->setToolTip("Stop after each write to a state buffer");
    on_write_button->setMenu(new QMenu(on_write_button));
    connect(on_write_button->menu(), &QMenu::aboutToShow, this,
            [this, on_write_button] { populate_buffer_menu(*on_write_button->menu()); });
    table_->set_placeholder("Select an instruction or a tensor in any view, and press F9.");
    table_->setToolTip("Double-click a breakpoint to remove it");
    connect(table_, &Table::row_activated, this, [this](int row) {
      toggle_driver_breakpoint(context_.driver, decode::Breakpoint(context_.driver.breakpoints.entries[row]));
    });
    make_column_layout(this, {make_control_row({non_finite_checkbox, nullptr, on_write_button}), table_});
  }

 private:
  void refresh_contents() override {
    QStringList breakpoint_names;
    for (const decode::Breakpoint& breakpoint : context_.driver.breakpoints.entries)
      breakpoint_names << render::to_display_text(breakpoint.name);
    if (breakpoint_names == shown_names_ && !table_->get_model().get_columns().empty()) return;
    shown_names_ = breakpoint_names;
    table_->set_rows(static_cast<int>(breakpoint_names.size()),
                     {{.title = "Stop after",
                       .get_text = [breakpoint_names](int row) { return breakpoint_names[row]; },
                       .stretch = true}});
  }

  void populate_buffer_menu(QMenu& menu) {
    menu.clear();
    for (const decode::Breakpoint& breakpoint : decode::make_state_breakpoints(*context_.driver.get_analysis())) {
      menu.addAction(render::to_display_text(breakpoint.name).replace('&', "&&"),
                     [this, breakpoint] { toggle_driver_breakpoint(context_.driver, breakpoint); });
    }
    if (menu.isEmpty()) menu.addAction("The program writes no state")->setEnabled(false);
  }

  Table* table_ = new Table("Breakpoints");
  QStringList shown_names_;
};

}  // namespace

void toggle_breakpoint(PanelContext& context) {
  const render::ProgramLocation& location = context.document.get_selection();
  const analysis::Analysis& analysis = *context.document.get_analysis();
  if (location.call_path.empty() && location.storage) {
    toggle_driver_breakpoint(context.driver,
                             decode::make_write_breakpoint(analysis, location.method, *location.storage));
  } else if (const auto instruction_index = location.get_instruction_in({location.method})) {
    toggle_driver_breakpoint(context.driver,
                             decode::make_instruction_breakpoint(analysis, {location.method, *instruction_index}));
  }
}

DecodePanel* make_candidate_panel(PanelContext& context) { return new CandidatePanel(context); }
DecodePanel* make_branch_panel(PanelContext& context, std::function<void(std::optional<int>)> on_compare) {
  return new BranchPanel(context, std::move(on_compare));
}
DecodePanel* make_breakpoint_panel(PanelContext& context) { return new BreakpointPanel(context); }

}  // namespace ptescope::views
