#include <QCheckBox>
#include <QComboBox>
#include <set>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/diff/diff.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "render/graph/graph_scene.h"
#include "render/timeline.h"
#include "views/diff/base_file_selector.h"
#include "views/view.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/table.h"

namespace ptescope::views {
namespace {

/// Maps `location` to the method `other_method_index` of the other program. In the result, the instruction or storage
/// is unset if it has no counterpart. A location in a delegate payload is treated as its delegate call.
render::ProgramLocation map_to_other_program(const render::ProgramLocation& location,
                                             const diff::CounterpartMap& counterparts, int other_method_index) {
  const auto instruction_index = location.get_instruction_in({location.method});
  const bool has_storage = location.storage && location.call_path.empty();
  return {other_method_index,
          {},
          instruction_index ? counterparts.instructions[*instruction_index] : std::nullopt,
          has_storage ? counterparts.storages[*location.storage] : std::nullopt};
}

/// The heading and canvas of one of the two compared files.
struct DiffSide {
  QLabel* heading = make_elided_label({}, TextStyle::Heading);
  Canvas* canvas;

  /// Highlights `selection` and, if `counterparts` is not null, outlines the unmatched items.
  void show_selection(const render::ProgramLocation& selection,
                      const std::shared_ptr<const diff::CounterpartMap>& counterparts, int history_entry_id) const {
    const bool is_chart = canvas->get_scene().is_chart();
    const auto get_emphasis = [=](const render::SceneItem&, const render::ItemTag& tag) {
      if (!tag.location || !tag.location->call_path.empty()) return render::Emphasis::None;
      const render::ProgramLocation& location = *tag.location;
      if (location.storage ? location.storage == selection.storage
                           : !is_chart && location.instruction && location.instruction == selection.instruction)
        return render::Emphasis::Selected;
      if (!counterparts) return render::Emphasis::None;
      const bool is_unmatched =
          location.storage ? !counterparts->storages[*location.storage]
                           : !is_chart && location.instruction && !counterparts->instructions[*location.instruction];
      return is_unmatched ? render::Emphasis::Match : render::Emphasis::None;
    };
    std::optional<QRectF> selected_bounds;
    for (const render::SceneItem& item : canvas->get_scene().body.get_items()) {
      if (item.tag_index >= 0 &&
          get_emphasis(item, canvas->get_scene().tags[item.tag_index]) == render::Emphasis::Selected)
        selected_bounds = item.bounds;
    }
    canvas->set_cursor(is_chart ? selection.instruction : std::nullopt);
    canvas->set_emphasis(get_emphasis);
    canvas->reveal_selection(history_entry_id, selected_bounds);
  }
};

class DiffView : public View {
 public:
  explicit DiffView(Document& document)
      : View(document),
        base_selector_(new BaseFileSelector(document, /*select_first=*/true, [this] { rebuild_contents(); })) {
    mode_combo_->setAccessibleName("Diagram type");
    mode_combo_->addItems({"Timelines", "Graphs"});
    connect(mode_combo_, &QComboBox::currentIndexChanged, this, &DiffView::rebuild_contents);
    get_toolbar().addWidget(make_label("Compare with", TextStyle::Dim));
    get_toolbar().addWidget(base_selector_);
    get_toolbar().addWidget(mode_combo_);
    get_toolbar().addWidget(outline_checkbox_);
    connect(outline_checkbox_, &QCheckBox::clicked, this, &DiffView::sync_selection);
    get_toolbar().addStretch();
    for (const DiffSide* side : {&before_, &after_}) {
      connect(side->canvas, &Canvas::clicked, this, [this, side](int tag_index) {
        if (tag_index >= 0 && side->canvas->get_scene().tags[tag_index].location)
          select_location(*side->canvas->get_scene().tags[tag_index].location, side == &before_);
      });
    }
    change_table_->set_placeholder("No changes other than the metrics.");
    connect(change_table_, &Table::row_selected, this, [this](int row) {
      if (!diff_) return;
      message_label_->setText(render::to_display_text(diff_->changes[row].message));
      message_label_->show();
    });
    auto* change_pane = new QWidget;
    make_column_layout(change_pane, {change_table_, message_label_});
    message_label_->setMargin(8);
    set_body(make_splitter(
        Qt::Vertical,
        make_equal_columns(make_titled_pane(before_.heading, before_.canvas),
                           make_titled_pane(after_.heading, after_.canvas)),
        58,
        make_splitter(Qt::Horizontal, make_titled_pane(make_label("Metrics", TextStyle::Heading), metric_table_), 48,
                      make_titled_pane(make_label("Changes", TextStyle::Heading), change_pane), 52),
        42));
  }

 protected:
  void rebuild_contents() override {
    diff_.reset();
    job_.discard();
    if (base_selector_->get_path().empty()) {
      return show_notice(
          "No base file selected",
          "Choose an earlier export of this model, to see what changed in its memory, delegation and state.",
          "Choose a file…", [this] { base_selector_->show_open_dialog(); });
    }
    job_.start(
        "Comparing",
        [load_base = base_selector_->make_loader(), after = get_document().get_analysis(),
         method_index = get_document().get_selection().method, draw_graphs = mode_combo_->currentIndex() == 1](
            const std::stop_token&) { return build_scenes(load_base(), after, method_index, draw_graphs); },
        [this](DiffScenes diff_scenes) { set_scenes(std::move(diff_scenes)); }, make_failure_handler());
  }

  void sync_selection() override {
    if (!diff_ || !get_method_match()) return;
    const render::ProgramLocation& selection = get_document().get_selection();
    const render::ProgramLocation top_level_selection{selection.method,
                                                      {},
                                                      selection.get_instruction_in({selection.method}),
                                                      selection.call_path.empty() ? selection.storage : std::nullopt};
    after_.show_selection(top_level_selection, get_counterparts_if_outlining(get_method_match()->new_to_old),
                          get_document().get_history_entry_id());
    before_.show_selection(
        map_to_other_program(selection, get_method_match()->new_to_old, get_method_match()->old_method_index),
        get_counterparts_if_outlining(get_method_match()->old_to_new), get_document().get_history_entry_id());
  }

 private:
  /// The result of the comparison job. In each array, index 0 is the base file ("before", or "old") and index 1 is the
  /// document ("after", or "new").
  struct DiffScenes {
    std::shared_ptr<const diff::Diff> diff;
    std::array<render::Scene, 2> scenes = {};
    std::array<std::string, 2> headings = {"Before: no matching method", "After"};
  };

  /// Compares the two programs, and draws method `method_index` of `after` and its counterpart in `before`: as graphs
  /// if `draw_graphs` is true, and otherwise as memory timelines. The scenes are empty if there is no counterpart.
  static DiffScenes build_scenes(const std::shared_ptr<const analysis::Analysis>& before,
                                 const std::shared_ptr<const analysis::Analysis>& after, int method_index,
                                 bool draw_graphs) {
    DiffScenes diff_scenes{std::make_shared<const diff::Diff>(diff::compare_programs(*before, *after))};
    const diff::MethodMatch* match = diff_scenes.diff->find_method_match(method_index);
    if (!match) return diff_scenes;
    const std::array sides{std::pair(before, match->old_method_index), std::pair(after, method_index)};
    // Both timelines are scaled to the larger of the two methods' first arenas.
    std::uint64_t max_arena_bytes = 0;
    for (const auto& [analysis, side_method_index] : sides)
      max_arena_bytes = std::max(max_arena_bytes, analysis->methods[side_method_index].arenas.empty()
                                                      ? 0
                                                      : analysis->methods[side_method_index].arenas[0].bytes);
    for (const int side_index : {0, 1}) {
      const auto& [analysis, side_method_index] = sides[side_index];
      if (draw_graphs) diff_scenes.scenes[side_index] = render::build_graph_scene(analysis, side_method_index);
      if (!draw_graphs && !analysis->methods[side_method_index].arenas.empty())
        diff_scenes.scenes[side_index] =
            render::build_timeline_scene(analysis, {side_method_index}, {.min_height_bytes = max_arena_bytes});
      diff_scenes.headings[side_index] = fmt::format(
          "{}: {}, arenas {}", side_index == 0 ? "Before" : "After", analysis->program->file.path.filename().string(),
          format_bytes(analysis::get_total_arena_bytes(*analysis->methods[side_method_index].method)));
    }
    // Equalize the header heights so that both charts have the same vertical scale.
    const double max_header_height =
        std::max(diff_scenes.scenes[0].get_header_height(), diff_scenes.scenes[1].get_header_height());
    for (render::Scene& scene : diff_scenes.scenes) {
      if (scene.get_header_height() == max_header_height) continue;
      scene.add_header_row({}, 0);
      scene.header_rows.back().height = max_header_height - scene.get_header_height();
    }
    return diff_scenes;
  }

  const diff::MethodMatch* get_method_match() const {
    return diff_->find_method_match(get_document().get_selection().method);
  }

  /// Returns `counterparts` if unmatched items are to be outlined, and null otherwise.
  std::shared_ptr<const diff::CounterpartMap> get_counterparts_if_outlining(
      const diff::CounterpartMap& counterparts) const {
    return outline_checkbox_->isChecked() ? std::shared_ptr<const diff::CounterpartMap>(diff_, &counterparts) : nullptr;
  }

  /// True if at most 25% of the instructions are unmatched. With more, outlines are not informative.
  static bool are_mostly_matched(const diff::CounterpartMap& counterparts) {
    return 4 * std::ranges::count(counterparts.instructions, std::optional<int>()) <=
           std::ssize(counterparts.instructions);
  }

  /// Selects a clicked `location`, which is in the base file if `is_old` is true. An item that exists only in the base
  /// file cannot be the document's selection, so only this view highlights it.
  void select_location(const render::ProgramLocation& location, bool is_old) {
    if (!diff_ || !get_method_match()) return;
    get_document().set_selection(
        is_old ? map_to_other_program(location, get_method_match()->old_to_new, get_method_match()->new_method_index)
               : location);
    if (is_old && location.call_path.empty())
      before_.show_selection(location, get_counterparts_if_outlining(get_method_match()->old_to_new),
                             get_document().get_history_entry_id());
  }

  void set_scenes(DiffScenes diff_scenes) {
    diff_ = diff_scenes.diff;
    outline_checkbox_->setChecked(get_method_match() && are_mostly_matched(get_method_match()->new_to_old) &&
                                  are_mostly_matched(get_method_match()->old_to_new));
    message_label_->hide();
    for (int index = 0; DiffSide* side : {&before_, &after_}) {
      side->heading->setText(render::to_display_text(diff_scenes.headings[index]));
      side->canvas->set_emphasis({});
      side->canvas->set_scene(std::move(diff_scenes.scenes[index++]));
    }
    const auto visible_metrics = std::make_shared<std::vector<diff::DiffMetric>>();
    std::ranges::copy_if(diff_->metrics, std::back_inserter(*visible_metrics), &diff::DiffMetric::is_shown);
    const auto make_metric_column = [=](const char* title, double diff::DiffMetric::* value_member) {
      return TableColumn{
          title,
          [=](int row) {
            return render::to_display_text((*visible_metrics)[row].format_value((*visible_metrics)[row].*value_member));
          },
          [=](int row) { return (*visible_metrics)[row].*value_member; }};
    };
    std::set<std::string_view> method_names;
    for (const diff::DiffMetric& metric : diff_->metrics) {
      if (!metric.method.empty()) method_names.insert(metric.method);
    }
    const bool show_method_names = method_names.size() > 1;
    metric_table_->set_rows(
        static_cast<int>(visible_metrics->size()),
        {{.title = "Metric",
          .get_text =
              [=](int row) {
                const diff::DiffMetric& metric = (*visible_metrics)[row];
                return render::to_display_text(
                    show_method_names && !metric.method.empty() ? metric.method + ": " + metric.name : metric.name);
              },
          .stretch = true},
         make_metric_column("Before", &diff::DiffMetric::before),
         make_metric_column("After", &diff::DiffMetric::after),
         {"Change", [=](int row) { return render::to_display_text((*visible_metrics)[row].format_change()); },
          [=](int row) { return (*visible_metrics)[row].after - (*visible_metrics)[row].before; }}});
    const auto get_change = [diff = diff_](int row) -> const diff::DiffChange& { return diff->changes[row]; };
    change_table_->set_rows(
        static_cast<int>(diff_->changes.size()),
        {{.title = "Severity",
          .get_text =
              [=](int row) { return render::to_display_text(check::get_severity_name(get_change(row).severity)); },
          .get_color = [=](int row) { return render::get_severity_color(get_change(row).severity); }},
         {.title = "Change",
          .get_text =
              [=](int row) {
                return render::to_display_text(
                    (show_method_names && !get_change(row).method.empty() ? get_change(row).method + ": " : "") +
                    get_change(row).message);
              },
          .stretch = true}});
    show_body();
    sync_selection();
  }

  BaseFileSelector* base_selector_;
  QComboBox* mode_combo_ = new QComboBox;
  QCheckBox* outline_checkbox_ = new QCheckBox("Outline unmatched items");
  QLabel* message_label_ = make_wrapping_label();
  DiffSide before_{.canvas = new Canvas("Before")};
  DiffSide after_{.canvas = new Canvas("After")};
  Table* metric_table_ = new Table("Metrics");
  Table* change_table_ = new Table("Changes");
  std::shared_ptr<const diff::Diff> diff_;
  Job job_;
};

const ViewEntry kDiffEntry(80, "diff", "Diff", make_view<DiffView>);

}  // namespace
}  // namespace ptescope::views
