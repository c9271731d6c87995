#include "render/diagrams.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/support/text.h"
#include "render/fonts.h"

namespace ptescope::render {
namespace {

/// Adds `text` to the body of `scene` in the secondary text color.
void add_caption(Scene& scene, const QRectF& box, const QString& text, Qt::Alignment align = Qt::AlignLeft) {
  scene.body.add_item({.bounds = box, .title = text, .align = align, .text_color = ColorRole::SecondaryText});
}

/// Returns the label for `axis` of `buffer`. The meaning of an axis other than the position or head axis is inferred
/// from its size and its index.
QString get_cache_axis_name(const analysis::KvCache& cache, const analysis::CacheBuffer& buffer, int axis) {
  if (axis == buffer.position_axis) return buffer.layout == analysis::CacheLayout::Ring ? "slot" : "position";
  if (axis == buffer.head_axis) return "head";
  if (axis == 0 && cache.page_count == buffer.shape.front()) return "page";
  const std::int64_t size = buffer.shape[axis];
  // An outer axis precedes the position axis. No axis is outer if `buffer.position_axis` is nullopt.
  const bool is_outer = axis < buffer.position_axis;
  if (is_outer && !buffer.layer_index && axis <= 1 && size == cache.layer_count) return "layer";
  if (is_outer && buffer.content == analysis::CacheContent::KeysAndValues && size == 2) return "key, value";
  if (is_outer && std::ranges::contains(cache.batch_sizes, size)) return "batch";
  return axis + 1 == buffer.shape.size() ? "element" : "axis " + QString::number(axis);
}

}  // namespace

Scene build_cache_diagram(const analysis::KvCache& cache, const analysis::CacheBuffer& buffer, DType dtype) {
  constexpr double kWidth = 400;
  constexpr double kGridTop = 48;
  constexpr std::uint64_t kMaxRows = 6;
  constexpr std::uint64_t kMaxColumns = 32;
  Scene scene;
  const double axis_box_width = std::min(kWidth / std::max<std::size_t>(buffer.shape.size(), 1), 100.0);
  for (int axis = 0; axis < buffer.shape.size(); ++axis) {
    const ColorRole color_role = axis == buffer.position_axis ? kStateColor : ColorRole::Gray;
    scene.body.add_item({.bounds = {axis * axis_box_width, 0, axis_box_width - 4, 38},
                         .fill = {color_role, color_role == kStateColor ? 0.3F : 0.12F},
                         .radius = 4,
                         .title = to_display_text(format_thousands(buffer.shape[axis])),
                         .detail = get_cache_axis_name(cache, buffer, axis),
                         .text_size = 12,
                         .bold = true});
  }
  double content_bottom = kGridTop;
  if (buffer.position_axis) {
    const auto position_axis_iterator = buffer.shape.begin() + *buffer.position_axis;
    const std::uint64_t row_count = get_element_count({buffer.shape.begin(), position_axis_iterator});
    const std::uint64_t column_count = std::clamp<std::uint64_t>(*position_axis_iterator, 1, kMaxColumns);
    const double cell_width = (kWidth - 3) / column_count;
    for (std::uint64_t row = 0; row < std::min(row_count, kMaxRows); ++row, content_bottom += 11) {
      for (std::uint64_t column = 0; column < column_count; ++column) {
        scene.body.add_item({.bounds = {column * cell_width, content_bottom, cell_width - 1, 10},
                             .fill = {kStateColor, column == column_count / 4 ? 0.9F : 0.16F}});
      }
    }
    const std::uint64_t cell_bytes =
        get_element_count({position_axis_iterator + 1, buffer.shape.end()}) * get_element_bytes(dtype);
    add_caption(scene, {0, content_bottom + 4, kWidth, 16},
                to_display_text(fmt::format("In memory: {} of {}, each of {}.", format_count(row_count, "row"),
                                            format_count(*position_axis_iterator, "cell"), format_bytes(cell_bytes))));
    add_caption(scene, {0, content_bottom + 20, kWidth, 16},
                cache.page_size ? "A token's page selects the rows; its offset in the page selects the column."
                                : "A token's position selects the column.");
    content_bottom += 36;
  }
  scene.bounds = {0, 0, kWidth, content_bottom};
  scene.finalize();
  return scene;
}

Scene build_histogram_scene(const analysis::Statistics& statistics, QSizeF size) {
  Scene scene;
  scene.bounds = {QPointF(), size};
  const std::vector<std::uint64_t>& bin_counts = statistics.histogram;
  const double baseline = size.height() - 18;  // The axis labels take the bottom 18 pixels.
  const double max_bin_count = bin_counts.empty() ? 0 : std::ranges::max(bin_counts);
  const auto format_bin_edge = [&](std::size_t bin_index) {
    return QString::number(std::lerp(statistics.min, statistics.max, 1.0 * bin_index / bin_counts.size()), 'g', 4);
  };
  for (std::size_t bin_index = 0; bin_index < bin_counts.size(); ++bin_index) {
    if (bin_counts[bin_index] == 0) continue;
    const double width = size.width() / bin_counts.size();
    const double height = std::max(baseline * bin_counts[bin_index] / max_bin_count, 1.0);
    scene.body.add_item({.bounds = {bin_index * width, baseline - height, width - 1, height},
                         .fill = {ColorRole::Blue, 0.7F},
                         .tag_index = scene.add_tag(
                             {.tooltip = to_display_text(format_count(bin_counts[bin_index], "value")) + '\n' +
                                         format_bin_edge(bin_index) + " to " + format_bin_edge(bin_index + 1)})});
  }
  scene.body.add_item({.bounds = {0, baseline, size.width(), 1}, .fill = ColorRole::Border});
  if (max_bin_count > 0) {
    add_caption(scene, {0, baseline + 2, size.width(), 16}, format_bin_edge(0));
    add_caption(scene, {0, baseline + 2, size.width() - 1, 16}, format_bin_edge(bin_counts.size()), Qt::AlignRight);
  }
  scene.finalize();
  return scene;
}

}  // namespace ptescope::render
