#include <algorithm>
#include <numeric>

#include "core/support/csv.h"
#include "render/fonts.h"
#include "views/widgets/table.h"

namespace ptescope::views {
namespace {

/// Stable-sorts `visible_rows`, whose elements are below `row_count`, calling `get_key` once per visible row.
template <class Key>
void sort_rows(std::vector<int>& visible_rows, int row_count, const std::function<Key(int)>& get_key,
               Qt::SortOrder order) {
  std::vector<Key> sort_keys(row_count);
  for (const int row : visible_rows) sort_keys[row] = get_key(row);
  std::ranges::stable_sort(visible_rows, [&](int lhs, int rhs) {
    return order == Qt::AscendingOrder ? sort_keys[lhs] < sort_keys[rhs] : sort_keys[rhs] < sort_keys[lhs];
  });
}

}  // namespace

TableColumn make_bytes_column(const QString& title, const std::function<std::uint64_t(int)>& get_bytes,
                              std::function<render::ColorRole(int)> get_color) {
  return {title, [get_bytes](int row) { return render::format_bytes_label(get_bytes(row)); },
          [get_bytes](int row) { return static_cast<double>(get_bytes(row)); }, std::move(get_color)};
}

void TableModel::reset_rows(int row_count, std::vector<TableColumn> columns) {
  beginResetModel();
  row_count_ = row_count;
  columns_ = std::move(columns);
  search_texts_.clear();
  column_maxima_.assign(columns_.size(), 0);
  for (std::size_t column_index = 0; column_index < columns_.size(); ++column_index) {
    const TableColumn& column = columns_[column_index];
    if (!column.get_number || !column.get_color) continue;
    for (int row = 0; row < row_count; ++row)
      column_maxima_[column_index] = std::max(column_maxima_[column_index], column.get_number(row));
  }
  apply_filter_and_sort();
  endResetModel();
}

void TableModel::set_filter(const QString& query) {
  beginResetModel();
  filter_terms_ = query.toLower().split(' ', Qt::SkipEmptyParts);
  apply_filter_and_sort();
  endResetModel();
}

void TableModel::sort(int column, Qt::SortOrder order) {
  beginResetModel();
  sort_column_ = column;
  sort_order_ = order;
  apply_filter_and_sort();
  endResetModel();
}

void TableModel::apply_filter_and_sort() {
  visible_rows_.resize(row_count_);
  std::ranges::iota(visible_rows_, 0);
  if (!filter_terms_.empty()) {
    for (int row = static_cast<int>(search_texts_.size()); row < row_count_; ++row) {
      QString text;
      for (const TableColumn& column : columns_) text += column.get_text(row) + '\n';
      search_texts_.push_back(text.toLower());
    }
    std::erase_if(visible_rows_, [&](int row) {
      return !std::ranges::all_of(filter_terms_,
                                  [&](const QString& term) { return search_texts_[row].contains(term); });
    });
  }
  if (sort_column_ < 0 || sort_column_ >= columnCount()) return;
  if (const TableColumn& column = columns_[sort_column_]; column.get_number) {
    sort_rows(visible_rows_, row_count_, column.get_number, sort_order_);
  } else {
    sort_rows(visible_rows_, row_count_, column.get_text, sort_order_);
  }
}

std::optional<int> TableModel::find_view_row(int row) const {
  const auto row_iterator = std::ranges::find(visible_rows_, row);
  return row_iterator == visible_rows_.end() ? std::nullopt : std::optional<int>(row_iterator - visible_rows_.begin());
}

double TableModel::get_bar_fraction(const QModelIndex& index) const {
  const double max_value = column_maxima_[index.column()];
  return max_value > 0 ? columns_[index.column()].get_number(get_source_row(index.row())) / max_value : 0;
}

QString TableModel::format_csv(const std::vector<int>& view_rows) const {
  const auto escape_field = [](const QString& text) {
    return QString::fromStdString(format_csv_field(text.toStdString()));
  };
  QStringList fields;
  for (const TableColumn& column : columns_) fields << escape_field(column.title);
  QString text = fields.join(',') + '\n';
  for (const int view_row : view_rows) {
    fields.clear();
    for (const TableColumn& column : columns_) {
      const QString cell_text = column.get_text(get_source_row(view_row));
      const bool is_number = column.get_number && !cell_text.isEmpty();
      fields << (is_number ? QString::number(column.get_number(get_source_row(view_row)), 'g', 16)
                           : escape_field(cell_text));
    }
    text += fields.join(',') + '\n';
  }
  return text;
}

int TableModel::rowCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(visible_rows_.size());
}

int TableModel::columnCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(columns_.size());
}

QVariant TableModel::data(const QModelIndex& index, int role) const {
  if (!index.isValid()) return {};
  if (role == Qt::TextAlignmentRole) return headerData(index.column(), Qt::Horizontal, role);
  if (const auto& is_checked = columns_[index.column()].is_checked; is_checked && role == Qt::CheckStateRole) {
    return is_checked(get_source_row(index.row())) ? Qt::Checked : Qt::Unchecked;
  }
  if (role != Qt::DisplayRole && role != Qt::ToolTipRole) return {};
  const QString text = columns_[index.column()].get_text(get_source_row(index.row()));
  if (role == Qt::DisplayRole) return text;
  // Only text of more than 12 characters gets a tooltip, since shorter text is rarely elided.
  return text.size() > 12 ? "<p>" + text.toHtmlEscaped() + "</p>" : QVariant();
}

QVariant TableModel::headerData(int section, Qt::Orientation orientation, int role) const {
  if (orientation != Qt::Horizontal || section < 0 || section >= columnCount()) return {};
  const TableColumn& column = columns_[section];
  if (role == Qt::TextAlignmentRole)
    return ((column.get_number ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter).toInt();
  return role == Qt::DisplayRole ? column.title : QVariant();
}

}  // namespace ptescope::views
