#include <QComboBox>
#include <QPainter>

#include "core/format/save.h"
#include "core/support/files.h"
#include "render/fonts.h"
#include "render/report/paint_report.h"
#include "views/diff/base_file_selector.h"
#include "views/view.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/dialogs.h"

namespace ptescope::views {
namespace {

/// Shows a tall image, centered, and scaled down if it is wider than the widget.
class PagePreview : public QWidget {
 public:
  PagePreview() {
    QSizePolicy policy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    policy.setHeightForWidth(true);
    setSizePolicy(policy);
  }

  void set_image(QImage image) {
    image_ = std::move(image);
    updateGeometry();
    update();
  }
  int heightForWidth(int width) const override { return qCeil(get_scaled_size(width).height()); }

 protected:
  void paintEvent(QPaintEvent* /*event*/) override {
    const QSizeF size = get_scaled_size(width());
    QPainter painter(this);
    painter.setRenderHint(QPainter::SmoothPixmapTransform);
    painter.drawImage(QRectF(QPointF(qFloor((width() - size.width()) / 2), 0), size), image_);
  }

 private:
  QSizeF get_scaled_size(int width) const {
    const QSizeF image_size = image_.deviceIndependentSize();
    return image_size.width() > width ? image_size * (width / image_size.width()) : image_size;
  }

  QImage image_;
};

/// A preview of the report, with controls to save it in each format.
class ReportView : public View {
 public:
  explicit ReportView(Document& document)
      : View(document),
        base_selector_(new BaseFileSelector(document, /*select_first=*/false, [this] { rebuild_contents(); })) {
    format_combo_->setAccessibleName("Report format");
    for (const report::ReportFormat& format : report::get_report_formats())
      format_combo_->addItem(render::to_display_text(format.title));
    get_toolbar().addWidget(make_label("Compare with", TextStyle::Dim));
    get_toolbar().addWidget(base_selector_);
    get_toolbar().addStretch();
    get_toolbar().addWidget(format_combo_);
    get_toolbar().addWidget(
        set_primary_style(make_button("Save As…", "Write the report in this format", [this] { save_report(); })));
    preview_->setAccessibleName("Report preview");
    QScrollArea* area = make_scroll_area(preview_);
    area->setAccessibleName("Preview");
    set_body(area);
  }

  render::Picture get_export_picture() override { return make_widget_picture(*preview_); }

 protected:
  void rebuild_contents() override {
    preview_job_.start(
        "Composing the report",
        [load_base = base_selector_->make_loader(), analysis = get_document().get_analysis(),
         pixel_ratio = devicePixelRatio()](const std::stop_token& stop) {
          auto report_data =
              std::make_shared<const report::ReportData>(report::collect_report_data(analysis, load_base(), stop));
          return std::pair(
              report_data,
              render::render_image(render::make_report_picture(report::build_report(*report_data)), pixel_ratio));
        },
        [this](const auto& result) {
          report_data_ = result.first;
          preview_->set_image(result.second);
          show_body();
        },
        make_failure_handler());
  }

 private:
  void save_report() {
    if (!report_data_ || preview_job_.is_running()) return;
    const report::ReportFormat& format = report::get_report_formats()[format_combo_->currentIndex()];
    const QString extension = format.name == "lifetimes" ? "csv" : render::to_display_text(format.name);
    show_save_dialog(
        this, "Save the report", suggest_save_path(get_document().get_path(), '.' + extension.toStdString()),
        render::to_display_text(format.title) + " (*." + extension + ')', [&](const std::filesystem::path& path) {
          save_job_.start(
              "Writing the report",
              [&format, report_data = report_data_, method_index = get_document().get_selection().method,
               path](const std::stop_token&) {
                format::require_not_source(*report_data->analysis->program, path);
                std::vector<Blob> source_blobs = format::list_source_bytes(*report_data->analysis->program);
                if (report_data->base) {
                  format::require_not_source(*report_data->base->program, path);
                  source_blobs.append_range(format::list_source_bytes(*report_data->base->program));
                }
                write_file(path, report::format_report(format, *report_data, method_index, render::paint_report),
                           source_blobs);
                return true;  // A `Job` task must return a value. The completion callback ignores it.
              },
              [](bool) {},
              [this](const QString& message) { show_notice("Save failed", message, "Back", [this] { show_body(); }); });
        });
  }

  BaseFileSelector* base_selector_;
  QComboBox* format_combo_ = new QComboBox;
  PagePreview* preview_ = new PagePreview;
  std::shared_ptr<const report::ReportData> report_data_;
  Job preview_job_;
  Job save_job_{Job::SideEffect::WritesFile};
};

const ViewEntry kReportEntry(90, "report", "Report", make_view<ReportView>);

}  // namespace
}  // namespace ptescope::views
