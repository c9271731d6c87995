#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "render/layer.h"
#include "render/program_location.h"

namespace ptescope::render {

/// Links a scene item to the program object that it represents.
struct ItemTag {
  std::optional<ProgramLocation> location = std::nullopt;
  QString tooltip = {};  ///< Plain text. If it is empty, the tooltip describes `location`.
  int key = -1;          ///< An identifier defined by the code that builds the scene, or -1 if there is none.
};

struct AxisTick {
  double position = 0;  ///< In scene coordinates.
  QString label;
};

struct ChartAxis {
  QString title;
  /// Returns the ticks between scene coordinates `from` and `to`, which are `pixels` apart on screen.
  std::function<std::vector<AxisTick>(double from, double to, double pixels)> compute_ticks;
  bool has_grid = true;              ///< Whether a grid line is drawn across the chart at each tick.
  bool is_instruction_axis = false;  ///< Whether scene coordinates on this axis are instruction indices.
};

/// Returns an axis of instruction indices. Instruction N spans x from N to N + 1, and its tick is at N + 0.5.
ChartAxis make_instruction_axis();
/// Returns ticks at multiples of a power of two between the byte offsets `from` and `to`, which are `pixels` apart on
/// screen. Adjacent ticks are at least `spacing` pixels apart.
std::vector<AxisTick> compute_byte_ticks(double from, double to, double pixels, double spacing);

/// Returns a y axis that labels lane N, which spans y from N to N + 1, with `lane_names[N]`.
ChartAxis make_lane_axis(std::vector<QString> lane_names);

struct LegendEntry {
  QString label;
  SceneItem sample;  ///< Only its style is used. It is drawn as a line if it has no fill.
};

/// A strip above a chart that shares its horizontal axis.
struct HeaderRow {
  QString label;
  double top = 0;     ///< In pixels from the top of the header.
  double height = 0;  ///< In pixels.
};

/// A drawing as lists of boxes and lines, which the window, the image exports and the reports all paint. It is
/// immutable after `finalize`, so threads may share it. Y increases downward.
struct Scene {
  SceneLayer body;
  /// A scene is a chart if `x_axis` is set. A chart scales x and y independently and has a fixed text size. Any other
  /// scene scales uniformly.
  std::optional<ChartAxis> x_axis;
  std::optional<ChartAxis> y_axis;
  SceneLayer header;  ///< Drawn above a chart. X is in body coordinates, and y is in pixels.
  std::vector<HeaderRow> header_rows;
  std::vector<LegendEntry> legend;
  std::vector<ItemTag> tags;
  std::shared_ptr<const analysis::Analysis> analysis;  ///< The program that the tags' locations refer to.
  QRectF bounds;                                       ///< If empty, `finalize` sets it to the bounds of `body`.

  bool is_chart() const { return x_axis.has_value(); }
  bool has_instruction_axis() const { return x_axis && x_axis->is_instruction_axis; }
  /// Returns the index of the new tag, for `SceneItem::tag_index`.
  int add_tag(ItemTag tag);
  /// Adds a legend entry, unless `label` already has one.
  void add_legend_entry(const QString& label, const SceneItem& sample);
  /// Appends a header row of `height` pixels, and returns the y coordinate of its top.
  double add_header_row(const QString& label, double height);
  double get_header_height() const;
  /// Builds the spatial indices, and sets `bounds` if it is empty. Call it once, after the last item is added.
  void finalize();

  /// Returns the plain-text tooltip of `tags[tag_index]`, or an empty string if `tag_index` is negative.
  QString get_tooltip(int tag_index) const;
};

}  // namespace ptescope::render
