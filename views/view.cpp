#include "views/view.h"

#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

std::vector<const ViewEntry*>& get_view_registry() {
  static std::vector<const ViewEntry*> entries;
  return entries;
}

}  // namespace

View::View(Document& document)
    : document_(document), toolbar_(new QWidget), pages_(new QStackedLayout), notice_(new Notice) {
  toolbar_->setObjectName("controls");
  toolbar_->hide();
  auto* toolbar_layout = new QHBoxLayout(toolbar_);
  toolbar_layout->setContentsMargins(10, 6, 10, 6);
  toolbar_layout->setSpacing(8);
  make_column_layout(this, {toolbar_})->addLayout(pages_, 1);
  // If `notice_` is added before `pages_` has a parent, `notice_` is briefly shown as a window and takes the focus.
  pages_->addWidget(notice_);
  connect(&document, &Document::load_finished, this, &View::sync_with_document);
  connect(&document, &Document::selection_changed, this, &View::sync_with_document);
}

render::Picture View::get_export_picture() { return make_widget_picture(*pages_->currentWidget()); }

QHBoxLayout& View::get_toolbar() {
  toolbar_->show();
  return *static_cast<QHBoxLayout*>(toolbar_->layout());
}

void View::set_body(QWidget* body) {
  pages_->addWidget(body);
  setFocusProxy(body);
  show_body();
}

void View::show_notice(const QString& title, const QString& text, const QString& button_text,
                       std::function<void()> action) {
  notice_->set_content(title, text, button_text, std::move(action));
  pages_->setCurrentWidget(notice_);
}

void View::show_body() { pages_->setCurrentIndex(pages_->count() - 1); }

Job::FailureCallback View::make_failure_handler() {
  return [this](const QString& message) {
    show_notice("Cannot display this view", message, "Try again", [this] {
      shown_method_index_ = -1;
      sync_with_document();
    });
  };
}

void View::showEvent(QShowEvent* /*event*/) { sync_with_document(); }

void View::sync_with_document() {
  if (!document_.get_analysis() || get_analysis().methods.empty()) return;
  const bool is_new_analysis = shown_analysis_.lock() != document_.get_analysis();
  // A hidden view also rebuilds after a reload, to discard the jobs that it started on the previous analysis.
  if (!isVisible() && (!is_new_analysis || shown_method_index_ < 0)) return;
  if (is_new_analysis || shown_method_index_ != document_.get_selection().method) {
    shown_analysis_ = document_.get_analysis();
    shown_method_index_ = document_.get_selection().method;
    shown_history_entry_id_ = -1;
    show_body();
    rebuild_contents();
  }
  if (std::exchange(shown_history_entry_id_, document_.get_history_entry_id()) != document_.get_history_entry_id())
    sync_selection();
}

ViewEntry::ViewEntry(int order, QString name, QString title, Factory create_view, Area area)
    : order(order), name(std::move(name)), title(std::move(title)), create_view(std::move(create_view)), area(area) {
  auto& entries = get_view_registry();
  entries.insert(std::ranges::upper_bound(entries, order, {}, &ViewEntry::order), this);
}

const std::vector<const ViewEntry*>& ViewEntry::get_registered_views() { return get_view_registry(); }

}  // namespace ptescope::views
