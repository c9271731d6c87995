#include <QButtonGroup>
#include <QStackedWidget>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/analysis/describe_payload.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "render/lanes.h"
#include "views/partition/partition_preview.h"
#include "views/view.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/location_table.h"

namespace ptescope::views {
namespace {

std::string format_delegation_summary(const analysis::MethodAnalysis& graph) {
  if (graph.method->graph_traits.is_backend_graph) return "This graph has no delegates: one engine runs all of it.";
  if (graph.delegate_boundaries.empty()) return "Nothing is delegated: every operator runs on a CPU kernel.";
  const std::optional<double> delegated_fraction = graph.flops.get_delegated_fraction();
  return fmt::format(
      "{}, with {}. {} cross their boundaries in each run.",
      format_count(graph.delegate_boundaries.size(), "delegate call"),
      delegated_fraction ? format_percent(*delegated_fraction) + " of the FLOPs" : "an unknown fraction of the FLOPs",
      format_bytes(analysis::get_boundary_bytes(graph)));
}

class DelegatesView : public View {
 public:
  explicit DelegatesView(Document& document) : View(document) {
    auto* mode_buttons = new QButtonGroup(this);
    mode_buttons->addButton(make_button("As exported", "Show the delegates in the file",
                                        [this] { set_partition_preview_shown(/*is_shown=*/false); }));
    mode_buttons->addButton(make_button("What if", "Preview how a backend would partition this method",
                                        [this] { set_partition_preview_shown(/*is_shown=*/true); }));
    for (QAbstractButton* mode_button : mode_buttons->buttons()) {
      mode_button->setCheckable(true);
      get_toolbar().addWidget(mode_button);
    }
    mode_buttons->buttons().front()->setChecked(true);
    get_toolbar().addWidget(summary_label_, 1);
    canvas_->bind_document(document);
    cpu_operator_table_->set_placeholder("No operator runs on a CPU kernel.");
    payload_table_->set_placeholder("The delegate payload is opaque.");
    boundary_table_->set_placeholder("The call has no input or output tensors.");
    calls_pane_ =
        make_splitter(Qt::Vertical, make_titled_pane(make_label("Delegate calls", TextStyle::Heading), call_table_), 1,
                      make_titled_pane(boundary_heading_, boundary_table_), 1);
    auto* payload_body = new QWidget;
    payload_properties_label_->setContentsMargins(10, 0, 10, 6);
    make_column_layout(payload_body, {payload_properties_label_, payload_table_})->setStretch(1, 1);
    payload_body->setFocusProxy(payload_table_);
    payload_pane_ = make_titled_pane(payload_heading_, payload_body);
    cpu_pane_ = make_titled_pane(make_label("On the CPU, by cost", TextStyle::Heading), cpu_operator_table_);
    QWidget* operator_pane = make_splitter(Qt::Vertical, cpu_pane_, 1, payload_pane_, 1);
    mode_stack_->addWidget(make_splitter(Qt::Vertical, canvas_, 42,
                                         make_splitter(Qt::Horizontal, calls_pane_, 56, operator_pane, 44), 58));
    mode_stack_->setFocusProxy(canvas_);
    set_body(mode_stack_);
  }

  render::Picture get_export_picture() override {
    return mode_stack_->currentIndex() == 0 ? make_widget_picture(*canvas_) : partition_preview_->get_export_picture();
  }

 protected:
  void rebuild_contents() override {
    update_summary();
    calls_pane_->setVisible(!get_selected_method().delegate_boundaries.empty());
    payload_pane_->setVisible(!get_selected_method().delegate_boundaries.empty());
    cpu_operator_table_->set_operators(get_method_location(), /*include_delegates=*/false);
    // In a fully delegated method, hide the empty CPU operator table so that the payload table gets its space.
    cpu_pane_->setVisible(get_selected_method().delegate_boundaries.empty() ||
                          cpu_operator_table_->get_model().rowCount() > 0);
    populate_call_table();
    listed_call_index_ = -1;
    job_.start(
        "Drawing the delegates",
        [analysis = get_document().get_analysis(), method_index = get_method_location().method](
            const std::stop_token&) { return render::build_delegate_lanes(analysis, method_index); },
        [this](render::Scene scene) {
          canvas_->set_scene(std::move(scene));
          canvas_->show_selection(get_method_location());
        },
        make_failure_handler());
  }

  void sync_selection() override {
    if (!job_.is_running()) canvas_->show_selection(get_method_location());
    const std::vector<analysis::DelegateBoundary>& calls = get_selected_method().delegate_boundaries;
    if (calls.empty()) return;
    const auto selected_call =
        std::ranges::find(calls, get_document().get_selection().get_instruction_in(get_method_location()).value_or(-1),
                          &analysis::DelegateBoundary::instruction_index);
    const int row = selected_call == calls.end() ? std::max(listed_call_index_, 0)
                                                 : static_cast<int>(selected_call - calls.begin());
    call_table_->highlight_row(row);
    if (std::exchange(listed_call_index_, row) == row) return;
    populate_boundary_table(calls[row]);
    populate_payload_table(calls[row]);
  }

 private:
  render::ProgramLocation get_method_location() const { return {get_document().get_selection().method}; }

  /// Switches between the delegates in the file (page 0 of `mode_stack_`) and the partition preview (page 1).
  void set_partition_preview_shown(bool is_shown) {
    if (is_shown && !partition_preview_)
      mode_stack_->addWidget(partition_preview_ = make_partition_preview(get_document()));
    mode_stack_->setCurrentIndex(is_shown ? 1 : 0);
    update_summary();
  }

  void update_summary() {
    summary_label_->setText(mode_stack_->currentIndex() == 0
                                ? render::to_display_text(format_delegation_summary(get_selected_method()))
                                : "Select a backend and check its supported operators. The file is not modified.");
  }

  void populate_payload_table(const analysis::DelegateBoundary& call) {
    const Delegate& delegate = get_selected_method().method->delegates[call.delegate];
    payload_heading_->setText("Inside " +
                              render::format_instruction_label(get_selected_method(), call.instruction_index) +
                              (delegate.graph ? ", by cost" : ""));
    QStringList properties;
    for (const auto& [name, value] : analysis::describe_payload(delegate))
      properties.push_back(render::to_display_text(fmt::format("{}: {}", name, value)));
    payload_properties_label_->setText(properties.join("  ·  "));
    payload_properties_label_->setVisible(!properties.empty());
    if (!delegate.graph) return populate_declared_tensor_table(delegate, call.instruction_index);
    payload_table_->set_operators(get_method_location().enter_delegate(call.instruction_index),
                                  /*include_delegates=*/true);
  }

  /// For a payload that has no readable operator graph, lists the tensors that the payload's metadata declares.
  void populate_declared_tensor_table(const Delegate& delegate, int instruction_index) {
    struct Rows {
      std::shared_ptr<const PayloadSummary> summary;  ///< Owns the tensors.
      std::vector<analysis::DeclaredTensor> tensors;
    };
    const auto rows = std::make_shared<const Rows>(delegate.summary, analysis::list_declared_tensors(delegate));
    if (rows->tensors.empty()) return payload_table_->set_rows(0, {});
    const auto get_tensor = [=](int row) -> const Tensor& { return *rows->tensors[row].tensor; };
    std::vector<TableColumn> columns{
        {"Role", [=](int row) { return render::to_display_text(rows->tensors[row].role); }},
        {.title = "Tensor",
         .get_text = [=](int row) { return render::to_display_text(get_tensor(row).name); },
         .stretch = true},
        {"Type", [=](int row) { return render::to_display_text(describe_tensor(get_tensor(row))); }}};
    if (std::ranges::any_of(rows->tensors, [](const auto& row) { return row.tensor->quantization != nullptr; })) {
      columns.push_back({"Scale", [=](int row) {
                           const auto& quantization = get_tensor(row).quantization;
                           return quantization ? QString::number(quantization->scale) : QString();
                         }});
      columns.push_back({"Zero", [=](int row) {
                           const auto& quantization = get_tensor(row).quantization;
                           return quantization ? QString::number(quantization->zero_point) : QString();
                         }});
    } else {
      columns.push_back(make_bytes_column("Size", [=](int row) { return get_tensor(row).get_size_bytes(); }));
    }
    payload_table_->set_locations(
        static_cast<int>(rows->tensors.size()),
        [location = get_method_location().with_instruction(instruction_index)](int /*row*/) { return location; },
        std::move(columns));
  }

  void populate_call_table() {
    const auto graph = get_shared_graph(get_document(), get_method_location());
    const auto get_boundary = [=](int row) -> const analysis::DelegateBoundary& {
      return graph->delegate_boundaries[row];
    };
    const auto get_backend = [=](int row) -> const std::string& {
      return graph->method->delegates[get_boundary(row).delegate].backend;
    };
    const auto get_operator_count = [=](int row) {
      const auto& payload = graph->payloads[get_boundary(row).delegate];
      return payload ? std::ssize(payload->costs) : -1;  // -1 for an opaque payload, shown as an empty cell.
    };
    TableColumn workspace_column =
        make_bytes_column("Workspace", [=](int row) { return get_boundary(row).workspace_bytes.value_or(0); });
    workspace_column.get_text = [=](int row) {
      return get_boundary(row).workspace_bytes ? render::format_bytes_label(*get_boundary(row).workspace_bytes)
                                               : "unknown";
    };
    call_table_->set_locations(
        static_cast<int>(graph->delegate_boundaries.size()),
        [=, location = get_method_location()](int row) {
          return location.with_instruction(get_boundary(row).instruction_index);
        },
        {make_count_column("#", [=](int row) { return get_boundary(row).instruction_index; }),
         {.title = "Backend",
          .get_text =
              [=](int row) {
                return render::to_display_text(get_backend(row)) + (get_operator_count(row) < 0 ? " (opaque)" : "");
              },
          .stretch = true},
         make_count_column("Operators", get_operator_count),
         make_bytes_column("In", [=](int row) { return get_boundary(row).input_bytes; }),
         make_bytes_column("Out", [=](int row) { return get_boundary(row).output_bytes; }),
         std::move(workspace_column),
         make_flops_column([=](int row) { return graph->costs[get_boundary(row).instruction_index]; },
                           [=](int row) { return render::get_backend_color(get_backend(row)); })});
  }

  void populate_boundary_table(const analysis::DelegateBoundary& call) {
    boundary_heading_->setText("Inputs and outputs of " +
                               render::format_instruction_label(get_selected_method(), call.instruction_index) +
                               (call.is_io_split_inferred ? " (directions inferred)" : ""));
    std::vector<ValueId> values = call.inputs;
    values.append_range(call.outputs);
    const auto graph = get_shared_graph(get_document(), get_method_location());
    const auto get_storage = [=](int row) { return graph->dataflow.get_storage(values[row]); };
    const auto is_input = [input_count = std::ssize(call.inputs)](int row) { return row < input_count; };
    const auto get_tensor_bytes = [=](int row) {
      const Tensor* tensor = graph->method->get_tensor(values[row]);
      return tensor ? tensor->get_size_bytes() : 0;
    };
    boundary_table_->set_locations(
        static_cast<int>(values.size()),
        [=, method_index = get_method_location().method, instruction_index = call.instruction_index](int row) {
          return render::ProgramLocation{method_index, {}, instruction_index, get_storage(row)};
        },
        {{"Direction", [=](int row) { return is_input(row) ? "in" : "out"; }},
         {.title = "Tensor",
          .get_text =
              [=](int row) {
                return get_storage(row) ? render::format_storage_label(*graph, *get_storage(row)) : "literal";
              },
          .stretch = true},
         {.title = "Type",
          .get_text = [=](int row) { return render::to_display_text(describe_value(*graph->method, values[row])); },
          .stretch = true},
         make_bytes_column("Size", get_tensor_bytes,
                           [=](int row) { return is_input(row) ? render::kInputColor : render::kOutputColor; })});
  }

  QLabel* summary_label_ = make_elided_label();
  QStackedWidget* mode_stack_ = new QStackedWidget;
  View* partition_preview_ = nullptr;
  Canvas* canvas_ = new Canvas("Delegate lanes");
  // The argument "graph" is the name of the view that a `LocationTable` opens when one of its rows is activated.
  LocationTable* call_table_ = new LocationTable(get_document(), "Delegate calls", "graph");
  QLabel* boundary_heading_ = make_elided_label({}, TextStyle::Heading);
  LocationTable* boundary_table_ = new LocationTable(get_document(), "Boundary tensors", "graph");
  LocationTable* cpu_operator_table_ = new LocationTable(get_document(), "Operators on the CPU", "graph");
  QLabel* payload_heading_ = make_elided_label({}, TextStyle::Heading);
  QLabel* payload_properties_label_ = make_elided_label();
  LocationTable* payload_table_ = new LocationTable(get_document(), "Operators inside the call", "graph");
  QWidget* calls_pane_;
  QWidget* cpu_pane_;
  QWidget* payload_pane_;
  int listed_call_index_ = -1;  ///< The row of `call_table_` that the boundary and payload tables describe, or -1.
  Job job_;
};

const ViewEntry kDelegatesEntry(30, "delegates", "Delegates", make_view<DelegatesView>);

}  // namespace
}  // namespace ptescope::views
