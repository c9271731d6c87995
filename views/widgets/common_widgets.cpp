#include "views/widgets/common_widgets.h"

#include <QGridLayout>
#include <QKeyEvent>
#include <QPainter>
#include <QTextDocument>
#include <utility>

#include "render/fonts.h"

namespace ptescope::views {
namespace {

QBoxLayout* make_box_layout(QBoxLayout::Direction direction, QWidget* parent, std::initializer_list<QWidget*> children,
                            int spacing) {
  auto* layout = new QBoxLayout(direction, parent);
  layout->setContentsMargins({});
  layout->setSpacing(spacing);
  for (QWidget* child : children) {
    if (child) {
      const bool fills_remaining_width =
          direction == QBoxLayout::LeftToRight && child->sizePolicy().horizontalPolicy() == QSizePolicy::Ignored;
      layout->addWidget(child, fills_remaining_width ? 1 : 0);
    } else {
      layout->addStretch(1);
    }
  }
  return layout;
}

class ElidedLabel : public QLabel {
 protected:
  void paintEvent(QPaintEvent* /*event*/) override {
    const QString elided_text = fontMetrics().elidedText(text(), Qt::ElideRight, contentsRect().width());
    setToolTip(elided_text == text() ? QString() : Qt::convertFromPlainText(text(), Qt::WhiteSpaceNormal));
    QPainter painter(this);
    painter.drawText(contentsRect(), Qt::AlignVCenter | Qt::TextSingleLine, elided_text);
  }
};

/// `QLabel` wraps only at word boundaries, and clips a word that is wider than the label, such as a long identifier.
/// If the text has such a word, this label wraps at any character instead.
class WrappingLabel : public QLabel {
 public:
  int heightForWidth(int outer_width) const override {
    const int inner_width = outer_width - contentsMargins().left() - contentsMargins().right();
    if (!is_overflowing(inner_width)) return QLabel::heightForWidth(outer_width);
    return get_text_bounds(inner_width, Qt::TextWrapAnywhere).height() + contentsMargins().top() +
           contentsMargins().bottom();
  }

 protected:
  void paintEvent(QPaintEvent* event) override {
    if (!is_overflowing(contentsRect().width())) return QLabel::paintEvent(event);
    QPainter(this).drawText(contentsRect(), alignment().toInt() | Qt::TextWrapAnywhere, text());
  }

 private:
  QRect get_text_bounds(int inner_width, Qt::TextFlag wrap_flag) const {
    return fontMetrics().boundingRect(0, 0, inner_width, 0, wrap_flag, text());
  }
  bool is_overflowing(int inner_width) const {
    return inner_width > 0 && get_text_bounds(inner_width, Qt::TextWordWrap).width() > inner_width;
  }
};

/// Returns the value of the "variant" property, by which style.qss selects the label's style.
const char* get_variant_name(TextStyle style) {
  switch (style) {
    case TextStyle::Body:
      return "body";
    case TextStyle::Dim:
      return "dim";
    case TextStyle::Heading:
      return "heading";
    case TextStyle::Title:
      return "title";
    case TextStyle::Metric:
      return "metric";
  }
  std::unreachable();
}

QLabel* apply_text_style(QLabel* label, const QString& text, TextStyle style) {
  label->setTextFormat(Qt::PlainText);
  label->setText(text);
  label->setProperty("variant", get_variant_name(style));
  return label;
}

}  // namespace

QLabel* make_label(const QString& text, TextStyle style) { return apply_text_style(new QLabel, text, style); }

QLabel* make_elided_label(const QString& text, TextStyle style) {
  QLabel* label = apply_text_style(new ElidedLabel, text, style);
  label->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
  return label;
}

QLabel* make_wrapping_label(const QString& text, TextStyle style) {
  QLabel* label = apply_text_style(new WrappingLabel, text, style);
  label->setWordWrap(true);
  label->setMinimumWidth(40);  // Otherwise a long identifier would widen the window.
  label->setTextInteractionFlags(Qt::TextSelectableByMouse);
  return label;
}

QPushButton* make_button(const QString& text, const QString& tooltip, std::function<void()> action) {
  auto* button = new QPushButton(text);
  button->setToolTip(tooltip);
  QObject::connect(button, &QPushButton::clicked, button, std::move(action));
  return button;
}

QPushButton* set_primary_style(QPushButton* button) {
  button->setProperty("variant", "primary");
  return button;
}

QBoxLayout* make_column_layout(QWidget* parent, std::initializer_list<QWidget*> children, int spacing) {
  return make_box_layout(QBoxLayout::TopToBottom, parent, children, spacing);
}

QBoxLayout* make_row_layout(QWidget* parent, std::initializer_list<QWidget*> children, int spacing) {
  return make_box_layout(QBoxLayout::LeftToRight, parent, children, spacing);
}

QWidget* make_equal_columns(QWidget* left, QWidget* right) {
  auto* container = new QWidget;
  for (QWidget* child : {left, right}) child->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
  make_row_layout(container, {left, right}, 12);
  return container;
}

QSplitter* make_splitter(Qt::Orientation orientation, QWidget* first, int first_weight, QWidget* second,
                         int second_weight) {
  auto* splitter = new QSplitter(orientation);
  splitter->addWidget(first);
  splitter->addWidget(second);
  splitter->setHandleWidth(1);
  // `QSplitter` ignores sizes below a pane's minimum, but scales sizes that are too large proportionally, so multiply
  // the weights by a large factor.
  splitter->setSizes({first_weight * 10'000, second_weight * 10'000});
  splitter->setFocusProxy(first);
  return splitter;
}

QWidget* make_titled_pane(QLabel* heading, QWidget* body) {
  auto* pane = new QWidget;
  heading->setContentsMargins(10, 8, 10, 4);
  heading->setMinimumWidth(40);
  make_column_layout(pane, {heading, body})->setStretch(1, 1);
  pane->setFocusProxy(body);
  return pane;
}

QFrame* make_card(const QString& heading, QWidget* body) {
  auto* frame = new QFrame;
  frame->setObjectName("card");
  frame->setAccessibleName(heading);
  QBoxLayout* layout = make_column_layout(frame, {make_label(heading, TextStyle::Heading), body, nullptr}, 8);
  layout->setContentsMargins(14, 12, 14, 12);
  // A stretch of 1000 gives an expanding `body` nearly all the spare height, instead of the trailing spacer.
  if (body->sizePolicy().verticalPolicy() == QSizePolicy::Expanding) layout->setStretch(1, 1000);
  return frame;
}

QScrollArea* make_scroll_area(QWidget* content) {
  auto* area = new QScrollArea;
  area->setAccessibleName("Page");
  area->setWidget(content);
  area->setWidgetResizable(true);
  area->setFrameShape(QFrame::NoFrame);
  area->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  return area;
}

QScrollArea* make_card_page(std::initializer_list<QWidget*> cards) {
  auto* content = new QWidget;
  content->setObjectName("page");
  QBoxLayout* layout = make_column_layout(content, cards, 12);
  layout->setContentsMargins(16, 14, 16, 16);
  layout->addStretch(1);
  return make_scroll_area(content);
}

QWidget* set_tab_order(QWidget& widget, QWidget* previous) {
  if (widget.focusPolicy() & Qt::TabFocus && !widget.focusProxy()) {
    if (previous) QWidget::setTabOrder(previous, &widget);
    previous = &widget;
  }
  QWidgetList children = widget.findChildren<QWidget*>(Qt::FindDirectChildrenOnly);
  if (auto* splitter = qobject_cast<QSplitter*>(&widget)) {
    std::ranges::sort(children, {}, [&](QWidget* child) { return splitter->indexOf(child); });
  }
  for (QWidget* child : children) {
    if (!child->isWindow()) previous = set_tab_order(*child, previous);
  }
  return previous;
}

render::Picture make_widget_picture(QWidget& widget) {
  const auto* area = qobject_cast<QScrollArea*>(&widget);
  QWidget* content = area ? area->widget() : &widget;
  return {content->size(), [content](QPainter& painter) { content->render(&painter); }};
}

PropertyGrid::PropertyGrid() {
  auto* grid = new QGridLayout(this);
  grid->setContentsMargins({});
  grid->setHorizontalSpacing(10);
  grid->setVerticalSpacing(5);
  grid->setColumnStretch(0, 2);
  grid->setColumnStretch(1, 3);
}

void PropertyGrid::set_properties(const std::vector<Property>& properties) {
  qDeleteAll(findChildren<QLabel*>());
  int row_index = 0;
  for (const Property& entry : properties) {
    if (entry.value.isEmpty()) continue;
    QLabel* value_label = make_wrapping_label(entry.value);
    value_label->setProperty("variant", entry.is_error ? "error-text" : "small");
    int column_index = 0;
    for (QLabel* cell : {make_wrapping_label(entry.name, TextStyle::Dim), value_label}) {
      cell->setAlignment(Qt::AlignTop);
      static_cast<QGridLayout*>(layout())->addWidget(cell, row_index, column_index++);
    }
    ++row_index;
  }
}

Tile::Tile(const QString& accessible_name, std::function<void()> action) {
  setObjectName("card");
  setAccessibleName(accessible_name);
  setCursor(Qt::PointingHandCursor);
  setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
  connect(this, &QPushButton::clicked, this, std::move(action));
}

void Tile::set_children(std::initializer_list<QWidget*> children) {
  make_column_layout(this, children, 2)->setContentsMargins(14, 10, 10, 10);
  for (QWidget* child : findChildren<QWidget*>()) child->setAttribute(Qt::WA_TransparentForMouseEvents);
}

SearchBox::SearchBox(const QString& placeholder) {
  setPlaceholderText(placeholder);
  setAccessibleName(placeholder);
  setMaximumWidth(340);
  debounce_timer_.setSingleShot(true);
  // The interval is in milliseconds.
  debounce_timer_.setInterval(250);
  connect(this, &QLineEdit::textChanged, &debounce_timer_, qOverload<>(&QTimer::start));
  connect(&debounce_timer_, &QTimer::timeout, this, &SearchBox::query_changed);
}

void SearchBox::keyPressEvent(QKeyEvent* event) {
  if (event->key() == Qt::Key_Escape) return clear();
  if (event->key() != Qt::Key_Return && event->key() != Qt::Key_Enter) return QLineEdit::keyPressEvent(event);
  if (debounce_timer_.isActive()) emit query_changed();
  debounce_timer_.stop();
  emit match_step_requested(event->modifiers() & Qt::ShiftModifier ? -1 : 1);
}

// The button calls a copy of `action_`, since the action may replace it while it runs.
Notice::Notice()
    : title_(make_wrapping_label({}, TextStyle::Title)),
      text_(make_wrapping_label({}, TextStyle::Dim)),
      button_(set_primary_style(make_button({}, {}, [this] { std::invoke(std::function(action_)); }))) {
  title_->setAlignment(Qt::AlignCenter);
  text_->setAlignment(Qt::AlignCenter);
  auto* content = new QWidget;
  content->setMaximumWidth(520);
  make_column_layout(content, {nullptr, title_, text_, button_, nullptr}, 10)->setAlignment(button_, Qt::AlignCenter);
  QBoxLayout* layout = make_row_layout(this, {nullptr, content, nullptr});
  layout->setStretch(1, 100);
  layout->setContentsMargins(20, 8, 20, 8);
  button_->hide();
}

void Notice::set_content(const QString& title, const QString& text, const QString& button_text,
                         std::function<void()> action) {
  title_->setText(title);
  text_->setText(text);
  button_->setText(button_text);
  button_->setVisible(!button_text.isEmpty());
  action_ = std::move(action);
}

}  // namespace ptescope::views
