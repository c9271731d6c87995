#include "views/decode/decode_view.h"

#include <QFileDialog>
#include <QKeyEvent>
#include <QMenu>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/check/check.h"
#include "core/decode/lockstep.h"
#include "core/format/save.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/dialogs.h"

namespace ptescope::views {
namespace {

/// A program file up to this size decodes quickly. If such a program has a tokenizer file and no external data files,
/// the view generates `kAutoStartTokenCount` tokens as soon as it opens the program.
constexpr std::uint64_t kMaxAutoStartBytes = 8 << 20;
constexpr int kAutoStartTokenCount = 24;

/// The indices of the tabs in `detail_tabs_`.
enum DetailTab { kCacheTab, kAttentionTab, kTensorTab };

const ViewEntry kDecodeEntry(70, "decode", "Decode", make_view<DecodeView>);

QString format_as_sentence(QString text) {
  if (text.isEmpty()) return text;
  // Do not capitalize a leading identifier such as a method name.
  if (!text.section(' ', 0, 0).contains('_')) text[0] = text[0].toUpper();
  return text.endsWith('.') || text.endsWith('?') ? text : text + '.';
}

/// Returns a warning about the first delegate call of `graph` whose payload cannot be parsed, or an empty string.
QString format_opaque_warning(const analysis::MethodAnalysis& graph) {
  for (const analysis::DelegateBoundary& call : graph.delegate_boundaries) {
    if (graph.payloads[call.delegate]) continue;
    return render::format_instruction_label(graph, call.instruction_index) +
           " cannot be run here, since its payload is opaque";
  }
  return {};
}

/// Returns a label that states the first of `document`'s findings that predict a fault on a device, since the debugger
/// may run the program without that fault. It is hidden while there is none.
QLabel* make_runtime_fault_label(const Document& document) {
  QLabel* label = make_wrapping_label();
  label->setAccessibleName("Fault on a device");
  label->setContentsMargins(10, 4, 10, 4);
  const auto update_text = [label, &document] {
    std::vector<const check::Finding*> faults;
    if (document.get_findings()) {
      for (const check::Finding& finding : *document.get_findings()) {
        if (finding.effect != check::RuntimeEffect::None) faults.push_back(&finding);
      }
    }
    std::string text = faults.empty() ? "" : "⚠ " + check::describe_runtime_fault(*faults.front());
    if (faults.size() > 1) text += fmt::format(" The Overview lists {} more.", faults.size() - 1);
    label->setText(render::to_display_text(text));
    label->setHidden(faults.empty());
  };
  QObject::connect(&document, &Document::findings_ready, label, update_text);
  // The label has no parent yet, so showing it now would open a window.
  label->hide();
  QMetaObject::invokeMethod(label, update_text, Qt::QueuedConnection);
  return label;
}

QPushButton* make_action_button(QAction* command) {
  return make_button(command->text(), command->toolTip(), [command] { command->trigger(); });
}

QPushButton* make_menu_button(const QString& text, const QList<QAction*>& commands) {
  auto* button = new QPushButton(text);
  button->setMenu(new QMenu(button));
  button->menu()->addActions(commands);
  button->menu()->setToolTipsVisible(true);
  return button;
}

}  // namespace

DecodeView::DecodeView(Document& document) : View(document), context_{document} {
  create_toolbar();
  set_body(make_body());
  setFocusProxy(prompt_form_);
  connect(&context_.driver, &SessionDriver::state_changed, this, &DecodeView::update_session_widgets);
  connect(prompt_form_, &PromptForm::edited, this, &DecodeView::apply_form);
  connect(prompt_form_, &PromptForm::submitted, this, [this] { step_forward(decode::StepGranularity::Token); });
  connect(prompt_form_, &PromptForm::tokenizer_failed, this, [this](const QString& message) { show_problem(message); });
  connect(token_strip_, &TokenStrip::token_selected, this, &DecodeView::rewind_to_token);
}

QAction* DecodeView::add_command(const QString& text, const QKeySequence& shortcut, const QString& tooltip,
                                 std::function<void()> action) {
  auto* command = commands_.emplace_back(new QAction(text, this));
  command->setShortcut(shortcut);
  addAction(command);
  command->setToolTip(shortcut.isEmpty() ? tooltip
                                         : tooltip + " (" + shortcut.toString(QKeySequence::NativeText) + ')');
  connect(command, &QAction::triggered, this, std::move(action));
  return command;
}

void DecodeView::create_toolbar() {
  SessionDriver& driver = context_.driver;
  const auto add_step_command = [this](const QString& text, QKeyCombination shortcut, const QString& tooltip,
                                       decode::StepGranularity granularity) {
    return add_command(text, shortcut, tooltip, [this, granularity] { step_forward(granularity); });
  };
  const auto add_step_back_command = [this](const QString& text, QKeyCombination shortcut, const QString& tooltip,
                                            decode::StepGranularity granularity) {
    return add_command(text, shortcut, tooltip, [this, granularity] { step_back(granularity); });
  };
  step_button_ = set_primary_style(make_action_button(add_step_command(
      "Step", Qt::Key_F10, "Generate the next token, or finish the call", decode::StepGranularity::Token)));
  run_button_ = make_action_button(add_command("Run", Qt::Key_F5,
                                               "Run until generation finishes or a breakpoint is hit, or pause",
                                               [this] { toggle_running(); }));
  QAction* layer_action = add_step_command("Layer", Qt::CTRL | Qt::Key_F11, "Run to the end of the next layer",
                                           decode::StepGranularity::Layer);
  QAction* instruction_action =
      add_step_command("Instruction", Qt::Key_F11, "Run one instruction", decode::StepGranularity::Instruction);
  QAction* back_action =
      add_step_back_command("Back", Qt::SHIFT | Qt::Key_F10, "Go back a token", decode::StepGranularity::Token);
  manual_call_action_ =
      add_command("Call a method manually", {}, "Enter the input values instead of a prompt", [this] { apply_form(); });
  manual_call_action_->setCheckable(true);

  const QList<QAction*> debug_actions = {
      add_step_back_command("Back a layer", Qt::CTRL | Qt::SHIFT | Qt::Key_F11,
                            "Go back to the end of the previous layer", decode::StepGranularity::Layer),
      add_step_back_command("Back an instruction", Qt::SHIFT | Qt::Key_F11, "Go back one instruction",
                            decode::StepGranularity::Instruction),
      add_command("Restart", Qt::CTRL | Qt::SHIFT | Qt::Key_F5, "Return to the prompt and restore the initial state",
                  [this] {
                    started_batch_.reset();
                    if (is_manual_call())
                      return context_.driver.enqueue_edit(
                          "Restarting", [](decode::DecodeSession& session) { session.restore_step(0); });
                    start_batch();
                  }),
      add_command("Toggle breakpoint", Qt::Key_F9, "On the selected instruction, or on writes to the selected tensor",
                  [this] {
                    toggle_breakpoint(context_);
                    list_tabs_->setCurrentIndex(list_tabs_->count() - 1);
                  }),
      manual_call_action_,
      add_command("Assign inputs…", {}, "Assign a role to each decoder input", [this] { show_assignment_dialog(); })};
  const QList<QAction*> state_actions = {
      add_command("Reset position", {}, "Restart the prompt at position 0 without clearing the state",
                  [&driver] { driver.enqueue_edit("Resetting the position", &decode::DecodeSession::reset_position); }),
      add_command("Clear state", {}, "Restore the initial state without changing the position",
                  [&driver] { driver.enqueue_edit("Clearing the state", &decode::DecodeSession::clear_state); }),
      add_command("Export as .npy…", {}, "Write each state buffer to a directory", [this] { export_state(); })};
  const QList<QAction*> compare_actions = {
      add_command("With another file…", {}, "Decode both in lockstep, and find where they first differ",
                  [this] {
                    const QString path = QFileDialog::getOpenFileName(
                        this, "Compare with", from_path(get_document().get_path().parent_path()),
                        "Programs (*.pte *.bpte *.ptn)");
                    if (!path.isEmpty()) compare_with(to_path(path));
                  }),
      add_command("With a stepwise prefill", {}, "Compare a single-call prefill with a prefill of one token per call",
                  [this] { compare_with({}); })};

  run_button_->setMinimumWidth(run_button_->fontMetrics().horizontalAdvance("Pause") + 32);
  for (QPushButton* button : {step_button_, run_button_, make_action_button(back_action),
                              make_action_button(layer_action), make_action_button(instruction_action)})
    get_toolbar().addWidget(button);
  get_toolbar().addStretch(1);
  get_toolbar().addWidget(make_menu_button("Debug", debug_actions));
  get_toolbar().addWidget(make_menu_button("State", state_actions));
  get_toolbar().addWidget(make_menu_button("Compare", compare_actions));
}

QWidget* DecodeView::make_body() {
  call_form_ = new CallForm([this](int method_index) { get_document().set_selection({method_index}); });
  problem_label_ = make_wrapping_label();
  problem_label_->setAccessibleName("Problem");
  // Call a copy of `fix_action_`, since the action may replace it while it runs.
  fix_button_ = set_primary_style(make_button({}, {}, [this] { std::invoke(std::function(fix_action_)); }));
  banner_ = make_control_row({problem_label_, fix_button_});
  static_cast<QBoxLayout*>(banner_->layout())->setStretch(0, 1);
  match_panel_ = new MatchPanel([this](const std::vector<std::string>& overrides) {
    match_overrides_.append_range(overrides);
    share_cache();
  });
  match_panel_->hide();
  message_label_ = make_wrapping_label({}, TextStyle::Heading);
  message_label_->setAccessibleName("Message");
  message_label_->setContentsMargins(10, 4, 10, 6);
  status_label_ = make_elided_label();
  status_label_->setAccessibleName("Status");
  status_label_->setContentsMargins(10, 4, 10, 4);

  detail_tabs_->addTab(make_cache_panel(context_), "Cache");
  detail_tabs_->addTab(make_attention_panel(context_), "Attention");
  detail_tabs_->addTab(make_tensor_panel(context_), "Tensor");
  list_tabs_->addTab(make_branch_panel(context_,
                                       [this](std::optional<int> history_step) {
                                         compared_step_ = history_step;
                                         update_token_strip();
                                       }),
                     "Branches");
  list_tabs_->addTab(make_breakpoint_panel(context_), "Breakpoints");
  for (QTabWidget* tabs : {detail_tabs_, list_tabs_}) tabs->setDocumentMode(true);
  detail_tabs_->tabBar()->setAccessibleName("Details");
  list_tabs_->tabBar()->setAccessibleName("Lists");
  token_pane_ = make_titled_pane(
      make_elided_label("Stronger blue indicates a higher probability. Click a token to rewind to it."), token_strip_);
  candidate_pane_ =
      make_titled_pane(make_elided_label("Click a candidate to force it."), make_candidate_panel(context_));

  auto* body = new QWidget;
  QWidget* panes = make_splitter(Qt::Horizontal, make_splitter(Qt::Vertical, token_pane_, 1, detail_tabs_, 3), 5,
                                 make_splitter(Qt::Vertical, candidate_pane_, 3, list_tabs_, 2), 2);
  make_column_layout(body, {prompt_form_, call_form_, make_runtime_fault_label(get_document()), banner_, match_panel_,
                            message_label_, panes, status_label_})
      ->setStretch(6, 1);  // `panes`, at index 6, fills the remaining height.
  return body;
}

void DecodeView::showEvent(QShowEvent* event) {
  window()->installEventFilter(this);
  View::showEvent(event);
}

/// Handles the debugger shortcuts while this view is hidden and another view of the same document is visible, so that
/// the user can watch the steps in the other view.
bool DecodeView::eventFilter(QObject* /*window*/, QEvent* event) {
  if (event->type() != QEvent::KeyPress || isVisible()) return false;
  const QKeySequence shortcut(static_cast<QKeyEvent*>(event)->keyCombination());
  const auto command = std::ranges::find(commands_, shortcut, &QAction::shortcut);
  const auto is_document_view = [this](const QWidget* widget) {
    const auto* view = dynamic_cast<const View*>(widget);
    return view && view->isVisible() && &(view->*&DecodeView::get_document)() == &get_document();
  };
  if (shortcut.isEmpty() || command == commands_.end() ||
      std::ranges::none_of(window()->findChildren<QWidget*>(), is_document_view))
    return false;
  if (source_analysis_.lock() == get_document().get_analysis()) (*command)->trigger();
  return true;
}

void DecodeView::rebuild_contents() {
  // Stepping moves the selection among the methods of a pipeline. Such a move must not switch to another pipeline.
  const bool is_new_program = source_analysis_.lock() != get_document().get_analysis();
  const bool is_within_pipeline = form_batch_ && form_batch_->pipeline.calls_method(pipeline_selection_method_index_) &&
                                  form_batch_->pipeline.calls_method(get_document().get_selection().method);
  if (is_new_program || !is_within_pipeline) pipeline_selection_method_index_ = get_document().get_selection().method;
  if (is_new_program) {
    source_analysis_ = get_document().get_analysis();
    share_cache_job_.discard();
    program_.role_assignments.clear();
    match_overrides_.clear();
    set_program(get_document().get_analysis());
    manual_call_action_->setChecked(program_.convention.decoders.empty());
    if (is_manual_call()) detail_tabs_->setCurrentIndex(kTensorTab);
    const auto tokenizer_path = is_manual_call() || prompt_form_->get_tokenizer()
                                    ? std::nullopt
                                    : decode::find_tokenizer_file(get_document().get_path());
    auto_start_ = tokenizer_path && get_analysis().program->file.bytes.size() <= kMaxAutoStartBytes &&
                  get_analysis().program->data_files.empty();
    if (tokenizer_path) prompt_form_->open_tokenizer(*tokenizer_path);
  }
  call_form_->show_method(get_document().get_analysis(), get_document().get_selection().method);
  apply_form();
}

void DecodeView::set_program(std::shared_ptr<const analysis::Analysis> analysis) {
  started_batch_.reset();
  compared_step_.reset();
  match_panel_->hide();
  context_.driver.set_program(std::move(analysis));
  set_assignments(program_.role_assignments);
}

void DecodeView::set_assignments(std::vector<decode::RoleAssignment> assignments) {
  program_ = decode::DecodeProgram(context_.driver.get_analysis(), std::move(assignments));
  prompt_form_->set_convention(program_.convention);
}

void DecodeView::show_assignment_dialog() {
  show_input_role_dialog(
      this, *context_.driver.get_analysis(), program_.convention,
      [this, analysis_at_request = source_analysis_](std::vector<decode::RoleAssignment> assignments) {
        if (analysis_at_request.lock() != source_analysis_.lock()) return;
        manual_call_action_->setChecked(false);
        set_assignments(std::move(assignments));
      });
}

void DecodeView::show_problem(const QString& message, const QString& fix_label, std::function<void()> action) {
  problem_label_->setText(format_as_sentence(message));
  fix_button_->setText(fix_label);
  fix_button_->setVisible(!fix_label.isEmpty());
  fix_action_ = std::move(action);
  banner_->setVisible(!message.isEmpty());
}

void DecodeView::apply_form() {
  context_.token_formatter.tokenizer = prompt_form_->get_tokenizer();
  for (QWidget* widget : std::initializer_list<QWidget*>{prompt_form_, token_pane_, candidate_pane_})
    widget->setVisible(!is_manual_call());
  call_form_->setVisible(is_manual_call());
  list_tabs_->setTabVisible(0, !is_manual_call());  // The "Branches" tab.
  detail_tabs_->setTabVisible(kAttentionTab, !is_manual_call());
  detail_tabs_->setTabVisible(kCacheTab, !is_manual_call());
  form_batch_.reset();
  show_problem(format_opaque_warning(get_selected_method()));
  const analysis::Analysis& active_analysis = *context_.driver.get_analysis();
  bool are_roles_known = true;  // If false when an error is thrown, the banner offers to assign the input roles.
  try {
    context_.driver.settings = prompt_form_->read_settings();
    if (is_manual_call()) return update_session_widgets();
    BatchRequest batch{.prompts = prompt_form_->encode_prompts()};
    are_roles_known = false;
    const decode::PipelineSelection selection =
        decode::select_pipeline(program_, pipeline_selection_method_index_, static_cast<int>(batch.prompts.size()),
                                prompt_form_->is_stepwise());
    batch.pipeline = selection.pipeline;
    if (selection.method_status == decode::PipelineSelection::MethodStatus::BatchTooSmall) {
      // The prompt count exceeds the selected method's batch size, so select the decoder that the pipeline uses.
      pipeline_selection_method_index_ = batch.pipeline.decoder.method;
      get_document().replace_selection({pipeline_selection_method_index_});
    } else if (selection.method_status == decode::PipelineSelection::MethodStatus::NotDecoder) {
      show_problem(render::to_display_text(
                       fmt::format("The selected method, {}, is not a decoder, so the prompts are passed to {}",
                                   active_analysis.methods[pipeline_selection_method_index_].method->name,
                                   active_analysis.methods[batch.pipeline.decoder.method].method->name)),
                   "Call it manually", [this] { manual_call_action_->trigger(); });
    }
    if (selection.has_unshared_cache) {
      show_problem(render::to_display_text(decode::format_unshared_cache_message(active_analysis, batch.pipeline)),
                   "Share the cache", [this] { share_cache(); });
    } else if (!batch.prompts.empty()) {
      form_batch_ = std::move(batch);
    }
  } catch (const Error& error) {
    // The text after a semicolon is advice for the command line, so omit it.
    show_problem(render::to_display_text(error.what()).section(';', 0, 0), are_roles_known ? "" : "Assign inputs…",
                 [this] { show_assignment_dialog(); });
  }
  if (prompt_form_->get_tokenizer() && std::exchange(auto_start_, false) && start_batch()) {
    context_.driver.enqueue_edit("Decoding", [](decode::DecodeSession& session) {
      for (int token_count = 0; token_count < kAutoStartTokenCount && session.can_advance(); ++token_count)
        session.advance();
    });
  }
  update_session_widgets();
}

void DecodeView::share_cache() {
  share_cache_job_.start(
      "Sharing the cache",
      [analysis = context_.driver.get_analysis(), overrides = match_overrides_](const std::stop_token&) {
        return decode::share_cache_if_confirmed(*analysis, overrides);
      },
      [this](decode::CacheSharing result) {
        if (result.shared_analysis) return set_program(std::move(result.shared_analysis));
        match_panel_->show_matches(result.matches);
        match_panel_->show();
        show_problem(
            "The file does not prove that these copies are one buffer. Confirm the matches to share the cache");
      },
      [this](const QString& message) {
        match_overrides_.clear();
        match_panel_->hide();
        show_problem(message.section(';', 0, 0));  // Omits the advice for the command line.
      });
}

bool DecodeView::start_batch() {
  if (!form_batch_) return false;
  if (std::exchange(started_batch_, form_batch_) != form_batch_) {
    compared_step_.reset();
    context_.driver.enqueue_edit(
        "Loading the program",
        [batch = *form_batch_](decode::DecodeSession& session) { session.start(batch.pipeline, batch.prompts); },
        [this] { started_batch_.reset(); });
  }
  return true;
}

void DecodeView::step_forward(decode::StepGranularity granularity) {
  if (!is_manual_call() && !start_batch()) return;
  const auto call = is_manual_call() ? std::optional(call_form_->build_request()) : std::nullopt;
  context_.driver.enqueue_action(
      "Stepping", [granularity, call](decode::DecodeSession& session, const std::stop_token& stop) {
        if (call && (!session.get_active_call() || session.get_active_call()->method != call->method))
          session.start_call(call->method, call->make_inputs());
        return session.advance(granularity, stop);
      });
}

void DecodeView::step_back(decode::StepGranularity granularity) {
  if (context_.driver.get_device_name().isEmpty()) return;  // No request has run, so there is no session yet.
  context_.driver.enqueue_edit("Stepping back",
                               [granularity](decode::DecodeSession& session) { session.step_back(granularity); });
}

void DecodeView::toggle_running() {
  if (context_.driver.is_running()) return context_.driver.pause_running();
  if (is_manual_call()) return step_forward(decode::StepGranularity::Token);
  if (start_batch()) context_.driver.start_running();
}

void DecodeView::rewind_to_token(int line_index, std::int64_t position) {
  const int batch_size = static_cast<int>(context_.get_snapshot().sequences.size());
  if (started_batch_ != form_batch_ || batch_size == 0) return;
  const int batch_index = line_index < batch_size ? line_index : context_.driver.get_batch_index();
  const std::optional<int> branch_step =
      line_index < batch_size ? std::nullopt : std::exchange(compared_step_, std::nullopt);
  context_.driver.enqueue_edit("Rewinding", [=](decode::DecodeSession& session) {
    if (branch_step) session.restore_step(*branch_step);
    session.rewind(batch_index, position);
  });
  if (batch_index != context_.driver.get_batch_index())
    context_.driver.set_focus(batch_index, context_.driver.get_head_index());
}

void DecodeView::export_state() {
  const QString directory =
      QFileDialog::getExistingDirectory(this, "Export the state to", get_default_save_directory());
  if (directory.isEmpty()) return;
  context_.driver.enqueue_action(
      "Exporting the state", [directory = to_path(directory)](decode::DecodeSession& session, const std::stop_token&) {
        session.sync_state();
        std::ranges::for_each(format::list_source_bytes(*session.get_analysis().program), require_unchanged_file);
        return fmt::format("Wrote {} to {}",
                           format_count(session.get_state_mirror().export_buffers(directory).size(), "buffer"),
                           directory.string());
      });
}

void DecodeView::compare_with(const std::filesystem::path& path) {
  if (!start_batch()) return;
  const auto run_comparison = [path, actual_decoder = decode::Decoder{program_, form_batch_->pipeline},
                               prompt = form_batch_->prompts.front(), tokenizer = context_.token_formatter.tokenizer](
                                  decode::DecodeSession& session, const std::stop_token& stop) {
    const auto reference_analysis = path.empty() ? nullptr : analysis::make_shared_analysis(format::load_program(path));
    const decode::DecodeComparison comparison =
        decode::compare_with_reference(session, actual_decoder, reference_analysis, prompt, stop);
    return fmt::format("Compared with {}. {}", path.empty() ? "a stepwise prefill" : path.filename().string(),
                       fmt::join(decode::format_comparison(comparison, tokenizer.get()), " "));
  };
  context_.driver.enqueue_action("Comparing", run_comparison);
}

void DecodeView::update_session_widgets() {
  const SessionDriver& driver = context_.driver;
  run_button_->setText(driver.is_running() ? "Pause" : "Run");
  for (QPushButton* button : {step_button_, run_button_})
    button->setEnabled(is_manual_call() || form_batch_ || driver.is_running());
  message_label_->setText(format_as_sentence(driver.get_message()));
  message_label_->setVisible(!driver.get_message().isEmpty());
  status_label_->setText(format_status());
  update_token_strip();
  select_current_instruction();
}

void DecodeView::update_token_strip() {
  const decode::SessionSnapshot& snapshot = context_.get_snapshot();
  std::vector<TokenStripLine> lines;
  if (form_batch_ && (started_batch_ != form_batch_ || snapshot.sequences.empty())) {
    for (const decode::Tokens& prompt : form_batch_->prompts) {
      TokenStripLine& line = lines.emplace_back(TokenStripLine{
          .current_length = std::ssize(prompt),
          .status_text = render::to_display_text(format_count(prompt.size(), "token") + ", not yet processed")});
      for (const decode::Token token : prompt) line.tokens.push_back({.token = token});
    }
    return token_strip_->set_lines(std::move(lines), context_.token_formatter);
  }
  for (int batch_index = 0; batch_index < std::ssize(snapshot.sequences); ++batch_index) {
    const decode::Sequence &current_sequence = snapshot.sequences[batch_index],
                           &tip_sequence = snapshot.tip_sequences[batch_index];
    lines.push_back({.title = snapshot.sequences.size() > 1 ? QString("Sequence %1").arg(batch_index + 1) : QString(),
                     .tokens = tip_sequence.tokens,
                     .current_length = current_sequence.get_length(),
                     .has_cursor = batch_index == context_.driver.get_batch_index(),
                     .status_text = current_sequence.get_length() == tip_sequence.get_length()
                                        ? render::to_display_text(
                                              decode::get_finish_reason_message(snapshot.finish_reasons[batch_index]))
                                        : QString()});
  }
  const auto other_branch = std::ranges::find(snapshot.branches, compared_step_, &decode::HistoryBranch::step);
  if (other_branch != snapshot.branches.end() && !other_branch->is_current) {
    lines[context_.driver.get_batch_index()].divergence_position = other_branch->common_prefix_length;
    lines.push_back(
        {.title = QString("Compared branch, identical before position %1").arg(other_branch->common_prefix_length),
         .tokens = other_branch->sequence.tokens,
         .current_length = other_branch->sequence.get_length(),
         .divergence_position = other_branch->common_prefix_length});
  }
  token_strip_->set_lines(std::move(lines), context_.token_formatter);
}

void DecodeView::select_current_instruction() {
  const decode::SessionSnapshot& snapshot = context_.get_snapshot();
  if (!context_.driver.is_idle() || source_analysis_.lock() != get_document().get_analysis()) return;
  std::optional<decode::CallSite> site = snapshot.site;
  // After a manual call, select its last instruction, which usually writes the result.
  if (!site && is_manual_call() && snapshot.method && !snapshot.is_in_call) {
    site = {*snapshot.method,
            static_cast<int>(get_analysis().methods[*snapshot.method].method->instructions.size()) - 1};
  }
  if (std::exchange(last_selected_site_, site) == site || !site) return;
  const render::ProgramLocation location{site->method, {}, site->instruction};
  if (site->instruction >= 0 && render::is_valid_location(get_analysis(), location))
    get_document().replace_selection(location);
}

QString DecodeView::format_status() const {
  const SessionDriver& driver = context_.driver;
  const decode::SessionSnapshot& snapshot = context_.get_snapshot();
  std::vector<std::string> parts;
  if (const decode::Sequence* sequence = is_manual_call() ? nullptr : context_.get_focused_sequence()) {
    const std::optional<std::int64_t> context_length = snapshot.pipeline->context_length;
    parts.push_back("Processed " + format_thousands(sequence->processed_token_count) +
                    (context_length ? " of " + format_thousands(*context_length) : ""));
  }
  if (snapshot.site) {
    const analysis::MethodAnalysis& method = driver.get_analysis()->methods[snapshot.site->method];
    parts.push_back(fmt::format("paused after {} in {}",
                                render::format_instruction_label(method, snapshot.site->instruction).toStdString(),
                                method.method->name));
  }
  if (driver.get_tokens_per_second() > 0)
    parts.push_back(fmt::format("{:.1f} tokens/s", driver.get_tokens_per_second()));
  if (form_batch_ && !snapshot.site)
    parts.push_back(decode::format_decode_pipeline(*driver.get_analysis(), form_batch_->pipeline));
  if (snapshot.history_bytes > 0) parts.push_back("history " + format_bytes(snapshot.history_bytes));
  if (!driver.get_device_name().isEmpty()) parts.push_back(driver.get_device_name().toStdString());
  return render::to_display_text(fmt::format("{}", fmt::join(parts, "  ·  ")));
}

}  // namespace ptescope::views
