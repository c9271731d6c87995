#include "render/export.h"

#include <QBuffer>
#include <QSvgGenerator>
#include <algorithm>

#include <fmt/format.h>

#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::render {
namespace {

void add_tooltips(Picture& picture, const Scene& scene, const SceneLayer& layer, const RectMapping& mapping) {
  constexpr std::size_t kMaxTooltips = 3000;
  std::vector<const SceneItem*> items;
  for (const SceneItem& item : layer.get_items()) {
    if (item.tag_index >= 0 && !item.is_line()) items.push_back(&item);
  }
  // Later tooltips are on top, so sorting by descending area puts a small item above the box that encloses it.
  std::ranges::stable_sort(items, std::greater(),
                           [](const SceneItem* item) { return item->bounds.width() * item->bounds.height(); });
  items.resize(std::min(items.size(), kMaxTooltips));
  for (const SceneItem* item : items)
    picture.tooltips.emplace_back(mapping.map(item->bounds), scene.get_tooltip(item->tag_index));
}

/// Qt emits a `<g>` element with font attributes for each shape. This function merges consecutive groups that have the
/// same style, and removes their font attributes, which are redundant because each `<text>` element has its own.
QByteArray merge_repeated_svg_groups(const QByteArray& drawing) {
  QByteArray result, last_style;
  qsizetype position = 0;
  for (qsizetype tag_start = 0; (tag_start = drawing.indexOf("<g ", position)) >= 0;) {
    const QByteArray group_content = drawing.mid(position, tag_start - position).trimmed();
    position = drawing.indexOf('>', tag_start) + 1;
    const QByteArray tag = drawing.mid(tag_start, position - 1 - tag_start);
    const QByteArray style = tag.contains("font-family") ? tag.left(tag.indexOf("font-family")) : tag;
    const bool can_merge = style == last_style && group_content.endsWith("</g>") && group_content.count("</g>") == 1;
    result += can_merge ? group_content.chopped(4) : group_content + style + '>';  // 4 is the length of "</g>".
    last_style = style;
  }
  return result + drawing.mid(position);
}

}  // namespace

Picture make_scene_picture(const Scene& scene, QSize size, Theme theme) {
  const Viewport viewport(scene, QRectF(QPointF(), size));
  Picture picture{size, [&scene, viewport, theme](QPainter& painter) { paint_scene(painter, scene, viewport, theme); }};
  add_tooltips(picture, scene, scene.body, viewport.body);
  add_tooltips(picture, scene, scene.header, viewport.header);
  return picture;
}

QSize compute_natural_size(const Scene& scene, QSize max_size) {
  constexpr double kMinWidth = 480;
  const QSizeF body_size = scene.bounds.size().scaled(scene.bounds.size().boundedTo(max_size), Qt::KeepAspectRatio);
  const QRectF frame(0, 0, std::max(body_size.width(), kMinWidth), max_size.height());
  const double legend_height = frame.height() - Viewport(scene, frame).body.to.height();
  return {qCeil(frame.width()), qCeil(body_size.height() + legend_height)};
}

QImage render_image(const Picture& picture, double pixel_ratio) {
  QImage image(picture.size * pixel_ratio, QImage::Format_RGB32);
  if (image.isNull())
    throw_error("cannot allocate an image of {}x{} pixels", picture.size.width(), picture.size.height());
  image.setDevicePixelRatio(pixel_ratio);
  image.fill(Qt::white);
  QPainter painter(&image);
  picture.paint(painter);
  return image;
}

std::string render_png(const Picture& picture, double pixel_ratio) {
  QBuffer buffer;
  if (!render_image(picture, pixel_ratio).save(&buffer, "PNG")) throw_error("cannot encode the image as PNG");
  return buffer.data().toStdString();
}

std::string render_svg(const Picture& picture) {
  QBuffer buffer;
  QSvgGenerator generator;
  generator.setOutputDevice(&buffer);
  generator.setViewBox(QRect(QPoint(), picture.size));
  QPainter painter(&generator);
  picture.paint(painter);
  painter.end();

  // Remove Qt's title and description, which would appear as a tooltip, and add sans-serif fallback fonts.
  const QByteArray& qt_svg = buffer.data();
  const qsizetype body_start = qt_svg.indexOf("<defs>");
  const QByteArray drawing =
      merge_repeated_svg_groups(qt_svg.mid(body_start, qt_svg.lastIndexOf("</svg>") - body_start))
          .replace(R"(font-family="Inter")", R"(font-family="Inter,Arial,sans-serif")");
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" viewBox="0 0 {} {}">)",
      picture.size.width(), picture.size.height());
  svg += drawing.toStdString() + "<g fill-opacity=\"0\">\n";
  for (const auto& [area, text] : picture.tooltips) {
    svg += fmt::format("<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\"><title>{}</title></rect>\n",
                       area.x(), area.y(), std::max(area.width(), 1.0), std::max(area.height(), 1.0),
                       text.toHtmlEscaped().toStdString());
  }
  return svg + "</g>\n</svg>\n";
}

void save_picture(const Picture& picture, const std::filesystem::path& path, double pixel_ratio) {
  const QString extension = QString::fromStdString(path.extension().string()).toLower();
  if (extension != ".png" && extension != ".svg")
    throw_error("{}: the image file name must end in .png or .svg", path.string());
  write_file(path, extension == ".svg" ? render_svg(picture) : render_png(picture, pixel_ratio));
}

}  // namespace ptescope::render
