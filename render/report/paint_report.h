#pragma once

#include <string>

#include "core/report/formats.h"
#include "render/export.h"

namespace ptescope::render {

/// Returns the bytes of a file that contains `report` in `format`. This function is the `report::ReportPainter` of a
/// build with Qt. A QGuiApplication must exist.
std::string paint_report(const report::Report& report, report::PictureFormat format);

std::string render_report_html(const report::Report& report);
std::string render_report_pdf(const report::Report& report);
/// Returns the entire report as one tall page. `report` must outlive the picture.
Picture make_report_picture(const report::Report& report);

}  // namespace ptescope::render
