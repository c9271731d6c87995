#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/report/report.h"
#include "render/export.h"

namespace ptescope::render {

/// The width of a report's page and of its charts, in pixels.
inline constexpr int kReportWidth = 960;

/// A captioned scene, at the size that it has in a report.
struct ReportFigure {
  std::string caption;
  std::shared_ptr<const Scene> scene;
  QSize size;

  /// Returns a picture in the light theme. This `ReportFigure` must outlive the picture.
  Picture make_picture() const;
};

/// Returns the figure of `chart`. For a timeline with `chart.detail` set, a second figure follows, which is zoomed in
/// on the instructions of `chart.detail`.
std::vector<ReportFigure> build_figures(const report::Report::Chart& chart);

}  // namespace ptescope::render
