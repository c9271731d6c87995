#pragma once

#include <QAbstractTableModel>
#include <QTableView>
#include <functional>
#include <optional>
#include <vector>

#include "render/palette.h"

namespace ptescope::views {

/// One column of a `Table`. The callbacks compute cells on demand. They must own the data that they read, since a
/// hidden table may keep its columns after the document reloads and releases its previous analysis.
struct TableColumn {
  QString title;
  std::function<QString(int row)> get_text;
  /// If set, the column is numeric: right-aligned, and sorted by this value.
  std::function<double(int row)> get_number = {};
  /// If set, a numeric cell has a bar proportional to the column maximum, and a text cell has a color swatch.
  std::function<render::ColorRole(int row)> get_color = {};
  bool stretch = false;  ///< Whether the column gets a share of the table's spare width.
  /// If set, each cell has a checkbox. In the first column, clicking the checkbox or pressing the space bar emits
  /// `Table::row_toggled`.
  std::function<bool(int row)> is_checked = {};
};

/// A column of byte sizes, with bars if `get_color` is set.
TableColumn make_bytes_column(const QString& title, const std::function<std::uint64_t(int row)>& get_bytes,
                              std::function<render::ColorRole(int row)> get_color = {});

/// A model with built-in sorting and filtering. `row` (a source row) is always the index that the column callbacks
/// receive; `view_row` is the displayed index after sorting and filtering.
class TableModel : public QAbstractTableModel {
 public:
  using QAbstractTableModel::QAbstractTableModel;

  void reset_rows(int row_count, std::vector<TableColumn> columns);
  /// Keeps the rows that contain every space-separated term of `query` in some column, ignoring case.
  void set_filter(const QString& query);
  const std::vector<TableColumn>& get_columns() const { return columns_; }
  int get_source_row(int view_row) const { return visible_rows_[view_row]; }
  /// Returns nullopt if `row` is filtered out or out of range.
  std::optional<int> find_view_row(int row) const;
  /// The cell's value as a fraction of its column's maximum, or 0 if the column has no bars.
  double get_bar_fraction(const QModelIndex& index) const;
  /// Formats a header line and the rows `view_rows`. A numeric cell holds its unrounded `get_number` value, and text
  /// that a spreadsheet would evaluate as a formula is escaped.
  QString format_csv(const std::vector<int>& view_rows) const;

  int rowCount(const QModelIndex& parent = {}) const override;
  int columnCount(const QModelIndex& parent = {}) const override;
  QVariant data(const QModelIndex& index, int role) const override;
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
  void sort(int column, Qt::SortOrder order) override;

 private:
  void apply_filter_and_sort();

  int row_count_ = 0;
  std::vector<TableColumn> columns_;
  std::vector<double> column_maxima_;  ///< Per column: the largest value if the column has bars, and otherwise 0.
  std::vector<int> visible_rows_;      ///< Maps each `view_row` to its `row`.
  std::vector<QString> search_texts_;  ///< The lowercase text of each row, computed on first use.
  QStringList filter_terms_;
  int sort_column_ = -1;  ///< -1 keeps the caller's order.
  Qt::SortOrder sort_order_ = Qt::AscendingOrder;
};

/// The table widget of all views. The Copy command copies the selected rows as CSV, or all rows that pass the filter if
/// fewer than two are selected.
class Table : public QTableView {
  Q_OBJECT

 public:
  explicit Table(const QString& accessible_name);

  void set_rows(int row_count, std::vector<TableColumn> columns);
  /// Fits the height to at most `max_visible_rows` rows, for use in a scrolling page. Also makes a single click,
  /// instead of a double click, activate a row.
  void fit_height_to_rows(int max_visible_rows);
  /// Sets the text that is shown when there are no rows.
  void set_placeholder(const QString& text) { placeholder_text_ = text; }
  /// Selects `row` and scrolls to it, without emitting `row_selected`. Clears the selection if `row` is nullopt, out of
  /// range or filtered out.
  void highlight_row(std::optional<int> row);
  TableModel& get_model() { return model_; }
  void copy_as_csv() const;

 signals:
  /// The user selected a row with the mouse or the keyboard.
  void row_selected(int row);
  /// The user pressed Enter on a row or double-clicked it (or clicked it, after `fit_height_to_rows`).
  void row_activated(int row);
  /// The user toggled the checkbox in the first column of `row`.
  void row_toggled(int row);

 protected:
  bool activates_on_single_click() const { return max_visible_rows_ > 0; }

  void currentChanged(const QModelIndex& current, const QModelIndex& previous) override;
  void keyPressEvent(QKeyEvent* event) override;
  void contextMenuEvent(QContextMenuEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;

 private:
  void distribute_column_widths();
  bool has_checkboxes() const { return !model_.get_columns().empty() && model_.get_columns().front().is_checked; }
  /// Emits `row_toggled` and returns true if `point` is on a checkbox.
  bool toggle_checkbox_at(QPoint point);

  TableModel model_;
  std::vector<int> preferred_widths_;  ///< Per column, in pixels.
  QString placeholder_text_;
  int max_visible_rows_ = 0;  ///< 0 unless `fit_height_to_rows` was called.
  /// True while Qt handles a key press without Shift. A change of the current row then emits `row_selected`.
  bool is_user_navigation_ = false;
};

}  // namespace ptescope::views
