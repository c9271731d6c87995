#include "views/widgets/canvas.h"

#include <QApplication>
#include <QMouseEvent>
#include <QToolTip>
#include <cmath>

#include "views/document.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

/// The scales are in pixels per scene unit, and do not apply to charts.
constexpr double kMaxScale = 3;
constexpr double kMinReadableScale = 0.6;
/// The zoom factor for one notch of the mouse wheel.
constexpr double kZoomPerNotch = 1.25;

/// Clamps `start` so that a range of `length` is within [`low`, `high`], or centers the range if it is longer.
double clamp_range_start(double start, double length, double low, double high) {
  return length >= high - low ? (low + high - length) / 2 : std::clamp(start, low, std::max(high - length, low));
}

/// Converts plain `text` to HTML, with its first line in bold.
QString format_tooltip_html(const QString& text) {
  const qsizetype first_line_end = text.indexOf('\n');
  const QString body_text = first_line_end < 0 ? QString() : text.mid(first_line_end);
  return "<p style='white-space:pre'><b>" + text.left(first_line_end).toHtmlEscaped() + "</b>" +
         body_text.toHtmlEscaped() + "</p>";
}

}  // namespace

Canvas::Canvas(const QString& accessible_name) {
  setAccessibleName(accessible_name);
  setFocusPolicy(Qt::StrongFocus);
  setMouseTracking(true);
  setAttribute(Qt::WA_OpaquePaintEvent);
  setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
  setMinimumSize(120, 60);
  scene_.finalize();
  animation_.setParent(this);  // Lets MainWindow::wait_until_idle find the animation.
  animation_.setDuration(200);
  animation_.setEasingCurve(QEasingCurve::OutCubic);
  connect(&animation_, &QVariantAnimation::valueChanged, this, [this](const QVariant& value) {
    if (animation_.state() == QAbstractAnimation::Running) move_viewport(value.toRectF());
  });
}

void Canvas::set_scene(render::Scene scene) {
  scene_ = std::move(scene);
  overlay_.hovered_tag_index = -1;
  minimap_pixmap_ = {};
  selected_rect_.reset();
  rect_by_history_entry_.clear();
  history_entry_id_ = -1;
  set_visible_rect(render::Viewport(scene_, rect()).body.from);
}

void Canvas::set_emphasis(std::function<render::Emphasis(const render::SceneItem&, const render::ItemTag&)> emphasis) {
  overlay_.emphasis = std::move(emphasis);
  update();
}

void Canvas::set_cursor(std::optional<int> instruction_index) {
  overlay_.cursor = instruction_index;
  update();
}

QRectF Canvas::clamp_to_scene(QRectF visible_rect) const {
  const QRectF& scene_bounds = scene_.bounds;
  if (scene_.is_chart()) {
    visible_rect.setSize(visible_rect.size().boundedTo(scene_bounds.size()));
    visible_rect.moveLeft(
        clamp_range_start(visible_rect.left(), visible_rect.width(), scene_bounds.left(), scene_bounds.right()));
    visible_rect.moveTop(
        clamp_range_start(visible_rect.top(), visible_rect.height(), scene_bounds.top(), scene_bounds.bottom()));
  } else {
    visible_rect.moveCenter({std::clamp(visible_rect.center().x(), scene_bounds.left(), scene_bounds.right()),
                             std::clamp(visible_rect.center().y(), scene_bounds.top(), scene_bounds.bottom())});
  }
  return visible_rect;
}

QRectF Canvas::compute_centered_rect(QPointF point, QSizeF size) const {
  const QRectF& scene_bounds = scene_.bounds;
  return {
      QPointF(
          clamp_range_start(point.x() - size.width() / 2, size.width(), scene_bounds.left(), scene_bounds.right()),
          clamp_range_start(point.y() - size.height() / 2, size.height(), scene_bounds.top(), scene_bounds.bottom())),
      size};
}

void Canvas::set_visible_rect(const QRectF& visible_rect) {
  animation_.stop();
  visible_rect_ = clamp_to_scene(visible_rect);
  plot_size_ = get_viewport().body.to.size();
  update();
}

void Canvas::move_viewport(const QRectF& visible_rect) {
  visible_rect_ = clamp_to_scene(visible_rect);
  update();
  emit visible_rect_changed(visible_rect_);
}

void Canvas::animate_viewport(const QRectF& visible_rect) {
  animation_.stop();
  animation_.setStartValue(visible_rect_);
  animation_.setEndValue(clamp_to_scene(visible_rect));
  animation_.start();
}

void Canvas::fit_all() { animate_viewport(render::Viewport(scene_, rect()).body.from); }

void Canvas::fit_selection() {
  if (!selected_rect_) return fit_all();
  const QSizeF margin = selected_rect_->size().expandedTo({4, 4}) * (scene_.is_chart() ? 0.5 : 0.05);
  const QRectF padded_rect =
      selected_rect_->adjusted(-margin.width(), -margin.height(), margin.width(), margin.height());
  animate_viewport(scene_.is_chart() ? padded_rect : render::compute_fitted_rect(padded_rect, plot_size_));
}

void Canvas::reveal_selection(int history_entry_id, std::optional<QRectF> selected_rect) {
  selected_rect_ = selected_rect;
  if (history_entry_id == history_entry_id_) return;
  const bool is_animating = animation_.state() == QAbstractAnimation::Running;
  rect_by_history_entry_[std::exchange(history_entry_id_, history_entry_id)] =
      is_animating ? animation_.endValue().toRectF() : visible_rect_;
  if (const auto saved_rect = rect_by_history_entry_.find(history_entry_id); saved_rect != rect_by_history_entry_.end())
    return animate_viewport(saved_rect->second);
  // Do not scroll during a mouse press, so that the clicked item stays under the pointer.
  if (!selected_rect || is_pan_zoom_disabled_ || drag_mode_ != DragMode::None) return;
  QRectF visible_rect = visible_rect_;
  if (scene_.is_chart()) {
    if (selected_rect->right() <= visible_rect.left() || selected_rect->left() >= visible_rect.right()) {
      visible_rect.moveLeft(selected_rect->center().x() - visible_rect.width() / 2);
    }
    if (selected_rect->bottom() <= visible_rect.top() || selected_rect->top() >= visible_rect.bottom()) {
      visible_rect.moveTop(selected_rect->center().y() - visible_rect.height() / 2);
    }
  } else {
    if (get_viewport().body.get_scale_x() < kMinReadableScale) visible_rect.setSize(plot_size_);
    const QRectF top_rect(selected_rect->topLeft(),
                          selected_rect->size().boundedTo({selected_rect->width(), visible_rect.height() / 2}));
    if (visible_rect != visible_rect_ || !visible_rect.contains(top_rect))
      visible_rect = compute_centered_rect(top_rect.center(), visible_rect.size());
  }
  if (visible_rect != visible_rect_) animate_viewport(visible_rect);
}

void Canvas::bind_document(Document& document) {
  document_ = &document;
  const auto get_location_at_x = [this](double x) {
    const double max_x = scene_.bounds.right() - 1;
    return graph_.with_instruction(static_cast<int>(std::max(std::min(x, max_x), 0.0)));
  };
  connect(this, &Canvas::cursor_dragged, this, [this, get_location_at_x](double x) {
    if (scene_.has_instruction_axis()) document_->replace_selection(get_location_at_x(x));
  });
  connect(this, &Canvas::clicked, this, [this, get_location_at_x](int tag_index, QPointF point) {
    std::optional<render::ProgramLocation> location = tag_index >= 0 ? scene_.tags[tag_index].location : std::nullopt;
    if (scene_.has_instruction_axis()) {
      if (!location) location = graph_;
      if (!location->instruction && location->is_in_same_graph(graph_))
        location->instruction = get_location_at_x(point.x()).instruction;
    }
    if (location) document_->set_selection(*location);
  });
  connect(this, &Canvas::double_clicked, this, [this] { document_->navigate_to("graph", document_->get_selection()); });
}

void Canvas::show_selection(const render::ProgramLocation& graph_location) {
  graph_ = graph_location;
  const render::ProgramLocation selection = document_->get_selection();
  const std::optional<int> cursor_instruction_index =
      scene_.has_instruction_axis() ? selection.get_instruction_in(graph_location) : std::nullopt;
  const auto get_emphasis = [selection](const render::SceneItem&, const render::ItemTag& tag) {
    const bool is_same_storage = selection.storage && tag.location && tag.location->storage == selection.storage;
    return is_same_storage && tag.location->is_in_same_graph(selection) ? render::Emphasis::Selected
                                                                        : render::Emphasis::None;
  };
  std::optional<QRectF> selected_rect;
  if (cursor_instruction_index)
    selected_rect = QRectF(*cursor_instruction_index, scene_.bounds.top(), 1, scene_.bounds.height());
  if (selection.storage) {
    const auto item = std::ranges::find_if(scene_.body.get_items(), [&](const render::SceneItem& item) {
      return item.tag_index >= 0 && get_emphasis(item, scene_.tags[item.tag_index]) == render::Emphasis::Selected;
    });
    if (item != scene_.body.get_items().end()) selected_rect = item->bounds;
  }
  set_cursor(cursor_instruction_index);
  set_emphasis(get_emphasis);
  reveal_selection(document_->get_history_entry_id(), selected_rect);
}

QRectF Canvas::compute_zoomed_rect(QPointF anchor_pixel, double factor, Qt::Orientations orientations) const {
  const render::RectMapping body = get_viewport().body;
  QSizeF size = visible_rect_.size();
  if (scene_.is_chart()) {
    const QSizeF scene_size = scene_.bounds.size();
    // A chart shows at least 4 scene units horizontally and 64 vertically, unless the whole scene is smaller.
    if (orientations & Qt::Horizontal)
      size.setWidth(std::clamp(size.width() / factor, std::min(4.0, scene_size.width()), scene_size.width()));
    if (orientations & Qt::Vertical) {
      size.setHeight(std::clamp(size.height() / factor, std::min(64.0, scene_size.height()), scene_size.height()));
    }
  } else {
    const double min_scale = std::min(render::Viewport(scene_, rect()).body.get_scale_x(), kMinReadableScale);
    size = body.to.size() / std::clamp(body.get_scale_x() * factor, min_scale, kMaxScale);
  }
  const QPointF anchor = body.get_inverse().map(anchor_pixel);
  const QPointF offset = anchor - visible_rect_.topLeft();
  return {anchor - QPointF(offset.x() * size.width() / visible_rect_.width(),
                           offset.y() * size.height() / visible_rect_.height()),
          size};
}

void Canvas::pan_viewport(QPointF pixel_delta) {
  const render::RectMapping body = get_viewport().body;
  animation_.stop();
  move_viewport(visible_rect_.translated(-pixel_delta.x() / body.get_scale_x(), -pixel_delta.y() / body.get_scale_y()));
}

void Canvas::set_hovered_tag(int tag_index) {
  if (std::exchange(overlay_.hovered_tag_index, tag_index) == tag_index) return;
  if (is_pan_zoom_disabled_)
    setCursor(tag_index >= 0 && scene_.tags[tag_index].location ? Qt::PointingHandCursor : Qt::ArrowCursor);
  update();
}

bool Canvas::is_minimap_visible() const {
  return has_minimap_ && !visible_rect_.adjusted(-1, -1, 1, 1).contains(scene_.bounds);
}

render::RectMapping Canvas::get_minimap_mapping() const {
  const QRectF& scene_bounds = scene_.bounds;
  const QRectF plot = get_viewport().body.to;
  // A tall graph is too narrow at its true aspect ratio, so the minimap is at least 56 by 40 pixels.
  const QSizeF size = scene_bounds.size().scaled(120, plot.height() - 24, Qt::KeepAspectRatio).expandedTo({56, 40});
  return {scene_bounds, QRectF(QPointF(plot.right() - size.width() - 12, plot.top() + 12), size).toRect()};
}

/// Renders `minimap_pixmap_` on the scene's first paint even if the minimap is hidden, so that rendering it does not
/// delay a later frame while the user zooms.
void Canvas::paint_minimap(QPainter& painter) {
  const render::RectMapping mapping = get_minimap_mapping();
  const render::Theme theme = get_widget_theme(*this);
  const QSize pixmap_size = (mapping.to.size() * devicePixelRatio()).toSize();
  if (minimap_pixmap_.size() != pixmap_size) {
    minimap_pixmap_ = QPixmap(pixmap_size);
    minimap_pixmap_.setDevicePixelRatio(devicePixelRatio());
    minimap_pixmap_.fill(render::resolve_color(render::ColorRole::Background, theme));
    QPainter thumbnail_painter(&minimap_pixmap_);
    render::paint_thumbnail(thumbnail_painter, scene_, {mapping.from, {QPointF(), mapping.to.size()}}, theme);
  }
  if (!is_minimap_visible()) return;
  painter.drawPixmap(mapping.to.topLeft(), minimap_pixmap_);
  painter.setPen(render::resolve_color(render::ColorRole::Border, theme));
  painter.drawRect(mapping.to);
  QColor highlight_color = render::resolve_color(render::ColorRole::Accent, theme);
  painter.setPen(highlight_color);
  highlight_color.setAlpha(30);
  painter.setBrush(highlight_color);
  painter.drawRect(mapping.map(visible_rect_).adjusted(0, -1, 0, 1).intersected(mapping.to));
}

bool Canvas::event(QEvent* event) {
  if (event->type() == QEvent::ToolTip) {
    const auto* help_event = static_cast<QHelpEvent*>(event);
    const QString text = scene_.get_tooltip(get_viewport().find_tag_at(scene_, help_event->pos()));
    QToolTip::showText(help_event->globalPos(), text.isEmpty() ? text : format_tooltip_html(text), this);
    return true;
  }
  if (event->type() == QEvent::NativeGesture && !is_pan_zoom_disabled_) {
    const auto* gesture = static_cast<QNativeGestureEvent*>(event);
    if (gesture->gestureType() == Qt::ZoomNativeGesture) {
      move_viewport(compute_zoomed_rect(gesture->position(), 1 + gesture->value(), Qt::Horizontal));
      return true;
    }
  }
  if (event->type() == QEvent::Leave) set_hovered_tag(-1);
  if (event->type() == QEvent::PaletteChange || event->type() == QEvent::StyleChange) minimap_pixmap_ = {};
  return QWidget::event(event);
}

void Canvas::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  render::paint_scene(painter, scene_, get_viewport(), get_widget_theme(*this), overlay_);
  if (has_minimap_) paint_minimap(painter);
}

void Canvas::resizeEvent(QResizeEvent* /*event*/) {
  if (is_pan_zoom_disabled_ || plot_size_.isEmpty())
    return set_visible_rect(render::Viewport(scene_, rect()).body.from);
  if (scene_.is_chart()) return set_visible_rect(visible_rect_);
  const QSizeF size = get_viewport().body.to.size() * (visible_rect_.width() / plot_size_.width());
  set_visible_rect({QPointF(visible_rect_.center().x() - size.width() / 2, visible_rect_.top()), size});
}

void Canvas::mousePressEvent(QMouseEvent* event) {
  if (event->button() == Qt::BackButton || event->button() == Qt::ForwardButton) return event->ignore();
  drag_origin_ = event->position();
  drag_mode_ =
      is_minimap_visible() && get_minimap_mapping().to.contains(drag_origin_) ? DragMode::Minimap : DragMode::Pending;
  if (drag_mode_ == DragMode::Minimap) mouseMoveEvent(event);
}

void Canvas::mouseMoveEvent(QMouseEvent* event) {
  const QPointF pixel = event->position();
  const render::Viewport viewport = get_viewport();
  if (drag_mode_ == DragMode::Pending &&
      (pixel - drag_origin_).manhattanLength() >= QApplication::startDragDistance() / 2.0) {
    const bool is_outside_plot =
        drag_origin_.y() < viewport.body.to.top() || drag_origin_.y() > viewport.body.to.bottom();
    drag_mode_ = scene_.is_chart() && (is_outside_plot || is_pan_zoom_disabled_) ? DragMode::Cursor : DragMode::Pan;
  }
  if (drag_mode_ == DragMode::None) set_hovered_tag(viewport.find_tag_at(scene_, pixel));
  if (drag_mode_ == DragMode::Cursor) emit cursor_dragged(viewport.body.get_inverse().map(pixel).x());
  if (drag_mode_ == DragMode::Pan && !is_pan_zoom_disabled_) pan_viewport(pixel - std::exchange(drag_origin_, pixel));
  if (drag_mode_ == DragMode::Minimap)
    move_viewport(visible_rect_.translated(get_minimap_mapping().get_inverse().map(pixel) - visible_rect_.center()));
}

void Canvas::mouseReleaseEvent(QMouseEvent* event) {
  if (drag_mode_ == DragMode::Pending && event->button() == Qt::LeftButton) {
    emit clicked(get_viewport().find_tag_at(scene_, drag_origin_), get_viewport().body.get_inverse().map(drag_origin_));
  }
  drag_mode_ = DragMode::None;
}

void Canvas::mouseDoubleClickEvent(QMouseEvent* event) {
  const int tag_index = get_viewport().find_tag_at(scene_, event->position());
  if (tag_index >= 0 && event->button() == Qt::LeftButton) emit double_clicked(tag_index);
}

void Canvas::wheelEvent(QWheelEvent* event) {
  if (is_pan_zoom_disabled_) return event->ignore();
  const QPoint angle_delta = event->angleDelta();
  const bool is_shift_pressed = event->modifiers() & Qt::ShiftModifier;
  const bool on_y_axis = scene_.is_chart() && event->position().x() < get_viewport().body.to.left();
  if (event->modifiers() & Qt::ControlModifier || on_y_axis) {
    animation_.stop();
    // One wheel notch is an angle delta of 120.
    const double factor = std::pow(kZoomPerNotch, (angle_delta.x() + angle_delta.y()) / 120.0);
    return move_viewport(
        compute_zoomed_rect(event->position(), factor, is_shift_pressed || on_y_axis ? Qt::Vertical : Qt::Horizontal));
  }
  const QPointF pixel_delta = event->pixelDelta().isNull() ? QPointF(angle_delta) * 0.75 : QPointF(event->pixelDelta());
  const bool is_horizontal_only = scene_.is_chart() && visible_rect_.height() >= scene_.bounds.height();
  pan_viewport((is_shift_pressed || is_horizontal_only) && pixel_delta.x() == 0 ? pixel_delta.transposed()
                                                                                : pixel_delta);
}

void Canvas::keyPressEvent(QKeyEvent* event) {
  if (is_pan_zoom_disabled_) return event->ignore();
  constexpr double kPanStepPixels = 80;
  const QRectF plot = get_viewport().body.to;
  QPointF anchor = plot.center();
  if (selected_rect_ && visible_rect_.contains(selected_rect_->center()))
    anchor = get_viewport().body.map(selected_rect_->center());
  switch (event->key()) {
    case Qt::Key_Left:
      return pan_viewport({kPanStepPixels, 0});
    case Qt::Key_Right:
      return pan_viewport({-kPanStepPixels, 0});
    case Qt::Key_Up:
      return pan_viewport({0, kPanStepPixels});
    case Qt::Key_Down:
      return pan_viewport({0, -kPanStepPixels});
    case Qt::Key_PageUp:
      return scene_.is_chart() ? animate_viewport(compute_zoomed_rect(anchor, 2, Qt::Vertical))
                               : pan_viewport({0, plot.height() - kPanStepPixels});
    case Qt::Key_PageDown:
      return scene_.is_chart() ? animate_viewport(compute_zoomed_rect(anchor, 0.5, Qt::Vertical))
                               : pan_viewport({0, kPanStepPixels - plot.height()});
    case Qt::Key_Plus:
    case Qt::Key_Equal:
      return animate_viewport(compute_zoomed_rect(anchor, 1.6, Qt::Horizontal));
    case Qt::Key_Minus:
      return animate_viewport(compute_zoomed_rect(anchor, 1 / 1.6, Qt::Horizontal));
    case Qt::Key_Home:
      return fit_all();
    case Qt::Key_F:
      return fit_selection();
    default:
      event->ignore();
  }
}

}  // namespace ptescope::views
