#include "views/widgets/location_table.h"

#include "core/analysis/describe.h"
#include "core/support/text.h"
#include "render/fonts.h"

namespace ptescope::views {
namespace {

/// The summed cost of all calls of one operator.
struct OperatorTotal {
  std::string name;
  render::ColorRole color_role = render::ColorRole::Blue;
  int call_count = 0;
  analysis::InstructionCost cost = {};
  int max_cost_instruction = 0;  ///< The index of the call with the most FLOPs; ties go to the most bytes written.

  /// The bytes that the calls read plus the bytes that they write.
  std::uint64_t get_traffic_bytes() const { return cost.bytes_read + cost.bytes_written; }
};

std::vector<OperatorTotal> sum_costs_by_operator(const analysis::MethodAnalysis& graph, bool include_delegates) {
  // The key by which the calls of one operator are compared.
  const auto get_cost_key = [&](int instruction_index) {
    return std::pair(graph.costs[instruction_index].flop_count, graph.costs[instruction_index].bytes_written);
  };
  std::map<std::string, OperatorTotal> totals;
  for (int instruction_index = 0; instruction_index < graph.costs.size(); ++instruction_index) {
    const Instruction& instruction = graph.method->instructions[instruction_index];
    if (!instruction.get_kernel_call() && !(include_delegates && instruction.get_delegate_call())) continue;
    const std::string name = get_instruction_name(*graph.method, instruction);
    OperatorTotal& total = totals[name];
    if (total.call_count++ == 0)
      total = {name, instruction.get_delegate_call() ? render::get_backend_color(name) : render::ColorRole::Blue,
               /*call_count=*/1,
               /*cost=*/{},
               /*max_cost_instruction=*/instruction_index};
    if (get_cost_key(instruction_index) > get_cost_key(total.max_cost_instruction))
      total.max_cost_instruction = instruction_index;
    total.cost.add(graph.costs[instruction_index]);
  }
  std::vector<OperatorTotal> sorted_totals;
  sorted_totals.reserve(totals.size());
  for (auto& entry : totals) sorted_totals.push_back(std::move(entry.second));
  std::ranges::stable_sort(sorted_totals, std::greater(), [](const OperatorTotal& total) {
    return std::pair(total.cost.flop_count, total.get_traffic_bytes());
  });
  return sorted_totals;
}

}  // namespace

std::shared_ptr<const analysis::MethodAnalysis> get_shared_graph(const Document& document,
                                                                 const render::ProgramLocation& location) {
  return {document.get_analysis(), &render::get_graph_at(*document.get_analysis(), location)};
}

TableColumn make_count_column(const QString& title, const std::function<double(int)>& get_count) {
  return {title,
          [get_count](int row) {
            return get_count(row) < 0 ? QString() : render::to_display_text(format_thousands(get_count(row)));
          },
          get_count};
}

TableColumn make_flops_column(const std::function<analysis::InstructionCost(int)>& get_cost,
                              std::function<render::ColorRole(int)> get_color) {
  return {"FLOPs", [get_cost](int row) { return render::format_flops_label(get_cost(row)); },
          [get_cost](int row) { return get_cost(row).flop_count; }, std::move(get_color)};
}

std::function<render::ColorRole(int)> make_constant_color(render::ColorRole color_role) {
  return [color_role](int) { return color_role; };
}

LocationTable::LocationTable(Document& document, const QString& accessible_name, const QString& view_name)
    : Table(accessible_name), document_(document) {
  connect(this, &Table::row_selected, this, [this](int row) {
    if (!activates_on_single_click()) document_.set_selection(get_location_(row));
  });
  connect(this, &Table::row_activated, this, [this, view_name](int row) {
    document_.navigate_to(view_name.isEmpty() ? document_.get_view_name() : view_name, get_location_(row));
  });
}

void LocationTable::set_locations(int row_count, std::function<render::ProgramLocation(int)> get_location,
                                  std::vector<TableColumn> columns) {
  get_location_ = std::move(get_location);
  set_rows(row_count, std::move(columns));
}

void LocationTable::set_storages(const render::ProgramLocation& graph_location,
                                 const std::vector<analysis::StorageId>& storages, Detail detail) {
  std::vector<render::ProgramLocation> locations;
  locations.reserve(storages.size());
  for (const analysis::StorageId id : storages) locations.push_back(graph_location.with_storage(id));
  set_storages(std::move(locations), detail);
}

void LocationTable::set_storages(std::vector<render::ProgramLocation> storage_locations, Detail detail) {
  const auto locations = storages_ =
      std::make_shared<const std::vector<render::ProgramLocation>>(std::move(storage_locations));
  const auto get_graph = [locations, analysis = document_.get_analysis()](int row) -> const analysis::MethodAnalysis& {
    return render::get_graph_at(*analysis, (*locations)[row]);
  };
  const auto get_storage_id = [locations](int row) { return *(*locations)[row].storage; };
  const auto get_storage = [=](int row) -> const analysis::Storage& {
    return get_graph(row).dataflow.storages[get_storage_id(row)];
  };
  const auto get_color = [=](int row) { return render::get_storage_color(get_storage(row)); };
  std::vector<TableColumn> columns{
      {.title = "Tensor",
       .get_text = [=](int row) { return render::format_storage_label(get_graph(row), get_storage_id(row)); },
       .stretch = true},
      {.title = "Type",
       .get_text = [=](int row) { return render::format_storage_type(get_graph(row), get_storage_id(row)); },
       .stretch = true},
      make_bytes_column("Size", [=](int row) { return get_storage(row).bytes; }, get_color)};
  if (detail == Detail::Full) {
    // These return -1, which is shown as an empty cell, for a storage that has no placement or no lifetime.
    const auto make_placement_getter = [=](auto Placement::* member) {
      return [=](int row) {
        const std::optional<Placement>& placement = get_storage(row).placement;
        return placement ? static_cast<double>(*placement.*member) : -1;
      };
    };
    const auto make_lifetime_getter = [=](int analysis::Interval::* member) {
      return [=](int row) {
        const analysis::Storage& storage = get_storage(row);
        const bool has_lifetime = storage.kind != analysis::StorageKind::Constant && !storage.live_intervals.empty();
        return has_lifetime ? storage.get_lifetime().*member : -1;
      };
    };
    columns.insert(
        columns.begin() + 1,
        {"Role", [=](int row) { return render::to_display_text(analysis::get_storage_role_name(get_storage(row))); },
         /*get_number=*/{}, get_color});
    columns.push_back(make_count_column("Arena", make_placement_getter(&Placement::arena)));
    columns.push_back(make_count_column("Offset", make_placement_getter(&Placement::offset)));
    columns.push_back(make_count_column("Live from", make_lifetime_getter(&analysis::Interval::first)));
    columns.push_back(make_count_column("Live to", make_lifetime_getter(&analysis::Interval::last)));
  }
  set_locations(
      static_cast<int>(locations->size()), [locations](int row) { return (*locations)[row]; }, std::move(columns));
}

void LocationTable::highlight_selected_storage() {
  const render::ProgramLocation& selection = document_.get_selection();
  if (!storages_ || !selection.storage) return highlight_row(std::nullopt);
  highlight_row(std::ranges::find(*storages_, selection.with_storage(*selection.storage)) - storages_->begin());
}

void LocationTable::set_operators(const render::ProgramLocation& graph_location, bool include_delegates) {
  const auto totals = std::make_shared<const std::vector<OperatorTotal>>(
      sum_costs_by_operator(render::get_graph_at(*document_.get_analysis(), graph_location), include_delegates));
  const auto get_total = [=](int row) -> const OperatorTotal& { return (*totals)[row]; };
  set_locations(static_cast<int>(totals->size()),
                [=](int row) { return graph_location.with_instruction(get_total(row).max_cost_instruction); },
                {{.title = "Operator",
                  .get_text = [=](int row) { return render::to_display_text(get_total(row).name); },
                  .stretch = true},
                 make_count_column("Calls", [=](int row) { return get_total(row).call_count; }),
                 make_bytes_column("Traffic", [=](int row) { return get_total(row).get_traffic_bytes(); }),
                 make_flops_column([=](int row) { return get_total(row).cost; },
                                   [=](int row) { return get_total(row).color_role; })});
}

}  // namespace ptescope::views
