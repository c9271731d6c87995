#include <QScrollArea>
#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "core/analysis/decoder_structure.h"
#include "core/analysis/describe.h"
#include "core/analysis/describe_memory.h"
#include "core/analysis/unexamined.h"
#include "core/check/message_format.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "render/treemap.h"
#include "views/navigation.h"
#include "views/overview/findings_list.h"
#include "views/view.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/decoder_layers_card.h"
#include "views/widgets/location_table.h"

namespace ptescope::views {
namespace {

/// Returns the symbol that precedes a byte size of this accuracy. A size of `Unknown` accuracy is a lower bound.
const char* get_size_prefix(analysis::Accuracy accuracy) {
  switch (accuracy) {
    case analysis::Accuracy::Exact:
      return "";
    case analysis::Accuracy::Estimated:
      return "≈ ";
    case analysis::Accuracy::Unknown:
      return "≥ ";
  }
  std::unreachable();
}

/// The number of rows that each table shows without scrolling.
constexpr int kMaxTableRows = 6;
constexpr std::size_t kMaxListedConstants = 100;

/// A tile that shows one metric. A click runs `action`, which shows the metric's details.
class MetricTile : public Tile {
 public:
  MetricTile(const QString& name, std::function<void()> action)
      : Tile(name, std::move(action)),
        value_label_(make_label({}, TextStyle::Metric)),
        note_label_(make_wrapping_label({}, TextStyle::Dim)) {
    set_children({make_label(name, TextStyle::Dim), value_label_, note_label_, nullptr});
  }

  void set_value(const QString& value, const std::string& note) {
    value_label_->setText(value);
    note_label_->setText(render::to_display_text(note));
    setAccessibleDescription(value + ", " + note_label_->text());
  }

 private:
  QLabel* value_label_;
  QLabel* note_label_;
};

/// Shows the file size breakdown as a treemap. Rebuilds the scene on each resize, so that the text is not scaled.
class TreemapCanvas : public Canvas {
 public:
  explicit TreemapCanvas(Document& document) : Canvas("File size breakdown"), document_(document) {
    disable_pan_zoom();
    setFixedHeight(260);
    bind_document(document);
  }

  void rebuild_scene() { set_scene(render::build_treemap_scene(*document_.get_analysis(), size())); }

 protected:
  void resizeEvent(QResizeEvent* /*event*/) override { rebuild_scene(); }

 private:
  Document& document_;
};

/// The color of a row of the memory table, and the view that has its details.
struct MemoryItemStyle {
  render::ColorRole color;
  const char* view_name;
};

MemoryItemStyle get_memory_item_style(const analysis::MemoryItem& item) {
  switch (item.kind) {
    case analysis::MemoryItem::Kind::Activations:
      return {render::kActivationColor, "timeline"};
    case analysis::MemoryItem::Kind::State:
      return {render::kStateColor, "state"};
    case analysis::MemoryItem::Kind::Weights:
    case analysis::MemoryItem::Kind::MethodMetadata:
      return {render::ColorRole::Gray, "graph"};
    case analysis::MemoryItem::Kind::CallerTensors:
      return {render::kInputColor, "graph"};
    case analysis::MemoryItem::Kind::BackendWeights:
    case analysis::MemoryItem::Kind::BackendWorkspace:
    case analysis::MemoryItem::Kind::OpaquePayloads:
    case analysis::MemoryItem::Kind::BackendIndirection:
    case analysis::MemoryItem::Kind::BackendOverhead:
      return {render::get_backend_color(item.backend), "delegates"};
  }
  std::unreachable();
}

/// Returns a copy of the memory budget's items, largest first.
std::vector<analysis::MemoryItem> get_sorted_memory_items(const analysis::Analysis& analysis) {
  std::vector<analysis::MemoryItem> items = analysis.memory.items;
  std::ranges::stable_sort(items, std::greater(), &analysis::MemoryItem::bytes);
  return items;
}

class OverviewView : public View {
 public:
  explicit OverviewView(Document& document) : View(document), treemap_(new TreemapCanvas(document)) {
    auto* metric_tiles = new QWidget;
    make_row_layout(metric_tiles, {ram_tile_, arena_tile_, state_tile_, delegation_tile_, findings_tile_}, 12);
    auto* left_column = new QWidget;
    auto* right_column = new QWidget;
    findings_card_ = make_card("Findings", new FindingsList(document));
    metadata_card_ = make_card("Metadata", metadata_table_);
    auto* memory_pane = new QWidget;
    make_column_layout(memory_pane, {memory_table_, memory_notes_label_}, 8);
    make_column_layout(left_column,
                       {make_card("Memory, with every method loaded", memory_pane), make_card("File", treemap_),
                        make_card("Largest constants", constant_table_), metadata_card_, nullptr},
                       12);
    make_column_layout(right_column,
                       {findings_card_, make_card("Largest tensors at the peak", peak_tensor_table_),
                        make_card("FLOPs", operator_table_), nullptr},
                       12);
    auto* heading = new QWidget;
    make_column_layout(heading, {title_label_, summary_label_}, 2);
    set_body(page_ =
                 make_card_page({heading, unexamined_card_, metric_tiles, make_card("Entry points", signature_table_),
                                 layers_card_, make_equal_columns(left_column, right_column)}));

    for (Table* table : findChildren<Table*>()) table->fit_height_to_rows(kMaxTableRows);
    memory_table_->set_placeholder("The program requires no memory.");
    signature_table_->set_placeholder("Every method only returns a constant.");
    peak_tensor_table_->set_placeholder("This method has no memory-planned tensors.");
    operator_table_->set_placeholder("This method calls no operator.");
    constant_table_->set_placeholder("No constants found in the file.");
    connect(memory_table_, &Table::row_activated, this, [this](int row) {
      switch_to_view(get_memory_item_style(get_sorted_memory_items(get_analysis())[row]).view_name);
    });
    connect(&document, &Document::findings_ready, this, &OverviewView::update_findings_tile);
  }

 protected:
  void rebuild_contents() override {
    title_label_->setText(get_document().get_display_name());
    const std::string outline = analysis::describe_outline(get_selected_method().outline);
    summary_label_->setText(render::to_display_text(
        fmt::format("{} on disk. {} has {}{}{}.", format_bytes(get_analysis().program->file.bytes.size()),
                    get_selected_method().method->name, format_count(get_selected_method().costs.size(), "instruction"),
                    outline.empty() ? "" : ": ", outline)));
    const std::vector<analysis::UnexaminedPart> unexamined_parts =
        analysis::find_unexamined_parts(*get_analysis().program);
    unexamined_card_->setVisible(!unexamined_parts.empty());
    unexamined_label_->setText(unexamined_parts.empty()
                                   ? QString()
                                   : render::to_display_text(analysis::describe_unexamined_parts(unexamined_parts)));
    update_metric_tiles();
    update_findings_tile();
    populate_method_tables();
    layers_card_->show_layers(get_analysis());
    populate_memory_table();
    update_memory_notes();
    populate_tensor_tables();
    operator_table_->set_operators(get_method_location(), /*include_delegates=*/true);
    treemap_->rebuild_scene();
  }

 private:
  void switch_to_view(const QString& view_name) {
    get_document().navigate_to(view_name, get_document().get_selection());
  }
  render::ProgramLocation get_method_location() const { return {get_document().get_selection().method}; }

  void update_metric_tiles() {
    const analysis::MemoryBudget& memory = get_analysis().memory;

    const auto largest_item = std::ranges::max_element(memory.items, {}, &analysis::MemoryItem::bytes);
    std::string memory_note;
    if (memory.get_ram_bytes() < memory.get_total_bytes()) {
      memory_note = format_bytes(memory.get_ram_bytes()) + " must be RAM";
    } else if (memory.get_total_bytes() > 0) {
      memory_note =
          format_percent(1.0 * largest_item->bytes / memory.get_total_bytes()) + " " + largest_item->get_name();
    }
    ram_tile_->set_value(get_size_prefix(memory.get_accuracy()) + render::format_bytes_label(memory.get_total_bytes()),
                         memory_note);

    std::uint64_t planned_bytes = 0;
    std::uint64_t peak_live_bytes = 0;
    for (const analysis::ArenaUsage& arena : get_selected_method().arenas) {
      planned_bytes += arena.bytes;
      peak_live_bytes += arena.peak_live_bytes;
    }
    arena_tile_->set_value(
        render::format_bytes_label(planned_bytes),
        planned_bytes > 0 ? format_bytes(peak_live_bytes) + " live at the peak" : "no planned memory");

    std::uint64_t state_bytes = 0;
    for (const analysis::StateBuffer& buffer : get_selected_method().state)
      state_bytes += buffer.tensor.get_size_bytes();
    // The size of the convolution, recurrent and cross-attention state of a decoder.
    std::uint64_t other_state_bytes = 0;
    if (const auto& decoder = get_analysis().decoder) {
      for (const analysis::DecoderLayer& layer : decoder->get_main_layers().layers) {
        for (const auto& [kind, bytes] : layer.state_bytes)
          other_state_bytes += kind == analysis::LayerStateKind::SelfAttentionCache ? 0 : bytes;
      }
    }
    if (const auto& cache = get_analysis().cache; cache && cache->bytes_per_token) {
      state_tile_->set_value(render::format_bytes_label(*cache->bytes_per_token), "per token, in the runner's cache");
    } else if (cache && cache->bytes == 0) {
      state_tile_->set_value("Unknown", "KV cache not visible outside an opaque delegate");
    } else if (cache && other_state_bytes > 0) {
      state_tile_->set_value(render::format_bytes_label(cache->bytes + other_state_bytes),
                             format_bytes(cache->bytes) + " in the KV cache");
    } else if (cache) {
      state_tile_->set_value(
          render::format_bytes_label(cache->bytes),
          fmt::format("{} cache{}", analysis::get_layout_name(cache->layout),
                      cache->context_length ? ", " + format_count(*cache->context_length, "position") : ""));
    } else if (state_bytes == 0 && get_selected_method().has_opaque_delegate()) {
      state_tile_->set_value("None found", "an opaque delegate may have state");
    } else {
      state_tile_->set_value(
          state_bytes > 0 ? render::format_bytes_label(state_bytes) : "None",
          state_bytes > 0 ? format_count(get_selected_method().state.size(), "buffer") : "no mutable buffers found");
    }

    const std::size_t call_count = get_selected_method().delegate_boundaries.size();
    const std::optional<double> delegated_fraction = get_selected_method().flops.get_delegated_fraction();
    if (call_count == 0) {
      delegation_tile_->set_value(
          "None", get_analysis().program->is_ptn() ? "one engine runs each graph" : "all operators run on CPU kernels");
    } else if (delegated_fraction) {
      delegation_tile_->set_value(render::to_display_text(format_percent(*delegated_fraction)),
                                  "of FLOPs, in " + format_count(call_count, "call"));
    } else {
      delegation_tile_->set_value(render::to_display_text(format_count(call_count, "call")), "FLOP count unknown");
    }
  }

  void update_findings_tile() {
    const auto& findings = get_document().get_findings();
    if (!findings || findings->empty())
      return findings_tile_->set_value(findings ? "None" : "…", findings ? "all rules passed" : "");
    findings_tile_->set_value(
        render::to_display_text(format_thousands(findings->size())),
        check::format_severity_counts({std::from_range, std::views::transform(*findings, &check::Finding::severity)}));
  }

  void populate_method_tables() {
    const auto program = get_document().get_analysis()->program;
    // Element 0 lists the indices of the entry points, and element 1 those of the methods that only return a constant.
    std::array<std::vector<int>, 2> method_indices_by_kind;
    for (int method_index = 0; method_index < program->methods.size(); ++method_index)
      method_indices_by_kind[program->methods[method_index].is_constant()].push_back(method_index);
    const auto populate_table = [&](LocationTable& table, const std::vector<int>& method_indices, bool is_constant) {
      const auto get_method = [=](int row) -> const Method& { return program->methods[method_indices[row]]; };
      std::vector<TableColumn> columns{
          {"Method", [=](int row) { return render::to_display_text(get_method(row).name); }}};
      const auto add_column = [&](const QString& title, std::vector<ValueId> Method::* values_member) {
        columns.push_back({.title = title,
                           .get_text =
                               [=](int row) {
                                 return render::to_display_text(
                                     analysis::describe_values(get_method(row), get_method(row).*values_member));
                               },
                           .stretch = true});
      };
      if (!is_constant) add_column("Inputs", &Method::inputs);
      add_column("Outputs", &Method::outputs);
      if (!is_constant)
        columns.push_back(
            make_count_column("Instructions", [=](int row) { return get_method(row).instructions.size(); }));
      table.set_locations(
          static_cast<int>(method_indices.size()),
          [=](int row) { return render::ProgramLocation{method_indices[row]}; }, std::move(columns));
    };
    populate_table(*signature_table_, method_indices_by_kind[0], /*is_constant=*/false);
    populate_table(*metadata_table_, method_indices_by_kind[1], /*is_constant=*/true);
    metadata_card_->setVisible(!method_indices_by_kind[1].empty());
  }

  void populate_memory_table() {
    const auto get_item = [items = get_sorted_memory_items(get_analysis())](int row) { return items[row]; };
    const auto format_note = [=](int row) {
      const bool is_exact = get_item(row).accuracy == analysis::Accuracy::Exact;
      return render::to_display_text(
          is_exact ? get_item(row).note
                   : fmt::format("{}: {}", analysis::get_accuracy_name(get_item(row).accuracy), get_item(row).note));
    };
    TableColumn size_column = make_bytes_column(
        "Size", [=](int row) { return get_item(row).bytes; },
        [=](int row) { return get_memory_item_style(get_item(row)).color; });
    size_column.get_text = [=](int row) {
      const analysis::MemoryItem item = get_item(row);
      return item.bytes > 0 ? get_size_prefix(item.accuracy) + render::format_bytes_label(item.bytes) : "unknown";
    };
    memory_table_->set_rows(static_cast<int>(get_analysis().memory.items.size()),
                            {{"Category", [=](int row) { return render::to_display_text(get_item(row).get_name()); }},
                             {.title = "Note", .get_text = format_note, .stretch = true},
                             std::move(size_column)});
  }

  void update_memory_notes() {
    QStringList paragraphs;
    for (const std::string& note : analysis::describe_memory_notes(get_analysis()))
      paragraphs << render::to_display_text(note);
    memory_notes_label_->setText(paragraphs.join('\n'));
    memory_notes_label_->setVisible(!paragraphs.empty());
  }

  void populate_tensor_tables() {
    const analysis::ArenaUsage* arena = find_peak_arena(get_selected_method());
    std::vector<analysis::StorageId> live_storages;
    if (arena) live_storages = list_live_storages(get_selected_method(), arena->id, arena->peak_instruction);
    peak_tensor_table_->set_storages(get_method_location(), live_storages, LocationTable::Detail::Brief);
    constant_table_->set_storages(
        find_largest_constants(get_analysis(), get_method_location().method, kMaxListedConstants),
        LocationTable::Detail::Brief);
  }

  QLabel* title_label_ = make_wrapping_label({}, TextStyle::Title);
  QLabel* summary_label_ = make_wrapping_label({}, TextStyle::Dim);
  /// Names the parts of the program that ptescope could not examine, and that the metrics therefore omit.
  QLabel* unexamined_label_ = make_wrapping_label();
  QWidget* unexamined_card_ = make_card("The metrics below are incomplete", unexamined_label_);
  MetricTile* ram_tile_ = new MetricTile("Memory", [this] {
    page_->ensureWidgetVisible(memory_table_);
    memory_table_->setFocus();
  });
  MetricTile* arena_tile_ = new MetricTile("Arenas", [this] {
    get_document().navigate_to(
        "timeline", find_peak_location(get_analysis(), get_method_location()).value_or(get_method_location()));
  });
  MetricTile* state_tile_ = new MetricTile("State", [this] { switch_to_view("state"); });
  MetricTile* delegation_tile_ = new MetricTile("Delegated", [this] { switch_to_view("delegates"); });
  MetricTile* findings_tile_ = new MetricTile("Findings", [this] { page_->ensureWidgetVisible(findings_card_); });
  // The last argument of a `LocationTable` is the name of the view that opens when one of its rows is activated.
  LocationTable* signature_table_ = new LocationTable(get_document(), "Entry points", "graph");
  LocationTable* metadata_table_ = new LocationTable(get_document(), "Metadata", "graph");
  Table* memory_table_ = new Table("Memory by category");
  QLabel* memory_notes_label_ = make_wrapping_label({}, TextStyle::Dim);
  LocationTable* peak_tensor_table_ = new LocationTable(get_document(), "Largest tensors at the peak", "timeline");
  LocationTable* constant_table_ = new LocationTable(get_document(), "Largest constants", "graph");
  LocationTable* operator_table_ = new LocationTable(get_document(), "FLOPs by operator", "graph");
  DecoderLayersCard* layers_card_ = new DecoderLayersCard;
  TreemapCanvas* treemap_;
  QWidget* findings_card_;
  QWidget* metadata_card_;
  QScrollArea* page_;
};

const ViewEntry kOverviewEntry(10, "overview", "Overview", make_view<OverviewView>);

}  // namespace
}  // namespace ptescope::views
