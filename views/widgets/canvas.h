#pragma once

#include <QPixmap>
#include <QVariantAnimation>
#include <QWidget>
#include <map>
#include <memory>
#include <optional>

#include "render/painter.h"

namespace ptescope::views {

class Document;

/// Displays a scene, with tooltips and the pan and zoom controls that all views share.
class Canvas : public QWidget {
  Q_OBJECT

 public:
  explicit Canvas(const QString& accessible_name);

  /// Replaces the scene and zooms to fit it. Discards the viewports that `reveal_selection` has saved.
  void set_scene(render::Scene scene);
  const render::Scene& get_scene() const { return scene_; }
  render::Viewport get_viewport() const { return {scene_, QRectF(rect()), visible_rect_}; }

  /// Always fits the entire scene, and passes wheel events to the parent widget.
  void disable_pan_zoom() { is_pan_zoom_disabled_ = true; }
  void set_minimap_enabled(bool is_enabled) { has_minimap_ = is_enabled; }
  /// Sets the function that decides how each tagged item is highlighted or faded when it is painted.
  void set_emphasis(std::function<render::Emphasis(const render::SceneItem&, const render::ItemTag&)> emphasis);
  /// Sets the cursor, the vertical line that marks `instruction_index` on a chart, or removes it for nullopt. This is
  /// not the mouse cursor.
  void set_cursor(std::optional<int> instruction_index);

  /// The visible rectangle, in scene coordinates.
  const QRectF& get_visible_rect() const { return visible_rect_; }
  void set_visible_rect(const QRectF& visible_rect);
  /// A rectangle of `size` centered on `point`, shifted to stay within the scene bounds where possible.
  QRectF compute_centered_rect(QPointF point, QSizeF size) const;
  /// Moves the viewport to `visible_rect` with an animation.
  void animate_viewport(const QRectF& visible_rect);
  /// Zooms to the entire scene.
  void fit_all();
  /// Zooms to the rectangle last passed to `reveal_selection`, or to the entire scene if there is none.
  void fit_selection();
  /// Call when the selection changes. Restores the viewport saved for `history_entry_id`, if any; otherwise scrolls
  /// `selected_rect` into view.
  void reveal_selection(int history_entry_id, std::optional<QRectF> selected_rect);

  /// Binds a chart of one graph's instructions to the selection and current instruction of `document`. A click on an
  /// item selects its location, a click on the background moves the cursor, and a double click on an item opens the
  /// graph view.
  void bind_document(Document& document);
  /// Highlights the document's selection on a chart of the graph at `graph_location`. Requires `bind_document`.
  void show_selection(const render::ProgramLocation& graph_location);

 signals:
  /// `tag_index` indexes `Scene::tags`, or is -1 for a click on the background. `point` is in scene coordinates.
  void clicked(int tag_index, QPointF point);
  void double_clicked(int tag_index);
  /// The user dragged a chart's cursor to scene coordinate `x`: along the header or axis, or anywhere on the chart if
  /// pan and zoom are disabled.
  void cursor_dragged(double x);
  /// The viewport moved, by a pan, a zoom or an animation. `set_visible_rect` does not emit this signal.
  void visible_rect_changed(const QRectF& visible_rect);

 protected:
  bool event(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;
  void mouseReleaseEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;
  void wheelEvent(QWheelEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

 private:
  /// `Pending` means that a button is down, but the pointer has not moved far enough to start a drag.
  enum class DragMode { None, Pending, Pan, Minimap, Cursor };

  /// Returns `visible_rect` adjusted so that it is inside a chart, or so that its center is inside any other scene.
  QRectF clamp_to_scene(QRectF visible_rect) const;
  /// The visible rectangle after zooming in by `factor` around the widget point `anchor_pixel`. `orientations` selects
  /// the axes of a chart; any other scene is zoomed uniformly.
  QRectF compute_zoomed_rect(QPointF anchor_pixel, double factor, Qt::Orientations orientations) const;
  void pan_viewport(QPointF pixel_delta);
  /// Like `set_visible_rect`, but does not stop the animation or update `plot_size_`, and emits `visible_rect_changed`.
  void move_viewport(const QRectF& visible_rect);
  void set_hovered_tag(int tag_index);
  /// True if the minimap is enabled and part of the scene is outside the viewport.
  bool is_minimap_visible() const;
  render::RectMapping get_minimap_mapping() const;
  void paint_minimap(QPainter& painter);

  render::Scene scene_;
  QRectF visible_rect_{0, 0, 1, 1};
  QSizeF plot_size_;  ///< The size in pixels of the plot area for which `visible_rect_` was computed.
  render::Overlay overlay_;
  bool is_pan_zoom_disabled_ = false;
  bool has_minimap_ = false;
  QPixmap minimap_pixmap_;
  std::optional<QRectF> selected_rect_;
  int history_entry_id_ = -1;                    ///< The ID last passed to `reveal_selection` for this scene, or -1.
  std::map<int, QRectF> rect_by_history_entry_;  ///< The last visible rectangle of each history entry, by ID.
  QVariantAnimation animation_;
  DragMode drag_mode_ = DragMode::None;
  QPointF drag_origin_;  ///< In widget pixels: where the button was pressed, or the last pointer position of a pan.
  Document* document_ = nullptr;   ///< Null until `bind_document` is called.
  render::ProgramLocation graph_;  ///< The location last passed to `show_selection`.
};

}  // namespace ptescope::views
