#pragma once

#include <QAction>
#include <QTabWidget>

#include "core/decode/decoder.h"
#include "views/decode/input_forms.h"
#include "views/decode/panels.h"
#include "views/decode/prompt_form.h"
#include "views/decode/token_strip.h"
#include "views/replan/match_panel.h"
#include "views/view.h"

namespace ptescope::views {

/// The debugger view: steps a decoder by token, layer or instruction, and calls any other method with manual inputs.
class DecodeView : public View {
 public:
  explicit DecodeView(Document& document);

  const SessionDriver& get_driver() const { return context_.driver; }
  /// Decodes the first prompt in lockstep with the program at `path`, and reports where the two first differ. If `path`
  /// is empty, the reference is this program with a prefill of one token per call.
  void compare_with(const std::filesystem::path& path);

 protected:
  void rebuild_contents() override;
  void showEvent(QShowEvent* event) override;
  bool eventFilter(QObject* window, QEvent* event) override;

 private:
  /// The arguments of `DecodeSession::start`.
  struct BatchRequest {
    decode::DecodePipeline pipeline;
    std::vector<decode::Tokens> prompts;
    bool operator==(const BatchRequest&) const = default;
  };

  /// Creates an action that runs `action`, and adds it to this widget and to `commands_`.
  QAction* add_command(const QString& text, const QKeySequence& shortcut, const QString& tooltip,
                       std::function<void()> action);
  void create_toolbar();
  QWidget* make_body();
  void set_program(std::shared_ptr<const analysis::Analysis> analysis);
  void set_assignments(std::vector<decode::RoleAssignment> assignments);
  void show_assignment_dialog();
  /// Shows `message` in the banner, or hides the banner if it is empty. A button titled `fix_label` runs `action`.
  void show_problem(const QString& message, const QString& fix_label = {}, std::function<void()> action = {});
  /// Reads `prompt_form_` into the driver's settings and `form_batch_`, and shows any problem in the banner. Also shows
  /// the widgets of the current mode (see `is_manual_call`), and starts decoding if `auto_start_` is set.
  void apply_form();

  /// Whether the user enters a method's input values in `call_form_`, instead of a prompt in `prompt_form_`.
  bool is_manual_call() const { return manual_call_action_->isChecked(); }
  /// Starts the form's batch unless the session has already started it. Returns false if the form has no valid batch.
  bool start_batch();
  void step_forward(decode::StepGranularity granularity);
  void step_back(decode::StepGranularity granularity);
  void toggle_running();
  /// `line_index` is a line of the token strip: the batch index of a sequence, or the batch size for the last line,
  /// which shows the compared branch.
  void rewind_to_token(int line_index, std::int64_t position);
  /// Rewrites the program in the background so that its methods share one KV cache. If the file does not prove which
  /// state buffers are copies of one buffer, shows the candidate matches in `match_panel_` for the user to confirm.
  void share_cache();
  void export_state();

  void update_session_widgets();
  void update_token_strip();
  /// Moves the document's selection to the instruction that the session last ran, if that instruction has changed.
  void select_current_instruction();
  QString format_status() const;

  PanelContext context_;
  /// The document's analysis. After `share_cache`, the driver uses the analysis of a rewritten program instead.
  std::weak_ptr<const analysis::Analysis> source_analysis_;
  decode::DecodeProgram program_;              ///< The driver's program, with its input roles and calling convention.
  int pipeline_selection_method_index_ = 0;    ///< The method from which the decode pipeline is selected.
  std::vector<std::string> match_overrides_;   ///< The user's decisions in `match_panel_`.
  std::optional<BatchRequest> form_batch_;     ///< The batch that `prompt_form_` describes; nullopt if it is invalid.
  std::optional<BatchRequest> started_batch_;  ///< The batch that the session was started with.
  std::optional<int> compared_step_;           ///< The last history step of the branch that is shown for comparison.
  std::optional<decode::CallSite> last_selected_site_;  ///< The site that `select_current_instruction` last saw.
  bool auto_start_ = false;           ///< Whether to start decoding as soon as the tokenizer is loaded.
  std::function<void()> fix_action_;  ///< The action of `fix_button_`.
  Job share_cache_job_;

  std::vector<QAction*> commands_;
  QPushButton* run_button_ = nullptr;
  QPushButton* step_button_ = nullptr;
  QAction* manual_call_action_ = nullptr;
  PromptForm* prompt_form_ = new PromptForm;
  CallForm* call_form_ = nullptr;
  QWidget* banner_ = nullptr;  ///< The row that holds `problem_label_` and `fix_button_`.
  MatchPanel* match_panel_ = nullptr;
  QLabel* problem_label_ = nullptr;
  QPushButton* fix_button_ = nullptr;
  QWidget* token_pane_ = nullptr;
  QWidget* candidate_pane_ = nullptr;
  TokenStrip* token_strip_ = new TokenStrip;
  QLabel* message_label_ = nullptr;
  QLabel* status_label_ = nullptr;
  QTabWidget* detail_tabs_ = new QTabWidget;  ///< Cache, Attention and Tensor.
  QTabWidget* list_tabs_ = new QTabWidget;    ///< Branches and Breakpoints.
};

}  // namespace ptescope::views
