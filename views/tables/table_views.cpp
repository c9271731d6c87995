#include "core/analysis/describe.h"
#include "render/fonts.h"
#include "views/view.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/location_table.h"

namespace ptescope::views {
namespace {

/// A table for the graph that contains the selection: a method, or the graph in a delegate payload.
class GraphTableView : public View {
 protected:
  GraphTableView(Document& document, const QString& name)
      : View(document), table_(new LocationTable(document, name, "graph")) {
    auto* filter_box = new SearchBox("Filter the " + name.toLower());
    get_toolbar().addWidget(filter_box, 1);
    get_toolbar().addWidget(scope_label_, 1);
    get_toolbar().addWidget(make_button("Copy as CSV", "The selected rows, or all that pass the filter",
                                        [this] { table_->copy_as_csv(); }));
    table_->set_placeholder("No rows. If there is a filter, Esc clears it.");
    set_body(table_);
    connect(filter_box, &SearchBox::query_changed, this, [this, filter_box] {
      table_->get_model().set_filter(filter_box->text());
      select_current_row();
    });
  }

  virtual void populate_table(const render::ProgramLocation& graph_location) = 0;
  /// Highlights the row that corresponds to the document's selection.
  virtual void select_current_row() = 0;

  void rebuild_contents() override { listed_graph_location_.reset(); }

  void sync_selection() override {
    const render::ProgramLocation graph_location{get_document().get_selection().method,
                                                 get_document().get_selection().call_path};
    if (std::exchange(listed_graph_location_, graph_location) != graph_location) {
      scope_label_->setText(
          graph_location.call_path.empty()
              ? QString()
              : "Inside " + render::format_instruction_label(get_selected_method(), graph_location.call_path.front()));
      populate_table(graph_location);
    }
    select_current_row();
  }

  LocationTable* table_;

 private:
  QLabel* scope_label_ = make_label({}, TextStyle::Dim);
  std::optional<render::ProgramLocation> listed_graph_location_;
};

class InstructionsView : public GraphTableView {
 public:
  explicit InstructionsView(Document& document) : GraphTableView(document, "Instructions") {}

 private:
  void populate_table(const render::ProgramLocation& location) override {
    const auto graph = get_shared_graph(get_document(), location);
    const auto get_instruction = [=](int row) -> const Instruction& { return graph->method->instructions[row]; };
    const auto make_operand_formatter = [=](bool is_write) {
      return [=](int row) {
        std::vector<ValueId> values;
        for (const analysis::Access& access : graph->dataflow.get_accesses(row)) {
          if (access.is_write() == is_write && graph->method->get_tensor(access.value)) values.push_back(access.value);
        }
        return values.empty() ? QString() : render::to_display_text(analysis::describe_values(*graph->method, values));
      };
    };
    std::vector<TableColumn> columns{
        make_count_column("#", [](int row) { return row; }),
        {"Operator",
         [=](int row) { return render::to_display_text(get_instruction_name(*graph->method, get_instruction(row))); }},
        {.title = "Reads", .get_text = make_operand_formatter(/*is_write=*/false), .stretch = true},
        {.title = "Writes", .get_text = make_operand_formatter(/*is_write=*/true), .stretch = true},
        make_bytes_column("Written", [=](int row) { return graph->costs[row].bytes_written; }),
        make_flops_column([=](int row) { return graph->costs[row]; }, make_constant_color(render::ColorRole::Blue))};
    const auto& instructions = graph->method->instructions;
    if (std::ranges::any_of(instructions,
                            [](const Instruction& instruction) { return instruction.mean_seconds.has_value(); })) {
      columns.push_back({"Time",
                         [=](int row) {
                           return get_instruction(row).mean_seconds
                                      ? render::format_seconds_label(*get_instruction(row).mean_seconds)
                                      : QString();
                         },
                         [=](int row) { return get_instruction(row).mean_seconds.value_or(0); },
                         make_constant_color(render::ColorRole::Orange)});
    }
    if (std::ranges::any_of(instructions,
                            [](const Instruction& instruction) { return instruction.origin != nullptr; })) {
      columns.push_back({"Source", [=](int row) {
                           return render::to_display_text(analysis::format_source_line(get_instruction(row)));
                         }});
    }
    table_->set_locations(
        static_cast<int>(instructions.size()), [location](int row) { return location.with_instruction(row); },
        std::move(columns));
  }

  void select_current_row() override { table_->highlight_row(get_document().get_selection().instruction); }
};

class TensorsView : public GraphTableView {
 public:
  explicit TensorsView(Document& document) : GraphTableView(document, "Tensors") {}

 private:
  void populate_table(const render::ProgramLocation& location) override {
    const auto& storages = render::get_graph_at(get_analysis(), location).dataflow.storages;
    std::vector<analysis::StorageId> tensor_storages;
    for (const analysis::StorageId id : storages.get_ids()) {
      if (storages[id].kind != analysis::StorageKind::Scalar) tensor_storages.push_back(id);
    }
    table_->set_storages(location, tensor_storages, LocationTable::Detail::Full);
  }

  void select_current_row() override { table_->highlight_selected_storage(); }
};

const ViewEntry kInstructionsEntry(110, "instructions", "Instructions", make_view<InstructionsView>,
                                   ViewEntry::Area::Bottom);
const ViewEntry kTensorsEntry(120, "tensors", "Tensors", make_view<TensorsView>, ViewEntry::Area::Bottom);

}  // namespace
}  // namespace ptescope::views
