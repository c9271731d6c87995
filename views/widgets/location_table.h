#pragma once

#include "views/document.h"
#include "views/widgets/table.h"

namespace ptescope::views {

/// A table whose rows are program locations. Selecting a row selects its location in the document, and activating a
/// row also switches to the view named `view_name`.
class LocationTable : public Table {
 public:
  /// If `view_name` is empty, activating a row only selects its location.
  LocationTable(Document& document, const QString& accessible_name, const QString& view_name = {});

  void set_locations(int row_count, std::function<render::ProgramLocation(int row)> get_location,
                     std::vector<TableColumn> columns);

  /// `Brief` shows the name, type and size. `Full` adds the role, arena, offset and live range.
  enum class Detail { Brief, Full };
  /// Lists `storages`, which are tensors of the graph at `graph_location`.
  void set_storages(const render::ProgramLocation& graph_location, const std::vector<analysis::StorageId>& storages,
                    Detail detail);
  /// Lists tensors of any graphs. Each element of `storage_locations` must have its `storage` set.
  void set_storages(std::vector<render::ProgramLocation> storage_locations, Detail detail);
  /// Highlights the row of the document's selected tensor, if it is listed.
  void highlight_selected_storage();
  /// Lists the operators of the graph at `graph_location` by descending FLOP count. Each row links to the operator's
  /// most expensive call. If `include_delegates` is true, delegate calls are listed too.
  void set_operators(const render::ProgramLocation& graph_location, bool include_delegates);

 private:
  Document& document_;
  std::function<render::ProgramLocation(int)> get_location_;
  std::shared_ptr<const std::vector<render::ProgramLocation>> storages_;  ///< The rows of the last `set_storages`.
};

/// The graph at `location`, as an aliasing pointer that keeps the analysis alive for a column callback.
std::shared_ptr<const analysis::MethodAnalysis> get_shared_graph(const Document& document,
                                                                 const render::ProgramLocation& location);

/// A column of integers with thousands separators. A negative count is shown as an empty cell.
TableColumn make_count_column(const QString& title, const std::function<double(int row)>& get_count);
/// A column of FLOP counts. A count that is known to be 0 is shown as an empty cell.
TableColumn make_flops_column(const std::function<analysis::InstructionCost(int row)>& get_cost,
                              std::function<render::ColorRole(int row)> get_color);
/// Returns a callback that returns `color_role` for every row.
std::function<render::ColorRole(int row)> make_constant_color(render::ColorRole color_role);

}  // namespace ptescope::views
