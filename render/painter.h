#pragma once

#include <QPainter>
#include <functional>
#include <optional>

#include "render/viewport.h"

namespace ptescope::render {

/// How an item is highlighted. `Match` is a search result; `Producer` and `Consumer` are relative to the selection.
enum class Emphasis : std::uint8_t { None, Faded, Match, Producer, Consumer, Selected };

/// Per-frame highlighting state, which changes without rebuilding the scene.
struct Overlay {
  /// Returns the highlight for a tagged item. If this function is empty, no item is highlighted.
  std::function<Emphasis(const SceneItem&, const ItemTag&)> emphasis = {};
  int hovered_tag_index = -1;                ///< The index into `Scene::tags` of the item under the pointer, or -1.
  std::optional<int> cursor = std::nullopt;  ///< The index of the instruction that a chart marks with a vertical line.
};

/// Paints the background, the items, and any axes, header and legend.
void paint_scene(QPainter& painter, const Scene& scene, const Viewport& viewport, Theme theme,
                 const Overlay& overlay = {});

/// Paints only the scene's body, without text, scaled by `mapping`.
void paint_thumbnail(QPainter& painter, const Scene& scene, const RectMapping& mapping, Theme theme);

}  // namespace ptescope::render
