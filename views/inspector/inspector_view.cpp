#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/analysis/describe_payload.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "views/inspector/values_pane.h"
#include "views/navigation.h"
#include "views/view.h"
#include "views/widgets/location_table.h"

namespace ptescope::views {
namespace {

using PropertyList = std::vector<PropertyGrid::Property>;

/// A table row that links to a program location.
struct LinkRow {
  QString name;
  QString text;
  render::ProgramLocation location;
};

/// Appends the exported graph node, module and source line that `instruction` came from, if they are known.
void add_origin_properties(PropertyList& properties, const Instruction& instruction) {
  if (!instruction.origin) return;
  const DebugOrigin& origin = *instruction.origin;
  properties.insert(properties.end(), {{"Node", render::to_display_text(origin.node)},
                                       {"Module", render::to_display_text(origin.module)},
                                       {"Source", render::to_display_text(analysis::format_source_line(instruction))}});
  if (!origin.frames.empty())
    properties.push_back({"Code", render::to_display_text(origin.frames.back().code).trimmed()});
}

const char* get_access_label(AccessKind kind) {
  switch (kind) {
    case AccessKind::Read:
      return "read by";
    case AccessKind::ShapeOnly:
      return "shape read by";
    case AccessKind::Write:
      return "written by";
    case AccessKind::ReadWrite:
      return "updated by";
  }
  std::unreachable();
}

/// A two-column table of links, hidden while it is empty.
class LinkTable : public QWidget {
 public:
  explicit LinkTable(Document& document) : table_(new LocationTable(document, {})) {
    table_->fit_height_to_rows(12);
    make_column_layout(this, {table_});
  }

  void set_rows(const QString& name_title, const QString& text_title, std::vector<LinkRow> link_rows) {
    const auto rows = std::make_shared<const std::vector<LinkRow>>(std::move(link_rows));
    setVisible(!rows->empty());
    table_->setAccessibleName(name_title);
    table_->set_locations(
        static_cast<int>(rows->size()), [rows](int row) { return (*rows)[row].location; },
        {{name_title, [rows](int row) { return (*rows)[row].name; }},
         {.title = text_title, .get_text = [rows](int row) { return (*rows)[row].text; }, .stretch = true}});
  }

 private:
  LocationTable* table_;
};

class InspectorView : public View {
 public:
  explicit InspectorView(Document& document) : View(document) {
    auto* link_buttons = new QWidget;
    make_row_layout(link_buttons, {producer_button_, consumer_button_, payload_button_, nullptr}, 6);
    auto* heading = new QWidget;
    make_column_layout(heading, {title_label_, subtitle_label_}, 2);
    auto* content = new QWidget;
    make_column_layout(
        content, {heading, link_buttons, property_grid_, primary_table_, secondary_table_, values_pane_, nullptr}, 12)
        ->setContentsMargins(12, 10, 12, 12);
    set_body(make_scroll_area(content));
    setMinimumWidth(240);
  }

 protected:
  void rebuild_contents() override { shown_location_.reset(); }

  void sync_selection() override {
    const render::ProgramLocation location = get_document().get_selection();
    if (std::exchange(shown_location_, location) == location) return;
    const analysis::MethodAnalysis& graph = render::get_graph_at(get_analysis(), location);
    producer_button_->setVisible(find_producer_location(get_analysis(), location).has_value());
    consumer_button_->setVisible(find_consumer_location(get_analysis(), location).has_value());
    payload_button_->setVisible(
        !location.storage && location.instruction &&
        render::is_valid_location(get_analysis(), location.enter_delegate(*location.instruction).with_instruction(0)));
    producer_button_->parentWidget()->setVisible(location.instruction.has_value());
    secondary_table_->set_rows({}, {}, {});
    values_pane_->show_tensor(
        location.storage ? graph.method->get_tensor(graph.dataflow.storages[*location.storage].get_defining_value())
                         : nullptr);
    if (location.storage) return show_storage(graph, location);
    location.instruction ? show_instruction(graph, location) : show_method(graph, location);
  }

 private:
  /// Returns a row titled `name` that describes `value`, and links to the value's storage at `location`.
  static LinkRow make_value_link(const analysis::MethodAnalysis& graph, const render::ProgramLocation& location,
                                 const QString& name, ValueId value) {
    render::ProgramLocation target = location;
    target.storage = graph.dataflow.get_storage(value);
    if (const Tensor* tensor = graph.method->get_tensor(value))
      return {name, render::to_display_text(describe_tensor(*tensor)), target};
    return {name,
            target.storage ? render::format_storage_label(graph, *target.storage)
                           : render::to_display_text(analysis::describe_operand(graph, value)),
            target};
  }

  void show_method(const analysis::MethodAnalysis& graph, const render::ProgramLocation& location) {
    const Method& method = *graph.method;
    title_label_->setText(render::to_display_text(method.name));
    subtitle_label_->setText("Select an operator or a tensor in any view to inspect it here.");
    PropertyList properties{
        {"Instructions", render::to_display_text(format_thousands(method.instructions.size()))},
        {"FLOPs", render::format_flops_label({.flop_count = graph.flops.delegated + graph.flops.undelegated,
                                              .is_flop_count_known = graph.flops.is_complete})}};
    for (const analysis::ArenaUsage& arena : graph.arenas) {
      const QString name = render::to_display_text(analysis::describe_arena(method, arena.id));
      properties.push_back({name.left(1).toUpper() + name.mid(1), render::format_bytes_label(arena.bytes)});
    }
    property_grid_->set_properties(properties);
    const auto populate_table = [&](LinkTable& table, const QString& name, const std::vector<ValueId>& values) {
      std::vector<LinkRow> rows;
      rows.reserve(values.size());
      for (const ValueId value : values)
        rows.push_back(make_value_link(graph, location, QString::number(rows.size()), value));
      table.set_rows(name, "Type", std::move(rows));
    };
    populate_table(*primary_table_, "Input", method.inputs);
    populate_table(*secondary_table_, "Output", method.outputs);
  }

  void show_instruction(const analysis::MethodAnalysis& graph, const render::ProgramLocation& location) {
    const Method& method = *graph.method;
    const int instruction_index = *location.instruction;
    const Instruction& instruction = method.instructions[instruction_index];
    const analysis::InstructionCost& cost = graph.costs[instruction_index];
    title_label_->setText(render::format_instruction_label(graph, instruction_index));
    subtitle_label_->setText(render::to_display_text(analysis::describe_instruction(graph, instruction)));
    PropertyList properties{
        {"Inside", location.call_path.empty()
                       ? QString()
                       : render::format_instruction_label(this->get_selected_method(), location.call_path.front())},
        {"FLOPs", render::format_flops_label(cost)},
        {"Reads", render::format_bytes_label(cost.bytes_read)},
        {"Writes", render::format_bytes_label(cost.bytes_written)},
        {"Measured time",
         instruction.mean_seconds ? render::format_seconds_label(*instruction.mean_seconds) : QString()}};
    std::vector<LinkRow> arguments;
    const auto add_argument = [&](const QString& name, ValueId value) {
      const auto* list = method.get_if<TensorList>(value);
      if (!list) return arguments.push_back(make_value_link(graph, location, name, value));
      for (std::size_t item_index = 0; item_index < list->items.size(); ++item_index) {
        arguments.push_back(
            make_value_link(graph, location, name + '[' + QString::number(item_index) + ']', list->items[item_index]));
      }
    };
    if (const KernelCall* call = instruction.get_kernel_call()) {
      const Operator& op = method.operators[call->op];
      subtitle_label_->setText(render::to_display_text(fmt::format(
          "{}, {}", op.get_full_name(), op.spec ? get_operator_kind_name(op.get_kind()) : "an unknown operator")));
      for (std::size_t argument_index = 0; argument_index < call->args.size(); ++argument_index) {
        add_argument(op.spec ? render::to_display_text(op.spec->parameters[argument_index].name)
                             : QString::number(argument_index),
                     call->args[argument_index]);
      }
      if (is_primitive(op.get_kind())) add_argument("result", call->result);
    } else if (const DelegateCall* call = instruction.get_delegate_call()) {
      const Delegate& delegate = method.delegates[call->delegate];
      subtitle_label_->setText(render::to_display_text(
          delegate.graph     ? "A delegate call of " + format_count(delegate.graph->instructions.size(), "operator")
          : delegate.summary ? "A delegate call whose operators are compiled, so only its metadata is read."
                             : "A delegate call whose payload is opaque. " + delegate.opaque_reason));
      properties.push_back({"Payload", render::format_bytes_label(delegate.payload.size())});
      for (const auto& [name, value] : analysis::describe_payload(delegate))
        properties.push_back({render::to_display_text(name), render::to_display_text(value)});
      for (const CompileSpec& spec : delegate.compile_specs)
        properties.push_back(
            {render::to_display_text(spec.key), render::to_display_text(analysis::describe_compile_spec(spec))});
      const int input_count = graph.dataflow.delegate_input_counts[instruction_index];
      for (int argument_index = 0; argument_index < call->args.size(); ++argument_index) {
        add_argument(argument_index < input_count ? "in " + QString::number(argument_index)
                                                  : "out " + QString::number(argument_index - input_count),
                     call->args[argument_index]);
      }
    } else {
      for (const analysis::Access& access : graph.dataflow.get_accesses(instruction_index))
        add_argument("operand", access.value);
    }
    add_origin_properties(properties, instruction);
    property_grid_->set_properties(properties);
    primary_table_->set_rows("Argument", "Value", std::move(arguments));
  }

  void show_storage(const analysis::MethodAnalysis& graph, const render::ProgramLocation& location) {
    const analysis::Storage& storage = graph.dataflow.storages[*location.storage];
    const Tensor* tensor = graph.method->get_tensor(storage.get_defining_value());
    title_label_->setText(render::format_storage_label(graph, *location.storage));
    subtitle_label_->setText(render::to_display_text(analysis::get_storage_role_name(storage)) +
                             (tensor ? ", " + render::to_display_text(describe_tensor(*tensor)) : QString()));
    std::vector<std::string> live_ranges;
    for (const analysis::Interval live_interval : storage.live_intervals)
      live_ranges.push_back(render::format_interval_label(live_interval).toStdString());
    PropertyList properties{
        {"Size",
         render::format_bytes_label(storage.bytes) +
             (storage.bytes < 1024 ? "" : " (" + render::to_display_text(format_thousands(storage.bytes)) + ')')},
        {"Address", storage.placement || !tensor || tensor->has_data()
                        ? render::format_address_label(*graph.method, storage.placement)
                        : "not planned"},
        {"Live range", storage.kind == analysis::StorageKind::State ? "always"
                       : storage.placement && !live_ranges.empty()
                           ? render::to_display_text(analysis::format_truncated_list(live_ranges))
                           : ""},
        {"Overlaps", storage.alias_set == *location.storage
                         ? ""
                         : render::format_storage_label(graph, storage.alias_set) + " (intentional alias)"}};
    if (tensor) {
      properties.insert(
          properties.end(),
          {{"Shape", tensor->dynamism == ShapeDynamism::Static ? "" : "dynamic, shown at its upper bound"},
           {"Dim order", tensor->is_contiguous()
                             ? ""
                             : render::to_display_text(fmt::format("{}", fmt::join(tensor->dim_order, ", ")))},
           {"Device",
            tensor->device == Device() ? "" : render::to_display_text(analysis::describe_device(tensor->device))},
           {"Data", !tensor->has_data()                      ? ""
                    : tensor->source == DataSource::External ? "in a .ptd"
                                                             : "in the program"},
           {"Quantization", render::to_display_text(analysis::describe_quantization(*tensor))}});
    }
    if (storage.is_written()) add_origin_properties(properties, graph.method->instructions[storage.writers.front()]);
    property_grid_->set_properties(properties);

    std::vector<LinkRow> uses;
    uses.reserve(storage.accesses.size());
    for (const analysis::Access& access : storage.accesses) {
      uses.push_back({get_access_label(access.kind), render::format_instruction_label(graph, access.instruction_index),
                      location.with_instruction(access.instruction_index)});
    }
    primary_table_->set_rows("Use", "Instruction", std::move(uses));
    // The "aliases" are the other values that refer to this storage. `values[0]` is the value that defines it.
    std::vector<LinkRow> aliases;
    for (const ValueId value : storage.values | std::views::drop(1)) {
      aliases.push_back({'%' + QString::number(to_index(value)),
                         render::to_display_text(describe_value(*graph.method, value)), location});
    }
    secondary_table_->set_rows("Alias", "Type", std::move(aliases));
  }

  void show_in_graph(std::optional<render::ProgramLocation> location) {
    if (location) get_document().navigate_to("graph", std::move(*location));
  }

  QLabel* title_label_ = make_wrapping_label({}, TextStyle::Title);
  QLabel* subtitle_label_ = make_wrapping_label({}, TextStyle::Dim);
  QPushButton* producer_button_ = make_button("Producer", "Show it in the graph", [this] {
    show_in_graph(find_producer_location(get_analysis(), *shown_location_));
  });
  QPushButton* consumer_button_ = make_button("Consumer", "Show it in the graph", [this] {
    show_in_graph(find_consumer_location(get_analysis(), *shown_location_));
  });
  QPushButton* payload_button_ = make_button("Inside", "Show the delegate's own graph", [this] {
    show_in_graph(shown_location_->enter_delegate(*shown_location_->instruction).with_instruction(0));
  });
  PropertyGrid* property_grid_ = new PropertyGrid;
  LinkTable* primary_table_ = new LinkTable(get_document());    ///< Lists inputs, arguments or uses.
  LinkTable* secondary_table_ = new LinkTable(get_document());  ///< Lists outputs or aliases.
  ValuesPane* values_pane_ = new ValuesPane;
  std::optional<render::ProgramLocation> shown_location_;
};

const ViewEntry kInspectorEntry(100, "inspector", "Inspector", make_view<InspectorView>, ViewEntry::Area::Right);

}  // namespace
}  // namespace ptescope::views
