#include <QCheckBox>
#include <QComboBox>

#include <fmt/format.h>

#include "core/analysis/workspace.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "render/timeline.h"
#include "views/navigation.h"
#include "views/view.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/location_table.h"

namespace ptescope::views {
namespace {

class TimelineView : public View {
 public:
  explicit TimelineView(Document& document) : View(document) {
    arena_combo_->setAccessibleName("Arena");
    arena_combo_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    QHBoxLayout& toolbar = get_toolbar();
    toolbar.addWidget(arena_combo_);
    toolbar.addWidget(summary_label_, 1);
    toolbar.addWidget(collapse_checkbox_);
    toolbar.addWidget(
        make_button("Show the peak", "Select the instruction with the most live bytes in this arena", [this] {
          if (!arenas_.empty())
            this->get_document().set_selection(
                get_selected_arena().graph.with_instruction(get_selected_arena().usage.peak_instruction));
        }));
    canvas_->bind_document(document);
    live_tensor_table_->set_placeholder("No tensor in this arena is live at this instruction.");
    set_body(make_splitter(Qt::Vertical, canvas_, 72, make_titled_pane(heading_label_, live_tensor_table_), 28));
    connect(arena_combo_, &QComboBox::activated, this, [this](int index) {
      select_arena(index);
      populate_live_tensors();
    });
    // Replaces the handler of `bind_document`, which always opens the graph.
    disconnect(canvas_, &Canvas::double_clicked, canvas_, nullptr);
    connect(canvas_, &Canvas::double_clicked, this, [this](int tag_index) {
      const auto& location = canvas_->get_scene().tags[tag_index].location;
      const auto peak = location ? find_delegate_peak(*location) : std::nullopt;
      this->get_document().navigate_to(peak ? "timeline" : "graph",
                                       peak.value_or(this->get_document().get_selection()));
    });
    connect(collapse_checkbox_, &QCheckBox::clicked, this, &TimelineView::rebuild_scene);
  }

  render::Picture get_export_picture() override { return make_widget_picture(*canvas_); }

 protected:
  void rebuild_contents() override {
    job_.discard();
    arenas_.clear();
    arena_combo_->clear();
    const render::ProgramLocation method_location{get_document().get_selection().method};
    add_arenas(method_location, /*call_label=*/{});
    for (const analysis::DelegateBoundary& call : get_selected_method().delegate_boundaries) {
      if (get_selected_method().payloads[call.delegate])
        add_arenas(method_location.enter_delegate(call.instruction_index),
                   render::format_instruction_label(get_selected_method(), call.instruction_index));
    }
    get_toolbar().parentWidget()->setVisible(!arenas_.empty());
    if (arenas_.empty()) {
      return show_notice(
          "No planned memory",
          "This method has no arena: its tensors are constants, or belong to the caller or to a delegate.",
          "Show the graph", [this] { get_document().navigate_to("graph", get_document().get_selection()); });
    }
    // Default to the arena with the most peak live bytes, excluding state. That arena may be in a delegate's payload.
    // If the method has several delegate calls, every planned arena ranks above every estimated arena.
    const bool has_several_calls = get_selected_method().delegate_boundaries.size() > 1;
    const auto get_rank = [&](const ArenaEntry& entry) {
      return std::pair(!is_estimated(entry) || !has_several_calls,
                       entry.usage.peak_live_bytes - std::min(entry.usage.state_bytes, entry.usage.peak_live_bytes));
    };
    select_arena(std::ranges::max_element(arenas_, {}, get_rank) - arenas_.begin());
  }

  void sync_selection() override {
    if (arenas_.empty()) return;
    const render::ProgramLocation& selection = get_document().get_selection();
    const auto contains_selection = [&](const ArenaEntry& entry) {
      if (!entry.graph.is_in_same_graph(selection)) return false;
      if (!selection.storage) return selection.instruction.has_value();
      const analysis::MethodAnalysis& graph = render::get_graph_at(get_analysis(), selection);
      const analysis::Storage& storage = graph.dataflow.storages[*selection.storage];
      return analysis::is_in_arena(graph, storage, entry.usage.id) || (!storage.placement && selection.instruction);
    };
    if (const auto matching_arena = std::ranges::find_if(arenas_, contains_selection);
        matching_arena != arenas_.end() && !contains_selection(get_selected_arena())) {
      select_arena(matching_arena - arenas_.begin());
    }
    if (!job_.is_running()) canvas_->show_selection(get_selected_arena().graph);
    populate_live_tensors();
  }

 private:
  struct ArenaEntry {
    render::ProgramLocation graph;  ///< The location of the method or delegate payload that has the arena.
    analysis::ArenaUsage usage;
  };

  const ArenaEntry& get_selected_arena() const { return arenas_[arena_combo_->currentIndex()]; }
  bool is_estimated(const ArenaEntry& entry) const {
    return analysis::is_estimated_arena(render::get_graph_at(get_analysis(), entry.graph), entry.usage.id);
  }

  /// Appends the nonempty and estimated arenas of the graph at `location` to `arenas_` and `arena_combo_`. `call_label`
  /// names the delegate call whose payload is that graph, and is empty for a method.
  void add_arenas(const render::ProgramLocation& location, const QString& call_label) {
    const analysis::MethodAnalysis& graph = render::get_graph_at(get_analysis(), location);
    for (const analysis::ArenaUsage& usage : graph.arenas) {
      if (usage.bytes == 0 && usage.peak_live_bytes == 0) continue;
      arenas_.push_back({location, usage});
      QString label = call_label.isEmpty() ? "Arena " + QString::number(usage.id) : "Inside " + call_label;
      if (const std::string& name = graph.method->arenas[usage.id - 1].name; !name.empty())
        label += ": " + render::to_display_text(name);
      arena_combo_->addItem(label);
    }
    if (auto usage = analysis::estimate_backend_arena(graph)) {
      arenas_.push_back({location, *std::move(usage)});
      arena_combo_->addItem(call_label.isEmpty() ? "Estimated" : "Inside " + call_label + ": estimated");
      arena_combo_->setItemData(
          arena_combo_->count() - 1,
          "The file has no memory plan for these tensors. Their live ranges follow from the graph, "
          "and their offsets are only illustrative.",
          Qt::ToolTipRole);
    }
  }

  /// If `location` is a delegate call or that call's scratch buffer, returns the instruction in the call's payload at
  /// which the payload's first entry in `arenas_` has the most live bytes. Otherwise, or if the payload has no entry,
  /// returns nullopt.
  std::optional<render::ProgramLocation> find_delegate_peak(const render::ProgramLocation& location) {
    std::optional<int> instruction_index = location.instruction;
    if (location.storage) {
      const analysis::Storage& storage =
          render::get_graph_at(get_analysis(), location).dataflow.storages[*location.storage];
      if (storage.kind != analysis::StorageKind::Scratch) return std::nullopt;
      instruction_index = storage.writers.front();
    }
    if (!instruction_index) return std::nullopt;
    const render::ProgramLocation payload = location.enter_delegate(*instruction_index);
    const auto entry =
        std::ranges::find_if(arenas_, [&](const ArenaEntry& arena) { return arena.graph.is_in_same_graph(payload); });
    if (entry == arenas_.end()) return std::nullopt;
    return payload.with_instruction(entry->usage.peak_instruction);
  }

  void select_arena(std::ptrdiff_t entry_index) {
    arena_combo_->setCurrentIndex(static_cast<int>(entry_index));
    arena_combo_->setToolTip(arena_combo_->currentData(Qt::ToolTipRole).toString());
    const analysis::ArenaUsage& usage = get_selected_arena().usage;
    std::string text =
        fmt::format("{} planned, {} live at the peak", format_bytes(usage.bytes), format_bytes(usage.peak_live_bytes));
    if (is_estimated(get_selected_arena()))
      text = format_bytes(usage.peak_live_bytes) + " live at the peak; the backend chooses the real offsets";
    if (usage.state_bytes > 0) text += ", " + format_bytes(usage.state_bytes) + " of state";
    summary_label_->setText(render::to_display_text(text));
    collapse_checkbox_->setVisible(usage.state_bytes > 0 && usage.state_bytes < usage.peak_live_bytes);
    collapse_checkbox_->setChecked(report::should_collapse_state(usage));
    rebuild_scene();
  }

  void rebuild_scene() {
    listed_instruction_index_.reset();
    job_.start(
        "Drawing the timeline",
        [analysis = get_document().get_analysis(), graph_location = get_selected_arena().graph,
         options = report::TimelineOptions{get_selected_arena().usage.id, collapse_checkbox_->isChecked()}](
            const std::stop_token&) { return render::build_timeline_scene(analysis, graph_location, options); },
        [this](render::Scene scene) {
          canvas_->set_scene(std::move(scene));
          canvas_->show_selection(get_selected_arena().graph);
          populate_live_tensors();
        },
        make_failure_handler());
  }

  /// Lists the tensors that are live at the current instruction, or at the peak if there is no current instruction.
  void populate_live_tensors() {
    const analysis::ArenaUsage& usage = get_selected_arena().usage;
    const analysis::MethodAnalysis& graph = render::get_graph_at(get_analysis(), get_selected_arena().graph);
    const int instruction_index =
        get_document().get_selection().get_instruction_in(get_selected_arena().graph).value_or(usage.peak_instruction);
    if (std::exchange(listed_instruction_index_, instruction_index) != instruction_index) {
      const std::vector<analysis::StorageId> live_storages = list_live_storages(graph, usage.id, instruction_index);
      QString text = "Live";
      if (instruction_index < usage.live_bytes.size()) {
        text += (instruction_index == usage.peak_instruction ? " at the peak, " : " at ") +
                render::format_instruction_label(graph, instruction_index) + ": " +
                render::format_bytes_label(usage.live_bytes[instruction_index]) + " in " +
                render::to_display_text(format_count(live_storages.size(), "tensor"));
      }
      heading_label_->setText(text);
      live_tensor_table_->set_storages(get_selected_arena().graph, live_storages, LocationTable::Detail::Full);
    }
    live_tensor_table_->highlight_selected_storage();
  }

  QComboBox* arena_combo_ = new QComboBox;
  QLabel* summary_label_ = make_elided_label();
  QCheckBox* collapse_checkbox_ = new QCheckBox("Collapse state");
  Canvas* canvas_ = new Canvas("Timeline");
  QLabel* heading_label_ = make_elided_label({}, TextStyle::Heading);
  LocationTable* live_tensor_table_ = new LocationTable(get_document(), "Live tensors", "graph");
  std::vector<ArenaEntry> arenas_;               ///< One per item of `arena_combo_`.
  std::optional<int> listed_instruction_index_;  ///< The instruction whose live tensors `live_tensor_table_` lists.
  Job job_;
};

const ViewEntry kTimelineEntry(50, "timeline", "Timeline", make_view<TimelineView>);

}  // namespace
}  // namespace ptescope::views
