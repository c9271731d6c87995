#include <QComboBox>
#include <bit>
#include <cmath>
#include <ranges>

#include <fmt/format.h>

#include "core/analysis/statistics.h"
#include "core/decode/arrays.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "views/decode/heat_map.h"
#include "views/decode/panels.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/table.h"

namespace ptescope::views {
namespace {

/// The maximum size of the heat map, in cells. See `build_tensor_grid`.
constexpr std::int64_t kMaxHeatRows = 512, kMaxHeatColumns = 1024;
/// The value table shows `kValuesPerTableRow` consecutive elements in each row, and has at most `kMaxValueTableRows`
/// rows.
constexpr std::int64_t kValuesPerTableRow = 4, kMaxValueTableRows = 50'000;

/// Formats the row-major flat index `element_index` as a multidimensional index, e.g. "[0, 2, 1]".
QString format_element_index(const Shape& sizes, std::int64_t element_index) {
  QStringList coordinates;
  for (const std::int64_t size : sizes | std::views::reverse) {
    coordinates.prepend(QString::number(element_index % size));
    element_index /= size;
  }
  return '[' + coordinates.join(", ") + ']';
}

QString format_element_value(const Array& array, std::int64_t element_index) {
  return QString::number(array.get_element(element_index), 'g', is_floating_point(array.dtype) ? 5 : 16);
}

Array convert_to_array(const HostValue& value) {
  const auto convert_alternative = []<class T>(const T& alternative) -> Array {
    if constexpr (std::is_same_v<T, Array>) return alternative;
    if constexpr (std::is_arithmetic_v<T>)
      return decode::make_array(DType::Float64, {}, std::array{static_cast<double>(alternative)});
    throw_error("the value is neither a tensor nor a numeric scalar");
  };
  return std::visit(convert_alternative, value);
}

/// Returns the size of the last dimension of `array`. If that size equals `element_count` and exceeds 32, returns a
/// power of two that makes the grid roughly square instead.
std::int64_t choose_column_count(const Array& array, std::int64_t element_count) {
  if (element_count > array.sizes.back() || element_count <= 32) return array.sizes.back();
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::sqrt(element_count))));
}

/// Builds a heat map of `array`. If `array` needs more than `kMaxHeatRows` rows or `kMaxHeatColumns` columns, each cell
/// covers a block of `row_step` by `column_step` elements, and shows the element with the largest magnitude.
HeatGrid build_tensor_grid(const Array& array, const analysis::Statistics& statistics) {
  if (statistics.element_count == 0) return {};
  const auto divide_round_up = [](std::int64_t count, std::int64_t divisor) { return (count + divisor - 1) / divisor; };
  const auto element_count = static_cast<std::int64_t>(statistics.element_count);
  const std::int64_t column_count = array.sizes.empty() ? 1 : choose_column_count(array, element_count),
                     row_count = divide_round_up(element_count, column_count);
  const std::int64_t row_step = divide_round_up(row_count, kMaxHeatRows),
                     column_step = divide_round_up(column_count, kMaxHeatColumns);
  // The lower bound of 1e-300 avoids a division by zero if all elements are zero.
  const double max_magnitude = std::max({std::abs(statistics.min), std::abs(statistics.max), 1e-300});
  HeatGrid grid{.row_count = divide_round_up(row_count, row_step),
                .column_count = divide_round_up(column_count, column_step),
                .columns_per_cell = column_step};
  grid.cells.resize(grid.row_count * grid.column_count);
  for (std::int64_t row = 0; row < row_count; ++row) {
    for (std::int64_t column = 0;
         const float value :
         decode::read_floats(array, row * column_count, std::min(column_count, element_count - row * column_count))) {
      grid.cells[row / row_step * grid.column_count + column++ / column_step].merge_max(
          std::isfinite(value) ? HeatCell{static_cast<float>(value / max_magnitude), HeatCellKind::Value}
                               : HeatCell{0, HeatCellKind::NotFinite});
    }
  }
  // A row's label is its first row index or, if `choose_column_count` wrapped a vector, its first element index.
  const std::int64_t label_step = row_step * (row_count > 1 && element_count == array.sizes.back() ? column_count : 1);
  grid.get_row_label = [label_step](std::int64_t row) { return QString::number(row * label_step); };
  grid.get_tooltip = [=](std::int64_t row, std::int64_t column) {
    const std::int64_t element_index = row * row_step * column_count + column * column_step;
    if (element_index >= element_count) return QString();
    const QString block_note =
        row_step * column_step > 1 ? QString("\nThe first of a block of %1 × %2").arg(row_step).arg(column_step) : "";
    return QString(format_element_index(array.sizes, element_index) + " = " +
                   format_element_value(array, element_index) + block_note);
  };
  if (statistics.min < 0) grid.legend.push_back({QString::number(-max_magnitude, 'g', 3), {-1, HeatCellKind::Value}});
  grid.legend.push_back({"0", {0, HeatCellKind::Value}});
  if (statistics.max > 0) grid.legend.push_back({QString::number(max_magnitude, 'g', 3), {1, HeatCellKind::Value}});
  if (statistics.nan_count + statistics.infinity_count > 0)
    grid.legend.push_back({"NaN or infinite", {0, HeatCellKind::NotFinite}});
  return grid;
}

QString format_tensor_statistics(const Array& array, const analysis::Statistics& statistics) {
  std::string text =
      fmt::format("{}   min {:.4g}   max {:.4g}   mean {:.4g}   std {:.4g}   {}",
                  describe_tensor(Tensor::make_contiguous(array.dtype, array.sizes)), statistics.min, statistics.max,
                  statistics.mean, statistics.standard_deviation, format_count(statistics.zero_count, "zero"));
  if (statistics.nan_count > 0) text += "   " + format_count(statistics.nan_count, "NaN");
  if (statistics.infinity_count > 0) text += "   " + format_count(statistics.infinity_count, "infinity", "infinities");
  return render::to_display_text(text);
}

/// Shows the selected tensor, or the selected instruction's output, as of immediately after that instruction.
class TensorPanel : public DecodePanel {
 public:
  explicit TensorPanel(PanelContext& context) : DecodePanel(context) {
    operand_combo_->setAccessibleName("Tensor");
    operand_combo_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    operand_combo_->setMinimumContentsLength(26);
    statistics_label_->setAccessibleName("Statistics");
    statistics_label_->setContentsMargins(10, 0, 10, 6);
    make_column_layout(this, {make_control_row({operand_combo_, nullptr}), statistics_label_,
                              make_splitter(Qt::Horizontal, heat_map_, 2, value_table_, 3)})
        ->setStretch(2, 1);
    connect(&context.document, &Document::selection_changed, this, &TensorPanel::refresh_if_visible);
    connect(operand_combo_, &QComboBox::activated, this, [this](int index) {
      render::ProgramLocation location = context_.document.get_selection();
      location.storage = accesses_[index].storage;
      context_.document.replace_selection(location);
    });
  }

 private:
  /// Fills `accesses_` and `operand_combo_` with the operands of the instruction at `location`, and with
  /// `location.storage` if it is not an operand. Selects and returns the access to `location.storage` or, if that is
  /// unset, the first access. Returns nullopt if there is no such access.
  std::optional<analysis::Access> select_access(const render::ProgramLocation& location) {
    const analysis::MethodAnalysis& graph = render::get_graph_at(*context_.document.get_analysis(), location);
    accesses_.clear();
    if (location.instruction) accesses_.append_range(graph.dataflow.get_accesses(*location.instruction));
    std::erase_if(accesses_, [](const analysis::Access& access) { return access.value == kNoValue; });
    // List the outputs first.
    std::ranges::rotate(accesses_, std::ranges::find_if(accesses_, &analysis::Access::is_write));
    auto selected_access = location.storage
                               ? std::ranges::find(accesses_, *location.storage, &analysis::Access::storage)
                               : accesses_.begin();
    if (selected_access == accesses_.end() && location.storage &&
        graph.dataflow.storages[*location.storage].get_defining_value() != kNoValue) {
      selected_access = accesses_.insert(
          selected_access, {location.instruction.value_or(0),
                            graph.dataflow.storages[*location.storage].get_defining_value(), *location.storage});
    }
    operand_combo_->clear();
    for (const analysis::Access& access : accesses_) {
      operand_combo_->addItem((access.is_write() ? "Result: " : "") +
                              render::format_storage_label(graph, access.storage));
    }
    operand_combo_->setVisible(!accesses_.empty());
    if (selected_access == accesses_.end()) return std::nullopt;
    operand_combo_->setCurrentIndex(static_cast<int>(selected_access - accesses_.begin()));
    return *selected_access;
  }

  void refresh_contents() override {
    if (context_.driver.is_running()) return show_placeholder("Pause to see values.");
    const render::ProgramLocation& location = context_.document.get_selection();
    const std::optional<analysis::Access> access = select_access(location);
    if (!access)
      return show_placeholder(
          "Step an instruction, or select an instruction or a tensor in any view, to see its values.");
    if (!context_.get_snapshot().method) return show_placeholder("Step to see the values of the selected tensor.");
    if (location.call_path.size() > 1) return show_placeholder("Values inside a nested delegate cannot be read.");
    if (!context_.driver.is_idle()) return;
    decode::Probe probe{{location.method, access->instruction_index}, std::nullopt, {access->value}};
    // For a tensor in a delegate payload, `probe.site` is the delegate call, and `probe.inner_instruction` is the
    // instruction in the payload.
    if (!location.call_path.empty())
      probe.inner_instruction = std::exchange(probe.site.instruction, location.call_path.front());
    const auto read_tensor = [this, probe](decode::DecodeSession& session) {
      const Array array = convert_to_array(session.read_probe(probe).front());
      const analysis::Statistics statistics = analysis::compute_statistics(array);
      return [this, array, text = format_tensor_statistics(array, statistics),
              grid = build_tensor_grid(array, statistics)] {
        statistics_label_->setText(text);
        heat_map_->set_grid(grid);
        show_values(array);
      };
    };
    context_.driver.request_inspection(
        read_tensor, [this](const QString& message) { show_placeholder("No values: " + message + '.'); });
  }

  void show_placeholder(const QString& message) {
    statistics_label_->clear();
    value_table_->hide();
    heat_map_->set_placeholder(message);
  }

  void show_values(const Array& array) {
    const auto element_count = static_cast<std::int64_t>(get_element_count(array.sizes));
    const std::int64_t row_count = (element_count + kValuesPerTableRow - 1) / kValuesPerTableRow;
    const QString title =
        row_count > kMaxValueTableRows
            ? "First " + render::to_display_text(format_thousands(kMaxValueTableRows * kValuesPerTableRow))
            : "Index";
    std::vector<TableColumn> columns = {
        {title, [array](int row) { return format_element_index(array.sizes, row * kValuesPerTableRow); }}};
    for (std::int64_t offset = 0; offset < std::min(kValuesPerTableRow, element_count); ++offset) {
      const auto format_cell = [=](int row) {
        const std::int64_t element_index = row * kValuesPerTableRow + offset;
        return element_index < element_count ? format_element_value(array, element_index) : QString();
      };
      const auto get_sort_key = [=](int row) {
        const double value = array.get_element(std::min(row * kValuesPerTableRow + offset, element_count - 1));
        return std::isnan(value) ? INFINITY : value;
      };
      columns.push_back(
          {.title = QString("+%1").arg(offset), .get_text = format_cell, .get_number = get_sort_key, .stretch = true});
    }
    value_table_->set_rows(static_cast<int>(std::min(row_count, kMaxValueTableRows)), std::move(columns));
    value_table_->show();
  }

  QComboBox* operand_combo_ = new QComboBox;
  QLabel* statistics_label_ = make_wrapping_label({}, TextStyle::Dim);
  HeatMap* heat_map_ = new HeatMap("Tensor values");
  Table* value_table_ = new Table("Values");
  std::vector<analysis::Access> accesses_;  ///< One per item of `operand_combo_`.
};

}  // namespace

DecodePanel* make_tensor_panel(PanelContext& context) { return new TensorPanel(context); }

}  // namespace ptescope::views
