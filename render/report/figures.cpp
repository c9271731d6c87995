#include "render/report/figures.h"

#include "render/graph/graph_scene.h"
#include "render/timeline.h"

namespace ptescope::render {

Picture ReportFigure::make_picture() const {
  Picture picture = make_scene_picture(*scene, size, Theme::Light);
  // A zoomed timeline has items outside the figure, whose tooltips are not needed.
  std::erase_if(picture.tooltips, [&](const auto& tooltip) { return !tooltip.first.intersects(QRect({}, size)); });
  return picture;
}

std::vector<ReportFigure> build_figures(const report::Report::Chart& chart) {
  constexpr QSize kMaxGraphSize(kReportWidth, 1200), kTimelineSize(kReportWidth, 320);
  if (!chart.timeline) {
    const auto graph_scene = std::make_shared<const Scene>(build_graph_scene(chart.analysis, chart.method));
    return {{chart.caption, graph_scene, compute_natural_size(*graph_scene, kMaxGraphSize)}};
  }
  const auto timeline_scene =
      std::make_shared<const Scene>(build_timeline_scene(chart.analysis, {chart.method}, *chart.timeline));
  std::vector<ReportFigure> figures{{chart.caption, timeline_scene, kTimelineSize}};
  if (chart.detail) {
    const auto detail_scene = std::make_shared<Scene>(*timeline_scene);
    const auto [first_index, last_index] = chart.detail->instructions;
    detail_scene->bounds = QRectF(first_index, timeline_scene->bounds.top(), last_index - first_index + 1,
                                  timeline_scene->bounds.height());
    figures.push_back({chart.detail->caption, detail_scene, kTimelineSize});
  }
  return figures;
}

}  // namespace ptescope::render
