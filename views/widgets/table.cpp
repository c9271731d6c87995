#include "views/widgets/table.h"

#include <QApplication>
#include <QClipboard>
#include <QContextMenuEvent>
#include <QHeaderView>
#include <QMenu>
#include <QPainterPath>
#include <QScopedValueRollback>
#include <QScrollBar>
#include <QStyledItemDelegate>
#include <numeric>

#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

/// All sizes in this file are in pixels. `kBarWidth` is the preferred width of a column that has bars.
constexpr int kRowHeight = 24;
constexpr int kCellPadding = 8;
constexpr int kSwatchWidth = 16;
constexpr int kCheckboxWidth = 22;
constexpr int kBarWidth = 104;
constexpr int kCellTextSize = 12;

void paint_checkbox(QPainter& painter, const QRect& box_rect, bool is_checked, render::Theme theme) {
  painter.save();
  painter.setRenderHint(QPainter::Antialiasing);
  painter.setPen(render::resolve_color(is_checked ? render::ThemeColor(render::ColorRole::Accent)
                                                  : render::ThemeColor(render::ColorRole::SecondaryText, 0.5F),
                                       theme));
  painter.setBrush(render::resolve_color({render::ColorRole::Accent, is_checked ? 0.18F : 0}, theme));
  painter.drawRoundedRect(QRectF(box_rect).adjusted(0.5, 0.5, -0.5, -0.5), 3, 3);
  if (is_checked) QIcon(":/icons/tick.svg").paint(&painter, box_rect.adjusted(1, 1, -1, -1));
  painter.restore();
}

/// Draws the sort indicator in the padding, since the style's indicator reserves width in every section.
class TableHeader : public QHeaderView {
 public:
  TableHeader() : QHeaderView(Qt::Horizontal) {}

 protected:
  void paintSection(QPainter* painter, const QRect& rect, int section) const override {
    painter->save();
    QHeaderView::paintSection(painter, rect, section);
    painter->restore();
    if (section != sortIndicatorSection()) return;
    const int arrow_offset = sortIndicatorOrder() == Qt::AscendingOrder ? 2 : -2;
    const QPoint center(rect.right() - 3, rect.center().y());
    QPainterPath arrow;
    arrow.addPolygon(QList<QPointF>{center + QPoint(-3, arrow_offset), center + QPoint(3, arrow_offset),
                                    center - QPoint(0, arrow_offset)});
    painter->fillPath(arrow, render::resolve_color(render::ColorRole::Accent, get_widget_theme(*this)));
  }
};

class CellDelegate : public QStyledItemDelegate {
 public:
  using QStyledItemDelegate::QStyledItemDelegate;

  void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    const auto& model = *static_cast<const TableModel*>(index.model());
    const TableColumn& column = model.get_columns()[index.column()];
    const int row = model.get_source_row(index.row());
    const render::Theme theme = get_widget_theme(*option.widget);
    if (option.state & QStyle::State_Selected) {
      painter->fillRect(
          option.rect,
          render::resolve_color({render::ColorRole::Accent, option.widget->hasFocus() ? 0.22F : 0.13F}, theme));
    }
    QRect content_rect = option.rect.adjusted(kCellPadding, 0, -kCellPadding, 0);
    const render::ColorRole color_role = column.get_color ? column.get_color(row) : render::ColorRole::None;
    if (color_role != render::ColorRole::None && column.get_number) {
      QRectF bar_rect = option.rect.adjusted(4, 3, -4, -3);
      bar_rect.setLeft(bar_rect.right() - bar_rect.width() * model.get_bar_fraction(index));
      painter->fillRect(bar_rect, render::resolve_color({color_role, 0.3F}, theme));
    } else if (column.get_color && !column.get_number) {
      painter->fillRect(content_rect.left(), content_rect.center().y() - 4, 9, 9,
                        render::resolve_color(color_role, theme));
      content_rect.setLeft(content_rect.left() + kSwatchWidth);
    }
    if (column.is_checked) {
      paint_checkbox(*painter, {content_rect.left(), content_rect.center().y() - 7, 15, 15}, column.is_checked(row),
                     theme);
      content_rect.setLeft(content_rect.left() + kCheckboxWidth);
    }
    painter->setFont(option.font);
    painter->setPen(render::resolve_color(render::ColorRole::Text, theme));
    const QString text = column.get_text(row);
    // Elide a sentence (text with more than two spaces) at its end, and an identifier in its middle.
    const Qt::TextElideMode elide_mode = text.count(' ') > 2 ? Qt::ElideRight : Qt::ElideMiddle;
    painter->drawText(content_rect, index.data(Qt::TextAlignmentRole).toInt() | Qt::TextSingleLine,
                      option.fontMetrics.elidedText(text, elide_mode, content_rect.width()));
  }
};

/// Returns a column width that fits the title and a sample of the cells: the first `kSampleCount` rows, and as many
/// evenly spaced rows, which include the last row. The text width is limited to 420 pixels.
int compute_preferred_width(const TableColumn& column, int row_count) {
  constexpr int kSampleCount = 40;
  double width = 0;
  for (int sample_index = 0; sample_index < std::min(row_count, kSampleCount); ++sample_index) {
    const int row = row_count <= kSampleCount ? sample_index
                                              : static_cast<int>((row_count - 1LL) * sample_index / (kSampleCount - 1));
    for (const int measured_row : {sample_index, row})
      width = std::max(width, render::measure_text_width(column.get_text(measured_row), kCellTextSize));
  }
  if (column.get_color && !column.get_number) width += kSwatchWidth;
  if (column.is_checked) width += kCheckboxWidth;
  return qCeil(std::min(std::max(width, render::measure_text_width(column.title, kCellTextSize)), 420.0)) +
         2 * kCellPadding + 6;
}

}  // namespace

Table::Table(const QString& accessible_name) {
  setAccessibleName(accessible_name);
  setHorizontalHeader(new TableHeader);
  setModel(&model_);
  setItemDelegate(new CellDelegate(this));
  setSelectionBehavior(SelectRows);
  setShowGrid(false);
  setFrameShape(NoFrame);
  setTabKeyNavigation(false);
  setHorizontalScrollMode(ScrollPerPixel);
  verticalHeader()->hide();
  verticalHeader()->setMinimumSectionSize(kRowHeight);
  verticalHeader()->setDefaultSectionSize(kRowHeight);
  horizontalHeader()->setFixedHeight(kRowHeight);
  horizontalHeader()->setMinimumSectionSize(2 * kCellPadding);
  horizontalHeader()->setHighlightSections(false);
  horizontalHeader()->setSortIndicator(-1, Qt::AscendingOrder);  // Initially, no column is sorted.
  horizontalHeader()->setSortIndicatorClearable(true);
  horizontalHeader()->setSectionsClickable(true);
  setSortingEnabled(true);
  horizontalHeader()->setSortIndicatorShown(false);
  connect(horizontalHeader(), &QHeaderView::sortIndicatorChanged, horizontalHeader()->viewport(),
          qOverload<>(&QWidget::update));
  connect(this, &QTableView::doubleClicked, this, [this](const QModelIndex& index) {
    if (max_visible_rows_ == 0) emit row_activated(model_.get_source_row(index.row()));
  });
  connect(this, &QTableView::clicked, this, [this](const QModelIndex& index) {
    if (!index.isValid() || index.row() >= model_.rowCount()) return;
    const int row = model_.get_source_row(index.row());
    if (max_visible_rows_ > 0) {
      emit row_activated(row);
    } else if (selectionModel()->selectedRows().size() < 2) {
      emit row_selected(row);
    }
  });
}

void Table::set_rows(int row_count, std::vector<TableColumn> columns) {
  preferred_widths_.clear();
  for (const TableColumn& column : columns) preferred_widths_.push_back(compute_preferred_width(column, row_count));
  model_.reset_rows(row_count, std::move(columns));
  horizontalHeader()->setVisible(row_count > 0);
  distribute_column_widths();
}

void Table::fit_height_to_rows(int max_visible_rows) {
  max_visible_rows_ = max_visible_rows;
  setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  viewport()->setCursor(Qt::PointingHandCursor);
  distribute_column_widths();
}

/// Spare width goes to bar columns first, then to stretch columns, or to the last column if there is no stretch column.
/// If the columns do not fit, the widest text columns shrink, down to `min_width`. A numeric column never shrinks.
void Table::distribute_column_widths() {
  const std::vector<TableColumn>& columns = model_.get_columns();
  std::vector<int> widths = preferred_widths_;
  int spare_width = viewport()->width() - std::accumulate(widths.begin(), widths.end(), 0);
  const int min_width = max_visible_rows_ > 0 ? 48 : 90;
  // `width_limit` starts just below 442, the largest width that `compute_preferred_width` returns.
  for (int width_limit = 440; spare_width < 0 && width_limit >= min_width; width_limit -= 2) {
    for (std::size_t column_index = 0; column_index < widths.size(); ++column_index) {
      if (!columns[column_index].get_number && widths[column_index] > width_limit)
        spare_width += std::exchange(widths[column_index], width_limit) - width_limit;
    }
  }
  for (std::size_t column_index = 0; column_index < widths.size(); ++column_index) {
    if (!columns[column_index].get_number || !columns[column_index].get_color) continue;
    const int growth = std::max(std::min(kBarWidth - widths[column_index], spare_width), 0);
    widths[column_index] += growth;
    spare_width -= growth;
  }
  const auto stretch_column_count = std::ranges::count(columns, true, &TableColumn::stretch);
  for (int column_index = 0; column_index < widths.size(); ++column_index) {
    const bool is_stretched =
        stretch_column_count == 0 ? column_index + 1 == widths.size() : columns[column_index].stretch;
    setColumnWidth(
        column_index,
        widths[column_index] + (is_stretched ? std::max(spare_width, 0) / std::max<int>(stretch_column_count, 1) : 0));
  }
  // These calls come last, since each may resize the viewport and reenter this function.
  const bool needs_scrollbar = spare_width < 0 && model_.rowCount() > 0;
  setHorizontalScrollBarPolicy(needs_scrollbar ? Qt::ScrollBarAlwaysOn : Qt::ScrollBarAlwaysOff);
  if (!activates_on_single_click()) return;
  setFixedHeight((std::min(model_.rowCount(), max_visible_rows_) + 1) * kRowHeight +
                 (needs_scrollbar ? horizontalScrollBar()->sizeHint().height() : 0));
}

void Table::highlight_row(std::optional<int> row) {
  const QScopedValueRollback rollback(is_user_navigation_, false);
  const std::optional<int> view_row = row ? model_.find_view_row(*row) : std::nullopt;
  if (!view_row) return clearSelection();
  if (selectionModel()->isRowSelected(*view_row)) return;
  selectionModel()->setCurrentIndex(model_.index(*view_row, 0),
                                    QItemSelectionModel::ClearAndSelect | QItemSelectionModel::Rows);
  scrollTo(currentIndex());
}

void Table::copy_as_csv() const {
  std::vector<int> view_rows;
  for (const QItemSelectionRange& range : selectionModel()->selection()) {
    for (int view_row = range.top(); view_row <= range.bottom(); ++view_row) view_rows.push_back(view_row);
  }
  std::ranges::sort(view_rows);
  if (view_rows.size() < 2) {
    view_rows.resize(model_.rowCount());
    std::ranges::iota(view_rows, 0);
  }
  QApplication::clipboard()->setText(model_.format_csv(view_rows));
}

void Table::currentChanged(const QModelIndex& current, const QModelIndex& previous) {
  QTableView::currentChanged(current, previous);
  if (!is_user_navigation_ || !current.isValid()) return;
  // Queue the signal: a slot may replace the rows, which is unsafe until Qt has finished handling the key event.
  QMetaObject::invokeMethod(
      this,
      [this, index = QPersistentModelIndex(current)] {
        if (index.isValid()) emit row_selected(model_.get_source_row(index.row()));
      },
      Qt::QueuedConnection);
}

void Table::keyPressEvent(QKeyEvent* event) {
  if (event->matches(QKeySequence::Copy)) return copy_as_csv();
  if ((event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter) && currentIndex().isValid()) {
    emit row_activated(model_.get_source_row(currentIndex().row()));
    return;
  }
  if (event->key() == Qt::Key_Space && has_checkboxes() && currentIndex().isValid()) {
    emit row_toggled(model_.get_source_row(currentIndex().row()));
    return;
  }
  const QScopedValueRollback rollback(is_user_navigation_, !(event->modifiers() & Qt::ShiftModifier));
  QTableView::keyPressEvent(event);
}

bool Table::toggle_checkbox_at(QPoint point) {
  const QModelIndex index = indexAt(point);
  const bool is_on_checkbox =
      has_checkboxes() && index.column() == 0 && point.x() < visualRect(index).left() + kCellPadding + kCheckboxWidth;
  if (is_on_checkbox) emit row_toggled(model_.get_source_row(index.row()));
  return is_on_checkbox;
}

void Table::mousePressEvent(QMouseEvent* event) {
  if (!toggle_checkbox_at(event->pos())) QTableView::mousePressEvent(event);
}

void Table::mouseDoubleClickEvent(QMouseEvent* event) {
  if (!toggle_checkbox_at(event->pos())) QTableView::mouseDoubleClickEvent(event);
}

void Table::contextMenuEvent(QContextMenuEvent* event) {
  QMenu menu;
  menu.addAction("Copy as CSV", this, &Table::copy_as_csv);
  menu.exec(event->globalPos());
}

void Table::paintEvent(QPaintEvent* event) {
  QTableView::paintEvent(event);
  if (model_.rowCount() > 0) return;
  QPainter painter(viewport());
  painter.setPen(render::resolve_color(render::ColorRole::SecondaryText, get_widget_theme(*this)));
  painter.drawText(viewport()->rect().adjusted(kCellPadding, 0, -kCellPadding, 0),
                   (max_visible_rows_ > 0 ? Qt::AlignVCenter : Qt::AlignCenter) | Qt::TextWordWrap, placeholder_text_);
}

void Table::resizeEvent(QResizeEvent* event) {
  QTableView::resizeEvent(event);
  distribute_column_widths();
}

}  // namespace ptescope::views
