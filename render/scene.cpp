#include "render/scene.h"

#include <cmath>

#include "core/support/text.h"
#include "render/fonts.h"

namespace ptescope::render {

ChartAxis make_instruction_axis() {
  const auto compute_instruction_ticks = [](double from, double to, double pixels) {
    // Choose the smallest step in 1, 2, 5, 10, 20, ... that keeps ticks at least 70 pixels apart.
    const double min_step = (to - from) * 70 / std::max(pixels, 1.0);
    double step = 1;
    for (int iteration = 0; step < min_step; ++iteration) step *= iteration % 3 == 1 ? 2.5 : 2;
    std::vector<AxisTick> ticks;
    for (auto step_count = std::llround(std::ceil(std::max(from - 0.5, 0.0) / step)); step_count * step + 0.5 <= to;
         ++step_count) {
      ticks.push_back(
          {step_count * step + 0.5, to_display_text(format_thousands(static_cast<std::uint64_t>(step_count * step)))});
    }
    return ticks;
  };
  return {"instruction", compute_instruction_ticks, /*has_grid=*/false, /*is_instruction_axis=*/true};
}

ChartAxis make_lane_axis(std::vector<QString> lane_names) {
  const auto compute_lane_ticks = [lane_names = std::move(lane_names)](double from, double to, double pixels) {
    // Skip lanes as needed to keep labels at least 14 pixels apart.
    const int step = static_cast<int>(std::ceil((to - from) * 14 / std::max(pixels, 14.0)));
    std::vector<AxisTick> ticks;
    for (int lane_index = 0; lane_index < lane_names.size(); lane_index += std::max(step, 1))
      ticks.push_back({lane_index + 0.5, lane_names[lane_index]});
    return ticks;
  };
  return {/*title=*/{}, compute_lane_ticks, /*has_grid=*/false};
}

std::vector<AxisTick> compute_byte_ticks(double from, double to, double pixels, double spacing) {
  const double step = std::exp2(std::ceil(std::log2(std::max((to - from) * spacing / std::max(pixels, 1.0), 1.0))));
  const double first_offset = std::ceil(std::max(from, 0.0) / step) * step;
  // Beyond 100 steps from zero, adjacent labels with three significant digits could be identical.
  const bool needs_exact_labels = to / step > 100;
  std::vector<AxisTick> ticks;
  // The limit of 2^63 keeps the conversion to std::uint64_t in range.
  for (int tick_index = 0; tick_index <= pixels / spacing && first_offset + tick_index * step <= std::min(to, 0x1p63);
       ++tick_index) {
    const auto bytes = static_cast<std::uint64_t>(first_offset + tick_index * step);
    ticks.push_back({first_offset + tick_index * step,
                     needs_exact_labels ? to_display_text(format_thousands(bytes)) : format_bytes_label(bytes)});
  }
  return ticks;
}

int Scene::add_tag(ItemTag tag) {
  tags.push_back(std::move(tag));
  return static_cast<int>(tags.size()) - 1;
}

void Scene::add_legend_entry(const QString& label, const SceneItem& sample) {
  if (std::ranges::contains(legend, label, &LegendEntry::label)) return;
  legend.push_back({label,
                    {.fill = sample.fill,
                     .stroke = sample.stroke,
                     .hatch = sample.hatch,
                     .pen_style = sample.pen_style,
                     .radius = sample.radius / 2}});
}

double Scene::add_header_row(const QString& label, double height) {
  header_rows.push_back({label, get_header_height(), height});
  return header_rows.back().top;
}

double Scene::get_header_height() const {
  constexpr double kRowGap = 4;
  return header_rows.empty() ? 0 : header_rows.back().top + header_rows.back().height + kRowGap;
}

void Scene::finalize() {
  body.build_index();
  header.build_index();
  if (bounds.isEmpty()) bounds = body.get_bounds();
  if (bounds.isEmpty()) bounds.setSize(bounds.size().expandedTo({1, 1}));
}

QString Scene::get_tooltip(int tag_index) const {
  if (tag_index < 0) return {};
  const ItemTag& item_tag = tags[tag_index];
  return item_tag.tooltip.isEmpty() && item_tag.location && analysis ? describe_location(*analysis, *item_tag.location)
                                                                     : item_tag.tooltip;
}

}  // namespace ptescope::render
