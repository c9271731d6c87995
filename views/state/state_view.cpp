#include <algorithm>
#include <map>

#include "core/analysis/describe.h"
#include "core/report/state_matrix.h"
#include "core/support/text.h"
#include "render/diagrams.h"
#include "render/fonts.h"
#include "render/lanes.h"
#include "views/view.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/decoder_layers_card.h"
#include "views/widgets/location_table.h"

namespace ptescope::views {
namespace {

render::ProgramLocation get_buffer_location(const report::StateMatrix& matrix, analysis::BufferRef buffer) {
  return render::get_state_location(*matrix.get_analysis(), buffer.method_index, matrix.get_buffer(buffer));
}

QString format_buffer_name(const report::StateMatrix& matrix, analysis::BufferRef buffer) {
  const render::ProgramLocation location = get_buffer_location(matrix, buffer);
  const std::string& name = matrix.get_buffer(buffer).name;
  return name.empty() && location.storage
             ? render::format_storage_label(render::get_graph_at(*matrix.get_analysis(), location), *location.storage)
             : render::to_display_text(name);
}

/// Returns the address and access flags of buffer `row` in one method, or an empty string if the method lacks it.
QString format_matrix_cell(const report::StateMatrix& matrix, int row, int method_index) {
  if (!matrix.has_buffer(row, method_index)) return {};
  const analysis::BufferRef buffer_ref = matrix.find_buffer(row, method_index);
  const analysis::StateBuffer& buffer = matrix.get_buffer(buffer_ref);
  const QString address =
      buffer.owner == analysis::StateOwner::Runner ? "in the runner"
      : buffer.delegate                            ? "in a delegate"
      : buffer.tensor.placement
          ? render::format_address_label(*matrix.get_analysis()->methods[method_index].method, buffer.tensor.placement)
          : "unplanned";
  const QString access_flags = QString(buffer.readers.empty() ? "" : "R") + (buffer.is_written() ? "W" : "");
  return (matrix.has_conflict(buffer_ref) ? "✗ " : "") + address + "  " + access_flags;
}

render::ColorRole get_matrix_cell_color(const report::StateMatrix& matrix, int row, int method_index) {
  if (!matrix.has_buffer(row, method_index)) return render::ColorRole::None;
  const analysis::BufferRef buffer_ref = matrix.find_buffer(row, method_index);
  if (matrix.has_conflict(buffer_ref)) return render::ColorRole::Error;
  return matrix.get_buffer(buffer_ref).owner == analysis::StateOwner::Caller ? render::kInputColor
                                                                             : render::kStateColor;
}

class StateView : public View {
 public:
  explicit StateView(Document& document) : View(document) {
    table_->fit_height_to_rows(5);
    for (Canvas* canvas : {address_canvas_, access_canvas_}) canvas->bind_document(document);
    for (Canvas* canvas : {address_canvas_, access_canvas_, layout_canvas_}) canvas->disable_pan_zoom();
    layout_canvas_->setFixedHeight(152);
    auto* layout_pane = new QWidget;
    make_column_layout(layout_pane, {content_label_, layout_canvas_}, 8);
    QWidget* details =
        make_equal_columns(make_card("Host compatibility", host_grid_), make_card("Layout", layout_pane));
    addresses_card_ = make_card("Buffer addresses", address_canvas_);
    access_table_->fit_height_to_rows(6);
    auto* access_pane = new QWidget;
    make_column_layout(access_pane, {access_label_, access_canvas_, access_table_}, 8);
    set_body(make_card_page({summary_label_, layers_card_,
                             make_card("Buffers by entry point: address and access (R: read, W: written)", table_),
                             addresses_card_, name_label_, details, make_card("Reads and writes", access_pane)}));
    const auto select_row = [this](int row) {
      this->get_document().set_selection(
          get_buffer_location(*matrix_, matrix_->find_buffer(row, this->get_document().get_selection().method)));
    };
    connect(table_, &Table::row_selected, this, select_row);
    connect(table_, &Table::row_activated, this, select_row);
  }

 protected:
  void rebuild_contents() override {
    shown_buffer_.reset();
    if (!matrix_ || matrix_->get_analysis() != get_document().get_analysis()) {
      matrix_ = std::make_shared<const report::StateMatrix>(get_document().get_analysis());
      populate_buffer_table();
      address_canvas_->set_scene(render::build_address_lanes(*matrix_));
      const render::Scene& address_scene = address_canvas_->get_scene();
      // 62 pixels plus 24 per unit of scene height, for at most 16 units.
      address_canvas_->setFixedHeight(62 + 24 * std::min(qRound(address_scene.bounds.height()), 16));
      addresses_card_->setVisible(!address_scene.body.get_items().empty());
    }
    if (matrix_->get_row_count() == 0) {
      const bool has_opaque_delegate = get_analysis().has_opaque_delegate();
      const char* message = get_analysis().cache
                                ? "The metadata declares a KV cache, but no buffer for it was found. An opaque "
                                  "delegate may own it, or the caller may pass it as an input and output."
                            : has_opaque_delegate ? "No buffer in this program persists across calls. An opaque "
                                                    "delegate may have internal state."
                                                  : "No buffer in this program persists across calls.";
      return show_notice(get_analysis().cache || has_opaque_delegate ? "No mutable buffers found" : "No state", message,
                         "Show the graph",
                         [this] { get_document().navigate_to("graph", get_document().get_selection()); });
    }
    std::string text = format_count(matrix_->get_row_count(), "buffer") + " in " +
                       format_count(matrix_->get_stateful_method_indices().size(), "entry point") + '.';
    if (get_analysis().cache) text += " Cache: " + analysis::describe_kv_cache(*get_analysis().cache) + '.';
    summary_label_->setText(render::to_display_text(text));
    layers_card_->show_layers(get_analysis());
  }

  void sync_selection() override {
    if (matrix_->get_row_count() == 0) return;
    const render::ProgramLocation& selection = get_document().get_selection();
    // Show the selected tensor if it is a state buffer. Otherwise keep the shown buffer, or start with the first one.
    analysis::BufferRef selected_buffer = shown_buffer_.value_or(matrix_->find_buffer(0, selection.method));
    if (!shown_buffer_ && !get_selected_method().state.empty()) selected_buffer = {selection.method, 0};
    for (int state_index = 0; selection.storage && state_index < get_selected_method().state.size(); ++state_index) {
      const render::ProgramLocation location = get_buffer_location(*matrix_, {selection.method, state_index});
      if (location.is_in_same_graph(selection) && location.storage == selection.storage)
        selected_buffer = {selection.method, state_index};
    }
    if (!shown_buffer_ || shown_buffer_->state_index != selected_buffer.state_index ||
        shown_buffer_->method_index != selected_buffer.method_index)
      show_buffer(selected_buffer);
    table_->highlight_row(matrix_->get_row_index(selected_buffer));
    access_canvas_->show_selection(access_graph_location_);
    address_canvas_->show_selection({selected_buffer.method_index});
  }

 private:
  void populate_buffer_table() {
    const auto matrix = matrix_;
    const auto get_first_buffer = [=](int row) -> const analysis::StateBuffer& {
      return matrix->get_buffer(matrix->find_buffer(row));
    };
    std::vector<TableColumn> columns{
        {.title = "Buffer",
         .get_text = [=](int row) { return format_buffer_name(*matrix, matrix->find_buffer(row)); },
         .stretch = true},
        make_bytes_column("Size", [=](int row) { return get_first_buffer(row).tensor.get_size_bytes(); }),
        {"Owner",
         [=](int row) { return render::to_display_text(analysis::get_owner_name(get_first_buffer(row).owner)); }},
        {"Initial value", [=](int row) {
           return render::to_display_text(analysis::get_initial_value_name(get_first_buffer(row).initial));
         }}};
    // For a cache that the runner owns, the "Size" column also gives the bytes per token of 1 buffer.
    if (get_analysis().cache && get_analysis().cache->owner == analysis::StateOwner::Runner) {
      columns[1] = {"Size", [=](int row) {
                      return render::to_display_text(analysis::describe_state_size(get_first_buffer(row), 1));
                    }};
    }
    // Add a "Contents" column if several buffers of a decoder or of a cache can be told apart.
    if ((get_analysis().decoder && matrix->get_row_count() > 1) ||
        (get_analysis().cache && get_analysis().cache->buffers.size() > matrix->get_stateful_method_indices().size())) {
      columns.insert(columns.begin() + 1,
                     {"Contents", [=](int row) {
                        return render::to_display_text(matrix->format_cache_content(matrix->find_buffer(row)));
                      }});
    }
    for (const int method_index : matrix->get_stateful_method_indices()) {
      columns.push_back({render::to_display_text(get_analysis().methods[method_index].method->name),
                         [=](int row) { return format_matrix_cell(*matrix, row, method_index); },
                         /*get_number=*/{}, [=](int row) { return get_matrix_cell_color(*matrix, row, method_index); },
                         /*stretch=*/true});
    }
    table_->set_rows(matrix->get_row_count(), std::move(columns));
  }

  /// Shows the instructions that access `selected_buffer`. If a delegate with a readable payload owns the buffer, these
  /// are the instructions inside that payload.
  void show_accesses(analysis::BufferRef selected_buffer) {
    const analysis::MethodAnalysis& method = get_analysis().methods[selected_buffer.method_index];
    const analysis::StateBuffer* buffer = &matrix_->get_buffer(selected_buffer);
    access_graph_location_ = {selected_buffer.method_index, get_buffer_location(*matrix_, selected_buffer).call_path};
    access_label_->setVisible(!access_graph_location_.call_path.empty());
    if (!access_graph_location_.call_path.empty()) {
      access_label_->setText("Inside " +
                             render::format_instruction_label(method, access_graph_location_.call_path.front()));
      buffer = method.find_payload_buffer(*buffer);
    }
    access_canvas_->set_scene(
        // 92 pixels for the two lanes and the axis, plus the height of the header.
        render::build_access_lanes(get_document().get_analysis(), access_graph_location_, *buffer));
    access_canvas_->setFixedHeight(92 + qRound(access_canvas_->get_scene().get_header_height()));

    std::map<int, QString> accesses_by_instruction;
    for (const int reader_index : buffer->readers) accesses_by_instruction[reader_index] = "read";
    for (const int writer_index : buffer->writers)
      accesses_by_instruction[writer_index] =
          std::ranges::binary_search(buffer->readers, writer_index) ? "read and write" : "write";
    const auto rows = std::make_shared<const std::vector<std::pair<int, QString>>>(accesses_by_instruction.begin(),
                                                                                   accesses_by_instruction.end());
    const auto graph = get_shared_graph(get_document(), access_graph_location_);
    const auto describe_call = [=](int row) {
      return render::to_display_text(
          analysis::describe_instruction(*graph, graph->method->instructions[(*rows)[row].first]));
    };
    access_table_->set_locations(
        static_cast<int>(rows->size()),
        [rows, location = access_graph_location_](int row) { return location.with_instruction((*rows)[row].first); },
        {make_count_column("#", [rows](int row) { return (*rows)[row].first; }),
         {"Access", [rows](int row) { return (*rows)[row].second; }},
         {.title = "Instruction", .get_text = describe_call, .stretch = true}});
  }

  void show_buffer(analysis::BufferRef selected_buffer) {
    shown_buffer_ = selected_buffer;
    const analysis::StateBuffer& buffer = matrix_->get_buffer(selected_buffer);
    name_label_->setText(format_buffer_name(*matrix_, selected_buffer) + " in " +
                         render::to_display_text(get_analysis().methods[selected_buffer.method_index].method->name));
    show_accesses(selected_buffer);

    std::vector<PropertyGrid::Property> host_properties;
    for (const analysis::HostCompatibility& compatibility : matrix_->get_host_compatibility(selected_buffer)) {
      host_properties.push_back(
          {render::to_display_text(compatibility.host),
           (compatibility.is_safe ? "✓ " : "✗ ") + render::to_display_text(compatibility.explanation),
           !compatibility.is_safe});
    }
    host_grid_->set_properties(host_properties);

    const analysis::CacheBuffer* cache_buffer = matrix_->find_cache_buffer(selected_buffer);
    const std::string content = matrix_->format_cache_content(selected_buffer);
    std::string text = describe_tensor(buffer.tensor) +
                       (content.empty() ? ". It is not part of a recognized KV cache." : ", " + content + '.');
    // For a buffer in a backend's graph, omit `bytes_copied`: the backend may update the buffer in place even though
    // its graph describes a copy.
    if (render::get_graph_at(get_analysis(), access_graph_location_).method->graph_traits.is_backend_graph) {
      if (buffer.bytes_changed > 0) text += " Each call changes at most " + format_bytes(*buffer.bytes_changed) + '.';
    } else if (buffer.bytes_copied > 0) {
      text += " Each call writes " + format_bytes(buffer.bytes_copied);
      text += buffer.bytes_changed ? " to change at most " + format_bytes(*buffer.bytes_changed) + '.' : ".";
    }
    if (buffer.owner == analysis::StateOwner::Runner) text += " The runner chooses its layout, dtype and capacity.";
    content_label_->setText(render::to_display_text(text));
    const bool has_diagram = cache_buffer && buffer.owner != analysis::StateOwner::Runner;
    layout_canvas_->setVisible(has_diagram);
    if (has_diagram)
      layout_canvas_->set_scene(render::build_cache_diagram(*get_analysis().cache, *cache_buffer, buffer.tensor.dtype));
  }

  QLabel* summary_label_ = make_wrapping_label({}, TextStyle::Dim);
  DecoderLayersCard* layers_card_ = new DecoderLayersCard;
  Table* table_ = new Table("State buffers");
  Canvas* address_canvas_ = new Canvas("State buffer addresses");
  QLabel* name_label_ = make_wrapping_label({}, TextStyle::Title);
  QLabel* content_label_ = make_wrapping_label({}, TextStyle::Dim);
  Canvas* layout_canvas_ = new Canvas("Cache layout");
  /// Shows whether each host preserves the buffer. A host is the code that loads the methods and allocates their
  /// arenas, such as ExecuTorch's `Module`.
  PropertyGrid* host_grid_ = new PropertyGrid;
  Canvas* access_canvas_ = new Canvas("Reads and writes");
  QLabel* access_label_ = make_elided_label({}, TextStyle::Dim);
  LocationTable* access_table_ = new LocationTable(get_document(), "Instructions that access the buffer", "graph");
  /// The graph whose instructions `access_canvas_` and `access_table_` show.
  render::ProgramLocation access_graph_location_;
  QWidget* addresses_card_;
  std::shared_ptr<const report::StateMatrix> matrix_;  ///< A row per state buffer and a column per entry point.
  std::optional<analysis::BufferRef> shown_buffer_;
};

const ViewEntry kStateEntry(40, "state", "State", make_view<StateView>);

}  // namespace
}  // namespace ptescope::views
