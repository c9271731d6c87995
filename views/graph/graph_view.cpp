#include <QComboBox>
#include <QKeyEvent>
#include <QLineEdit>

#include "core/support/text.h"
#include "render/fonts.h"
#include "render/graph/graph_scene.h"
#include "views/view.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

class GraphView : public View {
 public:
  explicit GraphView(Document& document) : View(document) {
    color_combo_->addItems(
        {"Color: operator kind", "Color: backend", "Color: bytes written", "Color: FLOPs", "Color: measured time"});
    color_combo_->setAccessibleName("Color by");
    trace_button_->setCheckable(true);
    QHBoxLayout& toolbar = get_toolbar();
    toolbar.addWidget(search_box_);
    toolbar.addWidget(status_label_, 1);
    search_box_->setMinimumWidth(200);
    for (QWidget* control :
         std::initializer_list<QWidget*>{color_combo_, trace_button_,
                                         make_button("Fold all", "Restore the initial expansion state",
                                                     [this] { set_all_expanded(/*is_expanded=*/false); }),
                                         make_button("Unfold all", "Show every operator, inside delegates too",
                                                     [this] { set_all_expanded(/*is_expanded=*/true); })}) {
      toolbar.addWidget(control);
    }
    canvas_->set_minimap_enabled(true);
    canvas_->set_emphasis(
        [this](const render::SceneItem& item, const render::ItemTag& tag) { return get_emphasis(item, tag); });
    set_body(canvas_);

    connect(color_combo_, &QComboBox::currentIndexChanged, this,
            // Without a focused element, the viewport is anchored to element 0, the root.
            [this] { start_layout(focused_element_index_.value_or(0)); });
    connect(search_box_, &SearchBox::query_changed, this, &GraphView::start_search);
    connect(search_box_, &SearchBox::match_step_requested, this, &GraphView::select_adjacent_match);
    connect(canvas_, &Canvas::clicked, this, &GraphView::select_tag);
    connect(canvas_, &Canvas::double_clicked, this,
            [this](int tag_index) { toggle_group(canvas_->get_scene().tags[tag_index].key); });
  }

  /// The entire graph in its current expansion state, or only the viewport if the graph exceeds `kMaxPictureSize`.
  render::Picture get_export_picture() override {
    constexpr QSize kMaxPictureSize(4000, 12'000);
    const QSize size = canvas_->get_scene().bounds.size().toSize();
    if (!model_ || size.boundedTo(kMaxPictureSize) != size) return View::get_export_picture();
    return render::make_scene_picture(canvas_->get_scene(),
                                      render::compute_natural_size(canvas_->get_scene(), kMaxPictureSize),
                                      get_widget_theme(*this));
  }

 protected:
  void rebuild_contents() override {
    struct InitialLayout {
      std::shared_ptr<const render::GraphModel> model;
      render::ExpansionState expansion_state;
      render::GraphDrawing picture;
    };
    model_.reset();
    relations_.clear();
    matches_.clear();
    contains_match_.clear();
    focused_element_index_.reset();
    element_by_history_entry_.clear();
    search_job_.discard();
    layout_job_.start(
        "Laying out the graph",
        [analysis = get_document().get_analysis(), method_index = get_document().get_selection().method,
         color_mode = get_color_mode()](const std::stop_token&) {
          auto model = std::make_shared<const render::GraphModel>(analysis, method_index);
          render::ExpansionState expansion_state = render::get_initial_expansion(*model);
          render::GraphDrawing drawing = render::draw_graph(*model, expansion_state, color_mode);
          return InitialLayout{std::move(model), std::move(expansion_state), std::move(drawing)};
        },
        [this](InitialLayout initial_layout) {
          model_ = std::move(initial_layout.model);
          expansion_state_ = std::move(initial_layout.expansion_state);
          set_graph_drawing(std::move(initial_layout.picture), std::nullopt, AnchorMode::KeepPosition);
          start_search();
        },
        make_failure_handler());
  }

  void sync_selection() override {
    if (!model_ || is_selecting_ || layout_job_.is_running()) return;
    const auto saved_element = element_by_history_entry_.find(get_document().get_history_entry_id());
    focused_element_index_ = saved_element != element_by_history_entry_.end()
                                 ? saved_element->second
                                 : model_->find_element(get_document().get_selection());
    if (focused_element_index_ && saved_element == element_by_history_entry_.end() &&
        render::expand_ancestors(*model_, *focused_element_index_, expansion_state_))
      return start_layout(focused_element_index_, AnchorMode::Center);
    relations_ = focused_element_index_
                     ? render::trace_relations(*model_, *focused_element_index_, trace_button_->isChecked())
                     : std::vector<render::DataflowRelation>();
    canvas_->reveal_selection(
        get_document().get_history_entry_id(),
        focused_element_index_ ? std::optional(element_bounds_[*focused_element_index_]) : std::nullopt);
    canvas_->update();
    update_status();
  }

  void keyPressEvent(QKeyEvent* event) override {
    const bool is_enter_key = event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter;
    if (!model_ || !focused_element_index_ || (!is_enter_key && event->key() != Qt::Key_Backspace))
      return event->ignore();
    toggle_group(is_enter_key ? *focused_element_index_ : model_->elements[*focused_element_index_].parent);
  }

 private:
  /// Whether the anchor element keeps its screen position after a layout, or is centered.
  enum class AnchorMode { KeepPosition, Center };

  render::ColorBy get_color_mode() const { return static_cast<render::ColorBy>(color_combo_->currentIndex()); }

  /// Returns how `item` is highlighted. `tag.key` is the index in `model_->elements` of the element that `item` draws,
  /// and is negative for an item without an element.
  render::Emphasis get_emphasis(const render::SceneItem& item, const render::ItemTag& tag) const {
    if (!model_ || tag.key < 0) return render::Emphasis::None;
    const bool is_region = !item.is_line() && (item.align & Qt::AlignTop);  // The box around an expanded group.
    const render::DataflowRelation relation = relations_.empty() ? render::DataflowRelation::None : relations_[tag.key];
    if (is_region) return focused_element_index_ == tag.key ? render::Emphasis::Selected : render::Emphasis::None;
    const bool is_in_expanded_focus = relation == render::DataflowRelation::Selected &&
                                      expansion_state_[*focused_element_index_] &&
                                      model_->elements[*focused_element_index_].is_group();
    if (is_in_expanded_focus) return render::Emphasis::None;
    if (relation == render::DataflowRelation::Selected)
      return item.is_line() ? render::Emphasis::Consumer : render::Emphasis::Selected;
    if (!contains_match_.empty())
      return contains_match_[tag.key] && !item.is_line() ? render::Emphasis::Match : render::Emphasis::Faded;
    if (relation == render::DataflowRelation::Producer) return render::Emphasis::Producer;
    if (relation == render::DataflowRelation::Consumer && (!item.is_line() || trace_button_->isChecked()))
      return render::Emphasis::Consumer;
    return focused_element_index_ && trace_button_->isChecked() ? render::Emphasis::Faded : render::Emphasis::None;
  }

  /// Selects `element_index` and records it for the history entry, since `location` alone cannot identify a group.
  void select_element(int element_index, const render::ProgramLocation& location) {
    is_selecting_ = true;
    get_document().set_selection(location);
    is_selecting_ = false;
    element_by_history_entry_[get_document().get_history_entry_id()] = element_index;
    sync_selection();
  }

  /// Selects the element of a clicked scene tag. A negative `tag_index` (the background) selects only the method.
  void select_tag(int tag_index) {
    if (!model_) return;
    if (tag_index < 0) return get_document().set_selection({get_document().get_selection().method});
    const render::ItemTag clicked_tag = canvas_->get_scene().tags[tag_index];
    select_element(clicked_tag.key, *clicked_tag.location);
  }

  /// Expands or collapses a group, and selects it. Does nothing for a leaf or for the root, which is element 0.
  void toggle_group(int element_index) {
    if (!model_ || element_index <= 0 || !model_->elements[element_index].is_group()) return;
    expansion_state_[element_index].flip();
    start_layout(element_index);
    select_element(element_index, model_->get_location(element_index));
  }

  /// Expands every group if `is_expanded` is true, and otherwise restores the initial expansion state.
  void set_all_expanded(bool is_expanded) {
    if (!model_) return;
    expansion_state_ =
        is_expanded ? render::ExpansionState(expansion_state_.size(), true) : render::get_initial_expansion(*model_);
    if (focused_element_index_)
      element_by_history_entry_[get_document().get_history_entry_id()] = *focused_element_index_;
    start_layout(is_expanded ? focused_element_index_ : std::nullopt);
  }

  /// Lays out the graph in the background. The previous scene remains visible until the new one is ready. The viewport
  /// then follows the element with index `anchor_element_index`, or is reset if `anchor_element_index` is nullopt.
  void start_layout(std::optional<int> anchor_element_index, AnchorMode anchor_mode = AnchorMode::KeepPosition) {
    if (!model_) return;
    layout_job_.start(
        "Laying out the graph",
        [model = model_, expansion_state = expansion_state_, color_mode = get_color_mode()](const std::stop_token&) {
          return render::draw_graph(*model, expansion_state, color_mode);
        },
        [this, anchor_element_index, anchor_mode](render::GraphDrawing drawing) {
          set_graph_drawing(std::move(drawing), anchor_element_index, anchor_mode);
        },
        make_failure_handler());
  }

  void set_graph_drawing(render::GraphDrawing drawing, std::optional<int> anchor_element_index,
                         AnchorMode anchor_mode) {
    constexpr double kMinFitScale = 0.72;
    const auto get_top_center = [](const QRectF& box) { return QPointF(box.center().x(), box.top()); };
    QRectF visible_rect = canvas_->get_visible_rect();
    if (anchor_element_index)
      visible_rect.translate(get_top_center(drawing.boxes[*anchor_element_index]) -
                             get_top_center(element_bounds_[*anchor_element_index]));
    element_bounds_ = std::move(drawing.boxes);
    canvas_->set_scene(std::move(drawing.scene));
    if (const render::RectMapping body = canvas_->get_viewport().body;
        !anchor_element_index && body.get_scale_x() < kMinFitScale) {
      // The graph is unreadable when scaled to fit, so show its top at a readable scale, centered on its first node.
      const QRectF& scene_bounds = canvas_->get_scene().bounds;
      const QSizeF size = body.to.size() / std::clamp(body.to.width() / scene_bounds.width(), kMinFitScale, 1.0);
      canvas_->set_visible_rect(
          // Element 0 is the root, so element 1 is the first node.
          canvas_->compute_centered_rect({element_bounds_[1].center().x(), scene_bounds.top()}, size));
    }
    if (anchor_element_index)
      canvas_->set_visible_rect(
          anchor_mode == AnchorMode::KeepPosition
              ? visible_rect
              : canvas_->compute_centered_rect(element_bounds_[*anchor_element_index].center(), visible_rect.size()));
    if (model_->elements.size() == 1) show_notice("Empty method", "The method has no inputs, instructions or outputs.");
    sync_selection();
  }

  void start_search() {
    if (!model_) return;
    search_job_.start(
        "Searching",
        [model = model_, query = search_box_->text()](const std::stop_token&) {
          return render::search_graph(*model, query);
        },
        [this](std::vector<int> matches) {
          matches_ = std::move(matches);
          contains_match_.assign(matches_.empty() ? 0 : model_->elements.size(), false);
          for (int element_index : matches_) {
            for (; element_index >= 0 && !contains_match_[element_index];
                 element_index = model_->elements[element_index].parent)
              contains_match_[element_index] = true;
          }
          match_index_.reset();
          update_status();
          canvas_->update();
          if (const int offset = std::exchange(pending_match_offset_, 0)) select_adjacent_match(offset);
        },
        [this](const QString& message) { status_label_->setText(message); });
  }

  /// Selects the next (`offset` is 1) or previous (-1) search match, wrapping around. Deferred during a search.
  void select_adjacent_match(int offset) {
    if (search_job_.is_running()) pending_match_offset_ = offset;
    if (search_job_.is_running() || matches_.empty()) return;
    const int match_count = static_cast<int>(matches_.size());
    match_index_ = (match_index_.value_or(offset > 0 ? -1 : 0) + offset + match_count) % match_count;
    const int element_index = matches_[*match_index_];
    if (render::expand_ancestors(*model_, element_index, expansion_state_))
      start_layout(element_index, AnchorMode::Center);
    select_element(element_index, model_->get_location(element_index));
    update_status();
  }

  void update_status() {
    const auto has_timing = [](const Instruction& instruction) { return instruction.mean_seconds.has_value(); };
    if (match_index_ && !matches_.empty()) {
      status_label_->setText(
          render::to_display_text(format_thousands(*match_index_ + 1) + " of " + format_thousands(matches_.size())));
    } else if (!search_box_->text().trimmed().isEmpty()) {
      status_label_->setText(render::to_display_text(format_count(matches_.size(), "match", "matches")));
    } else if (get_color_mode() == render::ColorBy::Time &&
               std::ranges::none_of(get_selected_method().method->instructions, has_timing)) {
      status_label_->setText("No timing data: use File, Attach ETDump");
    } else {
      status_label_->setText(focused_element_index_ ? "Producers are green; consumers are orange."
                                                    : "Double-click ▶ to expand. Ctrl+wheel zooms.");
    }
  }

  Canvas* canvas_ = new Canvas("Graph");
  SearchBox* search_box_ = new SearchBox("Find a name, a shape or #12");
  QLabel* status_label_ = make_elided_label();
  QComboBox* color_combo_ = new QComboBox;
  QPushButton* trace_button_ = make_button("Trace", "Highlight the transitive producers and consumers of the selection",
                                           [this] { sync_selection(); });

  std::shared_ptr<const render::GraphModel> model_;  ///< Null until the first layout of the selected method is done.
  render::ExpansionState expansion_state_;
  std::vector<QRectF> element_bounds_;               ///< Per element: its box in scene coordinates.
  std::optional<int> focused_element_index_;         ///< The element that represents the document's selection.
  std::map<int, int> element_by_history_entry_;      ///< The element selected in this view, by history entry ID.
  bool is_selecting_ = false;                        ///< Suppresses `sync_selection` during `select_element`.
  std::vector<render::DataflowRelation> relations_;  ///< Per element: its relation to the focused element.
  std::vector<int> matches_;                         ///< The elements that match the query.
  std::vector<bool> contains_match_;                 ///< Per element: whether it or a descendant matches the query.
  std::optional<int> match_index_;                   ///< The index into `matches_` of the selected match.
  int pending_match_offset_ = 0;  ///< The `select_adjacent_match` offset to apply when the search finishes, or 0.
  Job layout_job_;
  Job search_job_;
};

const ViewEntry kGraphEntry(20, "graph", "Graph", make_view<GraphView>);

}  // namespace
}  // namespace ptescope::views
