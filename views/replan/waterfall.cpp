#include "views/replan/waterfall.h"

#include <QPainter>

#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {

/// A horizontal bar from `from_` to `to_`, which are fractions of the widget's width, from 0 to 1.
class WaterfallChart::Bar : public QWidget {
 public:
  Bar() { setMinimumSize(60, 18); }

  void set_range(double from, double to, render::ColorRole color_role) {
    std::tie(from_, to_) = std::minmax(from, to);
    color_role_ = color_role;
    update();
  }

 protected:
  void paintEvent(QPaintEvent* /*event*/) override {
    QPainter painter(this);
    const QRectF available_rect = QRectF(rect()).adjusted(0, 2, -1, -2);
    const QRectF bar_rect(available_rect.width() * from_, available_rect.top(),
                          std::max(available_rect.width() * (to_ - from_), 1.0), available_rect.height());
    painter.fillRect(bar_rect, render::resolve_color(to_ > from_ ? render::ThemeColor(color_role_, 0.8F)
                                                                 : render::ThemeColor(render::ColorRole::Border),
                                                     get_widget_theme(*this)));
  }

 private:
  double from_ = 0;
  double to_ = 0;
  render::ColorRole color_role_ = render::ColorRole::None;
};

WaterfallChart::WaterfallChart(const std::function<void(plan::Rewrite, bool)>& on_toggled)
    : grid_(new QGridLayout(this)) {
  grid_->setContentsMargins({});
  grid_->setColumnStretch(1, 1);
  before_row_ = add_row(make_label("Before"));
  quantized_io_row_ = add_row(make_label("Quantize I/O"));
  max_shape_row_ = add_row(make_label("Reduce bounds"));
  for (const plan::RewriteInfo& info : plan::kRewrites) {
    auto* checkbox = new QCheckBox(render::to_display_text(info.title));
    checkbox->setObjectName(render::to_display_text(info.name));
    checkbox->setToolTip(render::to_display_text(info.description));
    connect(checkbox, &QCheckBox::clicked, this, std::bind_front(on_toggled, info.rewrite));
    rewrite_rows_.push_back(add_row(checkbox));
  }
  packing_row_ = add_row(make_label("Pack"));
  after_row_ = add_row(make_label("After"));
}

WaterfallChart::Row WaterfallChart::add_row(QWidget* title) {
  const Row row{title, new Bar, make_label()};
  const int row_index = grid_->rowCount();
  row.value_label->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
  row.value_label->setMinimumWidth(fontMetrics().horizontalAdvance("−888.8 MiB"));
  grid_->addWidget(row.title, row_index, 0);
  grid_->addWidget(row.bar, row_index, 1);
  grid_->addWidget(row.value_label, row_index, 2);
  return row;
}

void WaterfallChart::show_settings(const plan::ReplanSettings& settings) {
  for (const plan::RewriteInfo& info : plan::kRewrites) {
    static_cast<QCheckBox*>(rewrite_rows_[to_index(info.rewrite)].title)->setChecked(settings.is_enabled(info.rewrite));
  }
}

void WaterfallChart::show_savings(const plan::MethodReplan& method_replan) {
  const std::vector<plan::MemorySaving> savings = plan::list_savings(method_replan);
  double remaining_bytes = method_replan.working_before;
  double max_bytes = std::max(remaining_bytes, 1.0);
  for (const plan::MemorySaving& saving : savings) max_bytes = std::max(max_bytes, remaining_bytes -= saving.bytes);

  const auto show_total = [&](const Row& row, std::uint64_t bytes) {
    row.bar->set_range(0, bytes / max_bytes, render::kActivationColor);
    row.value_label->setText(render::format_bytes_label(bytes));
  };
  show_total(before_row_, method_replan.working_before);
  show_total(after_row_, method_replan.working_after);
  const auto set_row_visible = [](const Row& row, bool is_visible) {
    for (QWidget* widget : std::initializer_list<QWidget*>{row.title, row.bar, row.value_label})
      widget->setVisible(is_visible);
  };
  set_row_visible(quantized_io_row_, method_replan.quantized_io_saved_bytes != 0);
  set_row_visible(max_shape_row_, method_replan.bounds_saved_bytes != 0);
  remaining_bytes = method_replan.working_before;
  for (const plan::MemorySaving& saving : savings) {
    using enum plan::MemorySaving::Stage;
    const Row& row = saving.rewrite            ? rewrite_rows_[to_index(*saving.rewrite)]
                     : saving.stage == Packing ? packing_row_
                     : saving.stage == Bounds  ? max_shape_row_
                                               : quantized_io_row_;
    row.bar->set_range(remaining_bytes / max_bytes, (remaining_bytes - saving.bytes) / max_bytes,
                       saving.bytes > 0 ? render::ColorRole::Green : render::ColorRole::Orange);
    row.value_label->setText(render::to_display_text(plan::format_saving(saving.bytes)));
    remaining_bytes -= saving.bytes;
  }
}

}  // namespace ptescope::views
