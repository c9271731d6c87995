#include <QCheckBox>
#include <QComboBox>
#include <QFileDialog>
#include <QLineEdit>
#include <QScrollArea>
#include <QStyle>
#include <list>

#include <fmt/format.h>

#include "core/check/remaining_errors.h"
#include "core/format/save.h"
#include "core/support/files.h"
#include "render/fonts.h"
#include "render/timeline.h"
#include "views/replan/match_panel.h"
#include "views/replan/tradeoff_plot.h"
#include "views/replan/waterfall.h"
#include "views/view.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/dialogs.h"

namespace ptescope::views {
namespace {

/// The result of applying a recipe to an analysis, with all proposed state matches accepted.
struct ReplanPreview {
  std::shared_ptr<const analysis::Analysis> before;
  plan::RecipeResult result;
  std::optional<std::string> remaining_error;  ///< An error that the checks find in the result, which prevents saving.
};

/// The program, and the serialized recipe, that the plotted plans were computed for.
using TradeoffSource = std::pair<std::shared_ptr<const analysis::Analysis>, std::string>;

plan::Recipe make_preview_recipe(plan::Recipe recipe, const std::stop_token& stop) {
  recipe.accept_matches = true;
  recipe.settings.stop_token = stop;
  return recipe;
}

ReplanPreview compute_replan_preview(std::shared_ptr<const analysis::Analysis> before, const plan::Recipe& recipe,
                                     const std::stop_token& stop) {
  plan::RecipeResult result = plan::apply_recipe(*before, make_preview_recipe(recipe, stop));
  auto remaining_error = check::find_remaining_error(*result.analysis);
  return {std::move(before), std::move(result), std::move(remaining_error)};
}

class ReplanView : public View {
 public:
  explicit ReplanView(Document& document) : View(document) {
    create_toolbar();
    auto* side_pane = new QWidget;
    make_column_layout(side_pane,
                       {headline_label_, subtitle_label_, tradeoff_plot_, arena_summary_label_, waterfall_,
                        message_label_, notes_label_, nullptr},
                       10)
        ->setContentsMargins(14, 12, 14, 12);
    auto* charts = make_splitter(Qt::Vertical, make_titled_pane(before_title_, before_canvas_), 1,
                                 make_titled_pane(after_title_, after_canvas_), 1);
    QScrollArea* side_area = make_scroll_area(side_pane);
    side_area->setMinimumWidth(side_pane->minimumSizeHint().width() + style()->pixelMetric(QStyle::PM_ScrollBarExtent));
    set_body(make_splitter(Qt::Horizontal, side_area, 1, make_splitter(Qt::Vertical, charts, 3, match_panel_, 1), 2));
    before_canvas_->bind_document(document);
    headline_label_->setObjectName("headline");
    message_label_->setObjectName("message");
  }

 private:
  void create_toolbar() {
    undo_button_->setShortcut(QKeySequence::Undo);
    redo_button_->setShortcut(QKeySequence::Redo);
    save_button_->setShortcut(QKeySequence::Save);
    undo_button_->setObjectName("undo");
    save_button_->setObjectName("save");
    share_state_checkbox_->setObjectName("share");
    share_state_checkbox_->setToolTip("Share one copy of the state among all entry points");
    connect(share_state_checkbox_, &QCheckBox::clicked, this, [this](bool is_enabled) {
      edit_recipe([&](plan::Recipe& edited_recipe) { edited_recipe.share_state = is_enabled; });
    });
    quantized_io_checkbox_->setObjectName("quantized-io");
    quantized_io_checkbox_->setToolTip("Take and return quantized tensors, which the host then converts");
    connect(quantized_io_checkbox_, &QCheckBox::clicked, this, [this](bool is_enabled) {
      edit_recipe([&](plan::Recipe& edited_recipe) { edited_recipe.has_quantized_io = is_enabled; });
    });
    max_shape_edit_->setObjectName("bounds");
    max_shape_edit_->setAccessibleName("Max shape");
    max_shape_edit_->setPlaceholderText("128, or 0=1x128");
    max_shape_edit_->setToolTip(
        "Reduce the upper bound of a dynamic input: a number of tokens, or [METHOD:]INPUT=SIZES");
    max_shape_edit_->setMaximumWidth(160);
    connect(max_shape_edit_, &QLineEdit::editingFinished, this, [this] {
      std::vector<std::string> max_shapes;
      for (const QString& shape_spec : max_shape_edit_->text().split(' ', Qt::SkipEmptyParts))
        max_shapes.push_back(shape_spec.toStdString());
      if (max_shapes != get_recipe().max_shapes)
        edit_recipe([&](plan::Recipe& edited_recipe) { edited_recipe.max_shapes = max_shapes; });
    });
    arena_combo_->setAccessibleName("Arena");
    connect(arena_combo_, &QComboBox::activated, this, [this] { show_timelines(); });

    for (QWidget* widget :
         std::initializer_list<QWidget*>{undo_button_, redo_button_, arena_combo_, share_state_checkbox_,
                                         quantized_io_checkbox_, make_label("Max shape"), max_shape_edit_}) {
      get_toolbar().addWidget(widget);
    }
    get_toolbar().addStretch();
    get_toolbar().addWidget(make_button("Open recipe…", "Apply the settings and matches saved for another export",
                                        [this] { open_recipe(); }));
    get_toolbar().addWidget(
        make_button("Save recipe…", "Save the settings and matches for the next export", [this] { save_recipe(); }));
    get_toolbar().addWidget(save_button_);
  }

  const plan::Recipe& get_recipe() const { return history_[history_index_]; }

  /// Discards the redo history, appends a copy of the current recipe with `change` applied, and replans with it.
  void edit_recipe(const std::function<void(plan::Recipe&)>& change) {
    history_.resize(history_index_ + 1);
    history_.push_back(history_.back());
    change(history_.back());
    navigate_history(1);
  }

  /// Moves `offset` recipes through the undo history (-1 is undo and 1 is redo), and replans.
  void navigate_history(int offset) {
    history_index_ += offset;
    start_replan();
  }

  void rebuild_contents() override {
    preview_ && preview_->before == get_document().get_analysis() ? show_preview() : start_replan();
  }
  void sync_selection() override { before_canvas_->show_selection({get_document().get_selection().method}); }

  void start_replan() {
    undo_button_->setEnabled(history_index_ > 0);
    redo_button_->setEnabled(history_index_ + 1 < std::ssize(history_));
    save_button_->setEnabled(false);
    share_state_checkbox_->setChecked(get_recipe().share_state);
    quantized_io_checkbox_->setChecked(get_recipe().has_quantized_io);
    max_shape_edit_->setText(render::to_display_text(fmt::format("{}", fmt::join(get_recipe().max_shapes, " "))));
    waterfall_->show_settings(get_recipe().settings);
    if (!preview_ || preview_->before != get_document().get_analysis()) show_notice("Replanning…", {});
    replan_job_.start(
        "Replanning", std::bind_front(compute_replan_preview, get_document().get_analysis(), get_recipe()),
        [this](ReplanPreview preview) {
          preview_ = std::move(preview);
          show_preview();
        },
        [this](const QString& message) {
          preview_.reset();
          if (history_index_ == 0) return make_failure_handler()(message);
          show_notice("Replanning failed with these settings", message, "Undo", [this] { navigate_history(-1); });
        });
  }

  void show_preview() {
    show_body();
    const plan::RecipeResult& result = preview_->result;
    const plan::MethodReplan& method_replan = result.replan.methods[get_document().get_selection().method];
    headline_label_->setText(render::format_bytes_label(result.ram_before) + " → " +
                             render::format_bytes_label(result.tradeoff.ram_bytes));
    subtitle_label_->setText(render::to_display_text(
        fmt::format("Total RAM, with {}. {}", plan::format_slowdown(result.tradeoff.estimated_slowdown),
                    preview_->remaining_error ? "Not verified." : "Verified.")));
    arena_summary_label_->setText(
        method_replan.working_before == 0 && method_replan.working_after == 0
            ? "This method has no working memory in its arenas."
            : render::to_display_text(fmt::format("Working memory in this method's arenas: {}. Packing: {}.",
                                                  plan::format_reduction(method_replan),
                                                  plan::format_packing_status(method_replan))));
    waterfall_->show_savings(method_replan);
    tradeoff_plot_->show_current_plan(result.tradeoff);
    update_tradeoffs();

    QStringList notes;
    for (const auto* note_list : {&method_replan.notes, &result.notes}) {
      for (const std::string& note : *note_list) notes.push_back(render::to_display_text(note));
    }
    notes_label_->setText(notes.join("\n\n"));
    match_panel_->show_matches(result.matches);
    match_panel_->setVisible(get_recipe().share_state);
    const bool is_confirmed = plan::count_proposed_matches(result.matches) == 0;
    save_button_->setEnabled(is_confirmed && !preview_->remaining_error && !replan_job_.is_running());
    show_message(preview_->remaining_error
                     ? render::to_display_text("The result cannot be saved. " + *preview_->remaining_error)
                 : is_confirmed ? QString()
                                : "Confirm the proposed state matches to save the result.");

    const int selected_index = arena_combo_->currentIndex();
    arena_combo_->clear();
    for (std::size_t arena_id = 1; arena_id <= method_replan.packing_statuses.size(); ++arena_id)
      arena_combo_->addItem(QString("Arena %1").arg(arena_id));
    arena_combo_->setCurrentIndex(selected_index >= 0 && selected_index < arena_combo_->count() ? selected_index : 0);
    arena_combo_->setVisible(arena_combo_->count() > 1);
    show_timelines();
  }

  /// Computes the plans of the plot in the background, unless only the choice between them has changed.
  void update_tradeoffs() {
    plan::Recipe recipe = get_recipe();
    recipe.max_ram_bytes.reset();
    recipe.settings.max_slowdown.reset();
    TradeoffSource source{preview_->before, plan::serialize_recipe(recipe)};
    if (source == tradeoff_source_) return;
    tradeoff_source_ = std::move(source);
    tradeoff_plot_->show_tradeoffs({});
    tradeoffs_job_.start(
        "Comparing plans",
        [before = preview_->before, recipe](const std::stop_token& stop) {
          return plan::list_recipe_tradeoffs(*before, make_preview_recipe(recipe, stop));
        },
        [this](std::vector<plan::Tradeoff> tradeoffs) {
          tradeoff_plot_->setVisible(tradeoffs.size() > 1);
          tradeoff_plot_->show_tradeoffs(std::move(tradeoffs));
        },
        [this](const QString& message) {
          tradeoff_plot_->hide();
          show_message("The plans could not be compared: " + message);
        });
  }

  void show_timelines() {
    if (!preview_) return;
    const render::ProgramLocation location{get_document().get_selection().method};
    // Arena IDs start at 1.
    const std::uint32_t arena_id = std::max(arena_combo_->currentIndex(), 0) + 1;
    const auto get_arena_usage = [&](const analysis::Analysis& analysis) {
      const auto& arenas = analysis.methods[location.method].arenas;
      return arena_id <= arenas.size() ? arenas[arena_id - 1] : analysis::ArenaUsage{arena_id};
    };
    const analysis::ArenaUsage before_usage = get_arena_usage(*preview_->before);
    const analysis::ArenaUsage after_usage = get_arena_usage(*preview_->result.analysis);
    // Draw the state buffers collapsed only if both arenas have the same `state_bytes`. Otherwise, the two charts would
    // have different scales.
    const bool collapse_state =
        before_usage.state_bytes == after_usage.state_bytes && report::should_collapse_state(after_usage);
    const report::TimelineOptions options{arena_id, collapse_state, std::max(before_usage.bytes, after_usage.bytes)};
    before_title_->setText(
        QString("Before: arena %1 is %2").arg(arena_id).arg(render::format_bytes_label(before_usage.bytes)));
    after_title_->setText(QString("After: %1, on the same scale").arg(render::format_bytes_label(after_usage.bytes)));
    scenes_job_.start(
        "Drawing timelines",
        [before = preview_->before, after = preview_->result.analysis, location, options](const std::stop_token&) {
          return std::pair(render::build_timeline_scene(before, location, options),
                           render::build_timeline_scene(after, location, options));
        },
        [this](std::pair<render::Scene, render::Scene> scenes) {
          before_canvas_->set_scene(std::move(scenes.first));
          after_canvas_->set_scene(std::move(scenes.second));
          sync_selection();
        },
        make_failure_handler());
  }

  void show_message(const QString& text) {
    message_label_->setText(text);
    message_label_->setVisible(!text.isEmpty());
  }

  /// Shows `message` beside the preview, or as a notice if another notice hides the preview.
  void show_file_error(const QString& title, const QString& message) {
    if (preview_ && preview_->before == get_document().get_analysis()) return show_message(title + ": " + message);
    show_notice(title, message, "Back", [this] { rebuild_contents(); });
  }

  /// Shows a save dialog, then runs `write(path)` in the background. The suggested path is the document's path with its
  /// extension replaced by `suffix`.
  void save_in_background(const QString& title, const char* suffix, const QString& filter,
                          const std::function<void(const std::filesystem::path&)>& write) {
    show_save_dialog(this, title, suggest_save_path(get_document().get_path(), suffix), filter,
                     [&](const std::filesystem::path& path) {
                       save_jobs_.remove_if([](const Job& job) { return !job.is_running(); });
                       save_jobs_.emplace_back(Job::SideEffect::WritesFile)
                           .start(
                               "Saving", [write, path](const std::stop_token&) { return write(path), from_path(path); },
                               [this](const QString& saved_path) { show_message("Saved " + saved_path); },
                               [this](const QString& message) { show_file_error("Save failed", message); });
                     });
  }

  void save_result() {
    save_in_background(
        "Save the replanned program", "-replanned.pte", "ExecuTorch programs (*.pte)",
        [program = preview_->result.analysis->program](const auto& path) { format::save_program(*program, path); });
  }

  void save_recipe() {
    save_in_background("Save the recipe", "-recipe.json", "Recipes (*.json)",
                       [text = plan::serialize_recipe(get_recipe()),
                        program = get_document().get_analysis()->program](const auto& path) {
                         format::require_not_source(*program, path);
                         write_file(path, text);
                       });
  }

  void open_recipe() {
    const QString path = QFileDialog::getOpenFileName(
        this, "Open a recipe", suggest_save_path(get_document().get_path(), "-recipe.json"), "Recipes (*.json)");
    if (path.isEmpty()) return;
    open_job_.start(
        "Reading the recipe", [path](const std::stop_token&) { return plan::read_recipe(to_path(path)); },
        [this](const plan::Recipe& loaded_recipe) {
          edit_recipe([&](plan::Recipe& edited_recipe) { edited_recipe = loaded_recipe; });
        },
        [this](const QString& message) { show_file_error("The recipe cannot be read", message); });
  }

  void set_rewrite_enabled(plan::Rewrite rewrite, bool is_enabled) {
    edit_recipe([&](plan::Recipe& edited_recipe) {
      // A saved recipe may set `offsets_only`; convert it to the equivalent set of disabled rewrites.
      for (const plan::RewriteInfo& info : plan::kRewrites) {
        if (edited_recipe.settings.offsets_only) edited_recipe.settings.disabled_rewrites.insert(info.rewrite);
      }
      edited_recipe.settings.offsets_only = false;
      if (is_enabled) edited_recipe.settings.disabled_rewrites.erase(rewrite);
      if (!is_enabled) edited_recipe.settings.disabled_rewrites.insert(rewrite);
    });
  }

  std::vector<plan::Recipe> history_{1};  ///< The undo history. It starts with one default recipe.
  int history_index_ = 0;
  std::optional<ReplanPreview> preview_;
  TradeoffSource tradeoff_source_;

  QPushButton* undo_button_ = make_button("Undo", "Restore the previous settings", [this] { navigate_history(-1); });
  QPushButton* redo_button_ = make_button("Redo", "Reapply the undone settings", [this] { navigate_history(1); });
  QPushButton* save_button_ =
      set_primary_style(make_button("Save As…", "Write the replanned program", [this] { save_result(); }));
  QComboBox* arena_combo_ = new QComboBox;
  QCheckBox* share_state_checkbox_ = new QCheckBox("Share state");
  QCheckBox* quantized_io_checkbox_ = new QCheckBox("Quantized I/O");
  QLineEdit* max_shape_edit_ = new QLineEdit;
  QLabel* headline_label_ = make_label({}, TextStyle::Metric);
  QLabel* subtitle_label_ = make_wrapping_label({}, TextStyle::Dim);
  QLabel* message_label_ = make_wrapping_label();
  QLabel* notes_label_ = make_wrapping_label({}, TextStyle::Dim);
  WaterfallChart* waterfall_ = new WaterfallChart(std::bind_front(&ReplanView::set_rewrite_enabled, this));
  QLabel* arena_summary_label_ = make_wrapping_label({}, TextStyle::Dim);
  TradeoffPlot* tradeoff_plot_ = new TradeoffPlot([this](const plan::Tradeoff& tradeoff) {
    edit_recipe([&](plan::Recipe& edited_recipe) {
      edited_recipe.max_ram_bytes.reset();
      edited_recipe.settings.max_slowdown = tradeoff.max_slowdown;
    });
  });
  MatchPanel* match_panel_ = new MatchPanel([this](const std::vector<std::string>& overrides) {
    if (preview_)
      edit_recipe(
          [&](plan::Recipe& edited_recipe) { plan::add_match_overrides(edited_recipe, *preview_->before, overrides); });
  });
  QLabel* before_title_ = make_label({}, TextStyle::Heading);
  QLabel* after_title_ = make_label({}, TextStyle::Heading);
  Canvas* before_canvas_ = new Canvas("Arena before");
  Canvas* after_canvas_ = new Canvas("Arena after");
  Job replan_job_;
  Job tradeoffs_job_;
  Job scenes_job_;
  Job open_job_;
  std::list<Job> save_jobs_;  ///< One per save, so that a later save does not discard the error of an earlier one.
};

const ViewEntry kReplanViewEntry(60, "replan", "Replan", make_view<ReplanView>);

}  // namespace
}  // namespace ptescope::views
