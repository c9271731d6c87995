#include "render/report/paint_report.h"

namespace ptescope::render {

std::string paint_report(const report::Report& report, report::PictureFormat format) {
  switch (format) {
    case report::PictureFormat::Html:
      return render_report_html(report);
    case report::PictureFormat::Pdf:
      return render_report_pdf(report);
    case report::PictureFormat::Svg:
      return render_svg(make_report_picture(report));
    case report::PictureFormat::Png:
      break;
  }
  return render_png(make_report_picture(report), /*pixel_ratio=*/1);
}

}  // namespace ptescope::render
