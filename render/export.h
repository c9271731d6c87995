#pragma once

#include <QImage>
#include <QSize>
#include <filesystem>
#include <functional>
#include <string>

#include "render/painter.h"

namespace ptescope::render {

/// Anything that can be painted at a known size, in pixels.
struct Picture {
  QSize size;
  std::function<void(QPainter&)> paint;
  /// Areas and their plain-text tooltips, topmost last. Only the SVG output includes them.
  std::vector<std::pair<QRectF, QString>> tooltips = {};
};

/// Returns a picture of the entire `scene`. `scene` must outlive the picture. In each layer, only the 3,000 largest
/// tagged boxes get tooltips.
Picture make_scene_picture(const Scene& scene, QSize size, Theme theme);
/// Returns the picture size for a non-chart `scene`: one pixel per scene unit, scaled down to fit `max_size`, then
/// widened to at least 480 pixels and extended by the height of the legend.
QSize compute_natural_size(const Scene& scene, QSize max_size);

/// `pixel_ratio` is the number of image pixels per pixel of `picture.size`, along each axis.
QImage render_image(const Picture& picture, double pixel_ratio = 1);
/// Returns the bytes of a PNG file.
std::string render_png(const Picture& picture, double pixel_ratio = 2);
/// Returns one `<svg>` element with no XML prolog, valid as a file and as inline HTML. It scales with its container.
std::string render_svg(const Picture& picture);
/// The extension of `path` selects PNG or SVG; any other extension throws an Error. SVG ignores `pixel_ratio`.
void save_picture(const Picture& picture, const std::filesystem::path& path, double pixel_ratio = 2);

}  // namespace ptescope::render
