#pragma once

#include <QImage>
#include <QWidget>
#include <functional>
#include <optional>
#include <vector>

#include "render/palette.h"

namespace ptescope::views {

/// In ascending priority: when several cells map to one pixel, the highest kind is drawn. An `Absent` cell does not
/// exist and is drawn as background. An `Empty` cell exists but has no value. Only `Value` uses the intensity.
/// `Stale` and `JustWritten` show the KV cache row statuses with the same names in `decode::CacheRowStatus`.
enum class HeatCellKind : std::uint8_t { Absent, Empty, Value, Stale, JustWritten, NotFinite };

struct HeatCell {
  float intensity = 0;  ///< From -1 to 1. The magnitude sets the opacity, and a negative value is drawn in orange.
  HeatCellKind kind = HeatCellKind::Absent;

  /// Replaces this cell with `other` if `other` has a higher kind, or the same kind and a larger absolute intensity.
  void merge_max(const HeatCell& other);
};

struct HeatGrid {
  std::int64_t row_count = 0;
  std::int64_t column_count = 0;
  std::vector<HeatCell> cells;                             ///< In row-major order.
  render::ColorRole color_role = render::ColorRole::Blue;  ///< The color of `Value` cells that are not negative.
  std::int64_t columns_per_cell = 1;                       ///< The number of data columns that one cell represents.
  std::function<QString(std::int64_t row)> get_row_label;
  std::function<QString(std::int64_t column)> get_column_label;  ///< Shown under the columns if they are wide enough.
  std::function<QString(std::int64_t row, std::int64_t column)> get_tooltip;
  std::vector<std::pair<QString, HeatCell>> legend;
};

/// A grid of cells that fills the widget, with labels, a legend and tooltips.
class HeatMap : public QWidget {
 public:
  explicit HeatMap(const QString& accessible_name);

  void set_grid(HeatGrid grid);
  /// Clears the grid and shows `text` instead.
  void set_placeholder(const QString& text);
  const HeatGrid& get_grid() const { return grid_; }

 protected:
  bool event(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;

 private:
  QRectF get_plot_rect() const;
  QRectF get_cell_rect(std::int64_t row, std::int64_t column) const;
  bool has_column_labels() const;
  /// Returns the (row, column) of the cell at `point`.
  std::optional<std::pair<std::int64_t, std::int64_t>> find_cell_at(QPointF point) const;
  /// Returns an image with one pixel per cell. If the plot has fewer pixels than cells, the cells are max-pooled.
  QImage render_pooled_image(render::Theme theme) const;
  /// Draws the gaps between cells, and the symbol of each cell's kind, if the cells are large enough.
  void paint_patterns(QPainter& painter, render::Theme theme) const;
  void paint_labels(QPainter& painter) const;
  void paint_legend(QPainter& painter, render::Theme theme) const;

  HeatGrid grid_;
  QString placeholder_text_;
};

}  // namespace ptescope::views
