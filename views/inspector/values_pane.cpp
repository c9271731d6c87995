#include "views/inspector/values_pane.h"

#include <QHeaderView>

#include "core/format/npy.h"
#include "core/program/constant_data.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "render/diagrams.h"
#include "render/fonts.h"
#include "views/widgets/dialogs.h"

namespace ptescope::views {
namespace {

/// Formats a statistic or an element, with up to 12 significant digits for an integer and 5 otherwise.
QString format_statistic(double value) { return QString::number(value, 'g', value == std::floor(value) ? 12 : 5); }

}  // namespace

ValuesPane::ValuesPane() {
  histogram_->disable_pan_zoom();
  histogram_->setFixedHeight(84);
  element_table_->setFixedHeight(180);
  element_table_->horizontalHeader()->setSectionsClickable(false);
  make_column_layout(details_,
                     {histogram_, element_table_,
                      make_button("Save as .npy…", "Every element, dequantized if the tensor is quantized",
                                  [this] { save_values(); })},
                     8);
  make_column_layout(this, {make_label("Values", TextStyle::Heading), property_grid_, details_}, 8);
}

void ValuesPane::show_tensor(const Tensor* tensor) {
  job_.discard();
  values_ = {};
  setVisible(tensor && tensor->has_data());
  if (isHidden()) return;
  details_->hide();
  property_grid_->set_properties({{"Reading…", " "}});  // A space, since a property with an empty value is omitted.
  job_.start(
      "Reading values",
      [tensor = *tensor](const std::stop_token&) {
        Array values = read_tensor_values(tensor);
        analysis::Statistics statistics = analysis::compute_statistics(values, /*bin_count=*/40);
        require_unchanged_file(tensor.data);
        return std::pair(std::move(values), std::move(statistics));
      },
      [this, conversion_label = tensor->quantization ? "dequantized"
                                : tensor->encoding   ? "decoded"
                                                     : ""](std::pair<Array, analysis::Statistics> result) {
        const analysis::Statistics& statistics = result.second;
        const auto format_count_with_percent = [&](std::uint64_t count) {
          return count == 0 ? QString()
                            : render::to_display_text(format_thousands(count) + ", " +
                                                      format_percent(1.0 * count / get_element_count(values_.sizes)));
        };
        values_ = std::move(result.first);
        property_grid_->set_properties(
            {{"Shown", conversion_label},
             {"Range", format_statistic(statistics.min) + " to " + format_statistic(statistics.max)},
             {"Mean", format_statistic(statistics.mean)},
             {"Standard deviation", format_statistic(statistics.standard_deviation)},
             {"Zeros", format_count_with_percent(statistics.zero_count)},
             {"NaNs", format_count_with_percent(statistics.nan_count), /*is_error=*/true},
             {"Infinities", format_count_with_percent(statistics.infinity_count)}});
        histogram_->set_scene(render::build_histogram_scene(statistics, QSizeF(width(), histogram_->height())));
        populate_element_table();
        details_->show();
      },
      [this](const QString& message) { property_grid_->set_properties({{"Not shown", message, /*is_error=*/true}}); });
}

/// The last dimension maps to the columns, and the other dimensions are flattened into the rows. A tensor of rank 0 or
/// 1 is shown as a single column. At most `kMaxRows` rows and `kMaxColumns` value columns are shown.
void ValuesPane::populate_element_table() {
  constexpr std::uint64_t kMaxColumns = 64;
  constexpr std::uint64_t kMaxRows = 1 << 20;
  const std::uint64_t column_count = values_.sizes.size() < 2 ? 1 : values_.sizes.back();
  const std::uint64_t row_count = column_count == 0 ? 0 : get_element_count(values_.sizes) / column_count;
  std::vector<TableColumn> columns{{"Row", [](int row) { return QString::number(row); }, [](int row) { return row; }}};
  for (std::uint64_t column_index = 0; column_index < std::min(column_count, kMaxColumns); ++column_index) {
    const auto get_value = [values = values_, column_count, column_index](int row) {
      return values.get_element(row * column_count + column_index);
    };
    columns.push_back({column_count == 1 ? "Value" : QString::number(column_index),
                       [get_value](int row) { return format_statistic(get_value(row)); }, get_value});
  }
  if (column_count > kMaxColumns)
    columns.push_back(
        {render::to_display_text(format_thousands(column_count - kMaxColumns)) + " more", [](int) { return "…"; }});
  element_table_->set_rows(static_cast<int>(std::min(row_count, kMaxRows)), std::move(columns));
}

void ValuesPane::save_values() {
  show_save_dialog(this, "Save values", "values.npy", "NumPy array (*.npy)",
                   [values = values_](const std::filesystem::path& path) {
                     require_unchanged_file(values.data);
                     format::write_npy(path, values);
                   });
}

}  // namespace ptescope::views
