#pragma once

#include <QBoxLayout>
#include <QFrame>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QScrollArea>
#include <QSplitter>
#include <QTimer>
#include <functional>
#include <initializer_list>

#include "render/export.h"

/// Common widgets and layout helpers that give all views a consistent style. They never interpret text as rich text.
namespace ptescope::views {

/// The current theme of `widget`. Call it when painting, so that a theme change needs no further handling.
render::Theme get_widget_theme(const QWidget& widget);
/// Styles the whole application.
void apply_theme(render::Theme theme);

/// `Dim` is secondary text, and `Metric` is a large number such as the value of an overview tile.
enum class TextStyle { Body, Dim, Heading, Title, Metric };
QLabel* make_label(const QString& text = {}, TextStyle style = TextStyle::Body);
/// A single-line label that fills the remaining width. If the text is elided, the tooltip shows all of it.
QLabel* make_elided_label(const QString& text = {}, TextStyle style = TextStyle::Dim);
/// A label that wraps, and whose text can be copied.
QLabel* make_wrapping_label(const QString& text = {}, TextStyle style = TextStyle::Body);
QPushButton* make_button(const QString& text, const QString& tooltip, std::function<void()> action);
/// Styles `button` as the primary button of its pane, and returns it.
QPushButton* set_primary_style(QPushButton* button);

/// Gives `parent` a vertical (column) or horizontal (row) layout of `children`, with no margins and `spacing` pixels
/// between children. A null child is stretchable space.
QBoxLayout* make_column_layout(QWidget* parent, std::initializer_list<QWidget*> children, int spacing = 0);
QBoxLayout* make_row_layout(QWidget* parent, std::initializer_list<QWidget*> children, int spacing = 0);
/// A widget with `left` and `right` side by side at equal widths, regardless of their size hints.
QWidget* make_equal_columns(QWidget* left, QWidget* right);
/// A splitter whose two panes are sized in the ratio `first_weight` to `second_weight`.
QSplitter* make_splitter(Qt::Orientation orientation, QWidget* first, int first_weight, QWidget* second,
                         int second_weight);
/// A pane with `heading` above `body`. The caller may update the heading later.
QWidget* make_titled_pane(QLabel* heading, QWidget* body);
/// A bordered pane with `heading` above `body`, for use in `make_card_page`.
QFrame* make_card(const QString& heading, QWidget* body);
/// A scroll area for `content` that scrolls only vertically.
QScrollArea* make_scroll_area(QWidget* content);
/// A scroll area with `cards` stacked vertically.
QScrollArea* make_card_page(std::initializer_list<QWidget*> cards);

/// Sets the tab order in `widget` to reading order, which Qt's default order violates with splitters and focus proxies.
/// The order continues after `previous`, if that is not null. Returns the last widget in the order.
QWidget* set_tab_order(QWidget& widget, QWidget* previous = nullptr);

/// Returns a picture of `widget`, or of its entire content if it is a scroll area. `widget` must outlive the picture.
render::Picture make_widget_picture(QWidget& widget);

/// Name-value pairs in two columns, with word wrapping.
class PropertyGrid : public QWidget {
 public:
  struct Property {
    QString name;
    QString value;          ///< A property with an empty value is omitted.
    bool is_error = false;  ///< Whether the value is drawn in the error color.
  };

  PropertyGrid();
  void set_properties(const std::vector<Property>& properties);
};

/// A push button styled as a card.
class Tile : public QPushButton {
 public:
  Tile(const QString& accessible_name, std::function<void()> action);
  void set_children(std::initializer_list<QWidget*> children);
  QSize sizeHint() const override { return layout()->sizeHint(); }
  QSize minimumSizeHint() const override { return layout()->minimumSize(); }
};

/// A debounced search field. The Find command (Ctrl+F) focuses the search box of the focused view.
class SearchBox : public QLineEdit {
  Q_OBJECT

 public:
  explicit SearchBox(const QString& placeholder);

 signals:
  /// The text changed and then the debounce timer expired, or the user pressed Enter before the timer expired.
  void query_changed();
  /// `offset` is 1 for Enter and -1 for Shift+Enter.
  void match_step_requested(int offset);

 protected:
  void keyPressEvent(QKeyEvent* event) override;

 private:
  QTimer debounce_timer_;
};

/// A placeholder for an empty pane: a title, an explanation and an optional action button.
class Notice : public QWidget {
 public:
  Notice();
  void set_content(const QString& title, const QString& text, const QString& button_text = {},
                   std::function<void()> action = {});

 private:
  QLabel* title_;
  QLabel* text_;
  QPushButton* button_;
  std::function<void()> action_;
};

}  // namespace ptescope::views
